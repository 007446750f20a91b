# From the repository's root:
#   docker build -f deploy/Dockerfile -t holdfast .
#   docker build -f deploy/Dockerfile -t holdfast-agent --target agent .
# deploy/images builds the same images from a release, and compiles nothing.
# Keep /data on a volume: it holds the keys and the messages.

# The stage whose /out has the images' files: source or release.
ARG FILES=source

FROM --platform=$BUILDPLATFORM golang:1.26 AS source
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH
RUN GOOS=$TARGETOS GOARCH=$TARGETARCH deploy/build /out && \
	cp /etc/ssl/certs/ca-certificates.crt /out && \
	install -d -m 700 /out/skeleton/data && \
	install -d -m 1777 /out/skeleton/tmp

FROM scratch AS release
COPY . /out

FROM $FILES AS files

FROM scratch AS base
COPY --from=files --chown=65532:65532 /out/skeleton/ /
# For webhooks, DNS providers and HTTPS proxies.
COPY --from=files /out/ca-certificates.crt /etc/ssl/certs/
USER 65532:65532
ENV HOLDFAST_DIR=/data

FROM base AS agent
COPY --from=files /out/holdfast-agent /usr/bin/
COPY --from=files /out/holdfast-agent-notices.txt /usr/share/doc/holdfast-agent/
ENTRYPOINT ["/usr/bin/holdfast-agent"]
CMD ["agent"]

# For set-up scripts, such as the one in compose.yaml.
FROM busybox:1.37 AS shell
COPY --from=files /out/holdfast /usr/bin/
COPY --from=files /out/holdfast-notices.txt /usr/share/doc/holdfast/
USER 65532:65532
ENV HOLDFAST_DIR=/data

FROM base
COPY --from=files /out/holdfast /usr/bin/
COPY --from=files /out/holdfast-notices.txt /usr/share/doc/holdfast/
ENTRYPOINT ["/usr/bin/holdfast"]
CMD ["--help"]

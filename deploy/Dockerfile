# From the repository's root:
#   docker build -f deploy/Dockerfile -t holdfast .
#   docker build -f deploy/Dockerfile -t holdfast-agent --target agent .
# Keep /data on a volume: it holds the keys and the messages.

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -ldflags='-s -w' -o /out/ ./cmd/... && \
	install -d -m 700 -o 65532 -g 65532 /skeleton/data && \
	install -d -m 1777 /skeleton/tmp

FROM scratch AS base
COPY --from=build /skeleton/ /
# For webhooks, DNS providers and HTTPS proxies.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
USER 65532:65532
ENV HOLDFAST_DIR=/data

FROM base AS agent
COPY --from=build /out/holdfast-agent /usr/bin/
ENTRYPOINT ["/usr/bin/holdfast-agent"]
CMD ["agent"]

FROM base
COPY --from=build /out/holdfast /usr/bin/
ENTRYPOINT ["/usr/bin/holdfast"]
CMD ["--help"]

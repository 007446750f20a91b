# The image of holdfast-agent, with its tag. Required.
image: ""
# A Secret whose key "token" holds the token. It can be deleted once the agent has enrolled.
tokenSecret: ""

# The agent's settings, as in its TOML file.
settings: {}
  # expose: ["db=postgres.default.svc:5432"]
  # forward: ["0.0.0.0:8080=api"]

# Ports of settings.forward to offer in a Service, such as {api: 8080}. Pods of this
# namespace can reach them, and so can the NetworkPolicy peers in allowFrom.
ports: {}
allowFrom: []

# A Secret whose keys are variables, such as HOLDFAST_PROXY.
envSecret: ""
# A Secret whose keys become files in /secrets, for settings that name a file.
filesSecret: ""

# The volume for state. Uninstalling keeps it. An upgrade cannot change these.
storage:
  size: 4Gi
  class: "" # the cluster's default

resources:
  requests: {cpu: 50m, memory: 64Mi}
imagePullSecrets: []
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}

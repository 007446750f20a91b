# The image of holdfast, with its tag. Required.
image: ""
# The addresses from which edges connect, such as [192.0.2.1/32]. Nobody else reaches the gateway. Required.
edges: []

# Set one of the next two.
# For one gateway on SQLite: the public HOST:PORT that agents dial. The first start makes the CA, and fixes the name.
name: ""
# For gateways on PostgreSQL: a Secret with an installation's ca.key, ca.crt and database.url.
installationSecret: ""
# More than one needs installationSecret.
replicas: 1

# The gateway's settings, as in its TOML file. Set admin-cert here and not in envSecret, so that the probes use HTTPS.
settings: {}
  # expose: ["api=api.default.svc:8080"]
# Keep this above the setting shutdown-timeout, with 10 s to spare.
terminationGracePeriodSeconds: 30

# Where edges connect. A load balancer must pass TCP through and keep source addresses.
service:
  type: LoadBalancer # or NodePort
  port: 7443
  nodePort: 0 # any
  annotations: {}

# Pods of this namespace can reach the API, the dashboard and the metrics at RELEASE-admin:9090,
# and so can these NetworkPolicy peers.
allowFrom: []

# A Secret whose keys are variables, such as HOLDFAST_WEBHOOK.
envSecret: ""
# A Secret whose keys become files in /secrets, for settings that name a file.
filesSecret: ""

# The volume for state. Uninstalling keeps it. An upgrade cannot change these.
storage:
  size: 20Gi
  class: "" # the cluster's default

resources:
  requests: {cpu: 500m, memory: 512Mi}
imagePullSecrets: []
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}

# No image is published. Build infra/Dockerfile, and push it to a registry that your cluster uses.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The Secret that holds the output of `make-secrets`. The chart generates no secrets, so that none
# is stored in a release's history or changes at an upgrade.
secret: handrail

model:
  name: ""
  baseUrl: ""
  # Where to find the model's API key. Only the agent service receives it.
  keySecret: ""
  keySecretKey: HANDRAIL_MODEL_API_KEY

# A second model that can raise an action's risk. Only the security service is given its key.
reviewer:
  name: ""
  baseUrl: ""
  keySecret: ""
  keySecretKey: HANDRAIL_REVIEWER_API_KEY

# The text of the operator's policy (docs/guides/write-a-policy.md), as from `--set-file policy=policy.toml`.
policy: ""

# The tenants that every service works for. Empty means the one called `default`.
tenants: []

# Variables for all services and `admin`, such as OTEL_EXPORTER_OTLP_ENDPOINT.
env: {}

# Each service also takes `nodeSelector`, `tolerations` and `env`. Use `env` for the settings of one
# service, such as the runtime's HANDRAIL_SANDBOX_MEMORY_MIB or the gateway's HANDRAIL_NETWORK.
services:
  agent:
    replicas: 2
    resources: {requests: {cpu: 100m, memory: 512Mi}}
  security:
    replicas: 2
    resources: {requests: {cpu: 50m, memory: 128Mi}}
  runtime:
    replicas: 2
    resources: {requests: {cpu: 500m, memory: 1Gi}}
    # The most disk space that one replica's workspaces and checkpoints may use.
    disk: 20Gi
  persister:
    replicas: 2
    resources: {requests: {cpu: 50m, memory: 192Mi}}
  automation:
    replicas: 2
    resources: {requests: {cpu: 50m, memory: 128Mi}}
  gateway:
    replicas: 2
    resources: {requests: {cpu: 50m, memory: 192Mi}}

ingress:
  # Without a host there is no Ingress. Its controller must allow WebSockets and 16 MiB bodies.
  host: ""
  className: ""
  tlsSecret: ""
  annotations: {}

nats:
  # Turn it off to use your own, and put each user's URL in the Secret: NATS_URL_AGENT,
  # NATS_URL_SECURITY, NATS_URL_RUNTIME, NATS_URL_PERSISTER, NATS_URL_AUTOMATION,
  # NATS_URL_GATEWAY, NATS_URL_OPERATOR.
  enabled: true
  image: nats:2.15-alpine
  # The number of copies of each stream. The chart's own bus has this many nodes.
  replicas: 3
  storage: 20Gi
  # nats-server's own limit, such as 17Gi. By default it is 85% of `storage`. The rest is for the
  # cluster's bookkeeping, and lets a full bus still be pruned.
  maxFileStore: ""
  storageClass: ""
  resources: {requests: {cpu: 250m, memory: 512Mi}}

postgres:
  # Turn it off to use your own, and put HANDRAIL_DATABASE_URL in the Secret.
  enabled: true
  image: postgres:17
  # The user and group of `postgres` in that image.
  uid: 999
  storage: 10Gi
  storageClass: ""
  resources: {requests: {cpu: 100m, memory: 256Mi}}

# Allows only Handrail's own pods to reach the bus, and only the persister to reach the database.
networkPolicy: true

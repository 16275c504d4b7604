# None is published: build infra/Dockerfile, and push it to where your cluster can pull it.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The Secret that holds what `make-secrets` prints. The chart makes none, so that none is in a
# release's history or changes at an upgrade.
secret: handrail

model:
  name: ""
  baseUrl: ""
  # Where the model's key is. Only the agent is given it.
  keySecret: ""
  keySecretKey: HANDRAIL_MODEL_API_KEY

# Variables for all five services, such as OTEL_EXPORTER_OTLP_ENDPOINT.
env: {}

# Each also takes `env`, `nodeSelector` and `tolerations`.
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
    # The most that one replica's workspaces and checkpoints may take.
    disk: 20Gi
  persister:
    replicas: 2
    resources: {requests: {cpu: 50m, memory: 192Mi}}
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
  # Turn it off to use your own, and put HANDRAIL_NATS_URL in the Secret.
  enabled: true
  image: nats:2.12-alpine
  # Copies of each stream. The chart's own bus has this many nodes.
  replicas: 3
  storage: 20Gi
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

# Lets only Handrail's own pods reach the bus, and only the persister the database.
networkPolicy: true

# Handrail on one Docker host. docs/operating/deploy.md is the manual.

name: handrail

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

x-check: &check
  interval: 5s
  timeout: 5s
  retries: 4
  start_period: 2m

x-image: &image
  image: ${SERVICES_IMAGE:-handrail:local}
  # `secrets` builds it. Otherwise this name would be looked for among strangers' images.
  pull_policy: never

x-settings: &settings
  HANDRAIL_NATS_REPLICAS: "3"
  HANDRAIL_HEALTH_PORT: "8401"
  HANDRAIL_TENANT:
  HANDRAIL_TENANTS:
  HANDRAIL_MAX_CONVERSATIONS:
  OTEL_EXPORTER_OTLP_ENDPOINT:
  OTEL_EXPORTER_OTLP_HEADERS:
  OTEL_METRICS_EXPORTER:

x-model: &model
  HANDRAIL_MODEL:
  HANDRAIL_BASE_URL:
  HANDRAIL_MODEL_DRIVER:
  HANDRAIL_MODEL_ENDPOINTS:

x-defaults: &defaults
  HANDRAIL_CONFIRM:
  HANDRAIL_MAX_STEPS:
  HANDRAIL_NETWORK:
  HANDRAIL_ALLOW_HOSTS:

x-bus: &bus
  nats-1: {condition: service_healthy}
  nats-2: {condition: service_healthy}
  nats-3: {condition: service_healthy}

x-prepared: &prepared
  <<: *bus
  prepare: {condition: service_completed_successfully}

x-service: &service
  <<: [*confined, *image]
  deploy:
    replicas: ${SERVICE_REPLICAS:-1}
  depends_on: *prepared
  environment: *settings
  tmpfs: [/tmp, "/var/lib/handrail:uid=10001,gid=10001,mode=0700"]
  healthcheck:
    <<: *check
    test: [CMD, is-ready]
  # Longer than a service may take to drain.
  stop_grace_period: 30s

x-nats: &nats
  <<: *confined
  image: ${NATS_IMAGE:-nats:2.15-alpine}
  user: "10001:10001"
  entrypoint: [sh, /with-secrets, nats-server, --config, /etc/nats/nats.conf]
  environment:
    NATS_MAX_FILE_STORE: ${NATS_MAX_FILE_STORE:-100GB}
  healthcheck:
    <<: *check
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
  stop_grace_period: 30s

services:
  # Runs once at each start. It makes the secrets that are missing, and keeps the others.
  secrets:
    <<: *confined
    image: ${SERVICES_IMAGE:-handrail:local}
    pull_policy: never
    build:
      context: .
      dockerfile: infra/Dockerfile
      args:
        PYTHON_IMAGE: ${PYTHON_IMAGE:-python:3.11-slim}
        SANDBOX_PACKAGES: ${SANDBOX_PACKAGES:-}
    command: [make-secrets, /secrets]
    restart: "no"
    network_mode: none
    volumes:
      - secrets:/secrets/originals
      - secrets-nats:/secrets/nats
      - secrets-postgres:/secrets/postgres
      - secrets-agent:/secrets/agent
      - secrets-security:/secrets/security
      - secrets-runtime:/secrets/runtime
      - secrets-persister:/secrets/persister
      - secrets-automation:/secrets/automation
      - secrets-gateway:/secrets/gateway
      - secrets-operator:/secrets/operator
      # Being mounted here first gives these to the user that nats-server runs as.
      - nats-1:/volumes/nats-1
      - nats-2:/volumes/nats-2
      - nats-3:/volumes/nats-3

  # Two nodes that dial each other at one moment can stay half deaf to each other. So they start in
  # turn, and advertise the names that the others dial already.
  nats-1:
    <<: *nats
    command: [--name, nats-1, --cluster_advertise, "nats-1:6222"]
    depends_on:
      secrets: {condition: service_completed_successfully}
    volumes:
      - nats-1:/data
      - &nats-secrets secrets-nats:/run/secrets:ro
      - &nats-config ./infra/nats:/etc/nats:ro
      - &nats-start ./infra/image/with-secrets:/with-secrets:ro
  nats-2:
    <<: *nats
    command: [--name, nats-2, --cluster_advertise, "nats-2:6222"]
    depends_on: [nats-1]
    volumes: ["nats-2:/data", *nats-secrets, *nats-config, *nats-start]
  nats-3:
    <<: *nats
    command: [--name, nats-3, --cluster_advertise, "nats-3:6222"]
    depends_on: [nats-2]
    volumes: ["nats-3:/data", *nats-secrets, *nats-config, *nats-start]

  postgres:
    <<: *confined
    image: ${POSTGRES_IMAGE:-postgres:17}
    user: postgres
    group_add: ["10001"]
    depends_on:
      secrets: {condition: service_completed_successfully}
    environment:
      POSTGRES_USER: handrail
      POSTGRES_PASSWORD_FILE: /run/secrets/POSTGRES_PASSWORD
    networks: [database]
    tmpfs: [/tmp]
    volumes:
      # For its socket. Unlike a tmpfs, a volume has the owner that the image gives the folder.
      - /run/postgresql
      - postgres:/var/lib/postgresql/data
      - secrets-postgres:/run/secrets:ro
    healthcheck:
      <<: *check
      # Over TCP, because the server that sets up a new database listens only on its socket.
      test: [CMD, pg_isready, --quiet, --host=127.0.0.1, --username=handrail]

  # Runs once at each start. It makes the streams that are missing, which no service may do.
  prepare:
    <<: [*confined, *image]
    command: [prepare-bus]
    restart: "no"
    depends_on: *bus
    environment: *settings
    volumes: ["secrets-operator:/run/secrets:ro"]

  # Removes what was deleted or has expired, which no service may do either.
  pruner:
    <<: [*confined, *image]
    command: [handrail, prune, --watch]
    depends_on: *prepared
    environment:
      <<: *settings
      HANDRAIL_RETENTION_DAYS:
    tmpfs: [/tmp, "/var/lib/handrail:uid=10001,gid=10001,mode=0700"]
    volumes: ["secrets-operator:/run/secrets:ro"]

  agent:
    <<: *service
    command: [handrail, serve, agent]
    environment:
      <<: [*settings, *model]
      HANDRAIL_MODEL_API_KEY:
      HANDRAIL_LOG_PROMPTS:
    extra_hosts: ["host.docker.internal:host-gateway"]
    volumes: ["secrets-agent:/run/secrets:ro"]

  security:
    <<: *service
    command: [handrail, serve, security]
    environment:
      <<: *settings
      HANDRAIL_POLICY: /etc/handrail/policy.toml
      HANDRAIL_ANALYZERS:
      HANDRAIL_REVIEWER_MODEL:
      HANDRAIL_REVIEWER_BASE_URL:
      HANDRAIL_REVIEWER_API_KEY:
    extra_hosts: ["host.docker.internal:host-gateway"]
    volumes:
      - secrets-security:/run/secrets:ro
      - &policy ./infra/policy.toml:/etc/handrail/policy.toml:ro

  runtime:
    <<: *service
    command: [handrail, serve, runtime]
    environment:
      <<: *settings
      HANDRAIL_POLICY: /etc/handrail/policy.toml
      HANDRAIL_SANDBOX_IDLE_SECONDS:
      HANDRAIL_SANDBOX_SECONDS:
      HANDRAIL_SANDBOX_MEMORY_MIB:
      HANDRAIL_SANDBOX_DISK_MIB:
      HANDRAIL_SANDBOX_PROCESSES:
      HANDRAIL_SECRET_COMMAND:
    # bubblewrap needs no capability, but Docker's default profiles forbid it to make namespaces
    # and to mount /proc in them.
    security_opt:
      - no-new-privileges:true
      - seccomp=unconfined
      - apparmor=unconfined
      - systempaths=unconfined
    tmpfs: [/tmp]
    volumes:
      # It has no name, so each replica gets its own.
      - /var/lib/handrail
      - secrets-runtime:/run/secrets:ro
      - *policy

  persister:
    <<: *service
    command: [handrail, serve, persister]
    depends_on:
      <<: *prepared
      postgres: {condition: service_healthy}
    networks: [default, database]
    volumes: ["secrets-persister:/run/secrets:ro"]

  automation:
    <<: *service
    command: [handrail, serve, automation]
    environment:
      <<: [*settings, *model, *defaults]
      HANDRAIL_WEBHOOK_HOSTS:
    volumes: ["secrets-automation:/run/secrets:ro"]

  gateway:
    <<: *service
    command: [handrail, serve, gateway, --host, 0.0.0.0]
    environment:
      <<: [*settings, *model, *defaults]
      HANDRAIL_GATEWAY_HOSTS:
      HANDRAIL_GATEWAY_ORIGINS:
      HANDRAIL_PORTAL_URL:
      HANDRAIL_REQUESTS_PER_MINUTE:
      HANDRAIL_SOCKETS_PER_KEY:
    volumes: ["secrets-gateway:/run/secrets:ro"]

  proxy:
    <<: *confined
    image: ${HAPROXY_IMAGE:-haproxy:3.2-alpine}
    user: haproxy
    depends_on: [gateway]
    ports: ["${HANDRAIL_LISTEN:-127.0.0.1:8400}:8400"]
    volumes: ["./infra/proxy:/usr/local/etc/haproxy:ro"]
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8401/ready"]

  # `docker compose run --rm -T admin backup -`, and any other command that needs only the bus.
  admin:
    <<: [*confined, *image]
    profiles: [admin]
    entrypoint: [tini, --, with-secrets, handrail]
    command: [--help]
    restart: "no"
    # A backup on stdout must not be copied into the engine's logs.
    logging:
      driver: none
    depends_on: *bus
    environment: *settings
    tmpfs: [/tmp]
    volumes:
      - /var/lib/handrail
      - secrets-operator:/run/secrets:ro

  jaeger:
    <<: *confined
    profiles: [tracing]
    image: ${JAEGER_IMAGE:-jaegertracing/jaeger:2.17.0}
    user: "10001"
    environment:
      JAEGER_LISTEN_HOST: 0.0.0.0
    tmpfs: [/tmp]
    ports: ["${JAEGER_LISTEN:-127.0.0.1:16686}:16686"]

networks:
  database:
    internal: true

volumes:
  nats-1:
  nats-2:
  nats-3:
  postgres:
  secrets:
  secrets-nats:
  secrets-postgres:
  secrets-agent:
  secrets-security:
  secrets-runtime:
  secrets-persister:
  secrets-automation:
  secrets-gateway:
  secrets-operator:

{{/* The files of /etc/nats. */}}
{{- define "handrail.natsFiles" -}}
nats.conf: |
  listen: "0.0.0.0:4222"
  http: "0.0.0.0:8222"
  jetstream {
    store_dir: "/data"
    # Without this an acknowledged event survives a crash, but not a power cut.
    sync_interval: always
  }
  {{- if gt (int .Values.nats.replicas) 1 }}
  cluster {
    name: handrail
    listen: "0.0.0.0:6222"
    routes: $NATS_ROUTES
    authorization { user: route, password: $NATS_ROUTE_PASSWORD }
    no_advertise: true
  }
  {{- end }}
  include "authorization.conf"
authorization.conf: |
  {{- .Files.Get "authorization.conf" | nindent 2 }}
{{- end }}

{{/* A Kubernetes quantity, such as 20Gi, in bytes. */}}
{{- define "handrail.bytes" -}}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "P" 1e15 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 "Pi" 1125899906842624 }}
{{- $text := kindIs "string" . | ternary . (int64 .) | toString }}
{{- $number := regexFind "^[0-9]+([.][0-9]+)?" $text }}
{{- $unit := trimPrefix $number $text }}
{{- if not (and $number (hasKey $units $unit)) }}
{{- fail (printf "%s is not a size. Write it like 20Gi." $text) }}
{{- end }}
{{- mulf $number (get $units $unit) | int64 }}
{{- end }}

{{- define "handrail.maxFileStore" -}}
{{- if .maxFileStore }}
{{- include "handrail.bytes" .maxFileStore }}
{{- else }}
{{- mulf (include "handrail.bytes" .storage) 0.85 | int64 }}
{{- end }}
{{- end }}

{{/* The files of /etc/nats. */}}
{{- define "handrail.natsFiles" -}}
nats.conf: |
  listen: "0.0.0.0:4222"
  http: "0.0.0.0:8222"
  jetstream {
    store_dir: "/data"
    # Without a limit, the server sets one at each start from the space that is then free.
    max_file_store: {{ include "handrail.maxFileStore" .Values.nats }}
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

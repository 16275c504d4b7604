{{/* A service's variables, with only the secrets that it needs. Takes the root and its name. */}}
{{- define "handrail.environment" -}}
{{- $root := first . }}
{{- $name := last . }}
{{- $values := $root.Values }}

{{- $plain := dict "HANDRAIL_HOST" "0.0.0.0" "HANDRAIL_HEALTH_PORT" 8401 "HANDRAIL_NATS_REPLICAS" $values.nats.replicas }}
{{- if has $name (list "agent" "gateway") }}
{{- $plain = merge $plain (dict "HANDRAIL_MODEL" $values.model.name "HANDRAIL_BASE_URL" $values.model.baseUrl) }}
{{- end }}
{{- range $key, $value := mergeOverwrite $plain $values.env ((get $values.services $name).env | default dict) }}
{{- if toString $value }}
- name: {{ $key }}
  value: {{ kindIs "float64" $value | ternary (toJson $value) $value | quote }}
{{- end }}
{{- end }}

{{- if $values.nats.enabled }}
{{ include "handrail.fromSecret" (list $root "NATS_PASSWORD") }}
- name: HANDRAIL_NATS_URL
  value: {{ include "handrail.nodes" (list $root "handrail:$(NATS_PASSWORD)" 4222) | quote }}
{{- else }}
{{ include "handrail.fromSecret" (list $root "HANDRAIL_NATS_URL") }}
{{- end }}

{{- if and (eq $name "agent") $values.model.keySecret }}
- name: HANDRAIL_MODEL_API_KEY
  valueFrom:
    secretKeyRef: {name: {{ quote $values.model.keySecret }}, key: {{ quote $values.model.keySecretKey }}}
{{- else if eq $name "security" }}
{{ include "handrail.fromSecret" (list $root "HANDRAIL_VERDICT_KEY") }}
{{- else if eq $name "runtime" }}
{{ include "handrail.fromSecret" (list $root "HANDRAIL_VERDICT_PUBLIC_KEY") }}
{{- else if eq $name "gateway" }}
{{ include "handrail.fromSecret" (list $root "HANDRAIL_API_KEY") }}
{{- else if and (eq $name "persister") $values.postgres.enabled }}
{{ include "handrail.fromSecret" (list $root "POSTGRES_PASSWORD") }}
- name: HANDRAIL_DATABASE_URL
  value: postgresql://handrail:$(POSTGRES_PASSWORD)@{{ include "handrail.name" (list $root "postgres") }}/handrail
{{- else if eq $name "persister" }}
{{ include "handrail.fromSecret" (list $root "HANDRAIL_DATABASE_URL") }}
{{- end }}
{{- end }}

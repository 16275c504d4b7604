{{/* The variables of a service or of `admin`, with only the secrets that it needs. Takes the root and its name. */}}
{{- define "handrail.environment" -}}
{{- $root := first . }}
{{- $name := last . }}
{{- $values := $root.Values }}
{{- $user := eq $name "admin" | ternary "operator" $name }}
{{- $own := get $values.services $name | default dict }}

{{- $plain := dict "HANDRAIL_HOST" "0.0.0.0" "HANDRAIL_HEALTH_PORT" 8401 "HANDRAIL_NATS_REPLICAS" $values.nats.replicas "HANDRAIL_TENANTS" (join "," $values.tenants) }}
{{- if has $name (list "security" "runtime") }}
{{- $plain = merge $plain (dict "HANDRAIL_POLICY" "/etc/handrail/policy.toml") }}
{{- end }}
{{- if eq $name "gateway" }}
{{- $plain = merge $plain (dict "HANDRAIL_GATEWAY_HOSTS" $values.ingress.host) }}
{{- end }}
{{- if eq $name "security" }}
{{- $plain = merge $plain (dict "HANDRAIL_REVIEWER_MODEL" $values.reviewer.name "HANDRAIL_REVIEWER_BASE_URL" $values.reviewer.baseUrl) }}
{{- end }}
{{- if has $name (list "agent" "automation" "gateway") }}
{{- $plain = merge $plain (dict "HANDRAIL_MODEL" $values.model.name "HANDRAIL_BASE_URL" $values.model.baseUrl) }}
{{- end }}
{{- range $key, $value := mergeOverwrite $plain $values.env ($own.env | default dict) }}
{{- if toString $value }}
- name: {{ $key }}
  value: {{ kindIs "float64" $value | ternary (toJson $value) $value | quote }}
{{- end }}
{{- end }}

{{- if $values.nats.enabled }}
{{- $password := print "NATS_PASSWORD_" (upper $user) }}
{{ include "handrail.fromSecret" (list $root $password) }}
- name: HANDRAIL_NATS_URL
  value: {{ include "handrail.nodes" (list $root (printf "%s:$(%s)" $user $password) 4222) | quote }}
{{- else }}
- name: HANDRAIL_NATS_URL
  valueFrom:
    secretKeyRef: {name: {{ quote $values.secret }}, key: NATS_URL_{{ upper $user }}}
{{- end }}

{{- if eq $name "persister" }}
- name: HANDRAIL_CHAIN_KEY
  valueFrom:
    secretKeyRef: {name: {{ quote $values.secret }}, key: HANDRAIL_CHAIN_KEY, optional: true}
{{- end }}

{{- if and (eq $name "agent") $values.model.keySecret }}
- name: HANDRAIL_MODEL_API_KEY
  valueFrom:
    secretKeyRef: {name: {{ quote $values.model.keySecret }}, key: {{ quote $values.model.keySecretKey }}}
{{- else if eq $name "security" }}
{{ include "handrail.fromSecret" (list $root "HANDRAIL_VERDICT_KEY") }}
{{- with $values.reviewer.keySecret }}
- name: HANDRAIL_REVIEWER_API_KEY
  valueFrom:
    secretKeyRef: {name: {{ quote . }}, key: {{ quote $values.reviewer.keySecretKey }}}
{{- end }}
{{- else if eq $name "runtime" }}
{{ include "handrail.fromSecret" (list $root "HANDRAIL_VERDICT_PUBLIC_KEY") }}
{{ include "handrail.fromSecret" (list $root "HANDRAIL_SECRETS_KEY") }}
{{- else if eq $name "automation" }}
{{ include "handrail.fromSecret" (list $root "HANDRAIL_AUTOMATION_KEY") }}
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

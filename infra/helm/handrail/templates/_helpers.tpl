{{/* Most of these templates take a list of the root context and one argument. */}}

{{/* Names are kept short enough for the suffixes that a StatefulSet adds. */}}
{{- define "handrail.name" -}}
{{ (first .).Release.Name | trunc 40 | trimSuffix "-" }}-{{ last . }}
{{- end }}

{{- define "handrail.selector" -}}
app.kubernetes.io/name: handrail
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with last . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{- define "handrail.metadata" -}}
name: {{ include "handrail.name" . }}
labels:
  {{- include "handrail.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "handrail.fromSecret" -}}
- name: {{ last . }}
  valueFrom:
    secretKeyRef: {name: {{ (first .).Values.secret | quote }}, key: {{ last . }}}
{{- end }}

{{/* The settings common to all pods. Takes the root context, the component and its user id. */}}
{{- define "handrail.pod" -}}
{{- $root := first . -}}
automountServiceAccountToken: false
# Service links would be read as settings: a Service called handrail would set HANDRAIL_PORT.
enableServiceLinks: false
{{- with $root.Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ last . }}
  runAsGroup: {{ last . }}
  fsGroup: {{ last . }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "handrail.selector" (initial .) | nindent 8 }}
{{- end }}

{{- define "handrail.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* A volume claim template. Takes the values of `nats` or `postgres`. */}}
{{- define "handrail.claim" -}}
- metadata: {name: data}
  spec:
    accessModes: [ReadWriteOnce]
    {{- with .storageClass }}
    storageClassName: {{ quote . }}
    {{- end }}
    resources: {requests: {storage: {{ quote .storage }}}}
{{- end }}

{{/* The URLs of the chart's own nodes. Takes the root, "USER:PASSWORD" and a port. */}}
{{- define "handrail.nodes" -}}
{{- $name := include "handrail.name" (list (first .) "nats") -}}
{{- range $n := until (int (first .).Values.nats.replicas) -}}
{{ if $n }},{{ end }}nats://{{ index $ 1 }}@{{ $name }}-{{ $n }}.{{ $name }}:{{ last $ }}
{{- end -}}
{{- end }}

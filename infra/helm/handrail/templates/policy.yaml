apiVersion: v1
kind: ConfigMap
metadata: {{- include "handrail.metadata" (list . "policy") | nindent 2 }}
data:
  policy.toml: {{ toJson .Values.policy }}

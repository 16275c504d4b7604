{{- $it := list . "gateway" }}
apiVersion: v1
kind: Service
metadata: {{- include "handrail.metadata" $it | nindent 2 }}
spec:
  selector: {{- include "handrail.selector" $it | nindent 4 }}
  ports:
    - {name: http, port: 8400, targetPort: http}
{{- with .Values.ingress }}
{{- if .host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "handrail.metadata" $it | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .tlsSecret }}
  tls:
    - {hosts: [{{ quote .host }}], secretName: {{ quote .tlsSecret }}}
  {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "handrail.name" $it }}
                port: {name: http}
{{- end }}
{{- end }}

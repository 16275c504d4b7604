{{- if .Values.postgres.enabled }}
{{- $it := list . "postgres" }}
apiVersion: v1
kind: Service
metadata: {{- include "handrail.metadata" $it | nindent 2 }}
spec:
  selector: {{- include "handrail.selector" $it | nindent 4 }}
  ports:
    - {name: postgres, port: 5432}
---
# One replica is enough. The database is derived from the log, and runs continue without it.
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "handrail.metadata" $it | nindent 2 }}
spec:
  serviceName: {{ include "handrail.name" $it }}
  replicas: 1
  selector:
    matchLabels: {{- include "handrail.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "handrail.selector" $it | nindent 8 }}
    spec:
      {{- include "handrail.pod" (append $it .Values.postgres.uid) | nindent 6 }}
      containers:
        - name: postgres
          image: {{ quote .Values.postgres.image }}
          env:
            - {name: POSTGRES_USER, value: handrail}
            # The data is in a sub-folder of the volume, because the server's user must own it.
            - {name: PGDATA, value: /var/lib/postgresql/data/cluster}
            {{- include "handrail.fromSecret" (list . "POSTGRES_PASSWORD") | nindent 12 }}
          ports:
            - {name: postgres, containerPort: 5432}
          startupProbe:
            tcpSocket: {port: postgres}
            failureThreshold: 60
          livenessProbe:
            tcpSocket: {port: postgres}
            failureThreshold: 6
          readinessProbe:
            exec:
              command: [pg_isready, --quiet, --host=127.0.0.1, --username=handrail]
            timeoutSeconds: 5
          resources: {{ toJson .Values.postgres.resources }}
          securityContext: {{- include "handrail.confined" . | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: socket, mountPath: /var/run/postgresql}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: socket, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates: {{- include "handrail.claim" .Values.postgres | nindent 4 }}
{{- if .Values.networkPolicy }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "handrail.metadata" $it | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "handrail.selector" $it | nindent 6 }}
  ingress:
    - ports: [{port: postgres}]
      from:
        - podSelector:
            matchLabels: {{- include "handrail.selector" (list . "persister") | nindent 14 }}
{{- end }}
{{- end }}

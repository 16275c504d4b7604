{{- $it := list . "admin" }}
# This is the only pod with the operator's NATS user. It creates the streams, and then prunes
# deleted conversations. Run a backup or a restore in it with `kubectl exec`.
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "handrail.metadata" $it | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "handrail.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "handrail.selector" $it | nindent 8 }}
    spec:
      {{- include "handrail.pod" (append $it 10001) | nindent 6 }}
      containers:
        - name: admin
          image: {{ quote .Values.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          # The pod stays up if prepare-bus fails, as it does when a restore must be run again.
          args: [sh, -c, "until prepare-bus; do sleep 10; done; touch /tmp/ready; while true; do handrail prune --watch; sleep 10; done"]
          env: {{- include "handrail.environment" $it | trim | nindent 12 }}
          readinessProbe:
            exec:
              command: [test, -e, /tmp/ready]
          resources: {requests: {cpu: 10m, memory: 64Mi}}
          securityContext: {{- include "handrail.confined" . | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/handrail}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}

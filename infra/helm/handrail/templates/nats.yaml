{{- if .Values.nats.enabled }}
{{- $it := list . "nats" }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "handrail.metadata" $it | nindent 2 }}
data: {{- include "handrail.natsFiles" . | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "handrail.metadata" $it | nindent 2 }}
spec:
  clusterIP: None
  # The nodes must find each other before any of them is ready.
  publishNotReadyAddresses: true
  selector: {{- include "handrail.selector" $it | nindent 4 }}
  ports:
    - {name: client, port: 4222}
    - {name: route, port: 6222}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "handrail.metadata" $it | nindent 2 }}
spec:
  serviceName: {{ include "handrail.name" $it }}
  replicas: {{ .Values.nats.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "handrail.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "handrail.selector" $it | nindent 8 }}
      annotations:
        checksum/config: {{ include "handrail.natsFiles" . | sha256sum | quote }}
    spec:
      {{- include "handrail.pod" (append $it 10001) | nindent 6 }}
      containers:
        - name: nats
          image: {{ quote .Values.nats.image }}
          command: [nats-server, --config, /etc/nats/nats.conf, --name, $(POD)]
          {{- if gt (int .Values.nats.replicas) 1 }}
          args: [--cluster_advertise, "$(POD).{{ include "handrail.name" $it }}:6222"]
          {{- end }}
          env:
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            {{- range list "AGENT" "SECURITY" "RUNTIME" "PERSISTER" "AUTOMATION" "GATEWAY" "OPERATOR" "AUDITOR" }}
            {{- include "handrail.fromSecret" (list $ (print "NATS_PASSWORD_" .)) | nindent 12 }}
            {{- end }}
            {{- include "handrail.fromSecret" (list . "NATS_ROUTE_PASSWORD") | nindent 12 }}
            - name: NATS_ROUTES
              value: {{ include "handrail.nodes" (list . "route:$(NATS_ROUTE_PASSWORD)" 6222) | splitList "," | toJson | quote }}
          ports:
            - {name: client, containerPort: 4222}
            - {name: route, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          startupProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            timeoutSeconds: 5
            failureThreshold: 6
          # A node is ready once its streams have caught up, so an upgrade never leaves two nodes
          # behind.
          readinessProbe:
            httpGet: {path: /healthz, port: monitor}
            timeoutSeconds: 5
          resources: {{ toJson .Values.nats.resources }}
          securityContext: {{- include "handrail.confined" . | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/nats}
      volumes:
        - name: config
          configMap: {name: {{ include "handrail.name" $it }}}
  volumeClaimTemplates: {{- include "handrail.claim" .Values.nats | nindent 4 }}
{{- if gt (int .Values.nats.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "handrail.metadata" $it | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "handrail.selector" $it | nindent 6 }}
{{- end }}
{{- if .Values.networkPolicy }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "handrail.metadata" $it | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "handrail.selector" $it | nindent 6 }}
  ingress:
    - ports: [{port: client}]
      from:
        - podSelector:
            matchLabels: {{- include "handrail.selector" (list . "") | nindent 14 }}
    - ports: [{port: route}]
      from:
        - podSelector:
            matchLabels: {{- include "handrail.selector" $it | nindent 14 }}
{{- end }}
{{- end }}

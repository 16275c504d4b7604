{{- range $name, $service := .Values.services }}
{{- $it := list $ $name }}
{{- $policed := has $name (list "security" "runtime") }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "handrail.metadata" $it | nindent 2 }}
spec:
  replicas: {{ $service.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "handrail.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "handrail.selector" $it | nindent 8 }}
      {{- if $policed }}
      annotations:
        checksum/policy: {{ sha256sum $.Values.policy | quote }}
      {{- end }}
    spec:
      {{- include "handrail.pod" (append $it 10001) | nindent 6 }}
      # The grace period is longer than a service may take to drain.
      terminationGracePeriodSeconds: 35
      {{- if eq $name "runtime" }}
      hostUsers: false
      {{- end }}
      {{- with $service.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with $service.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      containers:
        - name: {{ $name }}
          image: {{ required "Set `image` to your build of infra/Dockerfile." $.Values.image | quote }}
          imagePullPolicy: {{ $.Values.imagePullPolicy }}
          args: [handrail, serve, {{ $name }}]
          env: {{- include "handrail.environment" $it | trim | nindent 12 }}
          ports:
            - {name: health, containerPort: 8401}
            {{- if eq $name "gateway" }}
            - {name: http, containerPort: 8400}
          lifecycle:
            # Requests keep arriving until every node has learned that the pod is terminating.
            preStop:
              sleep: {seconds: 5}
            {{- end }}
          startupProbe:
            httpGet: {path: /alive, port: health}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /alive, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /ready, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson ($service.resources | default dict) }}
          securityContext:
            {{- include "handrail.confined" $ | nindent 12 }}
            {{- if eq $name "runtime" }}
            # bubblewrap needs no capability, but the default profiles forbid it to make
            # namespaces and to mount /proc in them.
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
            procMount: Unmasked
            {{- end }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/handrail}
            - {name: tmp, mountPath: /tmp}
            {{- if $policed }}
            - {name: policy, mountPath: /etc/handrail/policy.toml, subPath: policy.toml, readOnly: true}
            {{- end }}
      volumes:
        - name: data
          emptyDir: {{ with $service.disk }}{sizeLimit: {{ quote . }}}{{ else }}{}{{ end }}
        - name: tmp
          emptyDir: {}
        {{- if $policed }}
        - name: policy
          configMap: {name: {{ include "handrail.name" (list $ "policy") }}}
        {{- end }}
{{- if gt (int $service.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "handrail.metadata" $it | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "handrail.selector" $it | nindent 6 }}
{{- end }}
{{- end }}

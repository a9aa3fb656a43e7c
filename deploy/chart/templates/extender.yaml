{{- if .Values.extender.enabled -}}
{{- $get := "import sys, http.client as h; c = h.HTTPConnection('127.0.0.1', 10262); c.request('GET', sys.argv[1]); sys.exit(c.getresponse().status != 200)" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "berth.metadata" (list . "-extender") | nindent 2 }}
spec:
  replicas: {{ .Values.extender.replicas }}
  {{- include "berth.deployment" (list . "extender" "-extender") | nindent 2 }}
      # A sidecar on loopback, with no Service: it remembers what it told its own kube-scheduler, so calls must never
      # be spread over several. The kubelet cannot reach loopback, so the probes run inside.
      initContainers:
      - name: berth
        restartPolicy: Always
        {{- include "berth.container" (list . "extender") | nindent 8 }}
        - --listen-address=127.0.0.1:10262
        startupProbe:
          exec:
            command: [python, -c, {{ quote $get }}, /readyz]
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 150
        livenessProbe:
          exec:
            command: [python, -c, {{ quote $get }}, /livez]
          timeoutSeconds: 5
      containers:
      - name: kube-scheduler
        image: {{ .Values.extender.kubeSchedulerImage | quote }}
        {{- include "berth.containerSecurity" . | nindent 8 }}
          {{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
          runAsUser: 65532  # This image would run as root. OpenShift chooses a user itself.
          runAsGroup: 65532
          {{- end }}
        resources:
          {{- toYaml .Values.extender.kubeSchedulerResources | nindent 10 }}
        volumeMounts:
        - {name: config, mountPath: /etc/berth/config, readOnly: true}
        command: [kube-scheduler]
        args:
        - --config=/etc/berth/config/kube-scheduler.yaml
        - --logging-format={{ .Values.logging.format }}
        - --authentication-skip-lookup=true  # So that it needs no role in kube-system.
        livenessProbe:
          httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
          initialDelaySeconds: 15
        readinessProbe:
          httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
---
{{ include "berth.budget" (list . "extender" "-extender") }}
---
{{ include "berth.account" (list . "-extender" (print (include "berth.lease" .) "-extender")) }}
---
{{ include "berth.grant" (list . "-extender" "-read" (print (include "berth.name" .) "-read")) }}
---
{{ include "berth.grant" (list . "-extender" "-schedule" "system:kube-scheduler") }}
---
{{ include "berth.grant" (list . "-extender" "-volumes" "system:volume-scheduler") }}
{{- end }}

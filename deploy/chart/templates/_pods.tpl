{{/* All of a Deployment's spec but its replicas and containers. Takes (list $ COMPONENT SUFFIX). */}}
{{- define "berth.deployment" -}}
{{- $root := first . -}}
{{- $selector := include "berth.selector" (slice . 0 2) -}}
{{- $suffix := last . -}}
{{- with $root -}}
strategy:
  rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
selector:
  matchLabels:
    {{- $selector | nindent 4 }}
template:
  metadata:
    labels:
      {{- $selector | nindent 6 }}
    annotations:
      # Configuration is read once, at start, so a change must replace the pods.
      checksum/config: {{ include (print .Template.BasePath "/config.yaml") . | sha256sum }}
      {{- with .Values.podAnnotations }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
  spec:
    # Never Berth itself, which could then not come back once it is down.
    schedulerName: default-scheduler
    serviceAccountName: {{ include "berth.name" . }}{{ $suffix }}
    {{- with include "berth.priorityClass" . }}
    priorityClassName: {{ . }}
    {{- end }}
    enableServiceLinks: false
    securityContext:
      runAsNonRoot: true  # The image names its user. OpenShift would refuse one named here.
      seccompProfile: {type: RuntimeDefault}
    {{- range $key, $value := pick .Values "affinity" "imagePullSecrets" "nodeSelector" "tolerations" }}
    {{- if $value }}
    {{- dict $key $value | toYaml | nindent 4 }}
    {{- end }}
    {{- end }}
    topologySpreadConstraints:
    {{- range $key, $unsatisfiable := dict "kubernetes.io/hostname" "DoNotSchedule" "topology.kubernetes.io/zone" "ScheduleAnyway" }}
    - topologyKey: {{ $key }}
      whenUnsatisfiable: {{ $unsatisfiable }}
      maxSkew: 1
      nodeTaintsPolicy: Honor
      matchLabelKeys: [pod-template-hash]
      labelSelector:
        matchLabels:
          {{- $selector | nindent 10 }}
    {{- end }}
    volumes:
    - name: config
      configMap: {name: {{ include "berth.name" . }}}
    {{- with include "berth.rulesConfigMap" . }}
    - name: rules
      configMap: {name: {{ . }}}
    {{- end }}
{{- end }}
{{- end }}

{{- define "berth.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* A container of Berth's image, ending in its arguments. Takes (list $ COMMAND). */}}
{{- define "berth.container" -}}
{{- $command := last . -}}
{{- with first . -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{ include "berth.containerSecurity" . }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
volumeMounts:
- {name: config, mountPath: /etc/berth/config, readOnly: true}
{{- if include "berth.rulesConfigMap" . }}
- {name: rules, mountPath: /etc/berth/rules, readOnly: true}
{{- end }}
{{- if eq $command "federate" }}
- {name: members, mountPath: /etc/berth/members, readOnly: true}
- {name: preferences, mountPath: /etc/berth/preferences, readOnly: true}
{{- end }}
args:
- {{ $command }}
- --config=/etc/berth/config/berth.yaml
- --logging-format={{ .Values.logging.format }}
- --v={{ .Values.logging.verbosity }}
{{- if include "berth.rulesConfigMap" . }}
- --plugins-dir=/etc/berth/rules
{{- end }}
{{- end }}
{{- end }}

{{/* Takes (list $ COMPONENT SUFFIX). */}}
{{- define "berth.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "berth.metadata" (list (first .) (last .)) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "berth.selector" (slice . 0 2) | nindent 6 }}
{{- end }}

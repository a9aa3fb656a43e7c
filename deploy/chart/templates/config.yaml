{{- define "berth.config" -}}
{{- $root := first . -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  {{- toYaml $root.Values.clientConnection | nindent 2 }}
leaderElection:
  leaderElect: true
  resourceName: {{ print (include "berth.lease" $root) (last .) | quote }}
  resourceNamespace: {{ $root.Release.Namespace | quote }}
  {{- omit $root.Values.leaderElection "resourceName" | toYaml | nindent 2 }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "berth.metadata" (list . "") | nindent 2 }}
data:
  berth.yaml: |
    {{- include "berth.config" (list . "") | nindent 4 }}
    profiles:
    {{- include "berth.profiles" . | nindent 4 }}
    {{- with .Values.extenders }}
    extenders:
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- if .Values.extender.enabled }}
  kube-scheduler.yaml: |
    {{- include "berth.config" (list . "-extender") | nindent 4 }}
    # The extender picks the best failure domain among the nodes that it is shown, so show it all of them.
    percentageOfNodesToScore: 100
    profiles:
    - schedulerName: {{ .Values.extender.schedulerName | quote }}
    extenders:
    - urlPrefix: http://127.0.0.1:10262/scheduler
      filterVerb: filter
      prioritizeVerb: prioritize
      preemptVerb: preempt
      weight: 1
      nodeCacheCapable: true
  {{- end }}
{{- with .Values.rules.files }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "berth.metadata" (list $ "-rules") | nindent 2 }}
data:
  {{- range $file, $source := . }}
  {{ $file }}: {{ toJson $source }}
  {{- end }}
{{- end }}

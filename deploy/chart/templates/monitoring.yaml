{{- define "berth.monitoringMetadata" -}}
{{- include "berth.metadata" . }}
  {{- with (first .).Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "berth.metadata" (list . "") | nindent 2 }}
spec:
  clusterIP: None  # Each replica is scraped by itself.
  publishNotReadyAddresses: true
  selector:
    {{- include "berth.selector" (list . "scheduler") | nindent 4 }}
  ports:
  - {name: http, port: 10251, targetPort: http}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "berth.monitoringMetadata" (list . "") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "berth.labels" . | nindent 6 }}
  endpoints:
  - {port: http, path: /metrics}
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "berth.monitoringMetadata" (list . "") | nindent 2 }}
spec:
  {{- /* The operator names the job after the Service. */}}
  {{- .Files.Get "monitoring/alerts.yaml" | replace "job=\"berth\"" (printf "job=%q" (include "berth.name" .)) | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "berth.monitoringMetadata" (list . "-dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  berth.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}

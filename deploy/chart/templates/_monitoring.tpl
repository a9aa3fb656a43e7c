{{/* Takes (list $ SUFFIX). */}}
{{- define "berth.monitoringMetadata" -}}
{{- include "berth.metadata" . }}
  {{- with (first .).Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* A component's Service, alerts and dashboard. Takes (list $ COMPONENT SUFFIX PORT FILE_PREFIX). */}}
{{- define "berth.monitored" -}}
{{- $root := first . -}}
{{- $suffix := index . 2 -}}
{{- $files := print "monitoring/" (last .) -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "berth.metadata" (list $root $suffix) | nindent 2 }}
spec:
  clusterIP: None  # Each replica is scraped by itself.
  publishNotReadyAddresses: true
  selector:
    {{- include "berth.selector" (slice . 0 2) | nindent 4 }}
  ports:
  - {name: http, port: {{ index . 3 }}, targetPort: http}
{{- if $root.Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "berth.monitoringMetadata" (list $root $suffix) | nindent 2 }}
spec:
  {{- /* The operator names the job after the Service. */}}
  {{- $job := printf "job=%q" (print (include "berth.name" $root) $suffix) }}
  {{- $root.Files.Get (print $files "alerts.yaml") | replace (printf "job=%q" (print "berth" $suffix)) $job | nindent 2 }}
{{- end }}
{{- if $root.Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "berth.monitoringMetadata" (list $root (print $suffix "-dashboard")) | nindent 2 }}
    grafana_dashboard: "1"
data:
  berth{{ $suffix }}.json: {{ $root.Files.Get (print $files "dashboard.json") | toJson }}
{{- end }}
{{- end }}

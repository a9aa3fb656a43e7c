{{ include "berth.monitored" (list . "scheduler" "" 10251 "") }}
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

{{- $name := include "berth.name" . -}}
{{ include "berth.account" (list . "" (include "berth.lease" .)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-read
  labels:
    {{- include "berth.labels" . | nindent 4 }}
rules:
- apiGroups: [""]
  resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, replicationcontrollers, services]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [resourcequotas]  # To say why a gang is short of members.
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [deployments, replicasets, statefulsets]
  verbs: [list, watch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [list, watch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
  verbs: [list, watch]
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, devicetaintrules, resourceclaims, resourceslices]
  verbs: [list, watch]
# Kinds that Berth follows where they are served.
- apiGroups: [pingcap.com]
  resources: [tidbclusters]
  verbs: [list, watch]
- apiGroups: [scheduling.k8s.io, scheduling.volcano.sh, scheduling.x-k8s.io]
  resources: [podgroups]
  verbs: [list, watch]
{{- if not (include "berth.shadow" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-schedule
  labels:
    {{- include "berth.labels" . | nindent 4 }}
rules:
- apiGroups: [""]
  resources: [pods]
  verbs: [get, delete]  # To settle a bind that is in doubt, and to preempt.
- apiGroups: [""]
  resources: [pods/binding]
  verbs: [create]
{{- if .Values.rebalance.goals }}
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
{{- end }}
- apiGroups: [""]
  resources: [pods/status, persistentvolumeclaims, persistentvolumes]
  verbs: [patch]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [get, update, patch, create, delete]  # The last two are for the claims that stand for extended resources.
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims/status, resourceclaims/binding]
  verbs: [update, patch]
- apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io]
  resources: [podgroups/status]
  verbs: [patch]
{{- if .Values.volcanoStatus }}
- apiGroups: [scheduling.volcano.sh]
  resources: [podgroups, podgroups/status]  # Its older CRD has no status subresource.
  verbs: [patch]
{{- end }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [cluster-autoscaler-status]  # To notice Cluster Autoscaler.
  verbs: [list, watch]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
{{- end }}
---
{{ include "berth.grant" (list . "" "-read" (print $name "-read")) }}
{{- if not (include "berth.shadow" .) }}
---
{{ include "berth.grant" (list . "" "-schedule" (print $name "-schedule")) }}
{{- end }}

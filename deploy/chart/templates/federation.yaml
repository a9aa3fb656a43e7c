{{- if .Values.federation.enabled -}}
{{- $values := .Values.federation -}}
{{- $lease := print (include "berth.lease" .) "-federate" -}}
{{- $name := print (include "berth.name" .) "-federate" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "berth.metadata" (list . "-federate") | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  {{- include "berth.deployment" (list . "federate" "-federate") | nindent 2 }}
      - name: members
        secret:
          secretName: {{ required "set federation.kubeconfigSecret to a Secret with the key kubeconfig" $values.kubeconfigSecret | quote }}
      - name: preferences
        configMap:
          name: {{ required "set federation.preferencesConfigMap to a ConfigMap of preferences" $values.preferencesConfigMap | quote }}
      containers:
      - name: berth
        {{- include "berth.container" (list . "federate") | nindent 8 }}
        - --kubeconfig=/etc/berth/members/kubeconfig
        - --filename=/etc/berth/preferences
        {{- range $values.contexts }}
        - {{ printf "--context=%s" . | quote }}
        {{- else }}
        {{- fail "set federation.contexts to the kubeconfig's contexts, one for each member cluster" }}
        {{- end }}
        - --listen-address=:10253
        - --leader-elect-resource-name={{ $lease }}
        - --leader-elect-lease-duration={{ .Values.leaderElection.leaseDuration }}
        - --leader-elect-renew-deadline={{ .Values.leaderElection.renewDeadline }}
        - --leader-elect-retry-period={{ .Values.leaderElection.retryPeriod }}
        {{- with $values.failoverAfter }}
        - --failover-after={{ . }}
        {{- end }}
        {{- if $values.overflow }}
        - --overflow
        {{- end }}
        {{- range $values.extraArgs }}
        - {{ quote . }}
        {{- end }}
        ports:
        - {name: http, containerPort: 10253}
        # Not /readyz, which fails while any member is out of reach: that is when these pods are needed most.
        readinessProbe:
          httpGet: {path: /livez, port: http}
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /livez, port: http}
          initialDelaySeconds: 30
          timeoutSeconds: 5
---
{{ include "berth.budget" (list . "federate" "-federate") }}
---
{{ include "berth.account" (list . "-federate" $lease) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "berth.metadata" (list . "-federate-state") | nindent 2 }}
rules:
- apiGroups: [""]
  resources: [configmaps]
  verbs: [create]  # RBAC cannot restrict this verb by name.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ quote $lease }}]
  verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "berth.metadata" (list . "-federate-state") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-state}
subjects:
- {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
{{ include "berth.monitored" (list . "federate" "-federate" 10253 "federation-") }}
{{- end }}

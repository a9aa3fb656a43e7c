# Rendered from deploy/chart by deploy/render.py. Edit the chart, not this file.
apiVersion: v1
kind: Namespace
metadata:
  name: berth
---
# Source: berth/templates/scheduler.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: berth
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
value: 1000000000
description: For Berth's own pods, which the pods that it schedules must not preempt.
---
# Source: berth/templates/scheduler.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: berth
  namespace: "berth"
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: "berth"
      app.kubernetes.io/component: scheduler
---
# Source: berth/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth
  namespace: "berth"
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
---
# Source: berth/templates/config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth
  namespace: "berth"
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
data:
  berth.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    clientConnection:
      burst: 1000
      qps: 500
    leaderElection:
      leaderElect: true
      resourceName: "berth"
      resourceNamespace: "berth"
      leaseDuration: 15s
      renewDeadline: 10s
      retryPeriod: 2s
    profiles:
    - schedulerName: berth
---
# Source: berth/templates/queues.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-queues
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
rules:
- apiGroups: [scheduling.x-k8s.io]
  resources: [elasticquotas]
  verbs: [list, watch]
- apiGroups: [scheduling.x-k8s.io]
  resources: [elasticquotas/status]
  verbs: [patch]
---
# Source: berth/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-read
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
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
---
# Source: berth/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-schedule
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
rules:
- apiGroups: [""]
  resources: [pods]
  verbs: [get, delete]  # To settle a bind that is in doubt, and to preempt.
- apiGroups: [""]
  resources: [pods/binding]
  verbs: [create]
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
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [cluster-autoscaler-status]  # To notice Cluster Autoscaler.
  verbs: [list, watch]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
---
# Source: berth/templates/names.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth:one-release-per-scheduler-name:berth
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "berth-read"}
---
# Source: berth/templates/queues.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-queues
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "berth-queues"}
subjects:
- {kind: ServiceAccount, name: berth, namespace: "berth"}
---
# Source: berth/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-read
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "berth-read"}
subjects:
- {kind: ServiceAccount, name: berth, namespace: "berth"}
---
# Source: berth/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-schedule
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "berth-schedule"}
subjects:
- {kind: ServiceAccount, name: berth, namespace: "berth"}
---
# Source: berth/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth
  namespace: "berth"
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]  # RBAC cannot restrict this verb by name.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: ["berth"]
  verbs: [get, update, watch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list]  # To notice another Berth in this namespace that serves the same scheduler name.
- apiGroups: [""]
  resources: [pods]
  verbs: [create]  # Placeholders, which ask an autoscaler for nodes.
- apiGroups: [""]
  resources: [events]
  verbs: [list]  # To learn that it cannot add them.
---
# Source: berth/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth
  namespace: "berth"
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth}
subjects:
- {kind: ServiceAccount, name: berth, namespace: "berth"}
---
# Source: berth/templates/monitoring.yaml
apiVersion: v1
kind: Service
metadata:
  name: berth
  namespace: "berth"
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
spec:
  clusterIP: None  # Each replica is scraped by itself.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/component: scheduler
  ports:
  - {name: http, port: 10251, targetPort: http}
---
# Source: berth/templates/scheduler.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth
  namespace: "berth"
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: "berth"
      app.kubernetes.io/component: scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth
        app.kubernetes.io/instance: "berth"
        app.kubernetes.io/component: scheduler
      annotations:
        # Configuration is read once, at start, so a change must replace the pods.
        checksum/config: 10d29837cb9f7c54e360ce75249dbe8dc05ca873f4302bd15b2304bce9c76d11
    spec:
      # Never Berth itself, which could then not come back once it is down.
      schedulerName: default-scheduler
      serviceAccountName: berth
      priorityClassName: berth
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true  # The image names its user. OpenShift would refuse one named here.
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: DoNotSchedule
        maxSkew: 1
        nodeTaintsPolicy: Honor
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: berth
            app.kubernetes.io/instance: "berth"
            app.kubernetes.io/component: scheduler
      - topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: ScheduleAnyway
        maxSkew: 1
        nodeTaintsPolicy: Honor
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: berth
            app.kubernetes.io/instance: "berth"
            app.kubernetes.io/component: scheduler
      volumes:
      - name: config
        configMap: {name: berth}
      containers:
      - name: berth
        image: "localhost/berth:0.3.0"
        imagePullPolicy: IfNotPresent
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        resources:
          requests:
            cpu: 250m
            memory: 256Mi
        volumeMounts:
        - {name: config, mountPath: /etc/berth/config, readOnly: true}
        args:
        - run
        - --config=/etc/berth/config/berth.yaml
        - --logging-format=json
        - --v=0
        - --listen-address=:10251
        - "--hold-after=15m"
        ports:
        - {name: http, containerPort: 10251}
        startupProbe:
          httpGet: {path: /livez, port: http}
          periodSeconds: 2
          failureThreshold: 60
        livenessProbe:
          httpGet: {path: /livez, port: http}
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: http}
          periodSeconds: 5
          timeoutSeconds: 5
---
# Source: berth/templates/flowschema.yaml
# Only kube-system's accounts get this level by default. Without it, a renewal waits in one queue with the binds.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: berth-leader-election
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 100  # That of the default scheduler's Lease.
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount: {name: berth, namespace: "berth"}
    resourceRules:
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      namespaces: ["berth"]
      verbs: [create, get, list, update, watch]

# A release's chart names that release's image. In a checkout, name an image that you have built (docs/install.md).
image:
  repository: localhost/berth
  tag: ""  # Default: the chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One leads, and the others stand by with a warm snapshot.
replicas: 2

# The `profiles` of a KubeSchedulerConfiguration: one for each scheduler name.
profiles:
- schedulerName: berth

# Pack the pods that ask for GPUs (docs/devices.md). With false they get kube-scheduler's scores, and spread.
gpuPacking: true

# Share the pool between namespaces by their ElasticQuotas (docs/queues.md).
queues:
  enabled: true  # Berth enforces every ElasticQuota in the cluster (--queues). Set false if they are another scheduler's.
  installCRD: false  # Leave it off if scheduler-plugins, or anything else, has installed the CRD.

# Move running pods (docs/rebalance.md). Only with a goal may Berth use the Eviction API.
rebalance:
  goals: []  # Any of quorum, split, pending and empty.
  movesPerMinute: 30

# Judge other schedulers' decisions and write nothing (--shadow): one replica, which may only list and watch.
shadow:
  enabled: false
  schedulerNames: [default-scheduler]  # Each is judged by the profile of that name, or else by the first.

# The `extenders` of a KubeSchedulerConfiguration, which Berth calls. Give a CA as `caData`, since no file is mounted.
extenders: []

# A label selector, such as `pool=berth`. Berth then places pods only on those nodes (--node-selector).
# It does not apply to the extender.
nodePool: ""

# How long a gang or a large pod waits before nodes are held for it as they empty (--hold-after). 0 is never.
holdAfter: 15m

# The node autoscaler to work beside (docs/autoscalers.md): auto, cluster-autoscaler, karpenter or none. With none, Berth
# may not create pods in its namespace.
autoscaler: auto

# Write the phase of Volcano's PodGroups, which some operators wait for (--volcano-status). Leave it off where Volcano's
# scheduler runs.
volcanoStatus: false

leaderElection:
  # The Lease. Default: the release's full name. Before changing it, set extender.replicas to 0.
  resourceName: ""
  leaseDuration: 15s
  renewDeadline: 10s
  retryPeriod: 2s

# Gives requests for the Lease the API server's priority level `leader-election`, so that throttling cannot cost it.
flowSchema:
  create: true

clientConnection:
  qps: 500
  burst: 1000

# Your own rules. Give one of the two, and enable each rule in `profiles`.
rules:
  files: {}  # File name to Python source: --set-file 'rules.files.headroom\.py=examples/rules/headroom.py'
  existingConfigMap: ""  # Helm cannot see it change, so restart the pods yourself.

logging:
  format: json
  verbosity: 0  # 2 logs each decision.
  decisions: false  # A JSON line on stdout for each decision, with its scores (--decision-log).

extraArgs: []  # For `berth run`.

# The rest of this group is about Berth's own pods, which the default scheduler places.
priorityClass:
  create: true
  name: ""  # Default: the release's full name. With `create: false`, an existing class, or none.
  value: 1000000000  # The highest that is not reserved for the system.
resources:
  # No limits: a throttled leader can lose its Lease, and memory grows with the cluster.
  requests:
    cpu: 250m
    memory: 256Mi
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}

monitoring:
  serviceMonitor: false  # These two need the Prometheus operator.
  prometheusRule: false
  dashboard: false  # A ConfigMap for Grafana's dashboard sidecar.
  labels: {}  # Added to all three, for the selectors that find them.

# Also run a kube-scheduler of its own, with `berth extender` as its sidecar.
extender:
  enabled: false
  schedulerName: berth-extended
  kubeSchedulerImage: ""  # Required: the kube-scheduler image of your cluster's version.
  replicas: 2
  kubeSchedulerResources:
    requests:
      cpu: 100m
      memory: 128Mi

# Also run `berth federate`, with this cluster as its home.
federation:
  enabled: false
  replicas: 2
  kubeconfigSecret: ""  # Required: a Secret whose key `kubeconfig` reaches the members.
  contexts: []  # Required: that kubeconfig's contexts, one for each member.
  preferencesConfigMap: ""  # Required: a ConfigMap of ReplicaSchedulingPreferences. It is read again when it changes.
  failoverAfter: ""  # Such as 5m. Default: never.
  overflow: false
  extraArgs: []

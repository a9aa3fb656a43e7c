# For `kube-scheduler --config`, with `berth extender` as its sidecar. See docs/extender.md.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
# A second scheduler needs a name and a Lease of its own. To extend the default one, leave out both.
profiles:
  - schedulerName: berth
leaderElection:
  leaderElect: true
  resourceName: berth-kube-scheduler
# A sample of the nodes may hold none from the one domain that has a place left.
percentageOfNodesToScore: 100
extenders:
  - urlPrefix: http://127.0.0.1:10262/scheduler
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    weight: 1
    nodeCacheCapable: true  # Send nodes by name: Berth watches them itself.
    ignorable: false  # While Berth is down, pods wait rather than land unprotected.

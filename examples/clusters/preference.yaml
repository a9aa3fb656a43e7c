# Twelve replicas of default/web, half of them in east. See docs/clusters.md.
apiVersion: scheduling.kubefed.io/v1alpha1
kind: ReplicaSchedulingPreference
metadata: {name: web, namespace: default}
spec:
  totalReplicas: 12
  rebalance: true
  clusters:
    east: {weight: 2}
    west: {weight: 1}
    edge: {weight: 1}

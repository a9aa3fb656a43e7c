# Thirty replicas of the Deployment default/web, over several clusters. See docs/plan.md.
apiVersion: scheduling.kubefed.io/v1alpha1
kind: ReplicaSchedulingPreference
metadata:
  name: web
  namespace: default
spec:
  targetKind: FederatedDeployment
  totalReplicas: 30
  rebalance: true
  clusters:
    east:
      minReplicas: 4
      weight: 2
    west:
      maxReplicas: 12
      weight: 1
    "*":
      weight: 1

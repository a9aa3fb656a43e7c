# A cluster for tidb-operator 1.x whose pods Berth places. The pods need no annotations. See docs/quorum.md.
apiVersion: pingcap.com/v1alpha1
kind: TidbCluster
metadata:
  name: basic
  annotations:
    pingcap.com/ha-topology-key: topology.kubernetes.io/zone
spec:
  version: v8.5.0
  schedulerName: berth
  pd:
    baseImage: pingcap/pd
    replicas: 3
    requests: {storage: 10Gi}
    config: {}
  tikv:
    baseImage: pingcap/tikv
    replicas: 3
    requests: {storage: 100Gi}
    config: {}
  tidb:
    baseImage: pingcap/tidb
    replicas: 2
    config: {}

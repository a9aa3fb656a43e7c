# A cluster after an outage, for `berth rebalance`. Zone c and the spot pool were away, and have returned.
apiVersion: v1
kind: List
items:
- kind: Node
  metadata: {name: a1, labels: {topology.kubernetes.io/zone: a, pool: fixed}}
  status: &size {allocatable: {cpu: 4, memory: 16Gi, pods: 110}}
- {kind: Node, metadata: {name: b1, labels: {topology.kubernetes.io/zone: b, pool: fixed}}, status: *size}
- {kind: Node, metadata: {name: c1, labels: {topology.kubernetes.io/zone: c, pool: spot}}, status: *size}

# A quorum that went over its cap, as `preferred` lets it.
- kind: StatefulSet
  metadata: {name: etcd}
  spec:
    replicas: 3
    template:
      metadata: &etcd
        labels: {app: etcd}
        annotations:
          berth/ha-policy: quorum
          berth/ha-topology-key: topology.kubernetes.io/zone
          berth/ha-enforcement: preferred
      spec: &app
        schedulerName: berth
        containers: [{name: app, image: app, resources: {requests: {cpu: 1}}}]
- kind: Pod
  metadata: {<<: *etcd, name: etcd-0, ownerReferences: &of-etcd [{kind: StatefulSet, name: etcd, controller: true}]}
  spec: {<<: *app, nodeName: a1}
- {kind: Pod, metadata: {<<: *etcd, name: etcd-1, ownerReferences: *of-etcd}, spec: {<<: *app, nodeName: b1}}
- {kind: Pod, metadata: {<<: *etcd, name: etcd-2, ownerReferences: *of-etcd}, spec: {<<: *app, nodeName: a1}}

# Replicas that spilled onto the fixed pool.
- kind: ReplicaSet
  metadata: {name: web}
  spec:
    replicas: 2
    template:
      metadata: &web
        labels: {app: web}
        annotations:
          berth/split: '{"topologyKey": "pool", "pools": {"fixed": {"weight": 1}, "spot": {"weight": 1}}}'
      spec: *app
- kind: Pod
  metadata: {<<: *web, name: web-k4wzq, ownerReferences: &of-web [{kind: ReplicaSet, name: web, controller: true}]}
  spec: {<<: *app, nodeName: a1}
- {kind: Pod, metadata: {<<: *web, name: web-x7pmn, ownerReferences: *of-web}, spec: {<<: *app, nodeName: b1}}

# A pod that needs a whole node.
- kind: Pod
  metadata: {name: report}
  spec:
    schedulerName: berth
    nodeSelector: {pool: fixed}
    containers: [{name: app, image: app, resources: {requests: {cpu: 4}}}]

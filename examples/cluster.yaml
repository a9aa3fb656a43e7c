# A small cluster to try `berth explain`, `berth simulate` and `berth audit` on, with no API server.
# Three zones. Each has a `general` node, two have a `spot` node, and one has a tainted GPU node.
---
apiVersion: v1
kind: Node
metadata:
  name: a1
  labels: {kubernetes.io/hostname: a1, topology.kubernetes.io/zone: a, pool: general}
status: {allocatable: {cpu: 4, memory: 16Gi, pods: 110}}
---
apiVersion: v1
kind: Node
metadata:
  name: a2
  labels: {kubernetes.io/hostname: a2, topology.kubernetes.io/zone: a, pool: spot}
status: {allocatable: {cpu: 4, memory: 16Gi, pods: 110}}
---
apiVersion: v1
kind: Node
metadata:
  name: b1
  labels: {kubernetes.io/hostname: b1, topology.kubernetes.io/zone: b, pool: general}
status: {allocatable: {cpu: 4, memory: 16Gi, pods: 110}}
---
apiVersion: v1
kind: Node
metadata:
  name: b2
  labels: {kubernetes.io/hostname: b2, topology.kubernetes.io/zone: b, pool: spot}
status: {allocatable: {cpu: 4, memory: 16Gi, pods: 110}}
---
apiVersion: v1
kind: Node
metadata:
  name: c1
  labels: {kubernetes.io/hostname: c1, topology.kubernetes.io/zone: c, pool: general}
status: {allocatable: {cpu: 4, memory: 16Gi, pods: 110}}
---
apiVersion: v1
kind: Node
metadata:
  name: c2
  labels: {kubernetes.io/hostname: c2, topology.kubernetes.io/zone: c, pool: gpu}
spec: {taints: [{key: nvidia.com/gpu, effect: NoSchedule}]}
status: {allocatable: {cpu: 8, memory: 32Gi, pods: 110, nvidia.com/gpu: 2}}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: urgent}
value: 1000
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: spare-time}
value: -10
---
# A quorum that Berth keeps to one member in each zone.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: etcd}
spec:
  replicas: 3
  selector: {matchLabels: {app: etcd}}
  template:
    metadata:
      labels: {app: etcd}
      annotations: {berth/ha-policy: quorum, berth/ha-topology-key: topology.kubernetes.io/zone}
    spec:
      schedulerName: berth
      containers: [{name: etcd, image: etcd, resources: {requests: {cpu: 500m, memory: 2Gi}}}]
---
apiVersion: v1
kind: PodList
items:
  - metadata: &etcd
      name: etcd-0
      labels: {app: etcd}
      annotations: {berth/ha-policy: quorum, berth/ha-topology-key: topology.kubernetes.io/zone}
      ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: etcd, controller: true}]
    spec: &etcd-spec
      nodeName: a1
      schedulerName: berth
      containers: [{name: etcd, image: etcd, resources: {requests: {cpu: 500m, memory: 2Gi}}}]
  - metadata: {<<: *etcd, name: etcd-1}
    spec: {<<: *etcd-spec, nodeName: b1}
  - metadata: {<<: *etcd, name: etcd-2}
    spec: {<<: *etcd-spec, nodeName: c1}
---
# A quorum with no policy, which happens to have two members in zone a.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: zookeeper}
spec:
  replicas: 3
  selector: {matchLabels: {app: zookeeper}}
  template:
    metadata:
      labels: {app: zookeeper}
    spec:
      containers: [{name: zookeeper, image: zookeeper, resources: {requests: {cpu: 500m, memory: 2Gi}}}]
---
apiVersion: v1
kind: PodList
items:
  - metadata: &zookeeper
      name: zookeeper-0
      labels: {app: zookeeper}
      ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: zookeeper, controller: true}]
    spec: &zookeeper-spec
      nodeName: a1
      containers: [{name: zookeeper, image: zookeeper, resources: {requests: {cpu: 500m, memory: 2Gi}}}]
  - metadata: {<<: *zookeeper, name: zookeeper-1}
    spec: {<<: *zookeeper-spec, nodeName: a2}
  - metadata: {<<: *zookeeper, name: zookeeper-2}
    spec: {<<: *zookeeper-spec, nodeName: b1}
---
# Five replicas split over two pools. The last is pending, and fits.
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: web}
spec:
  replicas: 5
  selector: {matchLabels: {app: web}}
  template:
    metadata:
      labels: {app: web}
      annotations: {berth/split: '{"topologyKey": "pool", "pools": {"general": {"weight": 2}, "spot": {"weight": 3}}}'}
    spec:
      schedulerName: berth
      containers: [{name: web, image: web, resources: {requests: {cpu: 1, memory: 1Gi}}}]
---
apiVersion: v1
kind: PodList
items:
  - metadata: &web
      name: web-0
      labels: {app: web}
      annotations: {berth/split: '{"topologyKey": "pool", "pools": {"general": {"weight": 2}, "spot": {"weight": 3}}}'}
      ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, controller: true}]
    spec: &web-spec
      nodeName: a1
      schedulerName: berth
      containers: [{name: web, image: web, resources: {requests: {cpu: 1, memory: 1Gi}}}]
  - metadata: {<<: *web, name: web-1}
    spec: {<<: *web-spec, nodeName: b1}
  - metadata: {<<: *web, name: web-2}
    spec: {<<: *web-spec, nodeName: a2}
  - metadata: {<<: *web, name: web-3}
    spec: {<<: *web-spec, nodeName: b2}
  - metadata: {<<: *web, name: web-4}
    spec: {<<: *web-spec, nodeName: ""}
---
# Running at a low priority.
apiVersion: v1
kind: Pod
metadata: {name: backfill}
spec:
  schedulerName: berth
  nodeName: c1
  priorityClassName: spare-time
  containers: [{name: backfill, image: backfill, resources: {requests: {cpu: 3, memory: 4Gi}}}]
---
# Pending, and fits only by preempting backfill.
apiVersion: v1
kind: Pod
metadata: {name: checkout}
spec:
  schedulerName: berth
  priorityClassName: urgent
  nodeSelector: {pool: general}
  containers: [{name: checkout, image: checkout, resources: {requests: {cpu: 2500m, memory: 2Gi}}}]
---
# Pending: no node that it may use has 4 CPUs free.
apiVersion: v1
kind: Pod
metadata: {name: analytics}
spec:
  schedulerName: berth
  containers: [{name: analytics, image: analytics, resources: {requests: {cpu: 4, memory: 8Gi}}}]

# Enough to make each command print every key of its JSON: a preemption, a node passed over, and a drifted split.
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Node, metadata: {name: x, labels: {rack: x}}, status: {allocatable: {cpu: 4, memory: 8Gi, pods: 9}}}
- {apiVersion: v1, kind: Node, metadata: {name: y1, labels: {rack: y1}}, status: {allocatable: {cpu: 4, memory: 8Gi, pods: 9}}}
- apiVersion: v1
  kind: Pod
  metadata: &split
    name: split-0
    labels: {berth/group: split}
    annotations: {berth/replicas: "2", berth/split: '{"topologyKey": "rack", "pools": {"*": {"weight": 1}}}'}
  spec: {nodeName: x, containers: [{name: app, image: app, resources: {requests: {cpu: 3}}}]}
- apiVersion: v1
  kind: Pod
  metadata: {<<: *split, name: split-1}
  spec: {containers: [{name: app, image: app}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: urgent}
  spec: {priority: 10, nodeSelector: {rack: x}, containers: [{name: app, image: app, resources: {requests: {cpu: 3}}}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: too-big}
  spec: {containers: [{name: app, image: app, resources: {requests: {cpu: 64}}}]}

# Two teams share 16 GPUs. Vision has borrowed all of them, and speech now wants its guarantee.
#
#   berth queues -f examples/teams.yaml
#   berth simulate -f examples/teams.yaml
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: ElasticQuota
metadata: {name: vision, namespace: vision}
spec:
  min: {nvidia.com/gpu: 8}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: ElasticQuota
metadata:
  name: speech
  namespace: speech
  annotations: {berth/weight: "2", berth/min-runtime: 10m}
spec:
  min: {nvidia.com/gpu: 8}
  max: {nvidia.com/gpu: 12}
---
apiVersion: v1
kind: List
items:
- &node
  apiVersion: v1
  kind: Node
  metadata: {name: gpu-1}
  status:
    allocatable: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 8}
- <<: *node
  metadata: {name: gpu-2}
- apiVersion: v1
  kind: Pod
  metadata: {name: detect, namespace: vision}
  spec:
    schedulerName: berth
    nodeName: gpu-1
    containers: &eight
    - {name: train, image: train, resources: {limits: {nvidia.com/gpu: 8}}}
  status: {phase: Running, startTime: "2026-01-01T08:00:00Z"}
- apiVersion: v1
  kind: Pod
  metadata: {name: segment, namespace: vision}
  spec: {schedulerName: berth, nodeName: gpu-2, containers: *eight}
  status: {phase: Running, startTime: "2026-01-01T09:00:00Z"}
- apiVersion: v1
  kind: Pod
  metadata: {name: transcribe, namespace: speech, creationTimestamp: "2026-01-01T10:00:00Z"}
  spec: {schedulerName: berth, containers: *eight}
- apiVersion: v1
  kind: Pod
  metadata: {name: translate, namespace: speech, creationTimestamp: "2026-01-01T11:00:00Z"}
  spec: {schedulerName: berth, containers: *eight}

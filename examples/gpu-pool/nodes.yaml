# Stand-in nodes for the sandbox, with eight GPUs each. See docs/gpu-pool.md.
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  labels: {kubernetes.io/hostname: gpu-1}
status:
  capacity: &room {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8, pods: 110}
  allocatable: *room
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-2
  labels: {kubernetes.io/hostname: gpu-2}
status:
  capacity: &room {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8, pods: 110}
  allocatable: *room
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-3
  labels: {kubernetes.io/hostname: gpu-3}
status:
  capacity: &room {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8, pods: 110}
  allocatable: *room
  conditions: [{type: Ready, status: "True"}]

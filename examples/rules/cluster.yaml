# Three nodes and a pending pod, to try the rules on. Without them the pod goes to the largest node, `old`.
# MinDriver refuses that one, and of the other two Headroom prefers the tighter fit, `small`.
apiVersion: v1
kind: Node
metadata:
  name: old
  labels: {example.com/driver: 535.54.3}
status:
  allocatable: {cpu: "32", memory: 128Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: large
  labels: {example.com/driver: 550.90.7}
status:
  allocatable: {cpu: "16", memory: 64Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: small
  labels: {example.com/driver: 535.161.8}
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
---
apiVersion: v1
kind: Pod
metadata:
  name: trainer
  annotations: {example.com/min-driver: "535.104"}
spec:
  schedulerName: berth
  containers:
  - name: trainer
    image: trainer
    resources:
      requests: {cpu: "2", memory: 8Gi}

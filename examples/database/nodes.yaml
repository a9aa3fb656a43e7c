# Stand-in nodes for the sandbox: two in zone a, and one each in b and c. See docs/database.md.
apiVersion: v1
kind: Node
metadata:
  name: a1
  labels: {kubernetes.io/hostname: a1, topology.kubernetes.io/zone: a}
status:
  capacity: &room {cpu: 4, memory: 16Gi, pods: 110}
  allocatable: *room
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata:
  name: a2
  labels: {kubernetes.io/hostname: a2, topology.kubernetes.io/zone: a}
status:
  capacity: &room {cpu: 4, memory: 16Gi, pods: 110}
  allocatable: *room
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata:
  name: b1
  labels: {kubernetes.io/hostname: b1, topology.kubernetes.io/zone: b}
status:
  capacity: &room {cpu: 4, memory: 16Gi, pods: 110}
  allocatable: *room
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata:
  name: c1
  labels: {kubernetes.io/hostname: c1, topology.kubernetes.io/zone: c}
status:
  capacity: &room {cpu: 4, memory: 16Gi, pods: 110}
  allocatable: *room
  conditions: [{type: Ready, status: "True"}]

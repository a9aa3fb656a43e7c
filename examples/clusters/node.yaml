# A stand-in node for each cluster of the sandbox. See docs/clusters.md.
apiVersion: v1
kind: Node
metadata:
  name: worker
  labels: {kubernetes.io/hostname: worker}
status:
  capacity: &room {cpu: 8, memory: 32Gi, pods: 110}
  allocatable: *room
  conditions: [{type: Ready, status: "True"}]

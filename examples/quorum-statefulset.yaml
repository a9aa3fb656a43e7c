# Three members, at most one in a zone, so that losing a zone leaves a majority. See docs/quorum.md.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
spec:
  replicas: 3
  serviceName: db
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
      annotations:
        berth/ha-policy: quorum
        berth/ha-topology-key: topology.kubernetes.io/zone
    spec:
      schedulerName: berth
      containers:
        - name: member
          image: registry.k8s.io/pause:3.10  # Your database goes here.
          resources:
            requests: {cpu: 500m, memory: 512Mi}

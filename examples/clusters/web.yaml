# The same in each cluster. It has no `replicas`, since `berth federate` sets that. See docs/clusters.md.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      schedulerName: berth  # The sandbox has no other. Federation works with any scheduler.
      containers:
        - name: web
          image: nginx
          resources:
            requests: {cpu: 250m, memory: 128Mi}

# Twelve replicas, in a ratio of 1:3 over nodes labelled pool=fixed and pool=spot. See docs/split.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 12
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
      annotations:
        berth/split: |
          {"topologyKey": "pool", "pools": {"fixed": {"weight": 1}, "spot": {"weight": 3}}}
    spec:
      schedulerName: berth
      containers:
        - name: web
          image: nginx:1.27
          resources:
            requests: {cpu: 100m, memory: 64Mi}

# An ordinary Deployment. `schedulerName` is all that it takes to have Berth place its pods.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: frontend
spec:
  replicas: 3
  selector:
    matchLabels: {app: frontend}
  template:
    metadata:
      labels: {app: frontend}
    spec:
      schedulerName: berth
      topologySpreadConstraints:
      - topologyKey: topology.kubernetes.io/zone
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {app: frontend}
      containers:
      - name: frontend
        image: nginx
        resources:
          requests: {cpu: 250m, memory: 128Mi}

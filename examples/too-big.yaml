# A pod that asks for more CPU than any of the demo's nodes has. It stays Pending, and says why.
apiVersion: v1
kind: Pod
metadata:
  name: too-big
spec:
  schedulerName: berth
  nodeSelector: {pool: fixed}
  containers:
  - name: too-big
    image: nginx
    resources:
      requests: {cpu: "64"}

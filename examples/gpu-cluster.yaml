# Two nodes whose GPUs can be shared by memory, a training job that needs whole ones, and servers that need a part.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.example.com}
spec:
  selectors:
  - cel: {expression: device.driver == "gpu.example.com"}
---
apiVersion: v1
kind: Node
metadata: {name: g1}
status:
  allocatable: {cpu: 32, memory: 256Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: g1-gpus}
spec:
  driver: gpu.example.com
  nodeName: g1
  pool: {name: g1, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0, allowMultipleAllocations: true, capacity: {memory: {value: 80Gi}}, attributes: {model: {string: A100}}}
  - {name: gpu-1, allowMultipleAllocations: true, capacity: {memory: {value: 80Gi}}, attributes: {model: {string: A100}}}
---
apiVersion: v1
kind: Node
metadata: {name: g2}
status:
  allocatable: {cpu: 32, memory: 256Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: g2-gpus}
spec:
  driver: gpu.example.com
  nodeName: g2
  pool: {name: g2, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0, allowMultipleAllocations: true, capacity: {memory: {value: 80Gi}}, attributes: {model: {string: A100}}}
  - {name: gpu-1, allowMultipleAllocations: true, capacity: {memory: {value: 80Gi}}, attributes: {model: {string: A100}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: part-of-a-gpu}
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.example.com
          capacity: {requests: {memory: 30Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: serve}
spec:
  replicas: 3
  selector: {matchLabels: {app: serve}}
  template:
    metadata: {labels: {app: serve}}
    spec:
      schedulerName: berth
      resourceClaims: [{name: gpu, resourceClaimTemplateName: part-of-a-gpu}]
      containers:
      - name: server
        image: example.com/serve:1
        resources: {requests: {cpu: 2}, claims: [{name: gpu}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: two-a100}
spec:
  spec:
    devices:
      requests:
      - name: gpus
        exactly:
          deviceClassName: gpu.example.com
          count: 2
          selectors:
          - cel: {expression: 'device.attributes["gpu.example.com"].model == "A100"'}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  template:
    spec:
      schedulerName: berth
      restartPolicy: Never
      resourceClaims: [{name: gpus, resourceClaimTemplateName: two-a100}]
      containers:
      - name: trainer
        image: example.com/train:1
        resources: {requests: {cpu: 8}, claims: [{name: gpus}]}

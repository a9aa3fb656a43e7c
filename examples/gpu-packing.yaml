# Keep GPUs usable: each pod goes to the node, and the GPU, where it strands the least for the pods that the cluster sees.
# It packs whole GPUs from a device plugin, and devices or shares of them from any DRA driver.
#
#   berth run --config examples/gpu-packing.yaml
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: berth
  plugins:
    score:
      enabled:
      - {name: GpuPacking, weight: 2}
      # These would pull against it. A pod's own preferences still count.
      disabled:
      - name: NodeResourcesFit
      - name: NodeResourcesBalancedAllocation
      - name: ImageLocality
  pluginConfig:
  # So would the built-in spread of a workload's replicas.
  - name: PodTopologySpread
    args:
      defaultingType: List

# Two scheduler names in one process. Pods with `schedulerName: berth-packed` fill the fullest node that fits,
# so that an autoscaler can remove the empty ones. Pods with `schedulerName: berth` spread as usual.
#
#   berth run --config examples/bin-packing.yaml
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: berth
- schedulerName: berth-packed
  plugins:
    score:
      enabled:
      - {name: NodeResourcesFit, weight: 5}
      disabled:
      - name: NodeResourcesBalancedAllocation
  pluginConfig:
  - name: NodeResourcesFit
    args:
      scoringStrategy:
        type: MostAllocated
        resources:
        - {name: cpu, weight: 1}
        - {name: memory, weight: 1}
  # The built-in spread of a workload's replicas would pull against packing. A pod's own constraints still hold.
  - name: PodTopologySpread
    args:
      defaultingType: List

# Chart values for a pool of GPUs that teams share. Then give each team's namespace an ElasticQuota, as in teams.yaml.
#
#   helm install berth deploy/chart --namespace berth --create-namespace --values examples/shared-gpu-pool-values.yaml
queues:
  enabled: true
  installCRD: true  # Set it to false if the cluster has the CRD already.
holdAfter: 10m  # So that small jobs cannot keep a large one waiting for ever.
gpuPacking: true  # So that whole nodes stay free for large jobs.

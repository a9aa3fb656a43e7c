"""Share a pool between namespaces, by their ElasticQuotas. Each namespace is a queue, which the code calls a team."""

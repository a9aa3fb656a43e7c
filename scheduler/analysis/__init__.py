"""Questions about a cluster that write nothing: explain, simulate, audit, queues and rebalance."""

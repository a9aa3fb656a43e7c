"""Rules about a workload's replicas as a whole: quorums, copies and splits."""

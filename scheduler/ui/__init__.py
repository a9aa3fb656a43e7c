"""`berth ui`: a read-only page of the cluster. It asks `analysis`, and decides nothing itself."""

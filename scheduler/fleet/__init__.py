"""One workload in several clusters."""

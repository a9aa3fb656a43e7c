"""Berth beside the real kube-scheduler. Run `python -m benchmarks --help`."""

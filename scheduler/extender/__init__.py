"""Berth's own rules behind kube-scheduler's extender protocol."""

__all__: list[str] = []

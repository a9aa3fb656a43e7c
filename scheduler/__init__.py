"""Berth, a secondary Kubernetes scheduler. Its interface is the `berth` command."""

__version__ = "0.3.0"

__all__ = ["__version__"]

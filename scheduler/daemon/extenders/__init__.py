"""Calling extenders over HTTP, as kube-scheduler does."""

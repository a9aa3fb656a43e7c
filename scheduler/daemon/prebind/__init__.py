"""The writes that must succeed before a pod is bound."""

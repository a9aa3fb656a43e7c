"""Dynamic resource allocation: which devices a pod's claims get on a node, and which node keeps GPUs usable."""

"""A real Kubernetes control plane on loopback, for the demo, the tests and the benchmark."""

from scheduler.sandbox.api import Api, ApiError, Object
from scheduler.sandbox.binaries import tool
from scheduler.sandbox.control_plane import Sandbox
from scheduler.sandbox.kubelet import HOLD_TERMINATING
from scheduler.sandbox.nodes import stand_in_node
from scheduler.sandbox.processes import Process, free_port
from scheduler.sandbox.waiting import SandboxError, wait_until

__all__ = [
    "HOLD_TERMINATING",
    "Api",
    "ApiError",
    "Object",
    "Process",
    "Sandbox",
    "SandboxError",
    "free_port",
    "stand_in_node",
    "tool",
    "wait_until",
]

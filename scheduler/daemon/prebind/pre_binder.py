"""What a pre-binder is: it writes one kind of reservation to the cluster, before the pod is bound."""

from collections.abc import Sequence
from typing import ClassVar, Generic

from predicates.model.pods import Pod
from predicates.snapshot.reservations import R
from scheduler.core.actions import Placement
from scheduler.core.engine import Engine
from scheduler.kube.access import Need
from scheduler.kube.client import Client
from scheduler.service.informers import Informers


class PreBindError(Exception):
    """The pod cannot be bound on this node. The text becomes its message."""


def why_void(placement: Placement, engine: Engine) -> str | None:
    """Say why there is no longer anything to prepare, or return None."""
    if engine.assumed(placement.pod.uid) is not placement:
        return f"pod {placement.pod.name} does not exist any more"
    if engine.cluster.nodes.row_of(placement.node_name) is None:
        return f'node "{placement.node_name}" was deleted'
    return None


class PreBinder(Generic[R]):
    needs: ClassVar[tuple[Need, ...]] = ()

    def __init__(self, informers: Informers, client: Client) -> None:
        """`client` is guarded by the Lease."""
        self.informers, self.client = informers, client
        self.writing = 0  # Pods whose bind waits only for writes of this pre-binder. Events give way to them.

    def may_wait(self, reserved: Sequence[R]) -> bool:
        """Whether `prepare` waits for more than its own writes."""
        return True

    async def prepare(self, placement: Placement, reserved: Sequence[R]) -> None:
        """Return once the pod may be bound, or raise PreBindError. A gang's other members may cancel it."""
        raise NotImplementedError

    def confirm(self, placement: Placement, reserved: Sequence[R]) -> None:
        """Raise PreBindError if the snapshot now rules the bind out. It is called once the whole gang is prepared."""

    async def undo(self, placement: Placement, reserved: Sequence[R]) -> None:
        """The pod will not be bound here, however far `prepare` got. Its room is released once this returns."""

    async def withdraw(self, pods: Sequence[Pod], reservation: R) -> None:
        """Take back what an earlier attempt wrote, which keeps the pod pending. A failure is only to be logged."""

"""What the elector needs from the place that keeps the Lease."""

from collections.abc import AsyncGenerator
from typing import Any, Protocol

Lease = dict[str, Any]  # A coordination.k8s.io/v1 Lease, as JSON.


class LeaseStoreError(Exception):
    """A call failed. If it was a write, it may still have been applied."""


class LeaseConflict(LeaseStoreError):
    """The Lease was created, changed or deleted since it was read."""


class LeaseStore(Protocol):
    """One named Lease. Every method may raise LeaseStoreError, and may be cancelled."""

    async def get(self) -> Lease | None:
        """A consistent read; None if there is no Lease."""

    async def create(self, spec: dict[str, Any]) -> Lease:
        """Create the Lease, unless it exists."""

    async def update(self, lease: Lease) -> Lease:
        """Replace the Lease, if its `metadata.resourceVersion` is still the one given."""

    def watch(self) -> AsyncGenerator[Lease | None, None]:
        """A recent state of the Lease, then each change; None for a deletion. It may end at any time."""

"""The rules of the election, with no I/O and no clock.

    standby ── a claim of ours is seen stored ──> leading ── deadline, another holder, or resign ──> finished

Finished is final. The leader counts the renew deadline from when it *sent* a claim, and a standby counts the longer
lease duration from when it *saw* that claim, so the first runs out before the second whatever the wall clocks say.
Timestamps in the Lease are never compared with a clock.
"""

import math
from collections import deque
from datetime import UTC, datetime
from typing import Any

from leaderelection.store import Lease
from leaderelection.timing import Timing


class Candidate:
    """One replica's view. Every `now` is in seconds on one monotonic clock."""

    def __init__(self, identity: str, timing: Timing) -> None:
        if not identity:
            raise ValueError("identity is empty, which marks a free Lease; give each process a unique one")
        self.identity = identity
        self.lease: Lease | None = None
        self.deadline: float | None = None  # Set from the moment we lead.
        self.finished = ""  # The reason, once we are.
        self.free_at = math.inf  # When we may claim the Lease as last seen.
        self._timing = timing
        self._claims: deque[tuple[str, float]] = deque(maxlen=8)  # renewTime, and when it was sent

    @property
    def spec(self) -> dict[str, Any]:
        return (self.lease or {}).get("spec") or {}

    @property
    def holder(self) -> str:
        return self.spec.get("holderIdentity") or ""

    @property
    def has_claimed(self) -> bool:
        return bool(self._claims)

    def leading(self, now: float) -> bool:
        if self.deadline is None or self.finished:
            return False
        if now >= self.deadline:
            self.finished = f"the Lease was not renewed within {self._timing.renew_deadline:g}s"
        return not self.finished

    def observe(self, lease: Lease | None, now: float) -> None:
        """Take in the Lease from a read, a watch or the reply to a write."""
        was_leading = self.leading(now)
        before, rival_wait = (self.lease and self.spec), self._rival_wait()
        self.lease = lease
        if lease is None:
            # A holder does not know that its Lease was deleted, and may have renewed it just before.
            if before is not None or self.free_at == math.inf:
                self.free_at = now + rival_wait
            return
        if self.spec != before:
            self.free_at = now + self._rival_wait()
        if self.holder == self.identity:
            self._credit(now)
        elif was_leading:
            self.finished = f"{self.holder} took the Lease" if self.holder else "someone else released the Lease"

    def is_behind(self, lease: Lease) -> bool:
        """Whether this is older than what we have seen, as from a lagging watch."""
        offered, seen = (str((one or {}).get("metadata", {}).get("resourceVersion")) for one in (lease, self.lease))
        return offered.isdecimal() and seen.isdecimal() and int(offered) < int(seen)

    def claim(self, now: float, wall: datetime) -> dict[str, Any] | None:
        """The spec to write at once over the Lease as last seen, or None if it is not ours to take."""
        self.leading(now)
        if self.finished or now < self.free_at:
            return None
        stamp = micro_time(wall)
        self._claims.append((stamp, now))
        spec = self.spec | {"leaseDurationSeconds": self._timing.lease_seconds, "renewTime": stamp}
        if self.holder != self.identity:
            transitions = (self.spec.get("leaseTransitions") or 0) + 1 if self.lease else 0
            spec |= {"holderIdentity": self.identity, "acquireTime": stamp, "leaseTransitions": transitions}
        return spec

    def resign(self) -> None:
        self.finished = self.finished or "this replica resigned"

    def vacancy(self, wall: datetime) -> dict[str, Any] | None:
        """The spec that frees the Lease as client-go does, or None if we do not hold it."""
        if self.holder != self.identity:
            return None
        stamp = micro_time(wall)
        return self.spec | {"holderIdentity": "", "leaseDurationSeconds": 1, "acquireTime": stamp, "renewTime": stamp}

    def _rival_wait(self) -> float:
        if self.holder in ("", self.identity):
            return 0
        return self.spec.get("leaseDurationSeconds") or self._timing.lease_seconds

    def _credit(self, now: float) -> None:
        """A claim counts once we see it stored, so a lost reply costs nothing."""
        sent = next((at for stamp, at in self._claims if stamp == self.spec.get("renewTime")), -math.inf)
        deadline = sent + self._timing.renew_deadline
        if not self.finished and now < deadline:
            self.deadline = max(deadline, self.deadline or deadline)


def micro_time(wall: datetime) -> str:
    """The API demands six fractional digits, and `isoformat` drops them on a whole second."""
    return wall.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")

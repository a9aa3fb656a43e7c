"""The three durations of an election."""

import math

from attrs import asdict, frozen

_JITTER_FACTOR = 1.2  # client-go's JitterFactor
_MAX_SECONDS = 2**31 - 1  # leaseDurationSeconds is an int32.


@frozen
class Timing:
    """In seconds, with kube-scheduler's defaults and client-go's checks."""

    lease_duration: float = 15.0
    renew_deadline: float = 10.0
    retry_period: float = 2.0

    def __attrs_post_init__(self) -> None:
        for name, seconds in asdict(self).items():
            if not 0 < seconds <= _MAX_SECONDS:
                raise ValueError(
                    f"{name.replace('_', ' ')} ({seconds:g}s) is out of range; "
                    f"give a duration above 0s and up to {_MAX_SECONDS}s"
                )
        if self.renew_deadline >= self.lease_duration:
            raise ValueError(
                f"renew deadline ({self.renew_deadline:g}s) must be shorter than the lease duration "
                f"({self.lease_duration:g}s), or two replicas could lead at once; "
                "lower the deadline or lengthen the lease"
            )
        if self.renew_deadline <= _JITTER_FACTOR * self.retry_period:
            raise ValueError(
                f"renew deadline ({self.renew_deadline:g}s) must be longer than {_JITTER_FACTOR} times the "
                f"retry period ({self.retry_period:g}s), or the leader could not renew in time; "
                "raise the deadline or shorten the period"
            )

    @property
    def lease_seconds(self) -> int:
        """The duration as the Lease holds it. client-go truncates, which can put it below the renew deadline."""
        return math.ceil(self.lease_duration)

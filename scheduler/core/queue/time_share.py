"""Charge the deciding time that places nothing to the namespace that caused it, and say who has had enough.

Debts are paid off as time passes, together at a fixed share of it and each at an equal part of that share.
"""

from collections import defaultdict
from heapq import heapify, heappop, heappush
from typing import NamedTuple

# Each is limited apart, so that a namespace's stuck pods do not delay its new ones, nor its searches its checks.
ATTEMPTS, CHECKS, RETRIES, BINDS = "attempts", "checks", "retries", "binds"

_BUSY_SHARE = 0.2  # While pods are arriving or being placed.
_IDLE_SHARE = 0.8
_BUSY_SECONDS = 0.5
_BURST_SECONDS = 0.1  # How much debt the accounts may have between them before any is limited.
# Each new debtor has had one turn for nothing. Once so much has been spent lately, all retries wait for their turn.
_CROWDED_SECONDS = 0.2
_LARGEST_PART_SECONDS = 0.05  # Of that, from one turn, so that one long turn does not stop everybody's retries.
_CONTEST_SHARE = 0.1  # For asking whether deferred work of a higher priority could start now.
_CONTEST_BURST_SECONDS = 0.15


class Account(NamedTuple):
    namespace: str
    work: str


class TimeShare:
    def __init__(self) -> None:
        self.charged: dict[str, float] = defaultdict(float)  # Seconds by namespace.
        self.busy_at = -_BUSY_SECONDS  # When a pod last arrived or was placed.
        # `_paid` is what each debtor has paid off so far, so an account is clear once that reaches its entry here.
        self.clear_at: dict[Account, float] = {}
        self._paid = self._now = self._contest_debt = self._recent = 0.0
        self._soonest: list[tuple[float, Account]] = []

    def advance(self, now: float) -> None:
        """Pay off the namespaces' debts of deciding time, for the time that has passed."""
        elapsed, self._now = now - self._now, now
        self._contest_debt = max(0.0, self._contest_debt - elapsed * _CONTEST_SHARE)
        payment = elapsed * self._share()
        self._recent = max(0.0, self._recent - payment)
        while self._soonest:
            clear_at, account = self._soonest[0]
            if self.clear_at.get(account) == clear_at:
                owed = (clear_at - self._paid) * len(self.clear_at)
                if owed > payment:
                    self._paid += payment / len(self.clear_at)
                    return
                payment, self._paid = payment - owed, clear_at
                del self.clear_at[account]
            heappop(self._soonest)

    def charge(self, account: Account, seconds: float) -> None:
        """Add deciding time to an account's debt. What ran while it was limited kept nobody waiting, and is capped."""
        self.charged[account.namespace] += seconds
        self._recent = min(self._recent, _CROWDED_SECONDS) + min(seconds, _LARGEST_PART_SECONDS)
        start = min(self.clear_at.get(account, self._paid), self._paid + self._allowance())
        self.clear_at[account] = start + seconds
        heappush(self._soonest, (start + seconds, account))
        if len(self._soonest) > 2 * len(self.clear_at) + 256:
            self._soonest = [(moment, each) for each, moment in self.clear_at.items()]
            heapify(self._soonest)

    def refund(self, account: Account, seconds: float) -> None:
        """Take back a charge for work that has since proved of use."""
        if seconds > 0:
            self._recent = max(0.0, self._recent - seconds)
            if account in self.clear_at:
                self.clear_at[account] = max(self._paid, self.clear_at[account] - seconds)
                heappush(self._soonest, (self.clear_at[account], account))

    @property
    def is_crowded(self) -> bool:
        """Whether so much time has lately placed nothing that all retries must wait."""
        return self._recent > _CROWDED_SECONDS

    def wait(self, account: Account) -> float:
        """Return for how many more seconds the account's work is deferred, which may be 0."""
        excess = (self.clear_at.get(account, 0.0) - self._paid - self._allowance()) * len(self.clear_at)
        crowding = self._recent - _CROWDED_SECONDS if account.work == RETRIES else 0.0
        return max(0.0, excess, crowding) / self._share()

    @property
    def may_contest(self) -> bool:
        """Whether there is time to let limited work go first for the sake of its priority."""
        return self._contest_debt < _CONTEST_BURST_SECONDS

    def charge_contest(self, seconds: float) -> None:
        """Count time that deferred work got because of its priority."""
        self._contest_debt += seconds

    def _allowance(self) -> float:
        """Return how much debt one account may have before its work is deferred."""
        return _BURST_SECONDS / max(1, len(self.clear_at))

    def _share(self) -> float:
        """Return the fraction of time that may go to work which places nothing."""
        return _BUSY_SHARE if self._now - self.busy_at < _BUSY_SECONDS else _IDLE_SHARE

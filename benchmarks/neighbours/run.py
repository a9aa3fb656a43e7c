"""One row for one scheduler, and what it must show."""

import logging
import time
from contextlib import ExitStack

from attrs import frozen

from benchmarks import clusters
from benchmarks.neighbours import accounts
from benchmarks.neighbours.others import Binds, Bystanders, churn, rate, wait
from benchmarks.neighbours.rows import Row
from benchmarks.neighbours.team import PRIORITIES, Team
from scheduler.errors import BerthError
from scheduler.sandbox import Sandbox

log = logging.getLogger("benchmarks")

SPARE_NODES = 20
BYSTANDER_TARGET_SECONDS = 1
RATE_TARGET = 0.5
PATIENCE_SECONDS = 8  # For a bystander, and for the pods whose rate is taken.
START_PATIENCE_SECONDS = 60


@frozen
class Size:
    fraction: float  # Of each team's counts.
    rate_pods: int
    noise_seconds: float  # For how long bystanders go on arriving after the teams have done their part.


FULL = Size(1, 500, 2 * accounts.RENEW_SECONDS)
SMALL = Size(0.02, 20, 1)


@frozen
class Outcome:
    lease_kept: bool
    low_seconds: float | None  # The worst bystander's wait. None is longer than `PATIENCE_SECONDS`.
    high_seconds: float | None
    quiet_rate: float
    noisy_rate: float
    waiting: int  # Of the teams' pods, before room was made.
    started: int  # Of `startable`.
    startable: int
    start_seconds: float  # From when room had been made.

    def misses(self, row: Row) -> list[str]:
        waits = (self.low_seconds, self.high_seconds)
        held = {
            "Lease": self.lease_kept,
            "bystander": row.throttled or all(s is not None and s <= BYSTANDER_TARGET_SECONDS for s in waits),
            "rate": row.throttled or self.noisy_rate >= RATE_TARGET * self.quiet_rate,
            "own pods": row.throttled or self.started == self.startable,
        }
        return [what for what, holds in held.items() if not holds]


def run(row: Row, scheduler: str, size: Size) -> Outcome:
    """Each run has a control plane of its own, since starting one is quicker than deleting thousands of objects."""
    with Sandbox() as box, ExitStack() as stack:
        api = box.api
        for name, value in PRIORITIES.items():
            api.create({"kind": "PriorityClass", "metadata": {"name": name}, "value": value})
        api.create_all(clusters.node(index, "spare") for index in range(SPARE_NODES))
        teams = [team(box, size.fraction, stack) for team in row.teams]
        for team in teams:
            team.prepare()
        flags = {flag: value for team in teams for flag, value in team.berth_flags.items()}
        process = accounts.start(box, scheduler, flags, own_account=row.throttled).process
        log.debug("%s is process %d, and logs to %s", scheduler, process.pid, process.log_path)
        stack.callback(lambda: log.debug("its log ends:\n%s", "\n".join(process.log().splitlines()[-15:])))
        binds = Binds(api)
        if not rate(api, binds, "warm", size.rate_pods // 10, START_PATIENCE_SECONDS):
            process.check_running()
            raise BerthError("no pod was bound on the quiet cluster")
        before = accounts.lease(box, scheduler)

        with churn(api, [node for team in teams for node in team.nodes[:10]]):
            quiet_rate = rate(api, binds, "quiet", size.rate_pods, START_PATIENCE_SECONDS)
            bystanders = Bystanders(api, binds)
            log.debug("the noise begins")
            with bystanders.arriving():
                for team in teams:
                    team.disturb()
                time.sleep(size.noise_seconds)
            log.debug("taking the rate")
            noisy_rate = rate(api, binds, "noisy", size.rate_pods, PATIENCE_SECONDS)
            low, high = bystanders.worst(PATIENCE_SECONDS)
            waiting = sum(len(team.submitted) - _started(team, binds) for team in teams)
            log.debug("making room")
            startable = {team: team.make_room() for team in teams}

            def started() -> int:
                return sum(min(count, _started(team, binds)) for team, count in startable.items())

            began, total = time.monotonic(), sum(startable.values())
            wait(lambda: started() == total or process.poll() is not None, began + START_PATIENCE_SECONDS)
            start_seconds = time.monotonic() - began

        last = accounts.lease(box, scheduler)
        renewed = wait(
            lambda: accounts.lease(box, scheduler)["renewTime"] != last["renewTime"],
            time.monotonic() + accounts.RENEW_SECONDS,
        )
        same_term = all(last.get(key) == before.get(key) for key in ("holderIdentity", "acquireTime"))
        kept = renewed and same_term and process.poll() is None
        return Outcome(kept, low, high, quiet_rate, noisy_rate, waiting, started(), total, start_seconds)


def _started(team: Team, binds: Binds) -> int:
    return len(binds.times(team.name, team.submitted))

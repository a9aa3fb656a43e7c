"""Say whose work is being limited."""

import asyncio
import logging

from scheduler.core.engine import Engine
from scheduler.service.informers import now

log = logging.getLogger(__name__)

_RECENT_SECONDS = 30.0
_CAUSES = {
    "attempts": "its new pods take long to decide, or fit nowhere",
    "checks": "it has many different pods waiting for room",
    "retries": "its retries and its searches for victims take long",
    "binds": "its binds are slow or fail",
}


def limited(engine: Engine) -> list[tuple[str, str]]:
    """Each namespace and sort of work that has been deferred lately."""
    return [account for account, moment in engine.status().limited.items() if now() - moment < _RECENT_SECONDS]


async def log_limits(engine: Engine) -> None:
    known: set[tuple[str, str]] = set()
    while True:
        await asyncio.sleep(1)
        earlier, known = known, set(limited(engine))
        for namespace, work in sorted(known - earlier):
            log.info("Limiting the %s of namespace %s, so that others may pass: %s", work, namespace, _CAUSES[work])

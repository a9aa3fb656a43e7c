"""What a replica says of itself on the Lease, for `explain` and the other commands that must agree with it."""

import asyncio

from scheduler.kube.leaders import CONFIGURATION, statement
from scheduler.kube.lease import KubeLeaseStore
from scheduler.service.informers import Informers

_PERIOD_SECONDS = 1.0


async def announce(store: KubeLeaseStore, identity: str, published: object, informers: Informers) -> None:
    """Keep the statement up to date until cancelled, since rights change. The next renewal carries it."""
    names, said = list(informers.engine.profiles), None
    optional = [each for each in informers.reflectors if each.resource.optional]
    while True:
        may_read = {each.resource.key: each.allowed for each in optional if each.allowed is not None}
        may_read |= dict.fromkeys(informers.engine.unread_kinds, False)
        if may_read != said:
            said, store.annotations[CONFIGURATION] = may_read, statement(identity, names, published, may_read)
        await asyncio.sleep(_PERIOD_SECONDS)

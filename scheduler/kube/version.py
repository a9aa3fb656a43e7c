"""Which release of Kubernetes the API server is, or acts as."""

import logging
import re
from functools import partial

from predicates.model import releases
from scheduler.kube.client import Client
from scheduler.kube.credentials import Connection
from scheduler.kube.errors import ApiError, Unreachable
from scheduler.kube.retry import retried

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 5.0


async def read_release(client: Client, known: int | None = None) -> int:
    """Warns of a release that Berth does not support, unless it is `known` already."""
    try:
        version = await retried(partial(client.get, "/version", timeout=_TIMEOUT_SECONDS), attempts=2)
    except (ApiError, Unreachable) as error:
        problem = str(error)
    else:
        # Managed clusters end the number with a "+", and some builds give only `gitVersion`.
        texts = [f"1.{version.get('emulationMinor') or version.get('minor')}", str(version.get("gitVersion"))]
        if match := next(filter(None, (re.match(r"v?1\.([0-9]{1,3})", text) for text in texts)), None):
            if (release := int(match[1])) != known and (doubt := releases.doubt_about(release)):
                log.warning("%s", doubt)
            return release
        problem = "it names no release"
    if known is None:
        log.warning("Cannot read the server's version, so deciding as 1.%d does: %s", releases.DEFAULT, problem)
    return releases.DEFAULT if known is None else known


async def release_of(connection: Connection) -> int:
    async with Client(connection) as client:
        return await read_release(client)

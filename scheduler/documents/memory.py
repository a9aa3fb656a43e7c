"""How much memory this process may use."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_limits() -> Iterator[int]:
    """In bytes: the machine's, the process's and the container's, as far as the system tells them."""
    if sys.platform == "win32":
        return
    import resource

    yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        yield limit
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # It is absent, or says "max".
            yield int(Path(path).read_bytes())

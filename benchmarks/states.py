"""Each workload's cluster is loaded once, and every run gets a fresh control plane on a copy of its data."""

import contextlib
import logging
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.clusters import Size, load_nodes
from benchmarks.workloads import WORKLOADS
from scheduler.sandbox import ApiError, Sandbox, wait_until

log = logging.getLogger(__name__)


class States:
    def __init__(self, directory: Path, size: Size) -> None:
        self._directory = directory
        self._size = size

    @contextlib.contextmanager
    def fresh(self, name: str) -> Iterator[Sandbox]:
        with Sandbox(state=self._state_of(name), controllers=WORKLOADS[name].beside_kueue) as box:
            # The API server is ready before its caches are, and filling them must not fall into a run.
            for kind in ("Pod", "Node", "PersistentVolume", "PersistentVolumeClaim", "CSINode", "ReplicaSet"):
                wait_until(partial(_is_cached, box, kind), f"the API server to read each {kind}", timeout=600)
            yield box

    def _state_of(self, name: str) -> Path | None:
        workload = WORKLOADS[name]
        size, base = workload.sized(self._size), None
        if not workload.own_nodes:
            base = self._saved("nodes", size, None, lambda box, size: load_nodes(box.api, size))
        return self._saved(name, size, base, workload.load) if workload.load else base

    def _saved(self, name: str, size: Size, base: Path | None, load: Callable[[Sandbox, Size], None]) -> Path:
        path = self._directory / f"{name}-{size.nodes}-{size.pods}"
        if not path.exists():
            log.info("loading %s", name)
            unfinished = path.with_suffix(".unfinished")  # A move between file systems can be interrupted.
            shutil.rmtree(unfinished, ignore_errors=True)
            with Sandbox(state=base) as box:
                load(box, size)
                box.save(unfinished)
            unfinished.rename(path)
        return path


def _is_cached(box: Sandbox, kind: str) -> bool:
    try:
        box.api.request("GET", f"{box.api.path(kind, namespace='')}?resourceVersion=0&labelSelector=none")
    except ApiError as error:
        if error.status != 429:
            raise
        return False
    return True

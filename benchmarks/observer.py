"""Timing a run without taking CPU from it.

A watch would make the API server encode every pod once more. Instead a thread notes etcd's revision and the
scheduler's CPU time 40 times a second. An object's resourceVersion is the revision of its last write, so
afterwards each bind and each event can be placed in time.
"""

import base64
import threading
import time
from collections.abc import Callable
from typing import NamedTuple, Self
from urllib.parse import urlencode

import numpy as np
import psutil
import urllib3

from scheduler.sandbox import Api, Object, Process, Sandbox, wait_until

SAMPLE_SECONDS = 0.025
PATIENCE_SECONDS = 900


class Moment(NamedTuple):
    seconds: float
    cpu_seconds: float


def revision_of(obj: Object) -> int:
    return int(obj["metadata"]["resourceVersion"])


def current_version(api: Api) -> str:
    """A watch from this version shows only what happens later."""
    return str(api.request("GET", f"{api.path('Pod')}?limit=1")["metadata"]["resourceVersion"])


def cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return float(times.user + times.system)


class Observer:
    """Samples the process `pid` for the length of a `with` block."""

    def __init__(self, box: Sandbox, pid: int) -> None:
        self._etcd = urllib3.connection_from_url(box.etcd_url, maxsize=2, retries=False, timeout=60)
        self._pid = pid
        self._samples: list[tuple[int, Moment]] = []
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run, name="observer")

    def __enter__(self) -> Self:
        self._sample()
        self._thread.start()
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        self._done.set()
        self._thread.join()
        if failure is None:
            self._sample()
        self._etcd.close()

    def at(self, revision: int) -> Moment:
        """When `revision` was written, interpolated between the samples on either side."""
        after = next(index for index, (seen, _) in enumerate(self._samples) if seen >= revision)
        revisions, moments = zip(*self._samples[after - 1 : after + 1], strict=True)
        return Moment(*(float(np.interp(revision, revisions, series)) for series in zip(*moments, strict=True)))

    def before_first_write(self) -> Moment:
        """The last moment at which nothing had been written."""
        return [moment for revision, moment in self._samples if revision == self._samples[0][0]][-1]

    def wait_for_events(self, namespace: str, quiet_seconds: float = 2) -> None:
        """Return once the namespace, or with "" the cluster, has gained no event for a while."""
        prefix = f"/registry/events/{namespace}".rstrip("/")
        count: object = -1
        while count != (count := self._count(f"{prefix}/", f"{prefix}0").get("count")):  # "0" follows "/".
            time.sleep(quiet_seconds)

    def _run(self) -> None:
        while not self._done.wait(SAMPLE_SECONDS):
            try:
                self._sample()
            except psutil.NoSuchProcess:
                return  # Whoever waits for its work reports that.

    def _sample(self) -> None:
        revision = int(self._count("none")["header"]["revision"])
        self._samples.append((revision, Moment(time.monotonic(), cpu_seconds(self._pid))))

    def _count(self, start: str, end: str = "") -> Object:
        key, range_end = (base64.b64encode(text.encode()).decode() for text in (start, end))
        body = {"key": key, "range_end": range_end, "count_only": True, "serializable": True}
        return dict(self._etcd.request("POST", "/v3/kv/range", json=body).json())


def is_bound(pod: Object) -> bool:
    return "nodeName" in pod["spec"]


def wait_until_refused(box: Sandbox, scheduler: Process, namespace: str) -> None:
    """Wait until each waiting pod of the namespace, or with "" of the cluster, says so, and the events are written."""

    def is_refused(pod: Object) -> bool:
        return any(condition.get("reason") == "Unschedulable" for condition in pod["status"].get("conditions", ()))

    last = latest(box.api.list("Pod", namespace, fields="spec.nodeName="))
    wait_for_pods(box.api, scheduler, namespace, last, is_refused)
    with Observer(box, scheduler.pid) as observer:
        observer.wait_for_events(namespace)


def wait_for_pods(
    api: Api, scheduler: Process, namespace: str, last: Object, is_done: Callable[[Object], bool] = is_bound
) -> None:
    """Wait until no unbound pod is left undone. A list is costly, so poll one pod that should be late: `last`."""

    def last_is_done() -> bool:
        scheduler.check_running()
        return is_done(api.get("Pod", last["metadata"]["name"], last["metadata"]["namespace"]))

    query = urlencode({"fieldSelector": "spec.nodeName=", "resourceVersion": 0})
    while True:
        wait_until(last_is_done, "the pods to be scheduled", timeout=PATIENCE_SECONDS, interval=0.25)
        time.sleep(0.25)  # Others are in flight.
        unbound = api.request("GET", f"{api.path('Pod', namespace=namespace)}?{query}")["items"] or ()
        if not (waiting := [pod for pod in unbound if not is_done(pod)]):
            return
        last = latest(waiting)


def latest(pods: list[Object]) -> Object:
    """The pod that a scheduler is likely to take last."""
    return max(pods, key=lambda pod: (pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]))

"""Everybody else's pods: the ones that are timed, and the ones that merely come and go."""

import contextlib
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from benchmarks import clusters
from benchmarks.neighbours.team import HIGHEST, TINY_MILLIS, amended
from scheduler.sandbox import Api
from scheduler.sandbox.api import ignoring

NAMESPACE = "default"
CHURN_SECONDS = 0.2
BYSTANDER_SECONDS = 0.2
LONGEST_RUN_SECONDS = 600


class Binds:
    """When a watch first showed each pod on a node. It ends with the API server."""

    def __init__(self, api: Api) -> None:
        self._seen: dict[tuple[str, str], float] = {}
        now = api.request("GET", api.path("Pod", namespace=NAMESPACE))["metadata"]["resourceVersion"]
        threading.Thread(target=self._watch, args=[api, now], name="binds", daemon=True).start()

    def at(self, namespace: str, name: str) -> float | None:
        return self._seen.get((namespace, name))

    def times(self, namespace: str, names: Collection[str]) -> list[float]:
        return [moment for name in names if (moment := self.at(namespace, name)) is not None]

    def _watch(self, api: Api, version: str) -> None:
        until = time.monotonic() + LONGEST_RUN_SECONDS
        with ignoring(0):  # The sandbox has ended.
            while time.monotonic() < until:  # The server ends a watch that falls behind.
                with ignoring(410):
                    for _, pod in api.watch("Pod", "", fields="spec.nodeName!=", since=version):
                        metadata = pod["metadata"]
                        self._seen.setdefault((metadata["namespace"], metadata["name"]), time.monotonic())
                        version = metadata["resourceVersion"]
                    continue
                version = "0"


def wait(is_done: Callable[[], bool], deadline: float) -> bool:
    """Running out of time is a result here, and no error."""
    while not (done := is_done()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return done


@contextlib.contextmanager
def repeating(action: Callable[[int], object], seconds: float) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        for index in range(int(LONGEST_RUN_SECONDS / seconds)):
            action(index)
            if done.wait(seconds):
                return

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(repeat)
        try:
            yield
        finally:
            done.set()
        running.result()


def churn(api: Api, nodes: Sequence[str]) -> contextlib.AbstractContextManager[None]:
    """Pods that no scheduler placed start and end on these nodes."""

    def replace(index: int) -> None:
        api.create(clusters.pod(f"churn-{index}", NAMESPACE, TINY_MILLIS, nodeName=nodes[index % len(nodes)]))
        api.delete("Pod", f"churn-{index - 1}", NAMESPACE, grace_seconds=0)

    return repeating(replace, CHURN_SECONDS)


class Bystanders:
    """Tiny pods, by turns of the default priority and of one above every team's. None waits for the one before."""

    def __init__(self, api: Api, binds: Binds) -> None:
        self._api, self._binds = api, binds
        self._created: dict[str, float] = {}

    def arriving(self) -> contextlib.AbstractContextManager[None]:
        return repeating(self._create, BYSTANDER_SECONDS)

    def worst(self, patience: float) -> list[float | None]:
        """The longest wait at low priority and at high. None is longer than `patience`."""
        wait(
            lambda: all(self._binds.at(NAMESPACE, name) for name in self._created),
            max(self._created.values()) + patience,
        )
        waits = [(self._binds.at(NAMESPACE, name) or float("inf")) - since for name, since in self._created.items()]
        longest = [max([0.0, *waits[turn::2]]) for turn in (0, 1)]
        return [seconds if seconds <= patience else None for seconds in longest]

    def _create(self, index: int) -> None:
        pod = clusters.pod(name := f"bystander-{index}", NAMESPACE, TINY_MILLIS)
        self._api.create(amended(pod, {"priorityClassName": HIGHEST} if index % 2 else {}))
        self._created[name] = time.monotonic()


def rate(api: Api, binds: Binds, name: str, count: int, patience: float) -> float:
    """Pods bound a second, of a ReplicaSet's that are created as fast as the API server takes them."""
    model = clusters.add_replica_set(api, clusters.pod(name, NAMESPACE, TINY_MILLIS), count, clusters.no_rules)
    names = [f"{name}-{index}" for index in range(count)]
    began = time.monotonic()
    api.create_all(amended(model, name=each) for each in names)
    finished = wait(lambda: len(binds.times(NAMESPACE, names)) == count, began + patience)
    times = binds.times(NAMESPACE, names)
    return len(times) / ((max(times) if finished else time.monotonic()) - began)

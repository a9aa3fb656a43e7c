"""Which pods the words of a command name: pods, or workloads as kubectl spells them."""

from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from typing import NamedTuple

from scheduler.cli.output import listed
from scheduler.core.messages import counted
from scheduler.errors import InputError
from scheduler.manifests.kinds import KINDS
from scheduler.manifests.objects import Object, controller_of, has_finished, is_active, is_pending

_POD = "pod"
_SHORT = {
    "po": _POD,
    "deploy": "deployment",
    "sts": "statefulset",
    "rs": "replicaset",
    "rc": "replicationcontroller",
    "ds": "daemonset",
    "cj": "cronjob",
}
_KINDS = {kind.lower() for _, kind in KINDS}

# The pods of a namespace that cannot be created, and why.
Refused = Callable[[str], Iterable[tuple[Object, str]]]


class Scope(NamedTuple):
    stated: str | None  # By -n.
    context: str | None  # None for files alone.
    everywhere: bool  # By -A.


class Found(NamedTuple):
    named: list[Object]  # The pods that were named one by one.
    waiting: list[Object]  # The pending pods of the workloads that were named.
    idle: list[str]  # A sentence for each workload that has none.


def kind_in(word: str) -> str | None:
    """The kind, in lower case, if the word is KIND/NAME with a kind that Berth knows."""
    kind = _as_kind(word.rpartition("/")[0])
    return kind if kind in _KINDS else None


def names_workload(word: str) -> bool:
    return kind_in(word) not in (None, _POD)


class Targets:
    def __init__(self, objects: list[Object], scope: Scope, refused: Refused = lambda _: ()) -> None:
        self._objects, self._scope, self._refused = objects, scope, refused
        self._pods = [obj for obj in objects if obj["kind"] == "Pod"]
        self._by_uid = {obj["metadata"]["uid"]: obj for obj in objects if obj["kind"] != "Pod"}

    def find(self, words: Iterable[str]) -> Found:
        found = Found([], [], [])
        for word in words:
            prefix, _, name = word.rpartition("/")
            kind = _as_kind(prefix)
            if kind in ("", _POD):
                found.named.extend(self._pods_named(name, self._scope.stated))
            # A namespace may have a kind's name, and then its pod goes first.
            elif any(_identity(pod) == (prefix, name) for pod in self._pods) or not self._is_kind(kind):
                found.named.extend(self._pods_named(name, prefix))
            else:
                self._add_workload(kind, name, found)
        return found

    def owners(self, obj: Object) -> Iterator[Object]:
        """The references to its controller, to that one's, and so on."""
        seen, below = set[str](), obj
        while (owner := controller_of(below)) and owner["uid"] not in seen:
            seen.add(owner["uid"])
            yield owner
            below = self._by_uid.get(owner["uid"], {"metadata": {}})

    def _is_kind(self, kind: str) -> bool:
        return kind in _KINDS or any(each["kind"].lower() == kind for pod in self._pods for each in self.owners(pod))

    def _namespaces(self, having: list[str], stated: str | None) -> tuple[list[str], str]:
        """Those that are meant, of the namespaces that have something of that name, and words for where was looked."""
        namespace = stated or self._scope.context or "default"
        # Files have no context to say which namespace is meant.
        if not stated and (self._scope.everywhere or (self._scope.context is None and namespace not in having)):
            return having, "any namespace"
        return [namespace] * (namespace in having), f"namespace {namespace}"

    def _pods_named(self, name: str, stated: str | None) -> list[Object]:
        namesakes = [pod for pod in self._pods if pod["metadata"]["name"] == name]
        meant, where = self._namespaces([_identity(pod)[0] for pod in namesakes], stated)
        here = [pod for pod in namesakes if _identity(pod)[0] in meant]
        if found := [pod for pod in here if pod["spec"].get("nodeName") or is_active(pod) if not has_finished(pod)]:
            return found
        if here:
            key = "/".join(_identity(here[0]))
            raise InputError(f"pod {key} has finished or is being deleted, so it will not be scheduled")
        raise InputError(f"there is no pod {name!r} in {where}{_hint(name, map(_identity, self._pods))}")

    def _add_workload(self, kind: str, name: str, found: Found) -> None:
        pods = {_identity(obj): list[Object]() for obj in self._objects if obj["kind"].lower() == kind}
        for pod in self._pods:
            for owner in self.owners(pod):
                if owner["kind"].lower() == kind:
                    pods.setdefault((_identity(pod)[0], owner["name"]), []).append(pod)
        meant, where = self._namespaces([namespace for namespace, each in pods if each == name], self._scope.stated)
        if not meant:
            raise InputError(f"there is no {kind} {name!r} in {where}{_hint(name, pods)}")
        for namespace in meant:
            found.waiting.extend(waiting := list(filter(is_pending, pods[namespace, name])))
            if not waiting:
                placed = sum(map(is_active, pods[namespace, name]))
                rest = f"{placed:,} {'has' if placed == 1 else 'have'} a node" if placed else "it has no active pod"
                lacks = self._lacks(kind, namespace, name)
                found.idle.append(f"No pod of {kind} {namespace}/{name} is pending: {rest}.{lacks}")

    def _lacks(self, kind: str, namespace: str, name: str) -> str:
        """A pod that admission refuses is never pending, but is what the user waits for."""
        reasons = [
            why
            for pod, why in self._refused(namespace)
            if any((each["kind"].lower(), each["name"]) == (kind, name) for each in self.owners(pod))
        ]
        return f" {counted(len(reasons), 'pod')} cannot be created, since {reasons[0]}." if reasons else ""


def _as_kind(prefix: str) -> str:
    kind = prefix.partition(".")[0].lower()
    return _SHORT.get(kind, kind.removesuffix("s") if kind.removesuffix("s") in _KINDS else kind)


def _identity(obj: Object) -> tuple[str, str]:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def _hint(name: str, known: Iterable[tuple[str, str]]) -> str:
    similar = [each for each in known if each[1][:2] == name[:2]]
    # Comparing with every name of a large cluster would take longer than reading it did.
    names = {each for _, each in similar}
    close = [name] if name in names else get_close_matches(name, {each for _, each in similar[:2000]}, n=1)
    meant = ["/".join(each) for each in similar if each[1] in close]
    return f"; did you mean {listed(meant, 120)}?" if meant else ""

"""What pods ask of GPUs, and which shapes of pod are common."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from attrs import evolve

from predicates.model.constraints import NodePreference
from predicates.model.device_claims import ClaimSpec, DeviceRequest
from predicates.model.nodes import Tolerations
from predicates.model.pods import Pod
from predicates.model.sharing import remembered
from predicates.snapshot.cluster import Snapshot

_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu")
_MAX_SHAPES = 128  # A node is scored against every shape, so only the commonest are kept.
_MAX_SELECTIONS = 16  # Each costs a pass over every device.
_ENOUGH = 0.9  # Of the pods, for the shapes that are kept to stand for all.
_ALIKE = 0.02


class Need(NamedTuple):
    """Some GPUs, or equal shares of some."""

    request: DeviceRequest  # It has no class if only a device plugin serves it.
    resource: str = ""

    @property
    def selection(self) -> "Selection":
        return self.request.class_name, self.request.selectors, self.request.tolerations


Selection = tuple[str, tuple[str, ...], Tolerations]


class Shape(NamedTuple):
    need: Need
    cpu_millis: int
    memory_bytes: int
    preference: NodePreference
    tolerations: Tolerations


Mix = dict[Shape, float]  # The share of the pods with GPUs that have each shape.


class Gpus(NamedTuple):
    """Which devices to pack."""

    resources: frozenset[str]
    classes: frozenset[str]  # None named means all.

    @classmethod
    def of(cls, args: Mapping[str, Any]) -> "Gpus":
        return cls(frozenset(args.get("resources") or _RESOURCES), frozenset(args.get("deviceClasses") or ()))

    def needs(self, pod: Pod, specs: Iterable[ClaimSpec], cluster: Snapshot) -> tuple[Need, ...]:
        needs = [need for spec in specs for need in _needs(spec) if self._packs(need.request.class_name)]
        for name in sorted({each.resource for each in pod.template.extended_requests}):
            class_name = cluster.devices.classes.served.get(name, "")
            if name in self.resources or (class_name and self._packs(class_name)):
                needs.append(Need(DeviceRequest("", class_name, pod.requests[name]), name))
        return tuple(needs)

    def _packs(self, class_name: str) -> bool:
        return not self.classes or class_name in self.classes


@remembered
def _needs(spec: ClaimSpec) -> list[Need]:
    """A request counts as its first alternative. `All` and admin access leave no choice of devices."""
    firsts = [options[0] for options in spec.requests if options]
    return [Need(evolve(each, name="")) for each in firsts if each.count and not each.admin]


def learn(gpus: Gpus, cluster: Snapshot) -> tuple[Mix, Counter[Need]]:
    """From the pods that are running and those that are waiting, and with it what the waiting ones need."""
    waiting = (each.pod for uid, each in cluster.unbound.items() if uid not in cluster.placed)
    counts: Counter[Shape] = Counter()  # A pod with several needs counts for each.
    unmet: Counter[Need] = Counter()
    for pods in (cluster.placed.values(), waiting):
        alike = defaultdict[Hashable, list[Pod]](list)
        for pod in pods:
            if pod.device_claims or pod.template.extended_requests:
                alike[pod.uid if pod.device_claims else pod.template].append(pod)
        for pod, *others in alike.values():
            claims = (cluster.devices.claims.get(use.name, pod.namespace) for use in pod.device_claims)
            rest = pod.requests.get("cpu", 0), pod.requests.get("memory", 0)
            for need in gpus.needs(pod, [claim.spec for claim in claims if claim], cluster):
                counts[Shape(need, *rest, pod.template.node_preference, pod.template.tolerations)] += 1 + len(others)
                if pods is waiting:
                    unmet[need] += 1 + len(others)
    selections: Counter[Selection] = Counter()
    for shape, count in counts.items():
        selections[shape.need.selection] += count
    usual = dict(selections.most_common(_MAX_SELECTIONS))
    counts = Counter({shape: count for shape, count in counts.items() if shape.need.selection in usual})
    for bits in (5, 3, 1):  # Where pods all differ a little, tell fewer of them apart.
        if sum(count for _, count in counts.most_common(_MAX_SHAPES)) >= _ENOUGH * counts.total():
            break
        fine, counts = counts, Counter()
        for shape, count in fine.items():
            cpu, memory = _rounded(shape.cpu_millis, bits), _rounded(shape.memory_bytes, bits)
            counts[shape._replace(cpu_millis=cpu, memory_bytes=memory)] += count
    kept = dict(counts.most_common(_MAX_SHAPES))
    total = sum(kept.values())
    return {shape: count / total for shape, count in kept.items()}, unmet


def _rounded(amount: int, bits: int) -> int:
    dropped = max(amount.bit_length() - bits, 0)
    return amount >> dropped << dropped


def are_alike(old: Mix, new: Mix) -> bool:
    """Whether the change is too small to be worth scoring every node afresh."""
    if not {shape.need.selection for shape in new} <= {shape.need.selection for shape in old}:
        return False
    return sum(abs(old.get(shape, 0) - new.get(shape, 0)) for shape in old.keys() | new.keys()) < _ALIKE

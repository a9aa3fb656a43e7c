"""What the workloads of `operators` still lack, given the pods and controllers that exist."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import islice

from attrs import evolve

from predicates.model.operators import JOB_SET_EXCLUSIVE, JOB_SET_NODE_SELECTOR
from predicates.model.pod_groups import gang_named_by
from scheduler.manifests.controllers import COMPLETION_INDEX, NewPod, Shortfall, gang_size, member
from scheduler.manifests.objects import (
    Key,
    Object,
    annotations_of,
    controller_of,
    controller_reference,
    describe,
    is_stored,
    key_for,
    key_of,
    kind_of,
    labels_of,
    made_up_uid,
    with_fields,
)
from scheduler.manifests.operators import JOB_NAME, OPERATORS, LeftOut, PodSet
from scheduler.manifests.pod_index import PodIndex
from scheduler.manifests.templates import could_have_made
from scheduler.manifests.unjudged import Unjudged

_MOST_SETS = 500_000  # A workload that has more is refused for its number of pods.
_ENDINGS = ("Complete", "Completed", "Succeeded", "Failed", "Aborted", "Terminated")


class OperatorPods:
    def __init__(self, state: dict[Key, Object]) -> None:
        self._state = state
        self.companions: list[Object] = []  # The other objects that the operators would make.
        self.left_out: list[Unjudged] = []

    def shortfalls(self, workload: Object) -> Iterator[Shortfall]:
        if workload["spec"].get("suspend") or _has_ended(workload):
            return
        metadata, left_out = workload["metadata"], list[str]()
        make = partial(OPERATORS[kind_of(workload)], metadata["name"], workload["spec"], workload)
        stuck = self._stuck_stages(metadata["namespace"], islice(make(), _MOST_SETS))
        for part in make():
            if isinstance(part, PodSet):
                existing = self._existing(part, metadata["namespace"])
                if any(is_stored(pod) and not could_have_made(part.template, pod) for pod in existing):
                    left_out.append("the change to the pods that it has")
                yield self._shortfall(workload, part, existing, _before_start(part, stuck))
            elif isinstance(part, LeftOut):
                left_out.append(part.what)
            else:
                self.companions.append(with_fields(part, "metadata", namespace=metadata["namespace"]))
        if left_out and not is_stored(workload):
            text = f"not simulated: {'; '.join(dict.fromkeys(left_out))}"
            self.left_out.append(Unjudged(describe(workload), workload["kind"], text))

    def of_job(self, job: Object, shortfall: Shortfall) -> Shortfall:
        """Cut a JobSet's Job down to its first pod, if the others wait for that one and its gang waits for them."""
        template, namespace = shortfall.template, job["metadata"]["namespace"]
        said, gang = annotations_of(template), gang_named_by(template)
        if not gang or JOB_SET_EXCLUSIVE not in said or JOB_SET_NODE_SELECTOR in said:
            return shortfall
        pods = self._existing(PodSet("", template, 0, {JOB_NAME: job["metadata"]["name"]}), namespace)
        if _any_bound(pods) or gang_size(template, namespace, self._state) <= self._jobs_in[namespace, gang]:
            return shortfall
        count = 0 if pods else min(shortfall.count, 1)
        return evolve(shortfall, count=count, pods=islice(shortfall.pods, count))

    @cached_property
    def _jobs_in(self) -> Counter[tuple[str, str]]:
        """How many Jobs each gang has, by its namespace and name."""
        jobs = ((key[2], obj["spec"]) for key, obj in self._state.items() if key[:2] == ("batch", "Job"))
        return Counter((namespace, gang_named_by(spec.get("template", {}))) for namespace, spec in jobs)

    def _stuck_stages(self, namespace: str, parts: Iterable[object]) -> set[str]:
        """Return the stages of the gangs that need pods which are created only once they have started."""
        gangs, stuck = defaultdict[str, list[PodSet]](list), set[str]()
        for part in parts:
            if isinstance(part, PodSet) and (gang := gang_named_by(part.template)):
                gangs[gang].append(part)
        for sets in gangs.values():
            stages = {each.stage for each in sets}
            early = sum(_before_start(each, stages) for each in sets)
            needed = min(gang_size(sets[0].template, namespace, self._state), sum(each.count for each in sets))
            if early < needed and not _any_bound(pod for each in sets for pod in self._existing(each, namespace)):
                stuck |= stages
        return stuck

    @cached_property
    def _pods(self) -> PodIndex:
        return PodIndex(obj for obj in self._state.values() if obj["kind"] == "Pod")

    def _existing(self, pods: PodSet, namespace: str) -> list[Object]:
        return [
            pod
            for pod in self._pods.select(namespace, {"matchLabels": pods.selector})
            if pod.get("status", {}).get("phase") != "Failed"
            and not pod["metadata"].get("deletionTimestamp")
            and not (pods.controller and (controller_of(pod) or {}).get("name") != pods.name)
        ]

    def _shortfall(self, workload: Object, pods: PodSet, existing: list[Object], most: int) -> Shortfall:
        labels = labels_of(pods.template) | pods.labels | pods.selector
        template = with_fields(pods.template, "metadata", labels=labels)
        owner, indexes = workload, range(pods.first, pods.first + pods.count)
        missing = most - len(existing)
        if pods.controller:
            owner = _controller(workload, pods, pods.controller, template)
            if found := self._state.get(key_of(owner)):
                # It makes its own pods, so only a StatefulSet that has to grow leaves any.
                indexes = indexes[found["spec"].get("replicas", pods.count) :]
                owner, missing = with_fields(found, "spec", replicas=pods.count), len(indexes)

        def numbered(index: int) -> NewPod:
            name, own = f"{pods.name}-{index}", dict.fromkeys(pods.index_labels, str(index))
            if owner["kind"] == "StatefulSet":
                own |= member(pods.name, index).labels
            return NewPod(name, own, own if COMPLETION_INDEX in own else {})

        def is_free(new: NewPod) -> bool:
            return key_for("Pod", owner["metadata"]["namespace"], new.name) not in self._state

        def fresh(new: NewPod) -> NewPod:
            """A name that some other pod has is made longer, unless it says which member this is."""
            return new if owner["kind"] == "StatefulSet" or is_free(new) else evolve(new, name=f"{new.name}-")

        taken = {pod["metadata"]["name"] for pod in existing}
        members = (fresh(new) for new in map(numbered, indexes) if new.name not in taken)
        return Shortfall(owner, template, missing, islice(members, max(0, missing)))


def _any_bound(pods: Iterable[Object]) -> bool:
    return any(pod["spec"].get("nodeName") for pod in pods)


def _before_start(pods: PodSet, stages: set[str]) -> int:
    """Return how many of a set's pods are created while no pod of these stages has a node."""
    if not pods.after.isdisjoint(stages):
        return 0
    return min(pods.count, 1) if pods.first_alone and pods.stage in stages else pods.count


def _controller(workload: Object, pods: PodSet, given: Object, template: Object) -> Object:
    key = key_for(given["kind"], workload["metadata"]["namespace"], pods.name)
    metadata = {"name": key[3], "namespace": key[2], "uid": made_up_uid(*key)}
    spec = {**given["spec"], "template": template, "selector": {"matchLabels": pods.selector}}
    if given["kind"] == "StatefulSet":
        spec |= {"replicas": pods.count, "ordinals": {"start": pods.first}}
    metadata_with_owner = metadata | {"ownerReferences": [controller_reference(workload)]}
    return {**given, "metadata": metadata_with_owner, "spec": spec, "status": {}}


def _has_ended(workload: Object) -> bool:
    status = workload.get("status", {})
    state = status.get("state")  # Volcano's is a mapping, and Ray's a word.
    reached = [each.get("type") for each in status.get("conditions", ()) if each.get("status") == "True"]
    reached += [status.get("jobDeploymentStatus"), isinstance(state, dict) and state.get("phase")]
    return any(word in _ENDINGS for word in reached)

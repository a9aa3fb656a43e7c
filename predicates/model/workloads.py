"""The objects that say how pods belong together: controllers, Services, budgets and TidbClusters."""

import re

from attrs import evolve, frozen

from predicates.model.meta import Owner, parse_owner, parse_time
from predicates.model.operators import MIN_PARALLELISM
from predicates.model.pod_groups import gang_named_by
from predicates.model.pods import Pod, parse_pod
from predicates.model.selectors import EVERYTHING, Selector, equal_to, parse_selector
from predicates.model.sharing import FrozenMap, Json, Labels

WORKLOAD_KINDS = {
    "ReplicationController": "v1",
    "ReplicaSet": "apps/v1",
    "Deployment": "apps/v1",
    "StatefulSet": "apps/v1",
    "Job": "batch/v1",
}
REPLACING_KINDS = ("ReplicationController", "ReplicaSet", "StatefulSet")  # They replace a lost pod, at no cost to it.


@frozen
class Workload:
    kind: str
    namespace: str
    name: str
    uid: str
    owner: Owner | None
    replicas: int
    selector: Selector
    first_ordinal: int
    template: Pod | None = None  # What it would create now, before admission. Only if it replaces pods itself.
    revision: str = ""  # A StatefulSet's latest.
    counts_disruptions: bool = False  # A Job whose failure policy asks that an evicted pod count as failed.
    # The rest is read only if its pods are in a gang, so that other Jobs' progress is no change.
    gang: str = ""
    created: float | None = None
    succeeded: int = 0
    is_ordered: bool = False  # It creates each pod only once the one before is Ready.
    may_shrink: bool = False  # A Job whose parallelism Kueue may lower as it admits it.


@frozen
class Service:
    namespace: str
    name: str
    selector: Labels


@frozen
class Budget:
    namespace: str
    name: str
    selector: Selector
    allowed: int
    disrupted: frozenset[str]


@frozen
class FailedMember:
    pod_name: str
    replaced: bool  # The operator has added a replica in its stead.
    since: float | None


@frozen
class TidbComponent:
    replicas: int | None
    failed: tuple[FailedMember, ...]
    deleted_ordinals: frozenset[int]


@frozen
class TidbCluster:
    topology_key: str | None
    components: FrozenMap[TidbComponent]
    last_nodes: Labels  # Where each tidb pod ran last.


def parse_workload(kind: str, raw: Json) -> Workload:
    metadata, spec = raw["metadata"], raw.get("spec") or {}
    if kind == "Job":
        parallelism = spec.get("parallelism", 1)
        replicas, selector = min(parallelism, spec.get("completions", parallelism)), EVERYTHING
    else:
        written = spec.get("selector") or {}
        replicas = spec.get("replicas", 1)
        selector = equal_to(written) if kind == "ReplicationController" else parse_selector(written)
    first = (spec.get("ordinals") or {}).get("start", 0)
    identity, template = (metadata["namespace"], metadata["name"], metadata["uid"]), None
    if replicas and kind in REPLACING_KINDS and (given := spec.get("template") or {}).get("spec"):
        named = (given.get("metadata") or {}) | {"namespace": metadata["namespace"], "name": "", "uid": ""}
        template = parse_pod({"metadata": named, "spec": given["spec"]})
    revision = str((raw.get("status") or {}).get("updateRevision") or "")
    workload = Workload(
        kind, *identity, parse_owner(metadata), replicas, selector, first, template, revision, _counts_disruptions(spec)
    )
    if not (gang := gang_named_by(spec.get("template") or {})):
        return workload
    return evolve(
        workload,
        gang=gang,
        created=parse_time(metadata.get("creationTimestamp")),
        succeeded=(raw.get("status") or {}).get("succeeded") or 0,
        is_ordered=kind == "StatefulSet" and spec.get("podManagementPolicy") != "Parallel",
        may_shrink=kind == "Job" and MIN_PARALLELISM in (metadata.get("annotations") or {}),
    )


def _counts_disruptions(spec: Json) -> bool:
    """Return whether the first rule of a Job's failure policy that names DisruptionTarget does not ignore it."""
    for rule in (spec.get("podFailurePolicy") or {}).get("rules") or ():
        for condition in rule.get("onPodConditions") or ():
            if condition.get("type") == "DisruptionTarget" and condition.get("status", "True") == "True":
                return bool(rule.get("action") != "Ignore")
    return False


def parse_service(raw: Json) -> Service:
    metadata = raw["metadata"]
    return Service(metadata["namespace"], metadata["name"], FrozenMap((raw.get("spec") or {}).get("selector") or {}))


def parse_budget(raw: Json) -> Budget:
    metadata, status = raw["metadata"], raw.get("status") or {}
    return Budget(
        metadata["namespace"],
        metadata["name"],
        parse_selector((raw.get("spec") or {}).get("selector")),
        status.get("disruptionsAllowed", 0),
        frozenset(status.get("disruptedPods") or ()),
    )


def parse_tidb_cluster(raw: Json) -> TidbCluster:
    annotations = raw["metadata"].get("annotations") or {}
    spec, status = raw.get("spec") or {}, raw.get("status") or {}

    def component(name: str, failures: str) -> TidbComponent:
        replicas = (spec.get(name) or {}).get("replicas")
        failed = tuple(
            # A failed PD member is replaced only once it has been deleted; a failed store at once.
            FailedMember(
                item.get("podName") or key,
                name != "pd" or bool(item.get("memberDeleted")),
                parse_time(item.get("createdAt")),
            )
            for key, item in ((status.get(name) or {}).get(failures) or {}).items()
        )
        slots = re.findall(r"[0-9]{1,9}", annotations.get(f"{name}.tidb.pingcap.com/delete-slots", ""))
        return TidbComponent(None if replicas is None else int(replicas), failed, frozenset(map(int, slots)))

    members = (status.get("tidb") or {}).get("members") or {}
    return TidbCluster(
        annotations.get("pingcap.com/ha-topology-key") or None,
        FrozenMap({"pd": component("pd", "failureMembers"), "tikv": component("tikv", "failureStores")}),
        FrozenMap({name: str(member["node"]) for name, member in members.items() if member.get("node")}),
    )

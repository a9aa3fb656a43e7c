"""A mistake that hides what a queue is guaranteed costs it no running work."""

import pytest

from scheduler.analysis.queues import queues_report
from tests import builders as build
from tests.quotas.support import Pool, gang, job, jobs, joined, model_node, quota

DEPARTMENT = quota("research", 8)


def mistyped(right, key, text):
    metadata = right["metadata"]
    return right | {"metadata": metadata | {"annotations": metadata["annotations"] | {key: text}}}


# What protects the eight GPUs of namespace `a`, and the object as it is then saved.
MISTAKES = {
    "min": ([quota("a", 8)], quota("a", -8)),
    "min-runtime": ([quota("a", 0, min_runtime="2h")], quota("a", 0, min_runtime="2 hours")),
    "selector": ([on_model := quota("a", 8, on="h100")], mistyped(on_model, "berth/node-selector", "model in (h100")),
    "parent": ([DEPARTMENT, quota("a", 0, parent="research")], quota("a", 0, parent="reserach")),
    "cycle": ([DEPARTMENT, quota("a", 0, parent="research")], quota("research", 8, parent="a")),
    "parent's min": ([DEPARTMENT, quota("a", 0, parent="research")], quota("research", -8)),
    "label": ([DEPARTMENT, joined("a", "research")], joined("a", "reserach")),
    "own quota too": ([DEPARTMENT, joined("a", "research")], quota("a", 0)),
    "second quota": ([quota("a", 8, name="z")], quota("a", 0)),
    "small parent": ([DEPARTMENT, quota("a", 4, parent="research")], quota("research", 2)),
    "home's min": ([DEPARTMENT, joined("a", "research")], quota("research", -8)),
}
CLAIMANTS = {"pod": lambda: [job("b")], "gang": lambda: gang("b", 2)}


@pytest.mark.parametrize("claimant", CLAIMANTS)
@pytest.mark.parametrize("mistake", MISTAKES)
def test_nobody_is_evicted_while_the_guarantee_is_unknown(mistake, claimant):
    right, wrong = MISTAKES[mistake]
    pool = Pool(model_node("h100-1"), quota("b", 8), *right, *jobs("a", 8))
    assert pool.settle() == {"a": 8}
    pool.apply(*CLAIMANTS[claimant]())
    assert pool.settle() == {"a": 8}
    pool.apply(wrong)
    assert (pool.settle_after_waiting(), pool.evicted) == ({"a": 8}, [])
    assert all("Pods of a stay" in message or "Pods of research stay" in message for _, message in pool.messages())


@pytest.mark.parametrize("namespace", ["b", "outside"])
def test_priority_does_not_evict_what_may_be_guaranteed(namespace):
    pool = Pool(model_node("h100-1"), quota("a", -8), quota("b", 0), *jobs("a", 8, on="h100-1"))
    pool.apply(job(namespace, priority=5))
    assert (pool.settle(), pool.evicted) == ({"a": 8}, [])


def test_a_system_critical_pod_still_preempts():
    pool = Pool(model_node("h100-1"), quota("a", -8), *jobs("a", 8, on="h100-1"), job("ops", priority=2_000_000_000))
    assert pool.settle() == {"a": 7, "ops": 1}


def test_other_borrowers_still_lend_and_the_mended_queue_does_too():
    pool = Pool(model_node("h100-1"), quota("a", -1), quota("b", 4), quota("c", 0))
    pool.apply(*jobs("a", 6, on="h100-1"), *jobs("c", 2, on="h100-1"), *jobs("b", 4))
    assert pool.settle() == {"a": 6, "b": 2}
    pool.apply(quota("a", 1))
    assert pool.settle() == {"a": 4, "b": 4}


def test_a_running_pod_with_a_mistyped_preemptible_keeps_the_guarantee():
    marked = job("a", name="marked", on="h100-1", annotations={"berth/preemptible": "False"})
    pool = Pool(model_node("h100-1", 2), quota("a", 1), quota("b", 1), job("a", name="other", on="h100-1", priority=5))
    pool.apply(marked, job("b"))
    assert pool.step() == ["other"]


def test_a_misspelt_label_of_a_namespace_is_pointed_out():
    misspelt = build.obj("v1", "Namespace", "a", namespace=None, labels={"berth/qeue": "research", "team": "a"})
    pool = Pool(model_node("h100-1"), DEPARTMENT, misspelt, joined("b", "research"))
    assert queues_report(pool.engine)["problems"] == [
        "namespace a has the label berth/qeue, but only berth/queue has an effect"
    ]

import tracemalloc
from types import SimpleNamespace

import orjson
import pytest

from predicates import Reason
from scheduler.extender import bodies, parts, protocol
from tests.builders import node, pod

POD = pod("p", namespace="default")
NODES = [node("n1"), node("n2"), node("n3")]
REFUSED = {"n1": Reason("full", preemption_may_help=True), "n2": Reason("never")}
FAILURES = {"FailedNodes": {"n1": "full"}, "FailedAndUnresolvableNodes": {"n2": "never"}, "Error": ""}

any_case = pytest.mark.parametrize("case", [str, str.lower, str.upper])


@any_case
@pytest.mark.parametrize(
    ("asked", "answered"),
    [
        ({"Nodes": None, "NodeNames": ["n1", "n2", "n3"]}, {"Nodes": None, "NodeNames": ["n3"]}),
        ({"Nodes": {"items": NODES}, "NodeNames": None}, {"Nodes": {"items": NODES[2:]}, "NodeNames": None}),
    ],
)
def test_filter_answers_in_the_form_that_it_was_asked(case, asked, answered):
    request = protocol.decode_nodes_request(orjson.dumps({case(k): v for k, v in ({"Pod": POD} | asked).items()}))
    assert orjson.loads(protocol.encode_filter_reply(request, REFUSED)) == answered | FAILURES


@any_case
@pytest.mark.parametrize("form", ["NodeNameToVictims", "nodeNameToVictims", "NodeNameToMetaVictims"])
def test_preempt_answers_in_uids_and_keeps_the_budget_count(case, form):
    uid = POD["metadata"]["uid"]
    entry = {case("Pods"): [{case("UID"): uid} if "Meta" in form else POD], case("NumPDBViolations"): 2}
    request = protocol.decode_preempt_request(orjson.dumps({case("Pod"): POD, case(form): {"N1": entry, "n2": entry}}))
    assert orjson.loads(protocol.encode_preempt_reply(request, ["N1"])) == {
        "NodeNameToMetaVictims": {"N1": {"Pods": [{"UID": uid}], "NumPDBViolations": 2}}
    }


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"{", "not JSON"),
        ([], "the body must be a JSON object"),
        ({"NodeNames": []}, "no Pod"),
        ({"Pod": POD}, "neither Nodes nor NodeNames"),
        ({"Pod": POD, "NodeNames": "n1"}, "NodeNames must be a JSON array"),
        ({"Pod": POD, "NodeNames": [1]}, "a node name must be a string"),
        ({"Pod": POD, "Nodes": {"items": [{}]}}, "a node's metadata"),
        ({"Pod": pod("p"), "NodeNames": []}, "metadata.namespace"),
        ({"Pod": pod("p", namespace="x", cpu="much"), "NodeNames": []}, "the Pod cannot be read"),
        ({"Pod": pod("p", namespace="x", priority="high"), "NodeNames": []}, "spec.priority"),
        (
            {"Pod": pod("p", namespace="x", annotations={"berth/replicas": ["3"]}), "NodeNames": []},
            "cannot be read|must be strings",
        ),
    ],
)
def test_a_malformed_filter_request_is_told_why(body, words):
    with pytest.raises(parts.MalformedRequest, match=words):
        protocol.decode_nodes_request(body if isinstance(body, bytes) else orjson.dumps(body))


@pytest.mark.parametrize(
    ("victims", "words"),
    [
        (None, "neither"),
        (["n1"], "keyed by node name"),
        ({"n1": {"Pods": [{}]}}, "a victim's UID"),
        ({"n1": {"Pods": [], "NumPDBViolations": "1"}}, "whole number"),
    ],
)
def test_a_malformed_preempt_request_is_told_why(victims, words):
    with pytest.raises(parts.MalformedRequest, match=words):
        protocol.decode_preempt_request(orjson.dumps({"Pod": POD, "NodeNameToMetaVictims": victims}))


def with_pod(fields):
    return b'{"Pod":%s,%s}' % (orjson.dumps(POD), fields)


def with_node(status):
    return with_pod(b'"Nodes":{"items":[{"metadata":{"name":"n"},"status":%s}]}' % status)


@pytest.mark.parametrize("depth", [300, 1000, 100_000])
def test_a_deep_node_is_malformed(depth):
    with pytest.raises(parts.MalformedRequest, match="nested too many levels"):
        protocol.decode_nodes_request(with_node(b"[" * depth + b"]" * depth))


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(lambda many: many, id="the body"),
        pytest.param(lambda many: b'{"Pod":%s}' % many, id="the pod"),
        pytest.param(lambda many: with_pod(b'"Unused":%s' % many), id="an unused field"),
        pytest.param(lambda many: with_pod(b'"NodeNames":%s' % many), id="names"),
        pytest.param(lambda many: with_pod(b'"Nodes":{"items":%s}' % many), id="nodes"),
        pytest.param(with_node, id="inside a node"),
        pytest.param(lambda many: with_pod(b'"NodeNameToVictims":{"n":{"Pods":%s}}' % many), id="victims"),
        pytest.param(lambda _: with_pod(b",".join(b'"%d":0' % n for n in range(600_000))), id="keys"),
    ],
)
def test_many_small_values_cost_little_more_than_their_bytes(build, monkeypatch):
    monkeypatch.setattr(parts, "MAX_ENTRIES", 10_000)
    body = build(b"[" + b"{}," * 2_000_000 + b"{}]")
    tracemalloc.start()
    try:
        for decode in (protocol.decode_nodes_request, protocol.decode_preempt_request):
            with pytest.raises((parts.TooLarge, parts.MalformedRequest)):
                decode(body)
        assert tracemalloc.get_traced_memory()[1] < 3 * len(body)
    finally:
        tracemalloc.stop()


async def test_large_bodies_share_a_limit_and_small_ones_pass(monkeypatch):
    def request(mebibytes):
        async def chunks():
            for _ in range(mebibytes):
                yield b" " * 2**20

        return SimpleNamespace(content_length=None, content=SimpleNamespace(iter_any=chunks))

    async def length(mebibytes):
        async with held.read(request(mebibytes)) as body:
            return len(body) >> 20

    monkeypatch.setattr(bodies, "MAX_HELD_MIB", 4)
    held = bodies.Bodies()
    async with held.read(request(4)):
        with pytest.raises(bodies.Busy):
            await length(2)
        assert await length(1) == 1
    assert await length(4) == 4

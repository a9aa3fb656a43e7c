"""Berth and the real kube-scheduler call the same extenders. Outcomes, messages and calls must be equal."""

import socket

import pytest

from scheduler.sandbox import wait_until
from tests.builders import node, pod, priority_class
from tests.calling.stubs import HANG, Stubs, bind_through, keeps, name_of, needing, offered, scoring, start_berth
from tests.live import log_tail

NODES = ("n1", "n2", "n3")
FULL = dict.fromkeys(NODES, "out of VG free space")
NOT_HELPFUL = "Preemption is not helpful for scheduling"
NO_VICTIMS = "No preemption victims found for incoming pod"


def whole_nodes(request):
    """As TopoLVM does, it reads nodes' annotations and replies in lower case."""
    items = [each for each in request["Nodes"]["items"] if each["metadata"]["annotations"]["free"] == "yes"]
    return {"nodes": {"items": items}, "failedNodes": {}}


def victims_on(*names):
    def preempt(request):
        whole = request["NodeNameToVictims"] or {}
        meta = {name: {"Pods": [{"UID": p["metadata"]["uid"]} for p in each["Pods"]]} for name, each in whole.items()}
        given = request["NodeNameToMetaVictims"] or meta
        return {"NodeNameToMetaVictims": {name: given[name] for name in names}}

    return preempt


def add_extenders(stubs, box, closed_port):
    def bind(request):
        if name_of(request).startswith("bind-hangs"):
            return HANG
        return {"Error": "node is locked"} if name_of(request).startswith("bind-errs") else bind_through(box, request)

    add = stubs.add
    add("soft-refuses", filter=keeps("n3"), ignorable=True)  # Listed first, and asked last.
    add("one", filter=keeps("n2"), prioritize=scoring(n1=10))
    add("two", filter=keeps("n1", "n3", FailedNodes={"n2": "no"}), prioritize=scoring(n1=3, n3=7), weight=5)
    add("stork", prioritize=scoring(n1=100, n3=12, elsewhere=500))
    add("whole", filter=whole_nodes, prioritize=lambda _: [{"host": "n3", "score": 9}], nodeCacheCapable=False)
    add("full", filter=keeps(FailedNodes=FULL))
    add("mixed", filter=keeps(FailedNodes={"n1": "soft", "n2": "soft"}, FailedAndUnresolvableNodes={"n2": "hard"}))
    add("silent", filter=lambda _: {})
    add("names", filter=keeps("n1"), nodeCacheCapable=False)
    add("errs", filter=lambda _: {"Error": "no devices are registered"})
    add("status", filter=lambda _: 400)
    add("invents", filter=lambda _: {"NodeNames": ["n9"]})
    add("hangs", filter=lambda _: HANG, httpTimeout="300ms")
    add("dead", filter=keeps(), urlPrefix=f"http://127.0.0.1:{closed_port}")
    add("soft-errs", filter=lambda _: 500, preempt=lambda _: 500, ignorable=True)
    add("soft-hangs", filter=lambda _: HANG, httpTimeout="300ms", ignorable=True)
    add("bad-scores", prioritize=lambda _: 500)
    add("binds", bind=bind, httpTimeout="1s")
    add("spares", preempt=victims_on("n3"))
    add("spares-whole", preempt=victims_on("n2"), nodeCacheCapable=False)
    add("vetoes", preempt=victims_on())
    add("preempt-errs", preempt=lambda _: 503)
    add("empties", preempt=lambda _: {"NodeNameToMetaVictims": {"n1": {"Pods": []}}})
    add("stranger", preempt=lambda _: {"NodeNameToMetaVictims": {"n1": {"Pods": [{"UID": "nobody"}]}}})


@pytest.fixture(scope="module")
def both(shared_sandbox):
    box = shared_sandbox
    box.reset()
    for name in NODES:
        built = node(name)
        built["metadata"]["annotations"] = {"free": "no" if name == "n1" else "yes"}
        box.api.create(built)
    box.api.create(priority_class(f"{box.namespace}-high", 100))
    with Stubs() as stubs, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        add_extenders(stubs, box, closed.getsockname()[1])
        # DynamicResources adds words of its own to every message.
        profile = {"schedulerName": "stock", "plugins": {"multiPoint": {"disabled": [{"name": "DynamicResources"}]}}}
        box.start_kube_scheduler({"profiles": [profile], "extenders": stubs.config})
        start_berth(box, stubs.config, "--leader-elect=false")
        yield box, stubs
        for process in box.end_spawned():
            print(log_tail(process))


def outcome(box, name):
    """The pod's node, or else its condition. None while it is undecided, or room is being made for it."""
    found = box.api.get("Pod", name)
    if node_name := found["spec"].get("nodeName"):
        return node_name
    refusals = [each for each in found["status"].get("conditions", ()) if each["status"] == "False"]
    if not refusals or (refusals[0]["reason"] == "Unschedulable" and found["status"].get("nominatedNodeName")):
        return None
    return "{reason}: {message}".format(**refusals[0])


def decide(both, name, extenders, **fields):
    box, stubs = both
    box.api.create(needing(name, *extenders, **fields))
    try:
        result = wait_until(lambda: outcome(box, name), f"{name} to be decided")
    finally:
        box.api.purge(box.api.get("Pod", name))
    # A retry repeats the calls, and several extenders are asked for scores at once.
    calls = [
        (extender, verb, *(offered(request) if verb in ("filter", "prioritize") else ()))
        for extender, verb, request in stubs.about(name)
    ]
    calls = list(dict.fromkeys(calls))
    return result, [c for c in calls if c[1] != "prioritize"], sorted(c for c in calls if c[1] == "prioritize")


@pytest.mark.parametrize(
    ("case", "extenders", "expected"),
    [
        ("one-node-needs-no-scores", ["one"], "n2"),
        ("weighted", ["two"], "n3"),
        ("scores-are-not-clamped", ["two", "stork"], "n1"),
        ("whole-nodes", ["whole"], "n3"),
        ("in-turn", ["one", "two"], f"1 no. preemption: 0/3 nodes are available: 1 {NO_VICTIMS}, 2 {NOT_HELPFUL}."),
        ("full", ["full"], "Unschedulable: 0/3 nodes are available: 3 out of VG free space. preemption:"),
        ("unresolvable-wins", ["mixed"], "1 hard, 1 soft."),
        ("no-list", ["silent"], "Unschedulable: 0/3 nodes are available: preemption:"),
        ("names-are-not-read", ["names"], "Unschedulable: 0/3 nodes are available: preemption:"),
        ("errs", ["errs"], "SchedulerError: no devices are registered"),
        ("status", ["status"], "/status/filter, code 400"),
        ("invents", ["invents"], 'claims a filtered node "n9"'),
        ("hangs", ["hangs"], "context deadline exceeded"),
        ("dead", ["dead"], "connection refused"),
        ("ignorable-errs", ["soft-errs", "one"], "n2"),
        ("ignorable-hangs", ["soft-hangs", "one"], "n2"),
        ("ignorable-refuses", ["soft-refuses", "two", "stork"], "n3"),
        ("scores-err", ["bad-scores", "two"], "n3"),
        ("bind", ["one", "binds"], "n2"),
        ("bind-errs", ["one", "binds"], "SchedulerError: node is locked"),
        ("bind-hangs", ["one", "binds"], "context deadline exceeded"),
    ],
)
def test_filter_prioritize_and_bind(both, case, extenders, expected):
    theirs = decide(both, f"{case}-stock", extenders, schedulerName="stock")
    assert decide(both, f"{case}-berth", extenders) == theirs
    assert expected in theirs[0]


@pytest.mark.parametrize(
    ("case", "extenders", "expected"),
    [
        ("keeps-a-node", ["spares"], "n3"),
        ("whole-victims", ["spares-whole"], "n2"),
        ("ignorable", ["soft-errs", "spares"], "n3"),
        ("vetoes", ["vetoes"], "3 Insufficient cpu. preemption: no candidate node for preemption"),
        ("errs", ["preempt-errs"], "preemption: failed preempt with extender"),
        ("empties", ["empties"], 'preemption: expected at least one victim pod on node "n1"'),
        ("stranger", ["stranger"], "but the pod is not found on that node"),
    ],
)
def test_preempt(both, case, extenders, expected):
    box, results = both[0], []
    for scheduler in ("stock", "berth"):
        residents = box.api.create_all(
            pod(f"{case}-{scheduler}-on-{name}", on=name, cpu=3, terminationGracePeriodSeconds=0) for name in NODES
        )
        # Each scheduler watches pods in one stream, so it has seen the residents before the preemptor.
        fields = {"schedulerName": scheduler, "cpu": 2, "priorityClassName": f"{box.namespace}-high"}
        decided = decide(both, f"preempt-{case}-{scheduler}", extenders, **fields)
        spared = [each for each in residents if box.api.find("Pod", each["metadata"]["name"])]
        results.append((decided, sorted(each["spec"]["nodeName"] for each in spared)))
        for each in spared:
            box.api.purge(each)
    assert results[1] == results[0]
    assert expected in results[0][0][0]
    assert results[0][1] == [name for name in NODES if name != expected]

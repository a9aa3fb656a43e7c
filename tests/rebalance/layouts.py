"""Nodes, and workloads that lie badly on them."""

from tests.builders import node, pod
from tests.rebalance.support import GPU, QUORUM, gpus, running, split

SPLIT = split(fixed=1, spot=1)


def zones():
    return [node(f"{zone}{index}", zone=zone) for zone in "abc" for index in (1, 2, 3)]


def pools(spot_cpu=4):
    return [node("fixed", labels={"pool": "fixed"}), node("spot", cpu=spot_cpu, labels={"pool": "spot"})]


def spilled(**fields):
    return running("web", "fixed", "fixed", **{"cpu": 1, "annotations": SPLIT} | fields)


def quorum(*nodes, **fields):
    return running("db", *nodes, kind="StatefulSet", **{"annotations": QUORUM} | fields)


def gpu_nodes(*layouts):
    """A node of 8 GPUs for each list of the sizes of its pods."""
    nodes = [node(f"n{index}", cpu=64, extra={GPU: "8"}) for index in range(1, len(layouts) + 1)]
    sizes = [(index, place, size) for index, each in enumerate(layouts, 1) for place, size in enumerate(each)]
    return nodes + [
        obj for index, place, size in sizes for obj in running(f"j{index}{place}x{size}", f"n{index}", **gpus(size))
    ]


def gang(members, size, gpus_each=8):
    marks = {"labels": {"scheduling.x-k8s.io/pod-group": "train"}, "annotations": {"berth/gang-size": str(size)}}
    return [pod(f"train-{index}", **marks, **gpus(gpus_each)) for index in range(members)]

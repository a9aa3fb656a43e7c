"""`berth explain`: why each node takes or refuses a pod."""

import sys
import time
from argparse import ArgumentParser, Namespace
from typing import Any

import orjson

from predicates.snapshot.cluster import Snapshot
from scheduler.cli.manifests import admit, read_objects
from scheduler.cli.policy import add_policy_flags, load_policy
from scheduler.core.explanation import Explanation, explain


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-f", "--filename", action="append", required=True)
    parser.add_argument("-o", "--output", choices=("json",))
    add_policy_flags(parser)


def run(args: Namespace) -> None:
    engine = load_policy(args).engine(every_pod=True, seed=0)
    engine.cluster.now = time.time()
    for obj in admit(read_objects(args.filename)):
        engine.ledger.apply("VolcanoPodGroup" if "volcano" in obj["apiVersion"] else obj["kind"], obj)
    pods = [_as_json(explain(engine, entry.pod), engine.cluster) for entry in engine.queue.entries.values()]
    sys.stdout.buffer.write(orjson.dumps({"pods": pods}) + b"\n")


def _as_json(explanation: Explanation, cluster: Snapshot) -> dict[str, Any]:
    feasible, nodes = set(explanation.feasible), {}
    for row, node in enumerate(cluster.nodes):
        if row in feasible:
            scores = explanation.scores.get(row, {})
            nodes[node.name] = {"fits": True, "score": sum(scores.values()), "scores": scores}
        else:
            reasons = explanation.diagnosis.reasons_at(row) if explanation.diagnosis else [explanation.message]
            nodes[node.name] = {"fits": False, "reasons": reasons}
    found = explanation.preemption
    return {
        "namespace": explanation.pod.namespace,
        "name": explanation.pod.name,
        "node": explanation.node_name,
        "message": explanation.message,
        "nodes": nodes,
        "preemption": found and {"node": found.node_name, "victims": [pod.key for pod in found.victims]},
    }

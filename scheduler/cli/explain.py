"""`berth explain`: where a pod would go, or what to change so that it can start."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from functools import partial
from typing import Any

from predicates.model.pods import Pod
from scheduler.analysis.causes import Causes
from scheduler.analysis.explanation import explain_each, explanation_json
from scheduler.analysis.loading import fill, waiting_pods, without_later_replicas
from scheduler.analysis.queues import quotas_of
from scheduler.cli import flags
from scheduler.cli.explain_report import report
from scheduler.cli.output import as_json
from scheduler.cli.policy import add_policy_flags
from scheduler.cli.state import State, add_state_flags, check_namespace, load_state
from scheduler.cli.targets import Scope, Targets, names_workload
from scheduler.core.engine import Engine
from scheduler.documents.reading import SUFFIXES
from scheduler.errors import NotAllowed
from scheduler.manifests.control_plane import ControlPlane
from scheduler.manifests.expansion import expand
from scheduler.manifests.objects import Object, is_pending


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "pods",
        nargs="*",
        metavar="POD",
        help="NAME, NAMESPACE/NAME, or KIND/NAME such as job/train (default: every pending pod)",
    )
    flags.add_namespace_flags(parser, "look only in this namespace", "look for a named pod in every namespace")
    flags.add_output_flag(parser, "json has every node (default: text)")
    add_state_flags(parser, several_paths=False)
    add_policy_flags(parser)


def run(args: Namespace) -> None:
    paths = [word for word in args.pods if args.filename and _is_path(word)]
    names = [word for word in args.pods if word not in paths]
    args.filename = args.filename + paths
    try:
        state = load_state(args, quotas=any(map(names_workload, names)))
    except NotAllowed as refusal:
        if args.filename or args.all_namespaces:
            raise
        from scheduler.cli.explain_record import explain_from_record  # Imported late, since it loads the client.

        explain_from_record(args, names, refusal)
        return
    engine = state.engine()
    expands = state.files.objects and (any(map(names_workload, names)) or not any(map(is_pending, state.files.objects)))
    objects = expand(state.objects) if expands else state.objects
    fill(engine, objects)

    waiting = waiting_pods(engine, objects)
    missing = {pod.uid for pod in waiting} - {obj["metadata"]["uid"] for obj in state.objects}
    scope = Scope(args.namespace, state.namespace, args.all_namespaces)
    found = Targets(objects, scope, partial(_refused, state.objects)).find(names)
    if names:
        known = {pod.uid: pod for pod in waiting} | engine.cluster.placed
        pods = [known[uid] for uid in dict.fromkeys(obj["metadata"]["uid"] for obj in (*found.named, *found.waiting))]
    else:
        check_namespace(engine, args.namespace)
        pods = without_later_replicas(waiting, missing, state.files.objects, engine.cluster)
        pods = [pod for pod in pods if args.namespace in (None, pod.namespace)]
    if args.output == "json":
        _write_json(engine, pods, missing, state)
    else:
        report(engine, pods, missing, state.leaders, {obj["metadata"]["uid"] for obj in found.named}, found.idle)


def _refused(objects: list[Object], namespace: str) -> Iterable[tuple[Object, str]]:
    own = [obj for obj in objects if obj["metadata"].get("namespace") in (None, "", namespace)]
    return ControlPlane(own, {}).never_created()


def _is_path(word: str) -> bool:
    """So that `-f *.yaml POD` works. A word that could be either a folder or a pod is a pod."""
    is_folder = os.path.isdir(word) and (word.startswith((".", "/")) or word.endswith("/"))
    return word == "-" or is_folder or word.lower().endswith(SUFFIXES)


def _write_json(engine: Engine, pods: list[Pod], missing: set[str], state: State) -> None:
    """A pod at a time, since hundreds of pods on thousands of nodes come to gigabytes as objects."""
    causes = Causes(engine, state.leaders, missing)
    sys.stdout.write('{"pods":[')
    for index, explanation in enumerate(explain_each(engine, pods)):
        entry = explanation_json(explanation, engine.cluster) | _leader_entry(explanation.pod, state)
        entry["quotas"] = quotas_of(engine, explanation.pod.namespace)
        entry["cause"] = causes.of(explanation).as_json()
        sys.stdout.write(("," if index else "") + as_json(entry))
    sys.stdout.write("]}\n")


def _leader_entry(pod: Pod, state: State) -> dict[str, Any]:
    name, leaders = pod.scheduler_name, state.leaders
    if leaders and (leader := leaders.of(name)):
        return {"served": True, "leader": leader.lease}
    return {"served": False if leaders and not leaders.doubt(name) else None, "leader": None}

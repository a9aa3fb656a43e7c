"""`berth explain`: why each node takes or refuses a pod."""

import os
import sys
from argparse import ArgumentParser, Namespace
from difflib import get_close_matches
from typing import Any

from predicates.model.pods import Pod
from scheduler.analysis.explanation import explain_each, explanation_json
from scheduler.analysis.loading import fill, waiting_pods, without_later_replicas
from scheduler.cli import flags
from scheduler.cli.explain_report import report
from scheduler.cli.output import as_json, listed
from scheduler.cli.policy import add_policy_flags
from scheduler.cli.state import State, add_state_flags, check_namespace, load_state
from scheduler.core.engine import Engine
from scheduler.documents.reading import SUFFIXES
from scheduler.errors import InputError
from scheduler.manifests.expansion import expand
from scheduler.manifests.objects import is_active, is_pending, key_of

_KIND_PREFIXES = ("pod", "pods", "po")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("pods", nargs="*", metavar="POD", help="NAME, NAMESPACE/NAME or pod/NAME (default: every pending pod)")
    scope = parser.add_mutually_exclusive_group().add_argument
    scope("-n", "--namespace", type=flags.object_name, metavar="NAME", help="look only in this namespace")
    scope("-A", "--all-namespaces", action="store_true", help="look for a named pod in every namespace")
    flags.add_output_flag(parser, "json has every node (default: text)")
    add_state_flags(parser, several_paths=False)
    add_policy_flags(parser)


def run(args: Namespace) -> None:
    paths = [word for word in args.pods if args.filename and _is_path(word)]
    names = [word for word in args.pods if word not in paths]
    args.filename = args.filename + paths
    state = load_state(args)
    engine = state.engine()
    expands = state.from_files and not any(map(is_pending, state.from_files))
    objects = expand(state.objects) if expands else state.objects
    fill(engine, objects)

    waiting = waiting_pods(engine, objects)
    missing = {pod.uid for pod in waiting} - {obj["metadata"]["uid"] for obj in state.objects}
    if names:
        known = [*waiting, *engine.cluster.placed.values()]
        pods = list({pod.uid: pod for name in names for pod in _find(name, known, state, args)}.values())
    else:
        check_namespace(engine, args.namespace)
        pods = without_later_replicas(waiting, missing, state.from_files, engine.cluster)
        pods = [pod for pod in pods if args.namespace in (None, pod.namespace)]
    if args.output == "json":
        _write_json(engine, pods, state)
    else:
        report(engine, pods, missing, state.leaders, named=bool(names))


def _is_path(word: str) -> bool:
    """So that `-f *.yaml POD` works. A word that could be either a folder or a pod is a pod."""
    is_folder = os.path.isdir(word) and (word.startswith((".", "/")) or word.endswith("/"))
    return word == "-" or is_folder or word.lower().endswith(SUFFIXES)


def _find(word: str, known: list[Pod], state: State, args: Namespace) -> list[Pod]:
    prefix, _, name = word.rpartition("/")
    stated = args.namespace if prefix in ("", *_KIND_PREFIXES) else prefix
    namespace = stated or state.namespace or "default"
    namesakes = [pod for pod in known if pod.name == name]
    here = [pod for pod in namesakes if pod.namespace == namespace]
    # Files have no context to say which namespace is meant.
    anywhere = not stated and (args.all_namespaces or (state.namespace is None and not here))
    if found := namesakes if anywhere else here:
        return found
    for obj in state.objects:
        if key_of(obj)[1:] == ("Pod", namespace, name) and not is_active(obj):
            raise InputError(f"pod {namespace}/{name} has finished or is being deleted, so it will not be scheduled")
    # Comparing with every name of a large cluster would take longer than reading it did.
    similar = [pod for pod in known if pod.name[:2] == name[:2]][:2000]
    close = get_close_matches(name, {pod.name for pod in similar}, n=1)
    meant = namesakes or [pod for pod in similar if pod.name in close]
    hint = f"; did you mean {listed([pod.key for pod in meant], 120)}?" if meant else ""
    raise InputError(f"there is no pod {name!r} in {'any namespace' if anywhere else f'namespace {namespace}'}{hint}")


def _write_json(engine: Engine, pods: list[Pod], state: State) -> None:
    """A pod at a time, since hundreds of pods on thousands of nodes come to gigabytes as objects."""
    sys.stdout.write('{"pods":[')
    for index, explanation in enumerate(explain_each(engine, pods)):
        entry = explanation_json(explanation, engine.cluster) | _leader_entry(explanation.pod, state)
        sys.stdout.write(("," if index else "") + as_json(entry))
    sys.stdout.write("]}\n")


def _leader_entry(pod: Pod, state: State) -> dict[str, Any]:
    name, leaders = pod.scheduler_name, state.leaders
    if leaders and (leader := leaders.of(name)):
        return {"served": True, "leader": leader.lease}
    return {"served": False if leaders and not leaders.doubt(name) else None, "leader": None}

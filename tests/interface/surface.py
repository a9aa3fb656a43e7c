"""The public interface as lines of text, one fact a line, so that a release can be checked to keep them all."""

import inspect
import json
import re
from argparse import ArgumentParser
from enum import Enum
from importlib import import_module
from pathlib import Path

import attrs
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.builders import node, pod
from tests.live import Service, berth, wait_bound

ROOT = Path(__file__).parents[2]
PACKAGES = ("predicates", "predicates.testing", "leaderelection", "scheduler")

# These classes also serve the scheduler itself, so only what docs/rules.md names is public.
_DOCUMENTED = {
    "Rule": "name reads want filter narrow score normalize reserve unreserve detail",
    "Pod": "name namespace uid scheduler_name labels annotations requests priority owner node_name terminating",
    "Node": "name labels annotations allocatable unschedulable taints",
    "Snapshot": "",
}
_SNAPSHOT_PARTS = "nodes.allocatable nodes.label nodes.row_of load.requested load.pods_on pods.__iter__ namespaces.get"
# In JSON output, the keys below these are names from the cluster.
_KEYED_BY_NAME = {"nodes", "scores", "placed", "unschedulable", "members", "pools", "plan", "overflow"}
_JSON_RUNS = (
    "explain -f examples/cluster.yaml",
    "explain -f tests/interface/cluster.yaml",
    "simulate -f tests/interface/cluster.yaml",
    "audit -f examples/cluster.yaml -f tests/interface/cluster.yaml",
    "plan -f examples/replica-preference.yaml --clusters A,B,C --capacity A=1",
)
_MARKS = r"berth/[a-z-]+|scheduling\.[\w.-]+/[a-z-]+|[a-z.]+/pod-deletion-cost"
_ROUTES = {"run": (), "extender": ("/scheduler/filter", "/scheduler/prioritize", "/scheduler/preempt")}


def flags():
    for command in re.findall(r"^    (\w+) ", berth("--help").stdout, re.M):
        parser = ArgumentParser(add_help=False)
        import_module(f"scheduler.cli.{command}").add_arguments(parser)
        for name in re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", berth(command, "--help").stdout.split("\n\n")[0]):
            yield f"{command} {name}"
        for action in parser._actions:
            # Python 3.11 calls a positional that may be empty required, and later ones do not.
            required = action.required or (not action.option_strings and action.nargs == "*" and action.default is None)
            for name in action.option_strings or [action.metavar]:
                yield f"{command} {name} takes {action.nargs}, default {action.default!r}, required {required}"
                yield from (f"{command} {name} may be {choice}" for choice in action.choices or ())


def python():
    for package in map(import_module, PACKAGES):
        for name in package.__all__:
            value, path = getattr(package, name), f"{package.__name__}.{name}"
            yield path
            if inspect.isclass(value):
                yield from _members(path, value)
            elif inspect.isfunction(value):
                yield from _parameters(path, value)
    snapshot = import_module("predicates").Snapshot()
    for part, method in (each.split(".") for each in _SNAPSHOT_PARTS.split()):
        yield from _parameters(f"predicates.Snapshot.{part}.{method}", getattr(getattr(snapshot, part), method))


def _members(path, kind):
    own = [*vars(kind), *(attrs.fields_dict(kind) if attrs.has(kind) else ())]
    names = _DOCUMENTED[kind.__name__].split() if kind.__name__ in _DOCUMENTED else own
    if (
        kind.__name__ not in ("Pod", "Node")
        and inspect.isfunction(kind.__init__)
        and kind.__init__.__name__ == "__init__"
    ):
        yield from _parameters(path, kind.__init__)
    for name in (name for name in names if not name.startswith("_")):
        member = getattr(kind, name, None)
        if member is not None or name in own or name in kind.__annotations__:
            yield f"{path}.{name}" + (f" = {member.value}" if isinstance(member, Enum) else "")
        if inspect.isfunction(member):
            yield from _parameters(f"{path}.{name}", member)


def _parameters(path, function):
    parameters = inspect.signature(function).parameters.values()
    yield f"{path} requires ({', '.join(each.name for each in parameters if each.default is each.empty)})"
    for index, each in enumerate(parameters):
        yield f"{path} takes {each.name}" + ("" if each.kind is each.KEYWORD_ONLY else f" at {index}")


def json_keys():
    for line in _JSON_RUNS:
        done = berth(*line.split(), "-o", "json", cwd=ROOT)
        assert done.returncode == 0, done.stderr
        yield from _paths(f"{line.split()[0]} $", json.loads(done.stdout), _KEYED_BY_NAME)


def _paths(path, value, keyed_by_name=()):
    yield f"{path}: {type(value).__name__}"
    if isinstance(value, dict):
        for key, item in value.items():
            shown = "*" if path.rpartition(".")[2] in keyed_by_name else key
            yield from _paths(f"{path}.{shown}", item, keyed_by_name)
    elif isinstance(value, list):
        for item in value:
            yield from _paths(f"{path}[]", item, keyed_by_name)


def annotations():
    for path in [*(ROOT / "predicates").rglob("*.py"), *(ROOT / "scheduler").rglob("*.py")]:
        yield from re.findall(rf'^[A-Z_]+ = "({_MARKS})"', path.read_text(), re.M)


def chart_values():
    return _paths("values", yaml.safe_load((ROOT / "deploy/chart/values.yaml").read_text()))


def served(box):
    """Routes and metrics."""
    box.api.create(node("n1"))
    for command, verbs in _ROUTES.items():
        service = Service(box, command=command)
        if command == "run":
            box.api.create(pod("one"))
            wait_bound(box, "one")
        yield from (f"{command} {path}" for path in ("/healthz", "/livez", "/readyz") if service.get(path)[0] == 200)
        yield from (f"{command} {path}" for path in verbs if service.get(path)[0] == 405)  # They take only POST.
        for family in text_string_to_metric_families(service.get("/metrics")[1]):
            yield f"{command} /metrics {family.name} {family.type}"
            for sample in family.samples:
                yield from (f"{command} /metrics {family.name} by {label}" for label in sample.labels)


OFFLINE = {each.__name__: each for each in (flags, python, json_keys, annotations, chart_values)}

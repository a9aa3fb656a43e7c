"""Find users' rules: in the entry point group `berth.rules`, and in the files of `--plugins-dir`."""

import importlib.util
import sys
import traceback
from collections.abc import Iterator, Sequence
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, TypeGuard

from predicates.rule import Rule, implements
from predicates.snapshot.changes import Change
from scheduler.config.plugins import STOCK_PLUGINS
from scheduler.core.profiles import RuleTypes
from scheduler.errors import InputError

ENTRY_POINT_GROUP = "berth.rules"

_RESERVED = {*STOCK_PLUGINS, "SupportedFeatures", "NodePool"}
_STEPS = ("filter", "narrow", "score", "reserve")


def load_rules(directories: Sequence[Path]) -> RuleTypes:
    rules: dict[str, type[Rule[Any]]] = {}
    for source, rule in [*_installed(), *(found for directory in directories for found in _in_directory(directory))]:
        if rule.name in _RESERVED or rules.get(rule.name, rule) is not rule:
            raise InputError(f"{source}: another rule is already named {rule.name}")
        if not implements(rule, "want"):
            raise InputError(f"{source}: rule {rule.name} has no want method, to pick what it needs from the pod")
        if not implements(rule, *_STEPS):
            raise InputError(f"{source}: rule {rule.name} has a want but no filter, narrow, score or reserve")
        if not isinstance(rule.reads, Change):
            raise InputError(
                f"{source}: rule {rule.name}: reads must be a Change, such as Change.NODE | Change.NODE_PODS"
            )
        rules[rule.name] = rule
    return rules


def _installed() -> Iterator[tuple[str, type[Rule[Any]]]]:
    for point in entry_points(group=ENTRY_POINT_GROUP):
        source = f"entry point {point.name} ({point.value})"
        try:
            loaded = point.load()
        except (Exception, SystemExit) as error:
            raise InputError(f"{source} failed to load: {type(error).__name__}: {error}") from error
        found = _defined_in(loaded) if isinstance(loaded, ModuleType) else [loaded]
        if not found or not all(map(_is_rule, found)):
            raise InputError(f"{source} is neither a rule nor a module that defines one")
        yield from ((source, rule) for rule in found)


def _in_directory(directory: Path) -> Iterator[tuple[str, type[Rule[Any]]]]:
    if not directory.is_dir():
        raise InputError(f"--plugins-dir {directory} is not a folder")
    sys.path.append(str(directory.resolve()))  # So that its files can share helpers, without hiding any library.
    for path in sorted(directory.glob("*.py")):
        if path.name.startswith(("_", ".", "test_")) or path.name == "conftest.py":
            continue
        spec = importlib.util.spec_from_file_location(f"berth_rules_{path.stem}", path)
        assert spec is not None
        assert spec.loader is not None
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except (Exception, SystemExit) as error:
            lines = [
                frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == spec.origin
            ]
            place = f"{path}:{lines[-1]}" if lines else path
            raise InputError(f"{place} failed to load: {type(error).__name__}: {error}") from error
        yield from ((str(path), rule) for rule in _defined_in(module))


def _defined_in(module: ModuleType) -> list[type[Rule[Any]]]:
    rules = [value for name, value in vars(module).items() if _is_rule(value) and not name.startswith("_")]
    own = [rule for rule in rules if f"{rule.__module__}.".startswith(f"{module.__name__}.")]
    return [rule for rule in own if _is_whole(rule) or not rule.__subclasses__()]  # A base class may be partial.


def _is_whole(rule: type[Rule[Any]]) -> bool:
    return implements(rule, "want") and implements(rule, *_STEPS)


def _is_rule(value: object) -> TypeGuard[type[Rule[Any]]]:
    return isinstance(value, type) and issubclass(value, Rule)

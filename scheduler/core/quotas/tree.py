"""Read the shape of the queues from the quotas and the namespaces' labels, and say what is wrong with it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from predicates.model.elastic_quotas import NODE_SELECTOR, PARENT, QUEUE, ElasticQuota
from predicates.model.quantity import format_amount
from predicates.model.selectors import Selector
from predicates.model.sharing import NONE
from predicates.snapshot.nodes import NodeTable
from scheduler.core.quotas.charges import Amounts, add

_MAX_DEPTH = 16  # Each bind is counted at every level.

QuotaKey = tuple[str, Selector | None]  # A namespace has one quota for each selector.


class Position(NamedTuple):
    """Where one quota stands in its tree."""

    quota: ElasticQuota
    ancestors: tuple[ElasticQuota, ...]  # The parent first.
    min: Amounts  # Where it names no guarantee, it has its children's.
    given: Amounts | None  # The sum of its children's guarantees, if it has children.
    # Its children are on different nodes, so what one leaves idle must not cover another's borrowing.
    is_mixed: bool


class Shape(NamedTuple):
    """One namespace's quotas, with the one that has no selector last."""

    positions: tuple[Position, ...] = ()
    problem: str = ""  # Why its pods must wait, whatever they ask for.
    hides_guarantee: bool = False  # The problem leaves unknown which of its running pods are guaranteed.


def key_of(quota: ElasticQuota) -> QuotaKey:
    """Return what tells this quota from all others."""
    return quota.namespace, quota.selector


def overlap(selectors: Collection[Selector], nodes: NodeTable) -> bool:
    """Return whether some node matches more than one of these selectors."""
    return len(selectors) > 1 and bool((np.sum([nodes.matching(each, nodes.rows) for each in selectors], 0) > 1).any())


def read_tree(
    quotas: Collection[ElasticQuota], joins: Mapping[str, str], overlaps: Callable[[frozenset[Selector]], bool]
) -> tuple[dict[str, Shape], dict[str, str]]:
    """Return the shapes by namespace, and those of the labels in `joins` that do take a namespace into a queue."""
    problems, kept = dict[str, str](), dict[QuotaKey, ElasticQuota]()
    by_namespace = defaultdict[str, list[ElasticQuota]](list)
    for quota in sorted(quotas, key=lambda each: (each.selector is None, each.created, each.name)):
        by_namespace[quota.namespace].append(quota)
        kept.setdefault(key_of(quota), quota)
    for name, own in by_namespace.items():
        if problem := next(_conflicts(name, own, overlaps), ""):
            problems[name] = problem
    lines = {key: _ancestors(quota, kept, problems) for key, quota in kept.items()}
    given, positions = dict[QuotaKey, dict[str, int]](), dict[QuotaKey, Position]()
    below = defaultdict[QuotaKey, set[Selector | None]](set)  # The selectors of the quotas that have no children.
    for key, ancestors in sorted(lines.items(), key=lambda item: -len(item[1])):  # Children before their parents.
        quota = kept[key]
        positions[key] = Position(
            quota, ancestors, {**given.get(key, NONE), **quota.min}, given.get(key), len(below[key]) > 1
        )
        if ancestors:
            add(given.setdefault(key_of(ancestors[0]), {}), positions[key].min)
            below[key_of(ancestors[0])] |= below[key] or {quota.selector}
        if problem := next(_promised_too_much(quota, given.get(key, NONE)), ""):
            problems.setdefault(quota.namespace, problem)
    hidden, shapes = {*problems, *(quota.namespace for quota in quotas if quota.hides_guarantee)}, {}
    # A quota's own wrong value goes first, since it may be the cause of the others.
    problems |= {
        each.namespace: f"ElasticQuota {each.namespace}/{each.name} is invalid: {each.problem}"
        for own in by_namespace.values()
        for each in reversed(own)
        if each.problem
    }
    for name, own in by_namespace.items():
        found = tuple([positions[key] for key in dict.fromkeys(map(key_of, own))])
        names = [name, *(ancestor.namespace for each in found for ancestor in each.ancestors)]
        shapes[name] = Shape(found, next(filter(None, map(problems.get, names)), ""), not hidden.isdisjoint(names))
    homes = {}
    for name, home in joins.items():
        labelled = f"namespace {name} has the label {QUEUE}={home}"
        if name in by_namespace:
            shapes[name] = Shape(
                shapes[name].positions, f"{labelled}, but also an ElasticQuota of its own", hides_guarantee=True
            )
        elif home not in by_namespace:
            shapes[name] = Shape(problem=f"{labelled}, but that namespace has no ElasticQuota", hides_guarantee=True)
        else:
            homes[name] = home
    return shapes, homes


def _conflicts(name: str, quotas: list[ElasticQuota], overlaps: Callable[[frozenset[Selector]], bool]) -> Iterator[str]:
    """Yield how one namespace's quotas conflict with one another."""
    for quota in quotas:
        if len(alike := [each.name for each in quotas if each.selector == quota.selector]) > 1:
            names = ", ".join(alike[:5])
            sort = f" for the nodes {quota.selector}" if quota.selector else ""
            yield f"namespace {name} has {len(alike)} ElasticQuotas ({names}){sort}, but may have only one"
    if overlaps(selectors := frozenset(each.selector for each in quotas if each.selector)):
        listed = "; ".join(sorted(map(str, selectors))[:5])
        yield f"the selectors of queue {name} overlap, since some node matches more than one of these: {listed}"


def _ancestors(
    quota: ElasticQuota, quotas: Mapping[QuotaKey, ElasticQuota], problems: dict[str, str]
) -> tuple[ElasticQuota, ...]:
    """Follow the quota's parents to the top. If there is none, note why, and let it stand alone."""
    line = [quota]
    while (last := line[-1]).parent:
        parent = quotas.get((last.parent, last.selector)) or quotas.get((last.parent, None))
        if parent is None:
            sort = f"the {NODE_SELECTOR} {last.selector}, or with none" if last.selector else f"no {NODE_SELECTOR}"
            problem = (
                f"ElasticQuota {last.namespace}/{last.name} has the {PARENT} {last.parent[:64]!r}, "
                f"but that namespace has no ElasticQuota with {sort}"
            )
        elif any(parent is each for each in line):
            problem = f"the parents of queues form a cycle: {', '.join(each.namespace for each in (*line, parent))}"
        elif len(line) == _MAX_DEPTH:
            problem = f"queue {quota.namespace} is nested more than {_MAX_DEPTH} deep"
        else:
            line.append(parent)
            continue
        problems.setdefault(quota.namespace, problem)
        return ()
    return tuple(line[1:])


def _promised_too_much(quota: ElasticQuota, given: Amounts) -> Iterator[str]:
    """Yield a problem for each resource of which the quota's children are guaranteed more than it has."""
    for name, amount in sorted(given.items()):
        bound, limits = ("min", quota.min) if name in quota.min else ("max", quota.max)
        if amount > limits.get(name, amount):
            promised, limit = format_amount(name, amount), format_amount(name, limits[name])
            yield (
                f"the children of ElasticQuota {quota.namespace}/{quota.name} are guaranteed "
                f"{promised} {name}, which exceeds its {bound} of {limit}"
            )

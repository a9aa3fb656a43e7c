"""What pods, victims and administrators are told about quotas."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from predicates.model.elastic_quotas import ANNOTATIONS, MIN_RUNTIME, NODE_SELECTOR, QUEUE
from predicates.model.pods import Pod
from predicates.model.quantity import format_amount
from scheduler.core.findings import Cause, EvictionRule
from scheduler.core.quotas.charges import Amounts, NodeSet, Tally
from scheduler.core.quotas.ledger import Ledger
from scheduler.core.quotas.requests import Lacks
from scheduler.core.quotas.rights import Rights
from scheduler.core.quotas.teams import Request, Team

LEAVING = "There will be enough once its terminating pods have gone."
NOT_ENFORCED = "no max or guarantee is enforced"

_MOST_NAMED = 3


def over_max(request: Request, lacks: Lacks, pods: int) -> str:
    """Say which ceilings a unit of so many pods would pass, of its own team and of the ancestors."""
    own, clauses = request.team, []
    for team in dict.fromkeys(team for team, _ in lacks):
        limits = {name: limit for (each, name), limit in lacks.items() if each is team}
        above = "" if team.name == own.name else f", which queue {own.name} is part of,"
        needs = Tally().after(request.charges_in(team))
        clauses.append(f"queue {team}{above} {_uses(team.used.amounts, 'max', limits, needs, pods)}")
    return f"{'; '.join(clauses)}."


def held(team: Team) -> str:
    """Say that what is left under a ceiling is held for another unit."""
    return f"queue {team} keeps what is left of its max for a larger job that has waited long."


def protected_over_min(team: Team, limits: Amounts, needs: Amounts, pods: int) -> str:
    """Say which guarantees a team's protected pods would pass with this unit."""
    uses = _uses(team.protected.amounts, "min", limits, needs, pods)
    return (
        f"for protected pods, queue {team} {uses}. "
        "A pod that is in a quorum, or is not preemptible, cannot borrow, since it could not be reclaimed."
    )


def _uses(amounts: Amounts, bound: str, limits: Amounts, needs: Amounts, pods: int) -> str:
    """Say how much of each limit is used, and how much more the unit needs."""
    who, parts = "this pod needs" if pods == 1 else f"this gang's {pods} pods need", []
    for name, limit in sorted(limits.items()):
        used, most, more = (format_amount(name, n) for n in (amounts.get(name, 0), limit, needs.get(name, 0)))
        parts.append(f"uses {used} {name} of its {bound} of {most}" + (f", and {who} {more}" if name in needs else ""))
    return "; it ".join(parts)


def why_no_reclaim(rights: Rights, young: Sequence[str], unknown: Sequence[str], *, spares_lower: bool) -> str:
    """Say why quotas give a unit no victims. It has no amounts, since each new message is a write."""
    team, request, sentences = rights.team, rights.request, []
    if rights.by_guarantee:
        sentences.append(
            f"Queue {rights.path[rights.best_level]} is within its guarantee, "
            "but reclaiming what others have borrowed would make no room."
        )
    elif rights.is_borrower:
        names = ", ".join(sorted(team.borrowed(request.after).keys() & request.resources))
        sentences.append(
            f"Queue {team} would borrow {names}, so it takes room only from lower priorities, "
            "or after 15 minutes from pods of its own priority in a queue with a higher share."
        )
    if spares_lower and not (rights.by_guarantee or rights.overrides):
        sentences.append("Priority does not evict another queue's guaranteed work.")
    if young:
        sentences.append(f"Pods of {_some(young)} have yet to have their {MIN_RUNTIME}.")
    if unknown:
        sentences.append(f"Pods of {_some(unknown)} stay while `berth queues` shows a problem for them.")
    return " ".join(sentences)


def reclaimed(claimant: Pod, rights: Rights, lender: Team) -> Cause:
    """Word an eviction by a guarantee or by a lower share, with the amounts that give the right."""
    level, (*_, lender) = rights.parting(leaf := lender)
    by_guarantee, wanted = rights.best_level <= level, rights.request.resources
    team = rights.path[min(rights.level if rights.level <= level else rights.best_level, level)]
    amounts = team.min if by_guarantee and rights.level > level else team.claimed.after(rights.request.charges)
    ours = _against_min(team, amounts, wanted & team.min.keys() or wanted)
    borrowed = lender.borrowed(lender.running.amounts).keys()
    theirs = f"queue {lender} has {_against_min(lender, lender.running.amounts, borrowed & wanted or borrowed)}"
    if not lender.quota:
        theirs = f"namespace {lender.name} " + (
            "has no quota on that node" if lender.nodes.besides else "is in no queue"
        )
    if by_guarantee:
        rule, why = (
            EvictionRule.GUARANTEE,
            f"Queue {team} stays within its guarantee, with {ours}, while {theirs}.",
        )
    else:
        rule, share = EvictionRule.SHARE, rights.borrowers.get(leaf, 0.0)
        why = f"Queue {team} will have a share of only {rights.shares[level]:.1%}, with {ours}, "
        why += f"while {theirs}, a share of {share:.1%}."
    return Cause(
        rule, f"reclaiming borrowed room for queue {rights.team.name}", f"{why} Reclaimed for pod {claimant.uid}", why
    )


def problems(ledger: Ledger) -> Iterator[tuple[str | None, str]]:
    """Yield what is wrong with the quotas, each with the namespace that it concerns if that is only one."""
    if ledger.store.problem:
        known = "nothing is reclaimed, and pods under a quota wait"
        yield None, f"{known if ledger.store.items else NOT_ENFORCED}, because {ledger.store.problem}"
    known = f"{', '.join(ANNOTATIONS[:-1])} and {ANNOTATIONS[-1]}"
    for name, queue in sorted(ledger.queues.by_name.items()):
        if queue.shape.problem:
            yield name, queue.shape.problem
        for key in (key for each in queue.shape.positions for key in each.quota.unknown_annotations):
            yield name, f"the quota of {name} has the annotation {key}, but only {known} have an effect"
    for name, key in ledger.queues.unknown_labels():
        yield name, f"namespace {name} has the label {key}, but only {QUEUE} has an effect"
    for name in sorted(ledger.totals):
        if (plain := name.removeprefix("requests.").removeprefix("limits.")) != name:  # As in a ResourceQuota.
            yield None, f"{_lacking(ledger, name)}; an ElasticQuota counts requests, and calls them {plain}"


def shortfalls(ledger: Ledger) -> Iterator[str]:
    """Yield where the pool is smaller than the quotas expect, which it may be only until it scales out."""
    for name, total in sorted(ledger.totals.items()):
        if not total and not name.startswith(("requests.", "limits.")):
            yield _lacking(ledger, name)
        elif 0 < total < ledger.guaranteed[name]:
            promised, has = format_amount(name, ledger.guaranteed[name]), format_amount(name, total)
            yield f"the guarantees of {name} add up to {promised}, but the pool has {has}, so not all can be met"
    promises = defaultdict[NodeSet, Counter[str]](Counter)
    for team in ledger.queues.by_quota.values():
        if not (team.quota and team.quota.selector) or team.quota.problem:
            continue
        if not (team.ancestors and team.ancestors[0].nodes == team.nodes):
            promises[team.nodes].update(team.min)
    for nodes, amounts in promises.items():
        if not ledger.has_nodes(nodes):
            yield f"no node matches the {NODE_SELECTOR} {nodes.selector}, so those quotas govern nothing yet"
            continue
        for name, amount in amounts.items():
            if (total := ledger.prices.totals(nodes)[name]) < amount:
                promised, has = format_amount(name, amount), format_amount(name, total)
                yield f"the guarantees of {name} on {nodes.selector} add up to {promised}, but those nodes have {has}"


def _lacking(ledger: Ledger, resource: str) -> str:
    """Say that the pool has none of a resource, and whose quotas list it."""
    listing = sorted(
        {team.name for team in ledger.queues.by_quota.values() if resource in team.min or resource in team.max}
    )
    return f"the pool has no {resource}, which the quota of {_some(listing)} lists"


def _against_min(team: Team, amounts: Amounts, resources: Iterable[str]) -> str:
    """List these amounts, each with the team's guarantee."""
    return ", ".join(
        f"{format_amount(name, amounts.get(name, 0))} {name} (min {format_amount(name, team.min.get(name, 0))})"
        for name in sorted(resources)
    )


def _some(names: Sequence[str]) -> str:
    """List the first few names, and count the rest."""
    rest = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + rest

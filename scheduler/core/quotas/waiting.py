"""What a waiting unit needs under a team's `min` or `max`, and which of those needs the room there meets."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from predicates.snapshot.arrays import Mask, Rows
from predicates.snapshot.changes import NODE_CHANGED
from scheduler.core.queue.backlog import Backlog, Wait
from scheduler.core.queue.needs import Need, NeedTable
from scheduler.core.quotas.teams import Request, Team


class _Limit(NamedTuple):
    team: Team
    is_max: bool


def under_min(request: Request) -> tuple[Need, ...]:
    """Return the room under each guarantee above a unit with which that would cover it."""
    return tuple([Need(_Limit(team, False), _added(request, team)) for team in request.team.path if team.min])


def under_max(request: Request, team: Team) -> Wait:
    """Have a unit wait until it would be within this team's ceiling."""
    return Wait((Need(_Limit(team, True), _added(request, team)),), NODE_CHANGED)


def for_any_departure(teams: Iterable[Team]) -> Wait:
    """Have a unit wait until any pod has left one of these teams' trees."""
    return Wait(tuple([Need(_Limit(top, True), {}) for top in {team.path[-1]: None for team in teams}]), NODE_CHANGED)


def quota_freed(backlog: Backlog, team: Team) -> None:
    """Have the waiting units checked that the team, or an ancestor, may now have room for."""
    for limit in (_Limit(each, is_max) for each in team.path for is_max in (False, True)):
        if backlog.table.waits_on(limit):
            backlog.open(limit, partial(_met_under, limit))


def _added(request: Request, team: Team) -> dict[str, int]:
    """Return by how much the unit would raise the team's use."""
    before, after = team.claimed.amounts, team.claimed.after(request.charges_in(team))
    return {name: added for name, amount in after.items() if (added := amount - before.get(name, 0))}


def _met_under(limit: _Limit, table: NeedTable, rows: Rows) -> Mask:
    """Return which of these needs fit under the limit, once the pods that are leaving have gone."""
    team, met = limit.team, table.with_source(limit, rows)
    for name, amount in (team.max if limit.is_max else team.min).items():
        if name in table.amounts:
            met &= table.amounts[name][rows] <= max(amount - team.claimed.amounts.get(name, 0), 0)
    return met

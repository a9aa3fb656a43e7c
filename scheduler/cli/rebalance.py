"""`berth rebalance`: print the moves that would mend what has drifted, and write nothing."""

from argparse import ArgumentParser, Namespace
from typing import Any

from scheduler.analysis.loading import fill
from scheduler.analysis.rebalancing import has_manifests, rebalancing_json
from scheduler.cli import flags
from scheduler.cli.output import Page, as_json
from scheduler.cli.policy import add_policy_flags
from scheduler.cli.state import add_state_flags, load_state
from scheduler.core.messages import counted
from scheduler.core.rebalance.plans import DEFAULT_GOALS, GOALS
from scheduler.errors import InputError
from scheduler.manifests.expansion import expand
from scheduler.manifests.objects import unready_uids

_MAX_ROWS = 200


def add_arguments(parser: ArgumentParser) -> None:
    add_state_flags(parser)
    parser.add_argument(
        "--goal",
        type=flags.some_of(GOALS),
        action="extend",
        metavar="GOAL",
        help=f"{', '.join(GOALS)}; repeatable (default: all but empty)",
    )
    flags.add_output_flag(parser)
    add_policy_flags(parser)


def run(args: Namespace) -> None:
    state = load_state(args)
    engine = state.engine()
    fill(engine, expand(state.objects) if has_manifests(state.files.objects) else state.objects)
    if not len(engine.cluster.nodes):
        raise InputError("there are no nodes to move pods between: give them with -f, or read a cluster's with --live")
    plan = rebalancing_json(engine, args.goal or DEFAULT_GOALS, unready_uids(state.objects))
    if args.output == "json":
        print(as_json(plan))
    else:
        _show(Page(), plan)


def _show(page: Page, plan: dict[str, Any]) -> None:
    moves, unmended = plan["moves"], plan["unmended"]
    page.line(counted(len(moves), "move") if moves else "No moves", "bold")
    if moves:
        columns = ("pod", "from", "to", "goal", "reason")
        page.table([each.upper() for each in columns], ([move[each] for each in columns] for move in moves[:_MAX_ROWS]))
        _say_more(page, len(moves))
    if not plan["complete"]:
        page.line("The plan stops at its limit. There may be more to do once these moves are made.", "yellow")
    if unmended:
        page.line()
        page.line(f"{counted(len(unmended), 'finding')} that no move can mend", "bold red")
        for each in unmended[:_MAX_ROWS]:
            page.line(f"{each['subject']}: {each['problem']}, but {each['why']}", indent=2)
        _say_more(page, len(unmended))


def _say_more(page: Page, rows: int) -> None:
    if rows > _MAX_ROWS:
        page.line(f"and {rows - _MAX_ROWS:,} more, which -o json lists", "dim", indent=2)

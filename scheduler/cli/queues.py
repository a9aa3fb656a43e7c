"""`berth queues`: each team's guarantee, ceiling, use and waiting work."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping

from scheduler.analysis.loading import fill
from scheduler.analysis.queues import Json, queues_report
from scheduler.cli import flags
from scheduler.cli.output import Cell, Page, as_json
from scheduler.cli.policy import add_policy_flags
from scheduler.cli.queue_table import amount_in_words, name_of, show_use
from scheduler.cli.state import add_state_flags, check_namespace, load_state
from scheduler.core.messages import counted
from scheduler.manifests.expansion import expand

_MOST_WAITING = 5  # For each queue, unless one is asked for.


def add_arguments(parser: ArgumentParser) -> None:
    add_state_flags(parser)
    one = "show only this queue and its children, with all that waits"
    flags.add_namespace_flags(parser, one, "show every queue, which is the default")
    flags.add_output_flag(parser)
    add_policy_flags(parser)


def run(args: Namespace) -> None:
    state = load_state(args)
    engine = state.engine()
    fill(engine, expand(state.objects) if state.files.objects else state.objects)
    check_namespace(engine, args.namespace)
    report = queues_report(engine, args.namespace)
    if args.output == "json":
        print(as_json(report))
    else:
        _show(Page(), report, None if args.namespace else _MOST_WAITING)


def _show(page: Page, report: Json, most_waiting: int | None) -> None:
    if not any(report.values()):
        page.line("There is no ElasticQuota that can be read, so pods go by priority and age.")
    for name, pool in report["resources"].items():
        total, guaranteed = (amount_in_words(name, pool[key]) for key in ("allocatable", "guaranteed"))
        used = amount_in_words(name, pool["used"] - pool["held"])
        held = f", {amount_in_words(name, pool['held'])} held for pods that wait" if pool["held"] else ""
        page.line(f"{name}: {used} of {total} in use{held}, {guaranteed} guaranteed", "bold")
    for problem in report["problems"]:
        page.line(f"Warning: {problem}", "red")
    show_use(page, report["queues"])
    if rows := [row for queue in report["queues"] for row in _waiting_rows(queue, most_waiting)]:
        page.line()
        page.table(("QUEUE", "WAITING, IN ORDER", "PRIORITY", "NEEDS", "GUARANTEED"), rows, right={2}, indent=0)


def _waiting_rows(queue: Json, most: int | None) -> Iterator[list[Cell]]:
    shown = queue["waiting"][:most]
    for index, unit in enumerate(shown):
        name = f"gang {unit['name']} ({counted(unit['pods'], 'pod')})" if unit["kind"] == "gang" else unit["name"]
        guaranteed: Cell = ("yes", "green") if unit["guaranteed"] else "no"
        guaranteed = ("no: its quota is invalid", "red") if queue["problem"] else guaranteed
        yield ["" if index else name_of(queue), name, str(unit["priority"]), _needs(unit["needs"]), guaranteed]
    if rest := len(queue["waiting"]) - len(shown):
        yield ["", (f"and {rest:,} more", "dim"), "", "", ""]


def _needs(amounts: Mapping[str, float]) -> str:
    return ", ".join(f"{amount_in_words(name, amount)} {name}" for name, amount in amounts.items()) or "-"

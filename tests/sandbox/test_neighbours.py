"""That `make neighbours` sets each stage and judges correctly. How fast anything is does not matter here."""

import pytest
from attrs import evolve

from benchmarks.neighbours import __main__ as command
from benchmarks.neighbours.rows import ROWS, TEAMS, Row
from benchmarks.neighbours.run import SMALL, Outcome, run

GOOD = Outcome(True, 1.0, 0.1, quiet_rate=200, noisy_rate=100, waiting=9, started=8, startable=8, start_seconds=1)


def test_every_team_at_once_waits_and_then_starts():
    outcome = run(Row(tuple(team for team in TEAMS if team.name != "throttling")), "berth", SMALL)
    assert outcome.lease_kept
    assert None not in (outcome.low_seconds, outcome.high_seconds)
    assert outcome.noisy_rate > 0
    assert outcome.waiting >= 48 + 6 + 11 + 6 + 6 + 1  # The gangs, the surplus pods, and the one behind the deep pod.
    assert outcome.started == outcome.startable == 8 + 6 + 11 + 2 + 6 + 10 + 6 + 1 + 8 + 1


@pytest.mark.parametrize(
    ("change", "misses"),
    [
        ({}, []),
        ({"lease_kept": False}, ["Lease"]),
        ({"low_seconds": 1.01}, ["bystander"]),
        ({"high_seconds": None}, ["bystander"]),
        ({"noisy_rate": 99}, ["rate"]),
        ({"started": 7}, ["own pods"]),
    ],
    ids=str,
)
def test_only_berths_misses_fail_the_command(change, misses, monkeypatch, capsys):
    outcome = evolve(GOOD, **change)
    assert outcome.misses(ROWS["throttling"]) == [miss for miss in misses if miss == "Lease"]
    monkeypatch.setattr(command, "run", lambda *arguments: outcome)
    assert command.main(["deep-pod", "--only=kube-scheduler"]) == 0
    assert command.main(["deep-pod"]) == len(misses)
    failures = [line for line in capsys.readouterr().out.splitlines() if line.startswith("MISSED")]
    assert failures == [f"MISSED deep-pod: {miss}" for miss in misses]

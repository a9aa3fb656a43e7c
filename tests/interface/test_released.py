"""What a release offered, every later one offers. The files in `released/` are never edited, only added to."""

from pathlib import Path

import pytest

from tests.interface import surface

RELEASES = sorted((Path(__file__).parent / "released").glob("*.txt"))
# Changed on purpose. The changelog gives the upgrade step for each.
CHANGED = {
    "run --hold-after takes None, default 0.0, required False",
    "plan --method takes None, default 'kubefed', required False",
}
# The constructor that an enum inherits differs between versions of Python.
PYTHONS_OWN = ("predicates.Change takes ", "predicates.Change requires ")


def promised(part):
    facts = [line.partition(": ") for release in RELEASES for line in release.read_text().splitlines()]
    found = {fact for name, _, fact in facts if name == part}
    assert found
    return {fact for fact in found - CHANGED if not fact.startswith(PYTHONS_OWN)}


@pytest.mark.parametrize("part", surface.OFFLINE)
def test_nothing_released_is_missing(part):
    assert sorted(promised(part) - set(surface.OFFLINE[part]())) == []


def test_every_released_route_and_metric_is_served(box):
    assert sorted(promised("served") - set(surface.served(box))) == []

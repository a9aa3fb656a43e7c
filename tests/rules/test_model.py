from fractions import Fraction

import pytest

from predicates.model.duration import parse_duration
from predicates.model.pods import parse_pod
from predicates.model.quantity import format_amount, parse_quantity
from predicates.model.selectors import parse_selector_text
from tests.builders import node, pod
from tests.offline import Offline


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("100m", Fraction(1, 10)),
        ("1.5Gi", 3 * 2**29),
        ("129e6", 129_000_000),
        ("1E", 10**18),
        ("1E3", 1000),
        (".5", 0.5),
    ],
)
def test_quantities(text, value):
    assert parse_quantity(text) == value


@pytest.mark.parametrize("text", ["", "1GB", "1 Gi", "Gi", "1e", "1e99999", "\u0663", "1mi"])
def test_wrong_quantities(text):
    with pytest.raises(ValueError, match="not a quantity"):
        parse_quantity(text)


def test_amounts_read_back():
    assert [format_amount(*each) for each in [("cpu", 3500), ("cpu", 10000), ("memory", 3 * 2**29), ("a/b", 2)]] == [
        "3.5",
        "10",
        "1.5Gi",
        "2",
    ]


@pytest.mark.parametrize(("text", "seconds"), [("1m30s", 90), ("500ms", 0.5), ("1.5h", 5400), ("0", 0)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["15", "", "1d", "s", "1m 30s"])
def test_wrong_durations(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("a=1", True),
        ("a==2", False),
        ("a!=2,b", False),
        ("a in (1, 2),!b", True),
        ("a notin (1)", False),
        ("b!=1", True),
    ],
)
def test_selector_text(text, matches):
    assert parse_selector_text(text).matches({"a": "1"}) is matches


@pytest.mark.parametrize("text", ["", "a=1,", "a in ()", "a=b=c", "a in 1"])
def test_wrong_selector_text(text):
    with pytest.raises(ValueError, match="not a label selector"):
        parse_selector_text(text)


def test_replicas_share_one_template_and_it_cannot_be_changed():
    one, other = (parse_pod(pod(name, namespace="default", cpu=1, labels={"a": "b"})) for name in "xy")
    assert one.template is other.template
    with pytest.raises(TypeError, match="shared"):
        one.labels["a"] = "c"


def test_an_absurd_request_fits_nowhere_and_overflows_nothing():
    cluster = Offline(node("n1", memory="8Ei"), pod("huge", memory="9e30"), pod("small", memory="1Gi"))
    assert cluster.run() == {"small": "n1"}
    assert "Insufficient memory" in cluster.refusals["huge"].message


def test_a_malformed_object_stops_no_other(caplog):
    cluster = Offline(node("bad", cpu="lots"), node("n1"), pod("odd", cpu="much"), pod("fine"))
    assert cluster.run() == {"fine": "n1"}
    assert "Node bad" in caplog.text
    assert "Pod default/odd" in caplog.text

import pytest

from predicates import Reason, Rule, node_filter
from predicates.testing import RuleError, fits, make_node, make_pod, refusals, scores

NODES = [make_node("a"), make_node("b")]


class Last(Rule):
    def want(self, pod, cluster):
        return Reason("not today") if pod.name == "refused" else pod.labels.get("last")

    def narrow(self, want, cluster, feasible):
        return feasible == feasible.max()

    def score(self, want, cluster, rows):
        return 10 + rows


def test_builders_give_the_units_that_rules_see():
    pod = make_pod(requests={"cpu": 0.5, "memory": "1Ki"}, spec={"overhead": {"cpu": "10m"}})
    node = make_node("n", allocatable={"example.com/gpu": 2}, spec={"taints": [{"key": "k", "effect": "NoSchedule"}]})
    assert pod.requests == {"cpu": 510, "memory": 1024}
    assert node.allocatable == {"cpu": 4000, "memory": 16 * 2**30, "pods": 110, "example.com/gpu": 2}
    assert [taint.key for taint in node.taints] == ["k"]


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        pytest.param(make_pod(labels={"last": "yes"}), (["b"], {}, {"b": 11}), id="narrowed"),
        pytest.param(make_pod(), (["a", "b"], {}, {}), id="left alone"),
        pytest.param(make_pod("refused"), ([], {"a": ["not today"], "b": ["not today"]}, {}), id="refused whole"),
    ],
)
def test_the_three_questions(pod, expected):
    assert tuple(ask(Last, pod, NODES) for ask in (fits, refusals, scores)) == expected


def test_a_fault_is_raised_with_its_cause():
    @node_filter(want=lambda pod: "key", reason="no")
    def Careless(key, node):
        return node.labels[key] == "x"

    with pytest.raises(RuleError, match="rule Careless failed") as raised:
        fits(Careless, make_pod(), NODES)
    assert isinstance(raised.value.__cause__, KeyError)


def test_a_mistake_in_the_test_is_not_ignored():
    with pytest.raises(ValueError, match="on='c', which is none of the nodes"):
        fits(Last, make_pod(), NODES, running=[make_pod(on="c")])
    with pytest.raises(ValueError, match="two nodes are named a"):
        fits(Last, make_pod(), [*NODES, make_node("a")])

"""A pod that a user's rule refuses is tried again as soon as the rule would take it."""

from predicates import Change, Reason, Rule, node_filter, node_score
from scheduler.core.settings import ProfileSettings
from tests.builders import node, pod, replica, workload
from tests.offline import Offline, with_rule


def needing(label):
    def fits(wanted, node):
        return node.labels.get(label) == wanted

    fits.__name__ = label.upper()
    return node_filter(want=lambda pod: pod.annotations.get(label), reason="no")(fits)


class Company(Rule):
    reads = Change.NODE_PODS

    def want(self, pod, cluster):
        return pod.annotations.get("company")

    def filter(self, want, cluster, rows):
        return {Reason("node(s) were empty"): cluster.load.requested("pods", rows) == 0}


def test_equal_wants_of_two_rules_do_not_share_a_verdict():
    rules = {rule.name: rule for rule in map(needing, "ab")}
    owner, profile = workload("ReplicaSet", "web", 2), ProfileSettings(filters=(*ProfileSettings().filters, *rules))
    pods = [replica(owner, label, annotations={label: "x"}) for label in "ab"]
    cluster = Offline(node("n1"), owner, *pods, profiles=[profile], user_rules=rules)
    assert cluster.run() == {}
    cluster.apply(node("n1", labels={"b": "x"}))
    assert cluster.run(after=0.01) == {"web-b": "n1"}


def test_an_arrival_wakes_a_rule_that_reads_the_nodes_pods():
    cluster = with_rule(Company, node("n1"), pod("sociable", annotations={"company": "yes"}))
    assert cluster.run() == {}
    cluster.apply(pod("first", on="n1"))
    assert cluster.run(after=0.01) == {"sociable": "n1"}


def test_a_rule_that_only_scores_may_refuse_in_its_want():
    @node_score(want=lambda pod: Reason("its annotation is wrong"))
    def Picky(wanted, node):
        return 1

    profile = ProfileSettings(weights={"Picky": 1})
    cluster = Offline(node("n1"), pod("p"), profiles=[profile], user_rules={"Picky": Picky})
    assert cluster.run() == {}
    assert cluster.refusals["p"].message.startswith("0/1 nodes are available: its annotation is wrong.")


def test_a_rule_whose_filter_is_switched_off_refuses_nothing():
    class Both(Rule):
        def want(self, pod, cluster):
            return Reason("no")

        def filter(self, want, cluster, rows):
            return {}

        def score(self, want, cluster, rows):
            return rows * 0

    profile = ProfileSettings(weights={"Both": 1})
    assert Offline(node("n1"), pod("p"), profiles=[profile], user_rules={"Both": Both}).run() == {"p": "n1"}

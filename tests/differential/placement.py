"""Random rules on where a pod may go: tolerations, node affinity, inter-pod affinity and spread."""

from tests.builders import PREFERRED, REQUIRED
from tests.differential.dice import EFFECTS, HOST, NAMESPACES, NODE_LABELS, POD_LABELS, TAINTS, ZONE, ZONES

NODE_OPERATORS = ("In", "In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
TOPOLOGY_KEYS = [HOST, ZONE, "rack"]


def placement(dice, labels, nodes, *, resident):
    """Part of a pod's spec. Of a resident's rules, only those between pods bear on others."""
    affinity = {}
    if dice.chance(0.25):
        affinity["podAffinity"] = pod_affinity(dice, labels, required=0.4)
    if dice.chance(0.25):
        affinity["podAntiAffinity"] = pod_affinity(dice, labels, required=0.2 if resident else 0.5)
    spec = {"affinity": affinity}
    if resident:
        return spec
    if dice.chance(0.35):
        affinity["nodeAffinity"] = node_affinity(dice, nodes)
    if dice.chance(0.12):
        spec["nodeSelector"] = dice.labels({**NODE_LABELS, ZONE: ZONES}, 0.3)
    if dice.chance(0.5):
        spec["tolerations"] = dice.several(lambda: toleration(dice), most=3)
    if dice.chance(0.35):
        pairs = [(key, when) for key in TOPOLOGY_KEYS for when in ("DoNotSchedule", "ScheduleAnyway")]
        spec["topologySpreadConstraints"] = [spread(dice, labels, *pair) for pair in dice.some(pairs, most=3)]
    return spec


def toleration(dice):
    if dice.chance(0.15):
        return {"operator": "Exists", **dice.maybe(0.5, effect=dice.choice(EFFECTS))}
    if dice.chance(0.15):
        return {"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": "NoSchedule"}
    key = dice.choice(list(TAINTS))
    match = dice.choice([{"operator": "Exists"}, {"value": dice.choice(TAINTS[key])}])
    return {"key": key, **match, **dice.maybe(0.4, effect=dice.choice(EFFECTS))}


def node_affinity(dice, nodes):
    def name_field():
        name = dice.choice([*nodes, "gone"])
        return {"key": "metadata.name", "operator": dice.choice(["In", "In", "NotIn"]), "values": [name]}

    def term():
        vocabulary = {**NODE_LABELS, ZONE: ZONES, HOST: nodes}
        found = {}
        if dice.chance(0.85):
            found["matchExpressions"] = dice.several(lambda: dice.expression(vocabulary, NODE_OPERATORS))
        if dice.chance(0.2):
            found["matchFields"] = dice.several(name_field, most=dice.choice([1, 1, 2]))
        return found

    affinity = {}
    if dice.chance(0.55):
        affinity[REQUIRED] = {"nodeSelectorTerms": dice.several(term, most=3)}
    if dice.chance(0.65):
        affinity[PREFERRED] = dice.several(lambda: {"weight": dice.randint(1, 100), "preference": term()}, most=3)
    return affinity


def selection(dice, labels, *label_key_fields, may_be_empty=True):
    """A pod selector, which may be absent or empty, and the keys that narrow it to the pod's own revision."""
    if dice.chance(0.04):
        return {}
    vocabulary = {key: POD_LABELS[key] for key in ("app", "tier")}  # "rev" may not be in both places.
    if may_be_empty and dice.chance(0.05):
        selector = {}
    elif dice.chance(0.5) and "app" in labels:
        selector = {"matchLabels": {"app": labels["app"]}}
    else:
        expressions = dice.several(lambda: dice.expression(vocabulary))
        selector = {"matchLabels": dice.labels(vocabulary, 0.2), "matchExpressions": expressions}
    return {"labelSelector": selector, **({dice.choice(label_key_fields): ["rev"]} if dice.chance(0.15) else {})}


def pod_affinity(dice, labels, required):
    def term():
        found = {"topologyKey": dice.choice(TOPOLOGY_KEYS)}
        found |= selection(dice, labels, "matchLabelKeys", "mismatchLabelKeys")
        teams = {"matchExpressions": [dice.expression({"team": ["red", "blue"], "stage": ["live"]})]}
        return found | dice.maybe(0.2, namespaces=dice.some(NAMESPACES), namespaceSelector=dice.choice([{}, teams]))

    affinity = {}
    if dice.chance(required):
        affinity[REQUIRED] = dice.several(term, most=dice.choice([1, 2]))
    if dice.chance(0.7):
        affinity[PREFERRED] = dice.several(lambda: {"weight": dice.randint(1, 100), "podAffinityTerm": term()})
    return affinity


def spread(dice, labels, key, when):
    policies = ["Honor", "Ignore"]
    return {
        "topologyKey": key,
        "whenUnsatisfiable": when,
        "maxSkew": dice.choice([1, 1, 2, 3]),
        # 1.34 counts no pods for an empty spread selector. Berth counts all, on purpose.
        **selection(dice, labels, "matchLabelKeys", may_be_empty=False),
        **dice.maybe(0.3, nodeAffinityPolicy=dice.choice(policies), nodeTaintsPolicy=dice.choice(policies)),
        **dice.maybe(0.25 if when == "DoNotSchedule" else 0, minDomains=dice.randint(2, 5)),
    }

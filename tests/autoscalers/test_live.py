"""Berth's side of an autoscaler's work, on the real API server. The test adds the nodes and the events."""

from collections import Counter

from scheduler.sandbox import wait_until
from tests.autoscalers.support import IN_ONE_ZONE, SAFE_TO_EVICT, gang_job, placeholders, quorum, reasons
from tests.builders import REQUIRED, ZONE, node, obj, pod
from tests.deploy.support import helm
from tests.devices import builders as dra
from tests.groups.support import GROUP
from tests.live import Service, install_crd, placements, wait_bound, wait_pending


def zones_asked(box):
    """How many placeholders ask for each zone, once they are marked as unschedulable."""
    asked = Counter()
    for each in placeholders(box):
        if [condition["reason"] for condition in each["status"].get("conditions", ())] == ["Unschedulable"]:
            (term,) = each["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
            asked.update(value for need in term["matchExpressions"] if need["key"] == ZONE for value in need["values"])
    return asked


def uids(pods):
    return {each["metadata"]["uid"] for each in pods}


def test_with_the_charts_defaults_a_gang_asks_until_it_starts_or_berth_is_uninstalled(box, release):
    status = box.api.create(obj("v1", "ConfigMap", "cluster-autoscaler-status"))
    box.api.create_all([node("a1", zone="a"), node("a2", zone="a"), node("b1", zone="b")])
    start = release()
    first = start()
    box.api.create(gang_job("train", 3, 3, IN_ONE_ZONE))
    wait_until(lambda: zones_asked(box) == {"a": 3}, "placeholders in the roomiest zone")
    wait_until(lambda: reasons(box) == {"WaitingForNodes": 3}, "the members to leave the asking to those")

    refused = {"kind": "Pod", **{key: placeholders(box)[0]["metadata"][key] for key in ("namespace", "name", "uid")}}
    box.api.create(obj("v1", "Event", "no", namespace=start.home, reason="NotTriggerScaleUp", involvedObject=refused))
    wait_until(lambda: zones_asked(box) == {"b": 3}, "placeholders in the next zone")

    before = uids(placeholders(box))
    second = start()
    first.process.stop()
    second.wait_for_log(f"ask for room for gang {box.namespace}/train in {ZONE}=b")
    assert uids(placeholders(box)) == before

    box.api.create_all([node("b2", zone="b"), node("b3", zone="b")])
    wait_until(lambda: len(placements(box)) == 3, "the gang to start")
    wait_until(lambda: not placeholders(box), "the placeholders to be withdrawn")

    box.api.create(gang_job("next", 3, 3, IN_ONE_ZONE))
    wait_until(lambda: zones_asked(box) == {"a": 3}, "the next gang's placeholders")
    second.process.stop()
    box.api.purge(status)
    assert helm("uninstall", "berth", f"--namespace={start.home}", kubeconfig=box.kubeconfig).returncode == 0
    wait_until(lambda: not placeholders(box), "the placeholders to be collected")


def test_an_autoscaler_that_starts_after_berth_is_noticed_without_a_further_list(box, proxy):
    proxy.when("GET", "/configmaps$", watch=False).answer(403)
    Service(box, "--node-selector=pool=berth", kubeconfig=proxy.kubeconfig)
    box.api.create(pod("web"))
    wait_until(lambda: reasons(box) == {"Unschedulable": 1}, "the pod to ask for itself")
    box.api.create(obj("v1", "ConfigMap", "cluster-autoscaler-status"))
    wait_until(lambda: reasons(box) == {"WaitingForNodes": 1}, "the pod to leave the asking to a placeholder")


def test_a_new_node_is_held_for_a_gang_through_a_change_of_leader(box):
    first = Service(box, "--autoscaler=cluster-autoscaler")
    Service(box, "--autoscaler=cluster-autoscaler")
    box.api.create_all([gang_job("train", 2, 2), pod("lone", cpu=3)])
    wait_until(lambda: reasons(box) == {"Unschedulable": 3}, "the pods to ask")
    box.api.create(node("a"))
    held = f"1 new node(s) were held for gang {box.namespace}/train"
    wait_until(lambda: held in wait_pending(box, "lone")["message"], "the node to be held")
    first.process.stop()
    box.api.create(pod("later", cpu=3))
    assert held in wait_pending(box, "later")["message"]
    box.api.create(node("b"))
    wait_until(lambda: len(placements(box, labels=GROUP)) == 2, "the gang to start")
    assert not box.api.list("Event", fields="reason=RefusedByBerthRule")


def test_a_placeholder_goes_before_its_pod_is_bound_and_when_its_pod_is_deleted(box, proxy):
    install_crd(box, "karpenter.sh", "v1", "NodePool")
    Service(box, "--node-selector=pool=berth", kubeconfig=proxy.kubeconfig)
    box.api.create_all([pod("starts", cpu=1), pod("leaves", cpu=8)])
    wait_until(lambda: len(proxy.seen("PATCH", "placeholder-.*/status")) >= 2, "the placeholders")
    box.api.create(node("n", labels={"pool": "berth"}))
    wait_bound(box, "starts")
    writes = [each.method for each in proxy.seen(path="/binding|/pods/placeholder-[^/]*$")]
    assert writes[:2] == ["DELETE", "POST"]
    box.api.delete("Pod", "leaves")
    wait_until(lambda: not placeholders(box), "the other placeholder to be withdrawn")
    assert not [each for each in proxy.seen("PATCH", "/(starts|leaves)/status") if "Unschedulable" in str(each.json)]


def test_a_new_leader_withdraws_the_last_ones_placeholder_before_its_first_bind(box, proxy):
    flags = "--node-selector=pool=berth", "--autoscaler=cluster-autoscaler"
    first = Service(box, *flags)
    box.api.create(pod("web"))
    wait_until(lambda: placeholders(box), "the placeholder")
    first.process.stop()
    box.api.create(node("n", labels={"pool": "berth"}))
    Service(box, *flags, kubeconfig=proxy.kubeconfig)
    wait_bound(box, "web")
    assert proxy.seen(path="/binding|/pods/placeholder-[^/]*$")[0].method == "DELETE"


def test_a_placeholder_has_a_copy_of_its_pods_claim_and_goes_before_that_is_allocated(box, proxy):
    Service(box, "--node-selector=pool=berth", "--autoscaler=cluster-autoscaler", kubeconfig=proxy.kubeconfig)
    box.api.create_all([dra.device_class(), dra.claim("train", dra.option(2))])
    box.api.create(dra.pod("train"))
    (copy,) = wait_until(lambda: box.api.list("ResourceClaim", fields="metadata.name!=train"), "a copy of the claim")
    assert copy["spec"] == box.api.get("ResourceClaim", "train")["spec"]
    assert placeholders(box)[0]["spec"]["resourceClaims"][0]["resourceClaimName"] == copy["metadata"]["name"]
    box.api.create_all([node("n", labels={"pool": "berth"}), dra.device_slice("n", dra.gpus(2))])
    wait_bound(box, "train")
    assert proxy.seen(path="/resourceclaims/train|/pods/placeholder-[^/]*$")[0].method == "DELETE"
    wait_until(lambda: len(box.api.list("ResourceClaim")) == 1, "the copy to be collected")


def test_a_pod_whose_placeholder_is_refused_asks_for_itself(box, proxy):
    proxy.when("POST", "/pods$").answer(403, message="exceeded quota")
    Service(box, "--node-selector=pool=berth", "--autoscaler=cluster-autoscaler", kubeconfig=proxy.kubeconfig)
    box.api.create(pod("web"))
    wait_until(lambda: reasons(box) == {"Unschedulable": 1}, "the pod to ask")
    (event,) = wait_until(lambda: box.api.list("Event", fields="reason=PlaceholderRefused"), "the event")
    assert "exceeded quota" in event["message"]


def test_a_pod_is_not_marked_while_its_bind_is_under_way(box, proxy):
    box.api.create_all(node(name, labels={"pool": "berth", "name": name}) for name in ("a", "b"))
    Service(box, "--node-selector=pool=berth", "--autoscaler=cluster-autoscaler", kubeconfig=proxy.kubeconfig)
    bind = proxy.when("POST", "/slow/binding").hold()
    box.api.create(pod("slow", nodeSelector={"name": "a"}))
    wait_until(lambda: proxy.seen("POST", "/slow/binding"), "its bind")
    box.api.create(pod("quick", nodeSelector={"name": "b"}))
    wait_until(lambda: SAFE_TO_EVICT in str(box.api.get("Pod", "quick")), "the other pod to be marked")
    assert SAFE_TO_EVICT not in str(box.api.get("Pod", "slow"))
    bind.release()
    wait_until(lambda: SAFE_TO_EVICT in str(box.api.get("Pod", "slow")), "the pod to be marked once it is bound")


def test_a_node_is_kept_while_its_member_has_no_other_and_nothing_is_left_once_the_autoscaler_has_gone(box):
    def marked():
        pods = (each for each in box.api.list("Pod") if SAFE_TO_EVICT in each["metadata"].get("annotations", ()))
        return {each["spec"]["nodeName"]: each["metadata"]["annotations"][SAFE_TO_EVICT] for each in pods}

    box.api.create_all(node(zone, zone=zone) for zone in "abc")
    berth = Service(box, "--autoscaler=cluster-autoscaler", "--node-selector=!spot")
    box.api.create_all([quorum(), pod("large", cpu=8)])
    wait_until(lambda: marked() == dict.fromkeys("abc", "false"), "each member to be marked")
    box.api.create(node("c2", zone="c"))
    wait_until(lambda: marked().keys() == {"a", "b"}, "the member that has another node to be unmarked")
    assert berth.metric("berth_kept_nodes") == 2
    wait_until(lambda: berth.metric("berth_placeholder_pods") == 1, "the large pod's placeholder")

    berth.process.stop()
    Service(box, "--node-selector=!spot")
    wait_until(lambda: not marked() and not placeholders(box), "the marks and the placeholder to go")
    wait_until(lambda: wait_pending(box, "large")["reason"] == "Unschedulable", "the usual reason")
    assert not [each for each in box.api.list("Pod") if "karpenter" in str(each["metadata"].get("annotations"))]

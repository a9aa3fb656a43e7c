"""What the chart renders."""

import json
import re
import runpy

import pytest
import yaml

from predicates.kinds import KINDS, POD, Kind
from scheduler import __version__
from scheduler.daemon import group_status, queues, writer
from scheduler.kube import claim_writes
from scheduler.kube.access import Need
from scheduler.kube.lease import KubeLeaseStore
from scheduler.kube.resources import LEASE
from scheduler.kube.writes import EVICTION_NEEDS
from scheduler.service import informers
from tests.deploy.support import CHART, ROOT, helm, rendered

EXTENDER = {"enabled": True, "kubeSchedulerImage": "kube-scheduler"}


def pods_of(objects):
    return objects["Deployment", "berth"]["spec"]["template"]


def test_the_plain_manifest_is_the_charts():
    render = runpy.run_path(str(ROOT / "deploy/render.py"))["render"]
    assert (ROOT / "deploy/berth.yaml").read_text() == render(), "run `make manifest`"


def test_the_chart_names_this_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__


def test_a_releases_chart_and_manifest_name_its_image(tmp_path):
    package = runpy.run_path(str(ROOT / "deploy/render.py"))["package"]
    with pytest.raises(SystemExit, match=f"this is Berth {__version__}"):
        package("example.com/team/berth:9.9.9", tmp_path)
    package(image := f"example.com:5000/team/berth:{__version__}", tmp_path)
    from_chart = helm("template", "berth", tmp_path / f"berth-{__version__}.tgz").stdout
    for manifest in (from_chart, (tmp_path / "berth.yaml").read_text()):
        assert re.findall(r'image: "(.*)"', manifest) == [image]


def test_with_no_autoscaler_berth_may_not_create_pods():
    objects = rendered({"autoscaler": "none"})
    assert "--autoscaler=none" in objects["Deployment", "berth"]["spec"]["template"]["spec"]["containers"][0]["args"]
    assert {each for rule in objects["Role", "berth"]["rules"] for each in rule["resources"]} == {"leases"}


def test_the_roles_grant_what_berth_needs_and_no_more():
    granted = {
        (verb, group, resource, obj["metadata"].get("namespace", ""), name)
        for obj in rendered(
            {"queues": {"enabled": True}, "volcanoStatus": True, "rebalance": {"goals": ["split"]}}
        ).values()
        for rule in obj.get("rules", ())
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for name in rule.get("resourceNames", [""])
    }
    optional = [Need(verb, resource) for resource in KINDS if resource.optional for verb in ("list", "watch")]
    optional.append(Need("list", LEASE, namespace="berth"))
    optional += [
        Need("list", Kind("v1", "ConfigMap", "configmaps"), name="cluster-autoscaler-status"),
        Need("watch", Kind("v1", "ConfigMap", "configmaps"), name="cluster-autoscaler-status"),
        Need("create", POD, namespace="berth"),
        Need("list", Kind("v1", "Event", "events"), namespace="berth"),
    ]
    needs = [
        *informers.NEEDS,
        *writer.NEEDS,
        *claim_writes.NEEDS,
        *optional,
        *queues.NEEDS,
        *group_status.NEEDS,
        *EVICTION_NEEDS,
        *KubeLeaseStore(None, "berth", "berth").needs,
    ]
    assert granted == {
        (n.verb, n.resource.group, f"{n.resource.plural}/{n.subresource}".rstrip("/"), n.namespace, n.name)
        for n in needs
    }


def test_eviction_is_granted_only_with_a_goal():
    assert "evict" not in json.dumps(list(rendered().values()))
    deployment = rendered({"rebalance": {"goals": ["quorum", "empty"]}})["Deployment", "berth"]
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    assert {"--rebalance=quorum,empty", "--rebalance-rate=30"} <= set(container["args"])


def test_quotas_are_read_unless_turned_off_and_never_by_the_extender():
    off = rendered({"queues": {"enabled": False}})
    assert "elasticquotas" not in json.dumps(list(off.values()))
    objects = rendered({"extender": EXTENDER})
    (binding,) = [obj for obj in objects.values() if obj.get("roleRef", {}).get("name") == "berth-queues"]
    assert [subject["name"] for subject in binding["subjects"]] == ["berth"]
    for each, is_off in ((objects, False), (off, True)):
        assert ("--queues=false" in pods_of(each)["spec"]["containers"][0]["args"]) == is_off


@pytest.mark.parametrize(
    ("values", "flags"),
    [
        ({}, ["15m"]),
        ({"holdAfter": 0}, ["0"]),
        ({"holdAfter": "0"}, ["0"]),
        ({"holdAfter": ""}, []),
        ({"holdAfter": None}, []),
    ],
)
def test_holds_are_on_unless_set_to_zero(values, flags):
    arguments = pods_of(rendered(values))["spec"]["containers"][0]["args"]
    assert [each.removeprefix("--hold-after=") for each in arguments if "hold" in each] == flags


def test_volcanos_groups_are_written_only_on_request():
    objects = rendered({"volcanoStatus": True, "holdAfter": "10m"})
    assert pods_of(objects)["spec"]["containers"][0]["args"][-2:] == ["--volcano-status", "--hold-after=10m"]
    assert "volcano" not in json.dumps(rendered()["ClusterRole", "berth-schedule"])


def test_a_shadow_may_only_list_and_watch():
    objects = rendered({"shadow": {"enabled": True}, "logging": {"decisions": True}, "queues": {"enabled": True}})
    verbs = {verb for obj in objects.values() for rule in obj.get("rules", ()) for verb in rule["verbs"]}
    assert verbs == {"list", "watch"}
    assert {obj["roleRef"]["name"] for obj in objects.values() if "roleRef" in obj} == {"berth-read", "berth-queues"}
    assert not {"FlowSchema", "PriorityClass"} & {kind for kind, _ in objects}
    spec = pods_of(objects)["spec"]
    assert {"--shadow", "--scheduler-name=default-scheduler", "--decision-log=-"} <= set(spec["containers"][0]["args"])
    assert (objects["Deployment", "berth"]["spec"]["replicas"], "priorityClassName" in spec) == (1, False)


def test_new_scheduler_names_roll_the_pods_and_keep_the_lease():
    before, after = rendered(), rendered({"profiles": [{"schedulerName": "other"}], "extenders": [{"urlPrefix": "x"}]})
    old, new = (yaml.safe_load(objects["ConfigMap", "berth"]["data"]["berth.yaml"]) for objects in (before, after))
    assert (new["profiles"], new["extenders"]) == ([{"schedulerName": "other"}], [{"urlPrefix": "x"}])
    assert old["leaderElection"]["resourceName"] == new["leaderElection"]["resourceName"] == "berth"
    assert pods_of(before)["metadata"]["annotations"] != pods_of(after)["metadata"]["annotations"]


def test_a_rules_source_arrives_unchanged_and_an_edit_rolls_the_pods():
    sources = ['  # {{ .Release.Name }}: "é" <\t\n\n', "pass"]
    before, after = (rendered({"rules": {"files": {"mine.py": source}}}) for source in sources)
    assert before["ConfigMap", "berth-rules"]["data"] == {"mine.py": sources[0]}
    assert pods_of(before)["metadata"]["annotations"] != pods_of(after)["metadata"]["annotations"]


def test_existing_objects_can_stand_in_for_the_charts():
    objects = rendered({"rules": {"existingConfigMap": "mine"}, "priorityClass": {"create": False, "name": "high"}})
    spec = pods_of(objects)["spec"]
    assert spec["priorityClassName"] == "high"
    assert {"name": "rules", "configMap": {"name": "mine"}} in spec["volumes"]
    assert "PriorityClass" not in {kind for kind, _ in objects}


def test_no_user_is_named_where_openshift_chooses_one():
    assert "runAs" not in json.dumps(list(rendered().values())).replace("runAsNonRoot", "")
    assert "\nUSER 65532:65532\n" in (ROOT / "Dockerfile").read_text()
    for flags, named in [([], True), (["--api-versions=security.openshift.io/v1"], False)]:
        manifest = helm("template", "berth", CHART, *flags, values={"extender": EXTENDER}).stdout
        assert ("runAsUser" in manifest, "kube-scheduler" in manifest) == (named, True)


@pytest.mark.parametrize("made", [True, False])
def test_the_flow_schema_can_be_left_out(made):
    assert (("FlowSchema", "berth-leader-election") in rendered({"flowSchema": {"create": made}})) == made


def test_monitoring_objects_find_this_release():
    switches = dict.fromkeys(("serviceMonitor", "prometheusRule", "dashboard"), True)
    objects = rendered({"monitoring": switches | {"labels": {"team": "a"}}}, release="blue")
    service, monitor = objects["Service", "blue-berth"], objects["ServiceMonitor", "blue-berth"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    alerts = objects["PrometheusRule", "blue-berth"]["spec"]["groups"][0]["rules"]
    assert [alert["alert"] for alert in alerts if 'job="blue-berth"' not in alert["expr"]] == []
    assert alerts[0]["expr"].startswith("absent(")
    dashboard = objects["ConfigMap", "blue-berth-dashboard"]
    assert json.loads(dashboard["data"]["berth.json"])["title"] == "Berth"
    assert {"team": "a", "grafana_dashboard": "1"}.items() <= dashboard["metadata"]["labels"].items()


@pytest.mark.parametrize(
    ("values", "saying"),
    [
        ({"replicaCount": 3}, "replicaCount"),
        ({"leaderElection": {"leaseDuration": 15}}, "leaseDuration"),
        ({"leaderElection": {"resourceName": "kube-scheduler"}}, "is the default scheduler's"),
        ({"profiles": [{"schedulerName": "default-scheduler"}]}, "would take every pod"),
        ({"extender": EXTENDER | {"schedulerName": "berth"}}, "a scheduler name of their own"),
        ({"extender": EXTENDER, "shadow": {"enabled": True}}, "a shadow writes nothing"),
        ({"rebalance": {"goals": ["split"]}, "shadow": {"enabled": True}}, "a shadow writes nothing"),
        ({"rebalance": {"goals": ["everything"]}}, "rebalance"),
        ({"extender": {"enabled": True}}, "set extender.kubeSchedulerImage"),
        ({"rules": {"files": {"a.py": ""}, "existingConfigMap": "b"}}, "not both"),
    ],
)
def test_wrong_values_are_refused(values, saying):
    result = helm("template", "berth", CHART, "--namespace=kube-system", values=values)
    assert result.returncode == 1
    assert saying in result.stderr

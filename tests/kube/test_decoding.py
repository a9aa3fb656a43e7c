"""Whatever the API server stores can be read."""

import json
import random

import orjson
import pytest

from scheduler.kube import decoding
from scheduler.kube.decoding import decode
from tests import builders as build
from tests.live import Service, berth, install_crd, wait_bound, wait_pending


def nested(levels):
    return b'{"f:a":' * levels + b"{}" + b"}" * levels


def test_only_what_is_too_deep_is_lost(monkeypatch):
    monkeypatch.setattr(decoding, "KEPT_LEVELS", 4)
    chance = random.Random(1)

    def text():
        return "".join(chance.choices('{}[]"\\é,', k=chance.randrange(5)))

    def value(levels):
        if not levels or chance.random() < 0.2:
            return chance.choice([text(), 2**62 + 1, -1.5, None])
        items = [value(levels - 1) for _ in range(chance.randrange(4))]
        return items if chance.random() < 0.5 else {text(): item for item in items}

    def kept(item, levels):
        if isinstance(item, list):
            return [kept(each, levels - 1) for each in item if levels]
        if isinstance(item, dict):
            return {key: kept(each, levels - 1) for key, each in item.items() if levels}
        return item

    for _ in range(300):
        item = value(7)
        assert decode(b"[%b,%b]" % (orjson.dumps(item), nested(2000)))[0] == kept(item, 3)


@pytest.mark.parametrize("odd", [b'"\\ud800"', b'"\xff"', b"1e999", b"9" * 5000], ids=lambda odd: ascii(odd[:8]))
def test_what_go_passes_on_spoils_nothing_else(odd):
    assert decode(b'{"odd": %b, "name": "n"}' % odd)["name"] == "n"


@pytest.mark.parametrize("broken", [b"", b"<html>", b"[" * 5000, b"]" * 5000 + b"[" * 9000, nested(2000)[:-1]], ids=len)
def test_what_is_not_json_is_refused(broken):
    with pytest.raises(json.JSONDecodeError):
        decode(broken)


@pytest.mark.parametrize("levels", [700, 9990])  # orjson reads the first, but Python cannot walk it.
def test_deep_objects_are_counted_in_lists_watches_replies_and_one_off_reads(box, levels):
    deep = orjson.Fragment(nested(levels))

    def managed(obj, version="v1"):
        entry = {"manager": "m", "operation": "Update", "apiVersion": version, "fieldsType": "FieldsV1"}
        obj["metadata"]["managedFields"] = [entry | {"fieldsV1": deep}]
        return obj

    install_crd(box, "pingcap.com", "v1alpha1", "TidbCluster")
    box.api.create(build.node("n1", cpu=4))
    listed = box.api.create(managed(build.pod("listed", cpu=2, on="n1")))
    assert "f:a" in listed["metadata"]["managedFields"][0]["fieldsV1"]
    box.api.create(build.obj("pingcap.com/v1alpha1", "TidbCluster", "db", spec={"pd": {"config": deep}}))
    box.api.create(managed(build.obj("coordination.k8s.io/v1", "Lease", "berth", spec={}), "coordination.k8s.io/v1"))
    # No such account exists, so the controller makes no pods, and `simulate` must use the template.
    template = managed({"metadata": {"labels": {"a": "b"}}, "spec": build.pod_spec(cpu=1, serviceAccountName="none")})
    spec = {"replicas": 1, "selector": {"matchLabels": {"a": "b"}}, "template": template}
    box.api.create(build.obj("apps/v1", "ReplicaSet", "set", spec=spec))
    box.api.create(managed(build.pod("ours", cpu=1)))  # The only pod to which the first write can go.
    service = Service(box)
    assert wait_bound(box, "ours") == "n1"

    box.api.create(managed(build.pod("watched", cpu="500m", on="n1")))
    box.api.create_all([build.pod("large", cpu="600m"), build.pod("small", cpu="100m")])
    assert wait_bound(box, "small") == "n1"
    wait_pending(box, "large", "Insufficient cpu")
    assert service.metric("berth_watch_interruptions_total") == 0
    assert "Cannot" not in service.process.log()

    for command, saying in [(["explain", "large"], "Insufficient cpu"), (["simulate"], "set-")]:
        result = berth(*command, "--kubeconfig", box.kubeconfig)
        assert (result.returncode, saying in result.stdout) == (0, True), result.stderr

import json

from tests.builders import CONFIG_HEADER, node
from tests.calling.stubs import Stubs, keeps, needing
from tests.groups.support import VOLCANO, create_group
from tests.live import Service, berth, install_crd
from tests.shadow.stream import run_stream


def test_a_short_stream_beside_kube_scheduler(tmp_path):
    figures = run_stream(200, tmp_path)
    assert figures["binds"] > 100
    assert figures["refusals"] > 0


def test_it_calls_no_extender_and_makes_only_reads(box, proxy):
    box.api.create_all(
        [node("n", extra={"example.com/gpu": "1"}), needing("p", "gpu", schedulerName="default-scheduler")]
    )
    install_crd(box, *VOLCANO.split("/"), "PodGroup")
    group = create_group(box, VOLCANO, "v", minMember=1)
    with Stubs() as stubs:
        stubs.add("gpu", filter=keeps())
        (config := box.directory / "shadow.json").write_text(json.dumps(CONFIG_HEADER | {"extenders": stubs.config}))
        flags = ["--shadow", "--config", config, "--node-selector=pool=x", "--volcano-status", "--hold-after=1s"]
        shadow = Service(box, *flags, kubeconfig=proxy.kubeconfig)
        box.start_kube_scheduler()
        shadow.wait_for_log("/p to n, which Berth would refuse: NodePool")
        assert shadow.process.stop() == 0
    assert "gpu/ is left out" in shadow.process.log()
    assert (stubs.calls, {request.method for request in proxy.seen()}) == ([], {"GET"})
    assert "status" not in box.api.request("GET", group)


def test_it_refuses_to_rebalance(tmp_path):
    result = berth("run", "--shadow", "--rebalance=split", "--kubeconfig", tmp_path / "unread")
    assert (result.returncode, "a shadow writes nothing, so it cannot --rebalance" in result.stderr) == (2, True)

import re
from datetime import UTC, datetime

from scheduler.sandbox import wait_until
from tests.deploy.support import CHART, helm
from tests.live import total
from tests.quotas.support import GPU
from tests.walk_throughs.support import ROOT, followed


def test_the_walk_through_does_what_it_says(tmp_path):
    with followed("gpu-pool.md", tmp_path) as terminal:

        def nodes(namespace):
            return sorted(pod["spec"].get("nodeName", "") for pod in terminal.pods(f"-n {namespace}"))

        def told():
            messages = [pod["status"]["conditions"][0]["message"] for pod in terminal.pods("-n speech-dev")]
            return all("at about" in each for each in messages) and messages[0]

        wait_until(lambda: nodes("notebooks") == [""] * 4 + ["gpu-3"] * 8, "the notebooks to have only the A100s")
        assert (nodes("vision"), nodes("speech-dev")) == (["gpu-1", "gpu-2"], ["", ""])
        said = re.search(r"at about (.+) UTC", wait_until(told, "the estimate in the pods' conditions"))[1]
        began = datetime.fromisoformat(terminal.pods("-n vision")[0]["status"]["startTime"])
        assert 7200 <= (datetime.fromisoformat(said).replace(tzinfo=UTC) - began).total_seconds() <= 7200 * 1.05
        events = "kubectl get events -n notebooks --field-selector reason=Preempted,involvedObject.kind=Deployment"

        def reported():
            return sum(int(count or 1) for count in re.findall(r"Evicted (?:pod|(\d+) pods)", terminal.run(events)))

        wait_until(lambda: reported() == 4, "the Deployment's events to add up to its victims")
        metrics = terminal.metrics()
    assert total(metrics, "berth_queue_used", namespace="research", selector="gpu=h100", resource=GPU) == 16
    assert total(metrics, "berth_queue_parent", namespace="vision", parent="research") == 1
    assert total(metrics, "berth_queue_resource_seconds_total", namespace="vision", resource=GPU) > 0
    assert total(metrics, "berth_oldest_wait_seconds", namespace="speech-dev") > 0


def test_its_command_for_a_real_cluster_installs_the_crd():
    values = re.findall(r"--set \S+", (ROOT / "docs/gpu-pool.md").read_text())
    chart = helm("template", "berth", CHART, *(word for each in values for word in each.split()))
    assert "elasticquotas.scheduling.x-k8s.io" in chart.stdout

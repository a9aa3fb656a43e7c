"""Each view in a real browser: from files, from an export, and following a real control plane."""

import json
import re

import pytest
from selenium.webdriver import Keys

from scheduler.core.holds.messages import HOLDING
from tests import builders as build
from tests.devices import builders as dra
from tests.live import Service, berth
from tests.ui import showcase
from tests.ui.browser import served

DRAIN_A = f"what-if?drain={build.ZONE}=eu-1a"
VIEWS = ["room", "room?node=infer-00", "pending", "pending?pod=speech/whisper-0", "teams", "risks", DRAIN_A]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    path = tmp_path_factory.mktemp("ui") / "showcase.json"
    path.write_text(json.dumps(showcase.cluster()))
    return path


@pytest.fixture(scope="module")
def url(cluster):
    with served(cluster.parent, "-f", cluster) as ui:
        yield ui.url


@pytest.fixture
def view(browser, url):
    return lambda name: browser.open(f"{url}/#/{name}").settle()


def answer_of(*command):
    return json.loads(berth(*command, "-o", "json").stdout)


def test_the_map_groups_fills_and_marks_nodes(view):
    page = view("room")
    assert page.texts(".group h3") == ["general", "gpu", "infer", "spot"]
    assert len(page.cells()) == 186
    assert page.cells("[data-cordoned]").keys() == {"general-41", "spot-34"}
    assert page.cells("[data-held]").keys() == {"general-07"}
    page.find("select").send_keys("rack")
    page.until(lambda: page.texts(".group h3") == ["a1", "a2", "b1", "b2", "c1", "c2"], "the racks")
    cells = page.click("button.stat", "GPU").cells()
    assert page.driver.current_url.endswith("#/room?by=rack&fill=gpu")
    assert (cells["infer-00"], len(cells)) == ("GPU 0.375 of 2 (19%)", 42)
    stranded = page.click(".chip", "Stranded").cells()
    assert "GPU 4 of 8 (50%), 4 GPUs stranded" in stranded.values()
    assert all("stranded" in text for text in stranded.values())


def test_a_node_opens_to_its_pods_and_devices_by_keyboard(view):
    page = view("room")
    page.press("/", "infer", Keys.TAB)
    assert list(page.cells()) == [f"infer-0{index}" for index in range(6)]
    page.press(*[Keys.TAB] * len(page.texts(".chip")), Keys.END, Keys.HOME, Keys.RIGHT, Keys.RIGHT, Keys.LEFT)
    assert page.text("#tip").startswith("infer-01 CPU 0 of 32")
    page.press(Keys.LEFT, Keys.ENTER)
    page.wait_for("gpu-0 38% in use search/embed gpu-1 free", ".panel:focus")
    assert "search/embed 4 cpu · 1 device claim" in page.text(".panel")
    page.press(Keys.ESCAPE)
    assert (page.texts(".panel"), list(page.cells(":focus"))) == ([], ["infer-00"])
    page.driver.back()
    page.wait_for("infer-00", ".panel h2")


def test_pending_pods_are_grouped_by_cause_and_explained_as_the_command_does(view, cluster):
    page = view("pending")
    causes = page.texts(".cause h2")
    assert causes[0] == "✕ It asks for more cpu than its nodes have 6"
    assert {"! Fits after preemption 6", "… Has the scheduling gate example.com/window 1", "✓ Fits now 2"} <= set(
        causes
    )
    page.find(".search").send_keys("analytics ware")
    assert page.texts(".workload") == ["analytics/warehouse Pod"]
    cells = page.click(".workload").cells()
    (pod,) = answer_of("explain", "analytics/warehouse", "-f", cluster)["pods"]
    assert cells == {name: ", ".join(each["reasons"]).replace("node(s) ", "") for name, each in pod["nodes"].items()}
    assert pod["message"].split(" preemption:")[0] in page.text(".explanation")
    assert set(page.texts("button.cell")) == {each[0] for each in page.texts("button.verdict")}  # Not colour alone.
    assert len(page.click("button.verdict", "taint").cells()) == 42


def test_an_explanation_names_victims_gangs_and_pods_that_have_gone(view):
    assert re.search(r"It would go to general-\d+ after preempting \d pod", view("pending?pod=shop/checkout").text())
    assert "Gang whisper needs 4 members" in view("pending?pod=speech/whisper-2").text()
    assert "There is no pod 'shop/gone'" in view("pending?pod=shop/gone").text()


def test_teams_stand_against_their_guarantees(view, cluster):
    page, queues = view("teams"), answer_of("queues", "-f", cluster)["queues"]
    vision = next(queue for queue in queues if queue["namespace"] == "vision")
    used, borrowed = (vision[key][showcase.GPU] for key in ("used", "borrowed"))
    assert f"{used} nvidia.com/gpu · {borrowed} borrowed guarantee 96 · ceiling 224" in page.texts(".use")
    assert page.texts(".card:last-child td b") == [queue["namespace"] for queue in queues if queue["waiting"]]
    assert page.click("td a", "whisper").texts(".workload") == ["speech/whisper Gang · 4 pods"]


def test_a_fatal_zone_leads_to_its_what_if(view, cluster):
    page = view("risks")
    findings = answer_of("audit", "-f", cluster)["findings"]
    shown = page.texts(".finding:has(.bad)")
    assert shown == [f"✕ {each['namespace']}/{each['name']}: {each['message']}" for each in findings]
    assert "3 pods to move general 5 of 2 planned spot 3 of 6 planned" in page.text()
    moves = answer_of("rebalance", "-f", cluster)["moves"]
    rows = [f"{move['pod']} {move['from']} → {move['to']} {move['goal']}{move['reason']}" for move in moves]
    assert page.texts(".stack > .card:last-child:has(> p) tbody tr") == rows != []
    assert page.text(".card code") == f"berth run --rebalance {','.join(dict.fromkeys(move['goal'] for move in moves))}"
    assert page.click(".domain[data-fatal]").texts(".change") == ["Drain zone eu-1a ✕"]


def test_a_what_if_gives_the_answer_of_simulate(view, cluster):
    page = view("what-if")
    page.click(".chip", "eu-1a").find("[name=like]").send_keys("gpu-01", Keys.TAB, "2", Keys.ENTER)
    page.settle()
    answer = answer_of("simulate", "-f", cluster, "--drain", f"{build.ZONE}=eu-1a", "--add-nodes", "gpu-01=2")
    _, moved, started, preempted = map(int, page.texts(".stat b"))
    assert (moved + started, preempted) == (len(answer["placed"]), len(answer["preempted"]))
    assert {row.split()[0]: row.split()[-1] for row in page.texts("tbody tr")[:12]}.items() <= answer["placed"].items()
    assert list(page.cells("[data-added]")) == ["gpu-01-new-1", "gpu-01-new-2"]
    assert list(page.cells().values()).count("drained") == 62
    assert "No node has the name or the labels 'nowhere'" in view("what-if?drain=nowhere").text()


def test_room_that_is_held_or_on_a_dead_node_is_not_free(browser, tmp_path):
    gpus, waits = {showcase.GPU: "8"}, {"status": {"nominatedNodeName": "dra"}}
    objects = [
        build.node(
            "ip-10-0-0-1.ec2.internal", cpu=16, memory="1Ti", extra=gpus, labels={"karpenter.sh/nodepool": "gpu"}
        ),
        build.node("held", cpu=16, memory="1Ti", extra=gpus),
        build.node("dead", cpu=16, extra=gpus, taints={"node.kubernetes.io/unreachable": "NoExecute"}),
        build.node("dra", cpu=16),
        dra.device_class(),
        dra.device_slice("dra", dra.gpus(5)),
        dra.taint_rule("out-of-service", {"device": "gpu-4"}),
        *dra.asking("claims", dra.option(3), **waits),
        showcase.gpu_pod("asks", "default", 2, status={"nominatedNodeName": "held"}),
    ]
    with served(tmp_path, objects) as ui:
        page = browser.open(f"{ui.url}/").settle()
        cpu, _, gpu, _ = page.texts(".stat")
        assert (cpu, gpu) == (
            "CPU 40 free 0% of 64 requested 8 more held",
            "GPU 15 free 0% of 29 requested 5 more held 1 that no pod can claim",
        )
        assert page.texts(".cell .name") == ["ip-10-0-0-1", "dead", "dra", "held"]
        page.click(".cell", "dra").wait_for("gpu-3 free gpu-4 cannot be claimed Tainted broken:NoSchedule", ".panel")
        page.press(Keys.ESCAPE)
        assert page.click(".chip", "Not ready").cells() == {"dead": "CPU 0 of 16 (0%), not ready"}
        assert (
            page.click("nav a", "What if").find("#drainable option").get_property("value")
            == "karpenter.sh/nodepool=gpu"
        )


def test_a_hold_is_the_cause_for_those_it_keeps_out_and_is_not_shown_as_in_use(browser, tmp_path):
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": HOLDING}
    spec = {"min": {"cpu": "1"}, "max": {"cpu": "7"}}
    objects = [
        build.node("held"),
        *(build.node(f"small-{index}", cpu="500m") for index in range(2)),
        build.obj("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", "quota", spec=spec),
        build.pod("runs", cpu=2, on="held"),
        build.pod("large", cpu=4, status={"nominatedNodeName": "held", "conditions": [condition]}),
        build.pod("young", cpu=1),
    ]
    with served(tmp_path, objects) as ui:
        page = browser.open(f"{ui.url}/#/pending").settle()
        causes = ["✕ Nodes are held for pod default/large 1", "… Waits for room that is held for it 1"]
        assert (page.texts(".cause h2"), list(page.cells("[data-held]"))) == (causes, ["held"])
        assert (
            page.click("nav a", "Teams").text(".stat") == "cpu 2 of 5 in use 1 guaranteed · 4 held for pods that wait"
        )
        assert "6 cpu, of which 4 held" in page.text(".use")
        assert page.texts("td .badge") == ["would borrow"]  # It is charged already, so it passes no ceiling.
    said = berth("queues", "-f", tmp_path / "cluster.json").stdout
    assert said.startswith("cpu: 2 of 5 in use, 4 held for pods that wait, 1 guaranteed")


def test_gangs_are_listed_by_what_stops_them_and_a_team_at_its_ceiling_cannot_borrow(browser, tmp_path):
    def gang(name, size, cpu):
        marks = {"labels": {"scheduling.x-k8s.io/pod-group": name}, "annotations": {"berth/gang-size": size}}
        return [build.pod(f"{name}-{index}", cpu=cpu, **marks) for index in range(2)]

    spec = {"min": {"cpu": "1"}, "max": {"cpu": "2"}}
    quota = build.obj("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", "team", namespace="team", spec=spec)
    objects = [build.node("n1"), *gang("big", "2", 3), *gang("half", "4", 1), *gang("typo", "two", 1)]
    with served(tmp_path, [*objects, quota, build.pod("more", namespace="team", cpu=3)]) as ui:
        page = browser.open(f"{ui.url}/#/pending").settle()
        assert page.texts(".cause") == [
            "✕ Its gang is wrongly defined 2 default/typo Gang · 2 pods",
            "✕ Its gang lacks members 2 default/half Gang · 2 pods",
            "✕ Its nodes have too little cpu for the gang 2 default/big Gang · 2 pods",
            "✕ It needs more than its whole quota 1 team/more Pod",
        ]
        assert "team more Pod · 3 cpu ! over quota" in page.click("nav a", "Teams").texts("tr")


def test_no_view_is_wider_than_a_phone(browser, view):
    browser.resize(360, 700)
    for name in VIEWS:
        assert view(name).run("return document.documentElement.scrollWidth <= innerWidth"), name


def test_an_empty_cluster_says_so_in_each_view(browser, tmp_path):
    with served(tmp_path, [build.priority_class("only", 1)]) as ui:
        said = [browser.open(f"{ui.url}/#/{name}").settle().text(".empty h2") for name in ("room", "pending", "teams")]
        assert said == ["There are no nodes", "No pod is pending", "There are no teams"]
        assert browser.open(f"{ui.url}/#/risks").settle().text(".empty h2") == "There is nothing to audit"
    browser.wait_for("The connection to berth ui is lost")
    assert "There is nothing to audit" in browser.text()


MARKUP = "</script><img src=x onerror=window.ran=1>\"'&amp;{answers}<!--\u202e"
NAME = "<img><script>window.ran=1<!--\"'&amp;{answers}"  # Even in a file, a name has no space or slash.
SHOWN = MARKUP.replace("\u202e", "\\u202e")


def hostile():
    """Files may hold text that an API server would refuse."""
    secret = {"annotations": {"note": "s3cret"}}
    container = build.container(cpu=1, env=[{"name": "KEY", "value": "s3cret"}], args=["s3cret"])
    members = build.workload("StatefulSet", NAME, 3, containers=[container], **secret)
    gang = {"labels": {"scheduling.x-k8s.io/pod-group": MARKUP}, "annotations": {"berth/gang-size": "2"}}
    labels = {"pool": MARKUP, f"rack{MARKUP}": MARKUP}
    quota = {"min": {"cpu": "1"}}
    return [
        build.node(NAME, zone=MARKUP, labels=labels, taints={MARKUP: "NoSchedule"}),
        build.node("__proto__", zone="constructor"),
        dra.device_slice(NAME, [dra.device(NAME)], name="slice", pool="pool"),
        members,
        *(build.replica(members, index, on=NAME) for index in range(3)),
        build.pod(NAME, cpu=1, **gang),
        build.obj("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", NAME, spec=quota),
    ]


@pytest.mark.parametrize("exported", [False, True], ids=["served", "exported"])
def test_objects_text_is_only_text(browser, tmp_path, exported):
    with served(tmp_path, hostile()) as ui:
        path = tmp_path / "page.html"
        if exported:
            assert berth("ui", "-f", tmp_path / "cluster.json", "--export", path).returncode == 0
            assert "s3cret" not in path.read_text()
            assert str(tmp_path) not in path.read_text()
        page = browser.open(path.as_uri() if exported else f"{ui.url}/").settle()
        assert page.texts(".group h3") == [SHOWN, "No pool"]
        assert f"pool={SHOWN}" in page.click("button.cell").texts(".panel .tags li")
        assert f"default/{NAME}-2" in page.text(".panel")
        if not exported:
            assert f"default/{NAME}-0" in page.click(".panel a", "Drain it").text()
        for name in ("Pending", "Teams", "Risks"):
            assert SHOWN in page.click("nav a", name).text()
            assert page.run("return [window.ran ?? 0, document.images.length, document.scripts.length]") == [0, 0, 2]
        if exported:
            assert "needs Berth running" in page.click("nav a", "What if").text()
            assert page.run("return performance.getEntriesByType('resource').length") == 0


def test_it_follows_a_cluster_with_the_leaders_configuration_and_only_reads(browser, box, proxy, tmp_path):
    box.api.create_all([build.node("ours", labels={"pool": "berth"}), build.node("theirs", cpu=8)])
    daemon = Service(box, "--node-selector=pool=berth")
    daemon.wait_for_log("Became the leader")
    slow = proxy.when("GET", "/pods").hold()
    with served(tmp_path, "--kubeconfig", proxy.kubeconfig) as ui:
        page = browser.open(f"{ui.url}/#/pending")
        page.wait_for("Reading the cluster")
        slow.release()
        proxy.heal()
        page.wait_for("No pod is pending")
        box.api.create(build.pod("big", cpu=6))
        page.wait_for("0 of 2 nodes can take it")  # Without the leader's selector, one could.
        page.wait_for("Live", ".source")
        box.api.create(build.pod("typo", schedulerName="breth"))
        page.wait_for("✕ No Berth leader serves schedulerName breth 1", ".causes")
        box.api.delete("Pod", "typo", grace_seconds=0)

        page.click("nav a", "Room").find(".search").send_keys("ou")
        box.api.create(build.pod("small", cpu=1))
        page.until(lambda: page.cells() == {"ours": "CPU 1 of 4 (25%)"}, "the new pod")
        assert page.find(".search:focus").get_property("value") == "ou"
        assert "Lose their place 1" in page.click("button.cell").click(".panel a", "Drain it").text()

        (path := tmp_path / "page.html").write_text(berth("ui", "--kubeconfig", box.kubeconfig, "--export", "-").stdout)

        proxy.when("GET").answer(503)
        proxy.cut_watches()
        page.wait_for("The API server is not answering")
        assert page.click("nav a", "Teams").texts(".notice") == page.texts(".banner .notice")
        assert "There are no teams" in page.text()
        proxy.heal()
        page.wait_for("Live", ".source")
    assert "0 of 2 nodes can take it" in browser.open(f"{path.as_uri()}#/pending").settle().text()
    posted = {each.path.rpartition("/")[2] for each in proxy.seen() if each.method != "GET"}
    assert posted == {"selfsubjectaccessreviews"}

"""Who may ask the page's server, and what a slow question costs the others."""

import http.client
import json
from contextlib import closing
from urllib.parse import urlsplit

import psutil
import pytest

from scheduler.cli.main import main
from scheduler.sandbox import wait_until
from scheduler.ui.questions import QUESTIONS
from tests import builders as build
from tests.ui.browser import served

SLOW_RULE = """
import time

from predicates import node_filter


@node_filter(want=lambda pod: pod.name, reason="node(s) took their time")
def Slow(name, node):
    time.sleep(25)
    return True
"""
PROFILE = build.CONFIG_HEADER | {
    "profiles": [{"schedulerName": "berth", "plugins": {"multiPoint": {"enabled": [{"name": "Slow"}]}}}],
}


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ui")
    (folder / "slow.py").write_text(SLOW_RULE)
    (folder / "config.json").write_text(json.dumps(PROFILE))
    objects = [build.node("n1"), build.node("n2"), build.pod("web", on="n1")]
    with served(folder, objects, "--plugins-dir", folder, "--config", folder / "config.json") as process:
        yield process


def send(ui, path, method="GET", headers=None, root=None):
    address = urlsplit(ui.url)
    connection = http.client.HTTPConnection(address.netloc, timeout=20)
    connection.request(method, (address.path if root is None else root) + path, headers=headers or {})
    return closing(connection)


def status(ui, *request, **options):
    with send(ui, *request, **options) as connection, connection.getresponse() as reply:
        return reply.status


@pytest.mark.parametrize("path", ["/", "/api/nodes"])
def test_only_a_loopback_host_is_answered(ui, path):
    expected = dict.fromkeys(["localhost:1", "LOCALHOST", "127.0.0.1:10280", "[::1]:80"], 200)
    expected |= dict.fromkeys(["example.com", "localhost.example.com", "127.0.0.1.example.com:80", "[", ""], 403)
    assert {host: status(ui, path, headers={"Host": host}) for host in expected} == expected


@pytest.mark.parametrize("path", ["/", "/absent", *(f"/api/{name}" for name in ("status", "what-if", *QUESTIONS))])
def test_every_route_needs_the_printed_secret(ui, path):
    secret = urlsplit(ui.url).path
    wrong = ["", secret[:-1], secret[:-1] + "x", f"{secret}0", "/%C3%A9%FF"]
    assert [status(ui, path, root=root) for root in wrong] == [403] * len(wrong)


def test_each_start_has_a_secret_of_its_own(ui, tmp_path):
    with served(tmp_path, [build.node("n1")]) as other:
        assert (status(other, "/"), status(other, "/", root=urlsplit(ui.url).path)) == (200, 403)


def test_another_site_may_link_to_it_but_not_ask_it(ui):
    assert [status(ui, path, headers={"Sec-Fetch-Site": "cross-site"}) for path in ("/", "/api/nodes")] == [200, 403]
    assert status(ui, "/api/nodes", "POST") == 405


@pytest.mark.parametrize("query", ["node?name=n3", "explain", "what-if?add=n1", "what-if?add=n1=999999"])
def test_a_bad_question_is_refused(ui, query):
    assert status(ui, f"/api/{query}") == 400


def test_a_slow_what_if_delays_nothing_and_ends_when_nobody_waits(ui):
    with send(ui, "/api/what-if?drain=n1"):
        (child,) = wait_until(psutil.Process(ui.pid).children, "the simulation")
        assert status(ui, "/api/nodes") == 200
        assert child.status() != psutil.STATUS_ZOMBIE
    wait_until(lambda: not child.is_running(), "the simulation to be stopped", timeout=15)


def test_the_process_that_forks_has_one_thread(box, tmp_path):
    """Host names, for the API server and for the page, are what would start more."""
    box.api.create(build.node("n1"))
    config = json.loads(box.kubeconfig.read_text())
    config["clusters"][0]["cluster"] |= {"server": f"https://localhost:{box.port}", "tls-server-name": "127.0.0.1"}
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    with served(tmp_path, "--kubeconfig", tmp_path / "kubeconfig", "--listen-address=localhost:0") as ui:
        wait_until(lambda: "Synced 1 nodes" in (tmp_path / "ui.log").read_text(), "the page to have the cluster")
        assert [status(ui, f"/api/{query}") for query in ("nodes", "what-if?drain=n1")] == [200, 200]
        assert psutil.Process(ui.pid).num_threads() == 1


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--listen-address=:0"], "every interface is not loopback"),
        (["--export", "cluster.json"], "is one of the input files"),
        (["-f", ".", "--export", "./cluster.json"], "is one of the input files"),
        (["--export", "absent/page.html"], "cannot write absent/page.html"),
    ],
)
def test_wrong_flags(flags, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("logging.root.handlers", [])
    (tmp_path / "cluster.json").write_text(content := json.dumps(build.node("n1")))
    assert main(["ui", *([] if "-f" in flags else ["-f", "cluster.json"]), *flags]) == 2
    assert words in capsys.readouterr().err
    assert (tmp_path / "cluster.json").read_text() == content

"""Credentials that involve a person or an issuer: exec plugins and OIDC."""

import asyncio
import base64
import json
import os
import pty
import subprocess
import time

import psutil
import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer

from scheduler.errors import InputError
from scheduler.kube.credentials import connect
from scheduler.sandbox import wait_until
from tests import builders as build
from tests.kube.kubeconfigs import config_for, issue, plugin, runs, write_config
from tests.live import BERTH

# The library's way of calling the issuer is deprecated in aiohttp.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.mark.parametrize(("mode", "interactive"), [("Always", True), ("IfAvailable", True), ("Never", False)])
def test_a_plugin_talks_to_the_person_at_the_terminal(box, tmp_path, mode, interactive):
    script = 'echo "$KUBERNETES_EXEC_INFO" >> "$0.runs"; echo Log in >&2; cat > "$0.typed"; cat "$0.reply"'
    user = plugin(tmp_path, script)
    user["exec"]["interactiveMode"] = mode
    issue(tmp_path, token=box.token)
    box.api.create(build.node("n1"))
    ours, theirs = pty.openpty()
    os.write(ours, b"123456\n\x04")
    command = [*BERTH, "audit", "--kubeconfig", config_for(box, tmp_path, user)]
    result = subprocess.run(command, stdin=theirs, capture_output=True, text=True, timeout=60, check=False)
    os.close(ours)
    os.close(theirs)
    assert (result.returncode, "Log in" in result.stderr) == (0, True), result.stderr
    assert [run["spec"]["interactive"] for run in runs(tmp_path)] == [interactive]
    assert (tmp_path / "plugin.typed").read_text() == ("123456\n" if interactive else "")


async def test_a_plugin_that_needs_a_terminal_says_so(tmp_path):
    user = plugin(tmp_path)
    user["exec"]["interactiveMode"] = "Always"
    with pytest.raises(InputError, match="needs a terminal"):
        await connect(write_config(tmp_path / "config", user=user), None, None)


@pytest.mark.parametrize("command", ["run", "extender"])
def test_a_service_stops_while_a_plugin_waits_for_a_login(box, tmp_path, command):
    path = config_for(box, tmp_path, plugin(tmp_path, 'echo "Log in, $$." >&2; sleep 100'))
    process = box.spawn([*BERTH, command, "--kubeconfig", path, "--listen-address=127.0.0.1:0"], "berth")
    wait_until(lambda: process.check_running() or "Log in" in process.log(), "the plugin's prompt")
    assert process.stop(20) == 0
    pid = int(process.log().partition("Log in, ")[2].partition(".")[0])
    wait_until(lambda: not psutil.pid_exists(pid), "the plugin to be gone")


async def test_a_slow_plugin_holds_nobody_up_and_outlives_an_impatient_caller(tmp_path):
    issue(tmp_path, token="old")
    connection = await connect(write_config(tmp_path / "config", user=plugin(tmp_path)), None, None)
    old = await connection.credentials()
    os.mkfifo(tmp_path / "plugin.gate")
    plugin(tmp_path, 'echo "$KUBERNETES_EXEC_INFO" >> "$0.runs"; cat "$0.gate" "$0.reply"')
    issue(tmp_path, token="new")
    connection._reload_at = 0  # As shortly before the token expires.
    assert await connection.credentials() is old
    connection.reject(old)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(connection.credentials(), 0.05)
    await asyncio.to_thread((tmp_path / "plugin.gate").write_text, "")
    assert (await connection.credentials()).headers == (("Authorization", "Bearer new"),)
    assert len(runs(tmp_path)) == 2


async def test_a_client_certificate_switches_the_plugin_off(box, tmp_path):
    pair = {"client-certificate": str(box.ca_file), "client-key": str(box.ca_file.with_suffix(".key"))}
    connection = await connect(config_for(box, tmp_path, plugin(tmp_path, "exit 1") | pair), None, None)
    assert (await connection.credentials()).headers == ()


def id_token(lifetime):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": int(time.time() + lifetime)}).encode())
    return f"head.{claims.decode().rstrip('=')}.signature"


@pytest.fixture
async def issuer():
    """Each refresh token works once, and each id token is already due for another refresh."""
    issued = ["refresh-0"]

    async def discover(request):
        return web.json_response({"token_endpoint": str(request.url.with_path("/token"))})

    async def refresh(request):
        if (await request.post())["refresh_token"] != issued[-1]:
            raise web.HTTPBadRequest
        issued.append(f"refresh-{len(issued)}")
        return web.json_response({"id_token": id_token(len(issued)), "refresh_token": issued[-1]})

    app = web.Application()
    app.add_routes([web.get("/.well-known/openid-configuration", discover), web.post("/token", refresh)])
    async with TestServer(app, host="127.0.0.1") as server:
        config = {"client-id": "c", "client-secret": "s", "idp-issuer-url": str(server.make_url("/"))}
        yield {
            "auth-provider": {"name": "oidc", "config": config | {"id-token": id_token(-9), "refresh-token": issued[0]}}
        }


async def test_refreshed_tokens_are_saved_and_shared(tmp_path, issuer):
    real, link = tmp_path / "real", tmp_path / "link"
    write_config(real, user=issuer)
    real.write_text(real.read_text()[:-1] + ', "preferences": {"since": 2020-01-01T00:00:00Z, "who": "é"}}')
    real.chmod(0o640)
    link.symlink_to(real)
    first, _ = await asyncio.gather(*(connect(str(link), None, None) for _ in range(2)))
    await connect(str(link), None, None)
    await first.load()
    saved = yaml.safe_load(real.read_bytes())
    tokens = saved["users"][0]["user"]["auth-provider"]["config"]
    assert tokens["refresh-token"] == "refresh-4"
    assert (await first.credentials()).headers == (("Authorization", f"Bearer {tokens['id-token']}"),)
    assert saved["preferences"] == {"since": "2020-01-01T00:00:00Z", "who": "é"}
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o640)
    assert {path.name for path in tmp_path.iterdir()} == {"real", "link"}


async def test_tokens_that_cannot_be_saved_are_still_used(tmp_path, issuer, caplog):
    connection = await connect(write_config(tmp_path / "config", user=issuer), None, None)
    (tmp_path / "config").unlink()
    for _ in range(2):
        await connection.load()
    assert caplog.text.count("Cannot save the refreshed tokens") == 2

"""Run a kubeconfig's credential plugin.

kubernetes_asyncio's runner hides stderr, leaves the process behind when cancelled and passes no cluster information.
"""

import asyncio
import contextlib
import os
import signal
from datetime import UTC, datetime
from subprocess import DEVNULL, PIPE
from typing import Any

import orjson
from attrs import frozen

from scheduler.errors import InputError


@frozen(repr=False)
class Issued:
    token: str
    certificate: bytes
    key: bytes
    lifetime_seconds: float


def is_interactive(plugin: dict[str, Any]) -> bool:
    return plugin.get("interactiveMode") != "Never" and os.isatty(0)


async def run_plugin(plugin: dict[str, Any], cluster: dict[str, Any]) -> Issued:
    """`cluster` is the ExecCredential's `spec.cluster`, passed on if the plugin asks for it."""
    try:
        command, version = str(plugin["command"]), str(plugin["apiVersion"])
        arguments = [str(argument) for argument in plugin.get("args") or ()]
        environment = {str(item["name"]): str(item["value"]) for item in plugin.get("env") or ()}
    except (KeyError, TypeError):
        raise InputError("exec needs a command and an apiVersion, and each env entry a name and a value") from None
    interactive = is_interactive(plugin)
    if plugin.get("interactiveMode") == "Always" and not interactive:
        raise InputError(f"exec plugin {command} needs a terminal (interactiveMode: Always), and stdin is not one")
    spec = {"interactive": interactive} | ({"cluster": cluster} if plugin.get("provideClusterInfo") else {})
    request = {"apiVersion": version, "kind": "ExecCredential", "spec": spec}
    environment["KUBERNETES_EXEC_INFO"] = orjson.dumps(request).decode()
    try:
        output = await _run(command, arguments, environment, interactive=interactive)
    except OSError as error:
        hint = " ".join(str(plugin.get("installHint") or "").split())
        raise InputError(f"cannot run exec plugin {command}: {error.strerror}" + (hint and f"; {hint}")) from error
    try:
        return _parse(orjson.loads(output), version)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            f"exec plugin {command} did not print a {version} ExecCredential with a token, or a certificate and key"
        ) from None


async def _run(command: str, arguments: list[str], environment: dict[str, str], *, interactive: bool) -> bytes:
    """As in client-go it has our stderr and no time limit, since it may be waiting for someone to log in."""
    process = await asyncio.create_subprocess_exec(
        command,
        *arguments,
        env=os.environ | environment,
        stdin=None if interactive else DEVNULL,
        stdout=PIPE,
        start_new_session=not interactive,  # Only our own process group may read the terminal.
    )
    try:
        output, _ = await process.communicate()
    except BaseException:
        # Plugins are often scripts, whose children would keep the pipe open.
        with contextlib.suppress(ProcessLookupError):
            (os.kill if interactive else os.killpg)(process.pid, signal.SIGKILL)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.communicate(), 1)
        raise
    if process.returncode:
        raise InputError(f"exec plugin {command} exited with {process.returncode}")
    return output


def _parse(reply: Any, version: str) -> Issued:
    status = reply["status"]
    token = (status.get("token") or "").strip()
    certificate, key = ((status.get(name) or "").encode() for name in ("clientCertificateData", "clientKeyData"))
    if reply["apiVersion"] != version or not (token or certificate) or bool(certificate) != bool(key):
        raise ValueError
    expiry = status.get("expirationTimestamp")
    lifetime = (datetime.fromisoformat(expiry) - datetime.now(UTC)).total_seconds() if expiry else float("inf")
    return Issued(token, certificate, key, lifetime)

"""Run a kubeconfig's credential plugin.

kubernetes_asyncio's runner has no timeout, leaves the process behind when cancelled and passes no cluster information.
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

TIMEOUT_SECONDS = 30.0


@frozen(repr=False)
class Issued:
    token: str
    certificate: bytes
    key: bytes
    lifetime_seconds: float


async def run_plugin(plugin: dict[str, Any], cluster: dict[str, Any]) -> Issued:
    """`cluster` is the ExecCredential's `spec.cluster`, passed on if the plugin asks for it."""
    try:
        command, version = str(plugin["command"]), str(plugin["apiVersion"])
        arguments = [str(argument) for argument in plugin.get("args") or ()]
        environment = {str(item["name"]): str(item["value"]) for item in plugin.get("env") or ()}
    except (KeyError, TypeError):
        raise InputError("exec needs a command and an apiVersion, and each env entry a name and a value") from None
    if plugin.get("interactiveMode") == "Always":
        raise InputError(f"exec plugin {command} needs a terminal (interactiveMode: Always), and Berth gives it none")
    spec = {"interactive": False} | ({"cluster": cluster} if plugin.get("provideClusterInfo") else {})
    request = {"apiVersion": version, "kind": "ExecCredential", "spec": spec}
    environment["KUBERNETES_EXEC_INFO"] = orjson.dumps(request).decode()
    try:
        output = await _run(command, arguments, environment)
    except TimeoutError:
        raise InputError(f"exec plugin {command} did not finish in {TIMEOUT_SECONDS:g}s") from None
    except OSError as error:
        hint = " ".join(str(plugin.get("installHint") or "").split())
        raise InputError(f"cannot run exec plugin {command}: {error.strerror}" + (hint and f"; {hint}")) from error
    try:
        return _parse(orjson.loads(output), version)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            f"exec plugin {command} did not print a {version} ExecCredential with a token, or a certificate and key"
        ) from None


async def _run(command: str, arguments: list[str], environment: dict[str, str]) -> bytes:
    process = await asyncio.create_subprocess_exec(
        command,
        *arguments,
        env=os.environ | environment,
        stdin=DEVNULL,
        stdout=PIPE,
        stderr=PIPE,
        start_new_session=True,
    )
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            output, complaint = await process.communicate()
    except BaseException:
        # Plugins are often scripts, whose children would keep the pipes open.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.communicate(), 1)
        raise
    if process.returncode:
        last_line = complaint.decode(errors="replace").strip().rpartition("\n")[2][:300]
        raise InputError(f"exec plugin {command} exited with {process.returncode}" + (last_line and f": {last_line}"))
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

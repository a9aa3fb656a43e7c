"""Kubernetes' programs, fetched from conda-forge on first use and cached per user."""

import asyncio
import fcntl
import logging
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scheduler.errors import InputError
from scheduler.sandbox.waiting import SandboxError

log = logging.getLogger(__name__)

DEFAULT_VERSION = "1.34.3"


def kubernetes_version() -> str:
    version = os.environ.get("BERTH_KUBERNETES_VERSION") or DEFAULT_VERSION
    if not re.fullmatch(r"\d+\.\d+(\.\d+)?", version):
        raise InputError(f"BERTH_KUBERNETES_VERSION is {version!r}; give a version such as {DEFAULT_VERSION}")
    return version


def tool(name: str, version: str | None = None) -> Path:
    """The path of etcd, kube-apiserver, kube-controller-manager, kube-scheduler, kubectl, helm, firefox or geckodriver.

    KUBEBUILDER_ASSETS is looked at first. It usually holds only etcd, kube-apiserver and kubectl,
    so whatever it lacks still comes from the cache.
    """
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        if not Path(assets).is_dir():
            raise InputError(f"KUBEBUILDER_ASSETS is {assets!r}, which is not a directory; correct it or unset it")
        if (path := Path(assets, name)).is_file():
            return path.absolute()
    version = version or kubernetes_version()
    match name:
        case "etcd" | "kube-apiserver" | "kube-controller-manager" | "kube-scheduler":
            prefix = _installed(f"server-{version}", [f"kubernetes-server {version}.*", "etcd"])
        case "kubectl":
            minor = ".".join(version.split(".")[:2])
            prefix = _installed(f"client-{minor}", [f"kubernetes-client {minor}.*"])
        case "helm":
            prefix = _installed("helm", ["kubernetes-helm"])
        case "firefox" | "geckodriver":
            libraries = ["gtk3", "alsa-lib", "dbus", "xorg-libxtst", "fonts-conda-forge"]
            prefix = _installed("browser", ["firefox", "geckodriver", *libraries])
        case _:
            raise InputError(f"the sandbox has no program called {name!r}")
    return prefix / "bin" / name


def _installed(name: str, specs: list[str]) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "berth"
    prefix = cache / name
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                log.info("fetching %s into %s", " and ".join(specs), prefix)
                shutil.rmtree(prefix, ignore_errors=True)  # What an interrupted install left.
                with ThreadPoolExecutor(1) as thread:  # The caller may be inside an event loop already.
                    thread.submit(asyncio.run, _install(specs, prefix)).result()
                complete.touch()
    except OSError as error:
        raise SandboxError(f"cannot write the cache {cache}: {error.strerror}; set XDG_CACHE_HOME") from error
    return prefix


async def _install(specs: list[str], prefix: Path) -> None:
    try:
        from rattler import VirtualPackage, install, solve
    except ImportError as error:
        raise SandboxError(
            "the sandbox needs py-rattler to fetch Kubernetes; run pip install 'berth-scheduler[sandbox]', "
            "or set KUBEBUILDER_ASSETS to a directory that holds the programs"
        ) from error
    try:
        records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
        await install(records, prefix, show_progress=False)
    except Exception as error:  # py-rattler's exceptions share no base class.
        cause = " ".join(str(error).split())
        raise SandboxError(f"cannot fetch {' and '.join(specs)} from conda-forge: {cause}") from error

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from scheduler.errors import InputError
from scheduler.sandbox import Sandbox, SandboxError, binaries, tool


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)


def test_kubebuilder_assets_come_first(monkeypatch, tmp_path):
    (tmp_path / "etcd").touch()
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    assert tool("etcd") == tmp_path / "etcd"


@pytest.mark.parametrize("variable", ["KUBEBUILDER_ASSETS", "BERTH_KUBERNETES_VERSION"])
def test_a_wrong_variable_is_named(monkeypatch, variable):
    monkeypatch.setenv(variable, "nonsense")
    with pytest.raises(InputError, match=f"{variable} is 'nonsense'"):
        tool("etcd")


def test_without_py_rattler_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(SandboxError, match=r"pip install 'berth-scheduler\[sandbox\]'"):
        tool("etcd")


def test_concurrent_first_uses_install_once(monkeypatch):
    installs = []

    async def install(specs, prefix):
        installs.append(specs)
        prefix.mkdir()

    monkeypatch.setattr(binaries, "_install", install)
    with ThreadPoolExecutor(8) as pool:
        paths = set(pool.map(tool, ["helm"] * 8))
    assert (len(paths), installs) == (1, [["kubernetes-helm"]])


def test_a_program_that_dies_at_start_is_quoted(monkeypatch, tmp_path):
    for name, script in {"etcd": "echo disk full; exit 3", "kube-apiserver": "exec sleep 60"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    with pytest.raises(SandboxError, match=r"etcd.* exited with status 3: disk full"), Sandbox():
        pass

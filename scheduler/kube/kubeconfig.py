"""Find the cluster and the user as kubectl does. No message here may quote a credential."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import yaml
from attrs import frozen

from scheduler.errors import InputError
from scheduler.kube.routing import parse_url

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_SECTIONS = {"clusters": "cluster", "contexts": "context", "users": "user"}
_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_TYPES: dict[str, type] = {
    **dict.fromkeys(_FILE_KEYS, str),
    **dict.fromkeys(("certificate-authority-data", "client-certificate-data", "client-key-data", "token"), str),
    **dict.fromkeys(("server", "proxy-url", "tls-server-name", "cluster", "user", "namespace", "as", "as-uid"), str),
    **dict.fromkeys(("exec", "auth-provider", "as-user-extra"), dict),
    "as-groups": list,
    **dict.fromkeys(("insecure-skip-tls-verify", "disable-compression"), bool),
}
_TYPE_NAMES = {str: "a string", dict: "a mapping", list: "a list", bool: "true or false"}


_OIDC_TOKENS = ("id-token", "refresh-token")
_FILE = "(file)"  # Where an entry came from, under a key that no kubeconfig has.


class _Loader(yaml.CSafeLoader):
    """As in Go, tabs may indent JSON, and a date stays text."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


@frozen
class ProviderEntry:
    """Where a user's OIDC tokens are kept."""

    file: Path
    user: str

    def read(self) -> dict[str, Any]:
        """Empty if they are no longer there."""
        try:
            kept = self._within(_read(self.file))
        except InputError:
            return {}
        return {key: kept[key] for key in _OIDC_TOKENS if key in kept}

    def write(self, tokens: dict[str, Any]) -> None:
        """Replace the file in one step, so that a failure cannot damage it. Raises InputError."""
        config, file = _read(self.file), self.file.resolve()
        self._within(config).update({key: tokens[key] for key in _OIDC_TOKENS})
        try:
            file.open("r+").close()  # A file that was made read-only is not to be replaced either.
            with tempfile.TemporaryDirectory(dir=file.parent) as folder:
                fresh = Path(folder, file.name)
                fresh.write_bytes(yaml.safe_dump(config, sort_keys=False, encoding="utf-8", allow_unicode=True))
                shutil.copymode(file, fresh)
                fresh.replace(file)
        except OSError as error:
            raise InputError(f"cannot write kubeconfig {self.file}: {error.strerror}") from error

    def _within(self, config: dict[str, Any]) -> dict[str, Any]:
        try:
            entry = next(item for item in config["users"] if str(item["name"]) == self.user)
            if isinstance(kept := entry["user"]["auth-provider"]["config"], dict):
                return kept
        except (StopIteration, KeyError, TypeError):
            pass
        raise InputError(f"kubeconfig {self.file} no longer has the auth-provider of user {self.user!r}")


@frozen(repr=False)
class Target:
    """A kubeconfig's cluster and user entries, with absolute paths and without empty fields."""

    cluster: dict[str, Any]
    user: dict[str, Any]
    namespace: str
    origin: str
    provider_entry: ProviderEntry | None = None


def find_target(kubeconfig: str | None, context: str | None, master: str | None) -> Target:
    """Try the flag, then $KUBECONFIG or else ~/.kube/config, then the pod's service account."""
    if master:
        parse_url(master, "--master", "https")  # Here, or the fault would be laid to the kubeconfig.
    override = {"server": master} if master else {}
    listed = [kubeconfig] if kubeconfig else os.environ.get("KUBECONFIG", "").split(os.pathsep)
    wanted = [os.path.expanduser(name) for name in listed if name] or [os.path.expanduser("~/.kube/config")]
    files = [Path(name) for name in wanted if kubeconfig or os.path.exists(name)]
    origin = f"kubeconfig {os.pathsep.join(map(str, files))}"
    current, entries = _merge(files)

    if chosen := context or current:
        if not files:
            raise InputError(f"--context {chosen!r} needs a kubeconfig, and there is none at {', '.join(wanted)}")
        names = _entry(entries, "context", chosen, origin)
        cluster = _entry(entries, "cluster", names.get("cluster", ""), origin)
        user = _entry(entries, "user", names["user"], origin) if "user" in names else {}
        provider = user.get("auth-provider", {})
        refreshes = provider.get("name") == "oidc" and isinstance(provider.get("config"), dict)
        kept = ProviderEntry(user[_FILE], names["user"]) if refreshes else None
        return Target(cluster | override, user, names.get("namespace") or _own_namespace(), origin, kept)
    if not kubeconfig and in_cluster():
        return own_target(override)
    if master:
        return Target(override, {}, "default", "--master")
    if files:
        raise InputError(f"{origin} has no current-context; set one or pass --context")
    raise InputError(f"no kubeconfig at {', '.join(wanted)}, and not running in a cluster; pass --kubeconfig")


def own_target(override: dict[str, str]) -> Target:
    """The cluster that this pod runs in, as its service account."""
    user = {"tokenFile": str(SERVICE_ACCOUNT / "token")}
    return Target(_own_cluster() | override, user, _own_namespace(), "in-cluster configuration")


def in_cluster() -> bool:
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST"))


def _own_cluster() -> dict[str, Any]:
    """kubernetes_asyncio's loader would add its 800 modules to every start in a cluster."""
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT") or "443"
    if missing := [name for name in ("token", "ca.crt") if not os.path.exists(SERVICE_ACCOUNT / name)]:
        raise InputError(
            f"cannot use the service account in {SERVICE_ACCOUNT}: it has no {missing[0]}; "
            "mount its token or pass --kubeconfig"
        )
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return {"server": server, "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt")}


def _own_namespace() -> str:
    if not in_cluster():
        return "default"
    try:
        return os.environ.get("POD_NAMESPACE") or (SERVICE_ACCOUNT / "namespace").read_text().strip() or "default"
    except OSError:
        return "default"


def _merge(files: list[Path]) -> tuple[str, dict[tuple[str, str], dict[str, Any]]]:
    """The first file to set a value wins. kubernetes_asyncio's merger lets the last current-context win."""
    current = ""
    entries: dict[tuple[str, str], dict[str, Any]] = {}
    for file in files:
        config = _read(file)
        current = current or str(config.get("current-context") or "")
        for section, kind in _SECTIONS.items():
            items = config.get(section) or []
            if not isinstance(items, list) or not all(_is_entry(item, kind) for item in items):
                raise InputError(f"kubeconfig {file}: {section} must be a list of entries with a name and a {kind}")
            for item in items:
                entries.setdefault((kind, str(item["name"])), _resolve_paths(item.get(kind) or {}, file))
    return current, entries


def _is_entry(item: object, kind: str) -> bool:
    return isinstance(item, dict) and "name" in item and isinstance(item.get(kind) or {}, dict)


def _read(file: Path) -> dict[str, Any]:
    try:
        config = yaml.load(file.read_bytes(), _Loader) or {}
    except OSError as error:
        raise InputError(f"cannot read kubeconfig {file}: {error.strerror}") from error
    except (yaml.YAMLError, ValueError) as error:
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        raise InputError(
            f"kubeconfig {file} is not valid YAML" + (f" (line {mark.line + 1})" if mark else "")
        ) from None
    if not isinstance(config, dict):
        raise InputError(f"kubeconfig {file} must be a mapping with clusters, contexts and users")
    return config


def _resolve_paths(entry: dict[str, Any], file: Path) -> dict[str, Any]:
    """A path is relative to the file that names it."""
    folder = file.absolute().parent
    entry = {key: value for key, value in entry.items() if value not in (None, "")} | {_FILE: file.absolute()}
    for key in _FILE_KEYS:
        if isinstance(entry.get(key), str):
            entry[key] = str(folder / entry[key])
    plugin = entry.get("exec")
    if isinstance(plugin, dict) and os.sep in str(plugin.get("command")):
        entry["exec"] = plugin | {"command": str(folder / str(plugin["command"]))}
    return entry


def _entry(entries: dict[tuple[str, str], dict[str, Any]], kind: str, name: str, origin: str) -> dict[str, Any]:
    if (entry := entries.get((kind, name))) is None:
        known = ", ".join(sorted(repr(other) for its_kind, other in entries if its_kind == kind)) or "none"
        raise InputError(f"{origin} has no {kind} {name!r}; it has {known}")
    for key, value in entry.items():
        if not isinstance(value, _TYPES.get(key, object)):
            raise InputError(f"{origin}: {key} of {kind} {name!r} must be {_TYPE_NAMES[_TYPES[key]]}")
    return entry

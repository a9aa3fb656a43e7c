"""Files and folders to checked objects."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from attrs import define, field, frozen

from scheduler.documents.checks import Invalid, check_as_newer, fail, near_miss, show
from scheduler.documents.reading import SUFFIXES, StrPath, file_error, path_name, read_documents
from scheduler.documents.text import printable
from scheduler.errors import InputError
from scheduler.manifests import device_checks
from scheduler.manifests.collector import collector_paused
from scheduler.manifests.controllers import CONTROLLERS
from scheduler.manifests.jobs import job_run_again
from scheduler.manifests.kinds import KINDS, USUAL_KINDS, api_group
from scheduler.manifests.objects import (
    Key,
    Object,
    describe,
    is_stored,
    keep_replicas,
    key_of,
    kind_of,
    made_up_suffix,
    with_fields,
)
from scheduler.manifests.unjudged import Unjudged, doubt_about_unread

log = logging.getLogger(__name__)

_LONGEST_NAME = 253
_KIND = re.compile(r"[A-Za-z][A-Za-z0-9-]*")
_API_VERSION = re.compile(r"([a-z0-9.-]+/)?[A-Za-z0-9.-]*")


@frozen
class Newer:
    """A value or a field that Berth does not know, in an object that is otherwise sound."""

    problem: str
    refusal: InputError | None  # For a new object, in case its server turns out to be one that Berth knows.


@define
class Files:
    may_be_newer: bool = field(default=False, kw_only=True)  # Whether new objects may be for a later Kubernetes.
    newer: dict[Key, Newer] = field(factory=dict, kw_only=True)
    objects: list[Object] = field(factory=list)  # Those that matter to scheduling, in order.
    replaced: dict[Key, Object] = field(factory=dict)  # The first version of each workload that is given again.
    skipped: list[str] = field(factory=list)  # What a dump has that may make pods or hold them back, and is not read.
    unjudged: list[Unjudged] = field(factory=list)  # The new objects of such kinds.
    unread_quotas: dict[str, str] = field(factory=dict)  # The names of a dump's quotas of that sort, by namespace.
    empty: list[str] = field(factory=list)  # The paths with no Kubernetes object or list of any kind.
    # The new objects, less those of a cluster that was written by hand. None if no file is a release.
    release: set[Key] | None = None


@define
class _Kinds:
    """Those that one file has, whether Berth reads them or not."""

    new: set[str] = field(factory=set)
    stored: set[str] = field(factory=set)
    has_list: bool = False


def read_files(
    paths: Iterable[StrPath], namespace: str | None = None, *, allow_none: bool = False, may_be_newer: bool = False
) -> Files:
    """Of two objects with one name, the later is kept. `namespace` is for those that name none.

    With `allow_none`, files may hold nothing that scheduling uses, as a release of one ConfigMap does.
    """
    paths, files = list(paths), Files(may_be_newer=may_be_newer)
    objects: dict[Key, Object] = {}
    serials = count()
    with collector_paused():
        for obj, newer, is_released in (each for path in paths for each in _read_path(path, files)):
            if namespace and not obj["metadata"].get("namespace") and KINDS[kind_of(obj)].namespaced:
                obj = with_fields(obj, "metadata", namespace=namespace)
            while not obj["metadata"].get("name"):
                name = obj["metadata"]["generateName"] + made_up_suffix(str(next(serials)))
                if key_of(named := with_fields(obj, "metadata", name=name)) not in objects:
                    obj = named
            key = key_of(obj)
            if key in objects and key[:2] in CONTROLLERS:
                files.replaced.setdefault(key, objects[key])
                obj = job_run_again(obj, objects[key]) or keep_replicas(obj, objects[key])
            objects[key] = obj
            if newer:
                files.newer[key] = newer
            elif files.newer:
                files.newer.pop(key, None)
            if is_released and files.release is not None:
                files.release.add(key)
    if not objects and not allow_none:
        names = ", ".join(map(path_name, paths))
        raise InputError(printable(f"{names}: found no pods, nodes, workloads or other objects that scheduling uses"))
    # A dump has a cluster's CronJobs only because it has everything, and they do not all run at once.
    is_dump = any(obj["kind"] == "Pod" and is_stored(obj) for obj in objects.values())
    for key, obj in objects.items():
        if is_dump and key[:2] == ("batch", "CronJob") and is_stored(obj):
            files.skipped.append(describe(obj))
        else:
            files.objects.append(obj)
    return files


def _read_path(path: StrPath, files: Files) -> Iterator[tuple[Object, Newer | None, bool]]:
    """Each object, what Berth does not know of it, and whether it is part of a release.

    A file that has a Node, and nothing that comes from a server, is a cluster that was written by hand.
    """
    found = False
    for file in _files(path):
        kinds = _Kinds()
        objects = list(_read_file(file, files, kinds))
        found |= bool(kinds.stored or kinds.new or kinds.has_list)
        is_written_by_hand = "Node" in kinds.new and not kinds.stored
        is_release = bool(kinds.new - {"Node"}) and not is_written_by_hand
        if is_release and files.release is None:
            files.release = set()
        yield from ((obj, newer, is_release and not is_stored(obj)) for obj, newer in objects)
    if not found:
        files.empty.append(path_name(path))


def _files(path: StrPath) -> list[StrPath]:
    if path == "-" or not os.path.isdir(path):
        return [path]

    def unreadable(error: OSError) -> None:
        raise file_error(error.filename, error.strerror or str(error)) from error

    found = []
    for folder, folders, names in os.walk(path, onerror=unreadable):
        # Hidden entries hold .git, editors' copies, and a mounted ConfigMap's second view of its files.
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [os.path.join(folder, name) for name in names if name[0] != "." and name.lower().endswith(SUFFIXES)]
    return [*sorted(found)]


def _read_file(path: StrPath, files: Files, kinds: _Kinds) -> Iterator[tuple[Object, Newer | None]]:
    # A stack, so that lists may nest, and so that each raw object is freed once it has been checked.
    todo = [(f"document {number}", entry) for number, entry in enumerate(_documents(path), 1)][::-1]
    while todo:
        place, entry = todo.pop()
        newer = None
        try:
            if (items := _items(entry)) is not None:
                kinds.has_list |= isinstance(entry, dict) and "kind" in entry
                todo += [(f"{place}, item {number}", item) for number, item in enumerate(items, 1)][::-1]
                continue
            obj = _check(entry)
        except Invalid as error:
            refusal = file_error(path, f"{_name(entry) or place[:200]}: {error.lines()[0]}")
            if not (obj := _as_newer(entry)) or not (is_stored(obj) or files.may_be_newer):
                raise refusal from None
            newer = Newer(error.lines()[0], None if is_stored(obj) else refusal)
        if not (kind := entry.get("kind")):
            continue
        stored = isinstance(entry.get("metadata"), dict) and is_stored(obj or entry)
        (kinds.stored if stored else kinds.new).add(kind)
        if obj:
            yield obj, newer
        elif doubt := doubt_about_unread(entry):
            name = _name(entry) or f"a {kind[:80]}"
            if stored:
                files.skipped.append(name)
                if kind == "ElasticQuota":
                    files.unread_quotas[str(entry["metadata"].get("namespace"))] = name
            else:
                files.unjudged.append(Unjudged(name, kind, doubt))


def _documents(path: StrPath) -> list[Any]:
    """Helm and kubectl take the last value of a repeated key, and many charts repeat a label."""
    repeats: list[str] = []
    documents = read_documents(path, lambda key, line: repeats.append(f"line {line:,}: {show(key)}"))
    if repeats:
        more = f", as are {len(repeats) - 1:,} more keys" if len(repeats) > 1 else ""
        log.warning("%s", file_error(path, f"{repeats[0]} is given twice{more}; the last value counts"))
    return documents


def _as_newer(entry: Any) -> Object | None:
    """An object that was refused, if a later Kubernetes may have added all that is wrong with it."""
    try:
        return check_as_newer(_check, entry) if _items(entry) is None else None
    except Invalid:
        return None


def _items(entry: Any) -> list[Any] | None:
    """What a list holds, or None for anything else."""
    if isinstance(entry, list):
        return entry
    if not isinstance(entry, dict):
        return [] if entry is None else fail(f"must be a Kubernetes object, not {show(entry)}")
    kind = entry.get("kind", "List")
    if not isinstance(kind, str) or not kind.endswith("List") or "items" not in entry:
        return None
    items = entry["items"] or []
    if kind != "List" and kind.removesuffix("List") not in USUAL_KINDS:
        if not (isinstance(items, list) and "." in str(entry.get("apiVersion"))):
            return []
        items = [item for item in items if isinstance(item, dict)]
    if not isinstance(items, list):
        fail(f"must be a list, not {show(items)}", "items")
    if kind == "List":
        return items
    implied = {"apiVersion": entry.get("apiVersion"), "kind": kind.removesuffix("List")}
    return [implied | item if isinstance(item, dict) else item for item in items]


def _check(entry: Object) -> Object | None:
    """None for what is not ours to read, such as a ConfigMap or a chart's values."""
    name, api_version = entry.get("kind"), entry.get("apiVersion") or ""
    if name is None:
        return fail("is required", "kind") if "metadata" in entry else None
    # Skipping these as foreign would lose an object in silence.
    if not isinstance(name, str) or not _KIND.fullmatch(name):
        fail(f"must be a kind such as Pod, not {show(name)}", "kind")
    if not isinstance(api_version, str) or not _API_VERSION.fullmatch(api_version):
        fail(f"must be a version such as apps/v1, not {show(api_version)}", "apiVersion")
    if api_version in device_checks.OLDER_VERSIONS and name != "DeviceTaintRule":
        device_checks.warn_of_older(api_version)
        return None
    group = api_group(api_version)
    if name not in USUAL_KINDS:
        if "items" in entry and name.lower() == "list":
            fail(f"{show(name)} is unknown; did you mean List?", "kind")
        meant = near_miss(name, tuple(USUAL_KINDS))
        if meant and ("." not in group or (group, meant) in KINDS):
            fail(f"{show(name)} is unknown; did you mean {meant}?", "kind")
        return None
    kind = KINDS.get((group, name)) if api_version else USUAL_KINDS[name]
    if kind is None:
        # Every group outside Kubernetes itself has a dot in its name.
        return None if "." in group else fail(f"must be {USUAL_KINDS[name].api_version}", "apiVersion")
    obj: Object = kind.check(entry)
    obj["apiVersion"] = api_version or kind.api_version
    if group == "resource.k8s.io":
        device_checks.check_selectors(obj)
    metadata = obj.get("metadata", {})
    if not metadata.get("name") and not metadata.get("generateName"):
        fail("is required", "metadata.name")
    for part in ("name", "generateName", "namespace"):
        given = metadata.get(part, "")
        if len(given) > _LONGEST_NAME or not given.isprintable() or " " in given or "/" in given:
            fail(f"must be at most {_LONGEST_NAME} visible characters, with no space or /", f"metadata.{part}")
    return obj


def _name(entry: Any) -> str | None:
    """How to call an object of which nothing can be trusted yet."""
    metadata = entry.get("metadata") if isinstance(entry, dict) else None
    if not isinstance(metadata, dict) or not isinstance(metadata.get("name"), str | int) or metadata["name"] == "":
        return None
    kind = entry["kind"] if isinstance(entry.get("kind"), str) else "object"
    parts = (metadata.get("namespace"), metadata["name"])
    return f"{kind[:80]} " + "/".join(str(part)[:_LONGEST_NAME] for part in parts if isinstance(part, str | int))

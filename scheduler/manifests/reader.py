"""Files and folders to checked objects."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from scheduler.documents.checks import Invalid, fail, near_miss, show
from scheduler.documents.reading import StrPath, file_error, read_documents
from scheduler.documents.text import printable
from scheduler.errors import InputError
from scheduler.manifests.collector import collector_paused
from scheduler.manifests.kinds import KINDS, USUAL_KINDS
from scheduler.manifests.objects import Key, Object, api_group, key_of, made_up_suffix, with_fields

_SUFFIXES = (".yaml", ".yml", ".json")
_LONGEST_NAME = 253
_KIND = re.compile(r"[A-Za-z][A-Za-z0-9-]*")
_API_VERSION = re.compile(r"([a-z0-9.-]+/)?[A-Za-z0-9.-]*")


def read_objects(paths: Iterable[StrPath]) -> list[Object]:
    """The objects that matter to scheduling, in order. Of two with one name, the later is kept."""
    paths = list(paths)
    objects: dict[Key, Object] = {}
    serials = count()
    with collector_paused():
        for file in (file for path in paths for file in _files(path)):
            for obj in _read_file(file):
                while not obj["metadata"].get("name"):
                    name = obj["metadata"]["generateName"] + made_up_suffix(str(next(serials)))
                    if key_of(named := with_fields(obj, "metadata", name=name)) not in objects:
                        obj = named
                objects[key_of(obj)] = obj
    if not objects:
        names = ", ".join("standard input" if path == "-" else os.fspath(path) for path in paths)
        raise InputError(printable(f"{names}: found no pods, nodes, workloads or other objects that scheduling uses"))
    return list(objects.values())


def _files(path: StrPath) -> list[StrPath]:
    if path == "-" or not os.path.isdir(path):
        return [path]

    def unreadable(error: OSError) -> None:
        raise file_error(error.filename, error.strerror or str(error)) from error

    found = []
    for folder, folders, names in os.walk(path, onerror=unreadable):
        # Hidden entries hold .git, editors' copies, and a mounted ConfigMap's second view of its files.
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [os.path.join(folder, name) for name in names if name[0] != "." and name.lower().endswith(_SUFFIXES)]
    return [*sorted(found)]


def _read_file(path: StrPath) -> Iterator[Object]:
    # A stack, so that lists may nest, and so that each raw object is freed once it has been checked.
    todo = [(f"document {number}", entry) for number, entry in enumerate(read_documents(path), 1)][::-1]
    while todo:
        place, entry = todo.pop()
        try:
            if (items := _items(entry)) is not None:
                todo += [(f"{place}, item {number}", item) for number, item in enumerate(items, 1)][::-1]
            elif obj := _check(entry):
                yield obj
        except Invalid as error:
            raise file_error(path, f"{_name(entry) or place[:200]}: {error.lines()[0]}") from None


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
        return []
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
    metadata = obj.get("metadata", {})
    if not metadata.get("name") and not metadata.get("generateName"):
        fail("is required", "metadata.name")
    for field in ("name", "generateName", "namespace"):
        given = metadata.get(field, "")
        if len(given) > _LONGEST_NAME or not given.isprintable() or " " in given or "/" in given:
            fail(f"must be at most {_LONGEST_NAME} visible characters, with no space or /", f"metadata.{field}")
    return obj


def _name(entry: Any) -> str | None:
    """How to call an object of which nothing can be trusted yet."""
    metadata = entry.get("metadata") if isinstance(entry, dict) else None
    if not isinstance(metadata, dict) or not isinstance(metadata.get("name"), str | int) or metadata["name"] == "":
        return None
    kind = entry["kind"] if isinstance(entry.get("kind"), str) else "object"
    parts = (metadata.get("namespace"), metadata["name"])
    return f"{kind[:80]} " + "/".join(str(part)[:_LONGEST_NAME] for part in parts if isinstance(part, str | int))

"""Several control planes at once."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import orjson

from scheduler.sandbox.control_plane import Sandbox


@contextmanager
def sandboxes(names: Sequence[str]) -> Iterator[dict[str, Sandbox]]:
    """Each has its controllers and the stand-in kubelet. They start side by side, since a start is mostly waiting."""
    with ExitStack() as stack:
        with ThreadPoolExecutor(len(names)) as pool:
            boxes = list(pool.map(lambda _: stack.enter_context(Sandbox(controllers=True, kubelet=True)), names))
        yield dict(zip(names, boxes, strict=True))


def write_kubeconfig(path: Path, boxes: Mapping[str, Sandbox], tokens: Mapping[str, str] | None = None) -> Path:
    """A context for each name. One with no token given is the administrator."""
    config: dict[str, list[object]] = {"clusters": [], "users": [], "contexts": []}
    for name, box in boxes.items():
        cluster = {"server": box.url, "certificate-authority": str(box.ca_file)}
        config["clusters"].append({"name": name, "cluster": cluster})
        config["users"].append({"name": name, "user": {"token": (tokens or {}).get(name, box.token)}})
        config["contexts"].append(
            {"name": name, "context": {"cluster": name, "user": name, "namespace": box.namespace}}
        )
    path.write_bytes(orjson.dumps({"apiVersion": "v1", "kind": "Config", **config}))
    return path

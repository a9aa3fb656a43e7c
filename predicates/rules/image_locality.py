"""Prefer nodes that already have the pod's images, the more so the more widely an image is spread."""

from typing import NamedTuple

import numpy as np

from predicates.model.pods import Pod
from predicates.model.releases import Since
from predicates.rule import MAX_SCORE, Rule, Sees
from predicates.snapshot.arrays import Ints, Rows
from predicates.snapshot.changes import Change
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.nodes import NodeTable

_LEAST_BYTES = 23 * 2**20
_MOST_BYTES_PER_CONTAINER = 1000 * 2**20


class Images(NamedTuple):
    names: tuple[str, ...]
    most_bytes: int  # What earns the full score.


class ImageLocality(Rule[Images]):
    reads = Change.NODE | Change.ALL_NODES
    sees = Sees.TEMPLATE

    def want(self, pod: Pod, cluster: Snapshot) -> Images:
        names = counted = pod.template.images
        if pod.template.volume_images and cluster.release >= Since.VOLUME_IMAGES_SCORE:
            names += pod.template.volume_images
            counted = names if cluster.release >= Since.VOLUME_IMAGES_RAISE_CEILING else counted
        tagged = [name if name.rfind(":") > name.rfind("/") else f"{name}:latest" for name in names]
        return Images(tuple(tagged), _MOST_BYTES_PER_CONTAINER * len(counted))

    def score(self, want: Images, cluster: Snapshot, rows: Rows) -> Ints | None:
        nodes = cluster.nodes
        if not any(nodes.image(name)[1] for name in want.names):
            return None
        return nodes.memo((self.name, want), lambda: _scores(want, nodes))[rows]


def _scores(images: Images, nodes: NodeTable) -> Ints:
    def weigh(name: str) -> Ints:
        size, holders = nodes.image(name)
        present = nodes.column(("image", name), lambda node: name in node.image_bytes).where(bool, nodes.rows)
        return present.astype(np.int64) * int(size * (holders / len(nodes)))

    most = images.most_bytes
    total: Ints = np.clip(np.sum([weigh(name) for name in images.names], axis=0), _LEAST_BYTES, most)
    return MAX_SCORE * (total - _LEAST_BYTES) // (most - _LEAST_BYTES)

"""Files as people have them, turned into the objects that an API server would return."""

from scheduler.cli.manifests.admission import admit
from scheduler.cli.manifests.documents import read_documents
from scheduler.cli.manifests.expansion import expand
from scheduler.cli.manifests.reader import read_objects

__all__ = ["admit", "expand", "read_documents", "read_objects"]

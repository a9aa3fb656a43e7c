"""What fits where: no I/O and no clock. These names are the interface for writing a rule."""

from predicates.model.nodes import Node
from predicates.model.pods import Pod
from predicates.rule import Note, Reason, Refusals, Rule
from predicates.simple import node_filter, node_score
from predicates.snapshot.arrays import Rows
from predicates.snapshot.changes import Change
from predicates.snapshot.cluster import Snapshot

__all__ = [
    "Change",
    "Node",
    "Note",
    "Pod",
    "Reason",
    "Refusals",
    "Rows",
    "Rule",
    "Snapshot",
    "node_filter",
    "node_score",
]

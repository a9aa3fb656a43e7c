"""Why nodes refused a pod, counted and worded as kube-scheduler does."""

from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np

from predicates.evaluation.results import Stage
from predicates.rule import NOT_NAMED, Reason, Refusals
from predicates.snapshot.arrays import Mask


def summary(nodes: int, counts: Mapping[str, int]) -> str:
    # An extender may refuse every node and give no reason.
    return f"0/{nodes} nodes are available:" + (f" {counted_reasons(counts)}" if any(counts.values()) else "")


def counted_reasons(counts: Mapping[str, int], worded: Callable[[str], str] = str) -> str:
    # Upstream sorts the entries as strings, so "10 ..." comes before "2 ...".
    entries = sorted((str(count), text) for text, count in counts.items() if count)
    return f"{', '.join(f'{count} {worded(text)}' for count, text in entries)}."


class Diagnosis:
    """Each node is put down to the first filter that refused it, which may have given several reasons."""

    def __init__(
        self, nodes: int, rejection: tuple[Stage, Reason] | None, refusals: list[tuple[Stage, Refusals]]
    ) -> None:
        self.nodes = nodes
        self.rejection = rejection
        self.entries: list[tuple[Stage, Reason, Mask]] = []
        self.counts: Counter[str] = Counter()
        unblamed = np.ones(nodes, bool)
        if rejection:
            refusals = [(rejection[0], {rejection[1]: unblamed})]
        by_name = [(stage, {NOT_NAMED: masks[NOT_NAMED]}) for stage, masks in refusals if NOT_NAMED in masks]
        for stage, masks in [*by_name, *refusals]:
            blamed = [(reason, mask & unblamed) for reason, mask in masks.items()]
            for reason, mask in blamed:
                if count := int(np.count_nonzero(mask)):
                    self.entries.append((stage, reason, mask))
                    self.counts[reason.text] += count
                    unblamed = unblamed & ~mask

    @property
    def message(self) -> str:
        if not self.nodes:
            return "no nodes available to schedule pods"
        if self.rejection:
            return f"0/{self.nodes} nodes are available: {self.rejection[1].text}."
        return summary(self.nodes, self.counts)

    def reasons_at(self, row: int) -> list[str]:
        return [reason.text for _, reason, mask in self.entries if mask[row]]

    def resolvable(self) -> Mask:
        """The refused nodes where removing pods might help."""
        resolvable, unresolvable = np.zeros(self.nodes, bool), np.zeros(self.nodes, bool)
        for _, reason, mask in self.entries:
            if reason.preemption_may_help:
                resolvable |= mask
            else:
                unresolvable |= mask
        return resolvable & ~unresolvable

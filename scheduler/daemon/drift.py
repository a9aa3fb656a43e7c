"""What `berth audit` would find, as metrics. It is worked out beside the loop, so a scrape costs nothing."""

import asyncio
from collections import Counter
from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from predicates.snapshot.cluster import Snapshot
from scheduler.analysis.audit import Audit, auditing
from scheduler.daemon.between_steps import SHORT_SLICE_SECONDS, in_slices
from scheduler.service.informers import Informers

_PERIOD_SECONDS = 5.0
_REST = 200  # It rests for so many times as long as an audit took.


class _Unready:
    def __init__(self, cluster: Snapshot) -> None:
        self._placed = cluster.placed

    def __contains__(self, uid: object) -> bool:
        return not self._placed[str(uid)].ready


class DriftMetrics(Collector):
    def __init__(self, informers: Informers) -> None:
        self._informers, self._report = informers, Audit()

    async def run(self) -> None:
        engine = self._informers.engine
        while True:
            work = auditing(engine.cluster, engine.pending(), _Unready(engine.cluster))
            report, seconds = await in_slices(self._informers, work, SHORT_SLICE_SECONDS)
            # The rest would only take up memory.
            self._report = Audit(splits=[each for each in report.splits if each.drift], at_risk=report.at_risk)
            await asyncio.sleep(max(_PERIOD_SECONDS, _REST * seconds))

    def collect(self) -> Iterator[Metric]:
        risks = GaugeMetricFamily(
            "berth_group_at_risk",
            "1 for a group that one lost node or zone would stop, or that is short already.",
            labels=["namespace", "group", "policy"],
        )
        for labels in {(each.namespace, each.name, each.policy or "none") for each in self._report.at_risk}:
            risks.add_metric(labels, 1)
        drift = GaugeMetricFamily(
            "berth_split_drift_pods", "Pods that would have to move to meet a split.", labels=["namespace", "workload"]
        )
        pods = Counter[tuple[str, str]]()
        for split in self._report.splits:  # One for each revision.
            pods[split.namespace, split.name] += split.drift
        for names, count in pods.items():
            drift.add_metric(names, count)
        yield from (risks, drift)

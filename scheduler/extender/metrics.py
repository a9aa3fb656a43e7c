"""The extender's Prometheus metrics. Those about scheduling itself are kube-scheduler's to report."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from scheduler import __version__
from scheduler.extender.decisions import Extender
from scheduler.service.informers import Informers


class Metrics(Collector):
    def __init__(self, extender: Extender, informers: Informers) -> None:
        self._extender, self._informers = extender, informers
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, registry=registry)

        self.requests = counter("berth_extender_requests", "Calls, by verb and result.", "verb", "result")
        self.seconds = Histogram(
            "berth_extender_request_duration_seconds",
            "Time to answer a call.",
            ["verb"],
            buckets=[0.001 * 2**step for step in range(13)],
            registry=registry,
        )
        self.vetoes = counter("berth_extender_vetoes", "Candidate nodes taken out of a preemption.")
        self.own_refusals = counter("berth_own_rule_refusals", "Refusals that an autoscaler cannot foresee.", "rule")
        self.placement_warnings = counter("berth_placement_warnings", "Pods placed over a failure domain's cap.")
        Gauge("berth_build_info", "Berth's version.", ["version"], registry=registry).labels(__version__).set(1)
        for rule in extender.rules:  # A series that starts at zero makes its first increase visible.
            self.own_refusals.labels(rule)

    def collect(self) -> Iterator[Metric]:
        informers, expired = self._informers, self._extender.reservations.expired
        yield GaugeMetricFamily(
            "berth_extender_reservations", "Pods passed, not yet bound.", informers.engine.status().assumed
        )
        yield CounterMetricFamily("berth_extender_reservations_expired", "Reservations that timed out.", expired)
        yield GaugeMetricFamily(
            "berth_view_stale", "1 while no decision is made for want of a watch.", bool(informers.stale)
        )

"""One term as leader: take each workload that is due, decide, save what must be remembered, and then scale."""

import asyncio
import logging
from collections import Counter
from collections.abc import Mapping

from attrs import evolve

from scheduler.fleet.federation.decision import Decision, decide, follow_outage
from scheduler.fleet.federation.home import Home
from scheduler.fleet.federation.inputs import Options
from scheduler.fleet.federation.member import Member
from scheduler.fleet.federation.memory import Cause, Memory, WorkloadMemory
from scheduler.fleet.federation.preferences import PreferenceFiles, Target
from scheduler.fleet.federation.queue import DelayedQueue
from scheduler.fleet.federation.room import TrialUnfinished
from scheduler.fleet.federation.scaler import Scaler
from scheduler.fleet.federation.survey import Survey, Warnings
from scheduler.fleet.federation.view import ClusterView
from scheduler.service.informers import now

log = logging.getLogger(__name__)

STATES = ("settled", "scaling", "short", "unready", "refused")

_TICK_SECONDS = 0.2
_MERGE_SECONDS = 0.1  # A scale brings a burst of changes to pods, and one decision serves them all.
_ROOM_SECONDS = 2.0
_SAVE_SECONDS = 3.0


class Controller:
    def __init__(
        self,
        members: Mapping[str, Member],
        scalers: Mapping[str, Scaler],
        queue: DelayedQueue,
        files: PreferenceFiles,
        home: Home,
        memory: Memory,
        options: Options,
    ) -> None:
        self.memory = memory
        self._members, self._scalers, self._queue = members, scalers, queue
        self._files, self._home, self._options = files, home, options
        self._states: dict[str, str] = {}
        self._warnings: dict[str, Warnings] = {}
        self._waiting_since: dict[str, float] = {}
        self._unsaved: Counter[str] = Counter()
        self._has_unsaved_counts = False
        self._short_of_room: dict[str, set[str]] = {name: set() for name in members}
        self._usable: dict[str, bool | None] = {}  # None for a cluster that is failed over.
        memory.outages = {name: outage for name, outage in memory.outages.items() if name in members}

    def count(self, state: str) -> int:
        return sum(each == state for each in self._states.values())

    async def run(self) -> None:
        for member in self._members.values():
            member.on_change = self._on_change
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._tick(), name="follow files and clusters")
                tasks.create_task(self._look_for_room(), name="look for room")
                tasks.create_task(self._save_counts(), name="save counts")
                while True:
                    key = await self._queue.get()
                    self._follow_clusters()
                    try:
                        self._reconcile(key, tasks)
                    except TrialUnfinished:
                        self._queue.add(key)
                    await asyncio.sleep(0)
        finally:
            for member in self._members.values():
                member.on_change = lambda member, target: None
                member.room.clear()

    def _on_change(self, member: ClusterView, target: Target) -> None:
        keys = [target.key, *([target._replace(namespace="").key] if target.namespace == member.namespace else [])]
        for key in keys:
            if key in self.memory.preferences:
                self._queue.add(key, _MERGE_SECONDS)

    async def _tick(self) -> None:
        while True:
            self._follow_files()
            self._follow_clusters()
            await asyncio.sleep(_TICK_SECONDS)

    async def _look_for_room(self) -> None:
        seen: dict[str, int] = {}
        while True:
            await asyncio.sleep(_ROOM_SECONDS)
            for name, member in self._members.items():
                if seen.get(name) != member.openings:
                    seen[name] = member.openings
                    for key in self._short_of_room[name]:
                        self._queue.add(key, _MERGE_SECONDS)

    async def _save_counts(self) -> None:
        """Save readiness and autoscalers' figures now and then. In a large fleet some pod is always starting."""
        while True:
            await asyncio.sleep(_SAVE_SECONDS)
            if self._has_unsaved_counts:
                self._has_unsaved_counts = False
                self._home.changed()

    def _follow_files(self) -> None:
        memory, sources = self.memory, self._files.sources
        if sources is memory.preferences:
            return
        for key in (memory.preferences.keys() | memory.workloads.keys()) - sources.keys():
            log.info("%s has no preference any more, and is left as it is", Target.of(key))
            memory.workloads.pop(key, None)
            self._release(key)
            self._queue.forget(key)
            self._states.pop(key, None)
            self._warnings.pop(key, None)
            self._waiting_since.pop(key, None)
            for scaler in self._scalers.values():
                scaler.forget(key)
        for key, source in sources.items():
            if key not in self._states or memory.preferences[key] != source:
                self._queue.add(key)
        memory.preferences = sources
        self._home.changed()

    def _follow_clusters(self) -> None:
        outages, usable = self.memory.outages, {}
        for name, member in self._members.items():
            old = outages.pop(name, None)
            new = follow_outage(
                old, self._options, now(), in_step=not member.problem, since=member.since, answers=member.answers
            )
            usable[name] = None if new and new.failed_over else not new
            if new:
                outages[name] = new
            if new != old:
                self._home.changed()
                if not new:
                    log.info("Cluster %s is back", name)
                elif new.failed_over:
                    log.warning("Cluster %s has been out of reach for %.0fs: failing over", name, now() - new.since)
                else:
                    log.warning("Cluster %s is out of reach, and is left alone: %s", name, member.problem)
        if usable != self._usable:
            self._usable = usable
            for key in self.memory.preferences:
                self._queue.add(key)

    def _reconcile(self, key: str, tasks: asyncio.TaskGroup) -> None:
        if (source := self.memory.preferences.get(key)) is None:
            return
        if self._home.problem:
            self._queue.add(key, 1.0)
            return
        survey = Survey(Target.of(key), self._members, [name for name, usable in self._usable.items() if usable])
        if refusal := survey.refusal():
            self._release(key)
            self._waiting_since.pop(key, None)
            if self.memory.workloads.pop(key, None):  # Somebody else sets its replicas, so ours would go stale.
                self._home.changed()
            self._report(key, "refused", survey, {"NotFederated": f"It is left alone, because {refusal}"})
            return
        survey.read(self._options, now())
        for name, setting in survey.settings.items():
            survey.readings[name] = self._scalers[name].corrected(key, setting, survey.readings[name])
        readings = {name: survey.readings.get(name) for name in self._members}
        lost = survey.missing + [name for name, usable in self._usable.items() if usable is None]
        before = self.memory.workloads.get(key)
        decision = decide(source.preference, before, readings, lost, survey.simulate, self._options, now())
        self._release(key, {name: decision.wanted[name] - each.bound for name, each in survey.readings.items()})
        for name in decision.full:
            self._short_of_room[name].add(key)
        for moment in decision.retry_at:
            self._queue.add(key, moment - now())
        warnings = survey.warnings(decision) | self._warning_if_waiting(key, survey.why_not_shrunk(decision))
        self._report(key, decision.state, survey, warnings)
        self._remember(key, before, decision)
        if not self._unsaved[key]:
            for name, replicas in decision.scales.items():
                scaler, setting = self._scalers[name], survey.settings[name]
                if scaler.begin(key, setting, replicas):
                    why = why_scaled(decision, survey.missing)
                    write = scaler.send(key, setting, replicas, decision.memory.cause, why)
                    tasks.create_task(write, name="scale")

    def _remember(self, key: str, before: WorkloadMemory | None, decision: Decision) -> None:
        """A new plan is acted on only once it is saved, so that the next leader carries on with the same one."""

        def saved() -> None:
            self._unsaved[key] -= 1
            if not self._unsaved[key]:
                del self._unsaved[key]
                if not self.memory.workloads.get(key, after).settled:
                    self._queue.add(key)

        if (after := decision.memory) != before:
            self.memory.workloads[key] = after
            if before is None or _intent(before) != _intent(after):
                self._unsaved[key] += 1
                self._home.changed(saved)
            elif _without_counts(before) != _without_counts(after):
                self._home.changed()
            else:
                self._has_unsaved_counts = True

    def _release(self, key: str, expected: Mapping[str, int] | None = None) -> None:
        """Keep room only for the pods that each cluster is expected to start."""
        for name, member in self._members.items():
            self._short_of_room[name].discard(key)
            target = member.locate(Target.of(key))
            if expected and name in expected:
                member.room.keep(target, expected[name])
            else:
                member.room.forget(target)

    def _warning_if_waiting(self, key: str, why: str | None) -> Warnings:
        """Warn of a scale-down that goes on waiting. Every move waits a little for its new pods."""
        if why is None:
            self._waiting_since.pop(key, None)
            return {}
        if (wait := self._waiting_since.setdefault(key, now()) + self._options.unschedulable_after - now()) > 0:
            self._queue.add(key, wait)
            return {}
        return {"ScaleDownWaiting": why}

    def _report(self, key: str, state: str, survey: Survey, warnings: Warnings) -> None:
        earlier = self._warnings.get(key, {})
        self._states[key], self._warnings[key] = state, warnings
        for reason, note in warnings.items():
            # What follows a semicolon is detail that changes with every pod in a cluster.
            if earlier.get(reason, "").partition(";")[0] != note.partition(";")[0]:
                log.warning("%s: %s", Target.of(key), note)
                for name, setting in survey.settings.items():
                    self._scalers[name].report(setting.workload, "Warning", reason, note)


def _intent(memory: WorkloadMemory) -> object:
    """Return the part of the memory that is decided, without what is only observed."""
    shares = {name: (share.planned, share.target, share.extra, share.ceiling) for name, share in memory.shares.items()}
    return memory.lost, shares


def _without_counts(memory: WorkloadMemory) -> WorkloadMemory:
    shares = {name: evolve(share, above=0, unready=None, most_bound=0) for name, share in memory.shares.items()}
    return evolve(memory, shares=shares)


def why_scaled(decision: Decision, missing: list[str]) -> str:
    """Return what follows "because" in a scale's Event."""
    memory = decision.memory
    lost = [f"{name} {'lacks it' if name in missing else 'is failed over'}" for name in memory.lost]
    if decision.made_up.short:
        lost.append(f"replicas stay unready in {', '.join(decision.made_up.short)}")
    short = f"room is short in {', '.join(full)}" if (full := decision.full or memory.full) else ""
    because = {
        Cause.PREFERENCE: "of its preference",
        Cause.CAPACITY: short or "there is room now",
        Cause.OUTAGE: " and ".join(f"{name} is out of reach" for name in memory.unknown) or "a cluster is back",
        Cause.FAILOVER: " and ".join(lost) or "replicas stayed unready",
        Cause.RECOVERY: "replicas that were missing are back",
        Cause.DRIFT: "something else had scaled it",
    }[memory.cause]
    if short and memory.cause not in (Cause.CAPACITY, Cause.DRIFT):
        because += f", and {short}"
    shares = ", ".join(f"{name}={decision.wanted.get(name, '?')}" for name in memory.shares)
    return f"{because}; the plan for {decision.total} replicas is {shares}"

"""One life of the leading replica, on the simulated API server. All contact with Berth's code is here.

The engine, the informers, the loop, the writer with its binder and evictor, and the rebalancer are the daemon's own.
Only the HTTP clients and the reflectors are stand-ins. Metrics and events go nowhere.
"""

import asyncio
import logging
import math
import os
import random
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest.mock import patch

from attrs import evolve

from scheduler.config.loading import Config
from scheduler.config.policy import Policy
from scheduler.core.actions import Bind, Evict, Refuse
from scheduler.core.inputs import BindFailed, EvictionFailed
from scheduler.core.planning.trial import Trial
from scheduler.core.settings import ExtenderSettings, ProfileSettings
from scheduler.daemon.extenders.calls import Calls
from scheduler.daemon.extenders.objects import WholeObjects
from scheduler.daemon.loop import Loop
from scheduler.daemon.rebalancer import Rebalancer
from scheduler.daemon.writer import Writer
from scheduler.kube.errors import ApiError, OutcomeUnknown, Unreachable
from scheduler.service import informers as watches
from tests.system import log
from tests.system.api import Rejected, Request, Watch
from tests.system.clock import EPOCH, POLLS
from tests.system.objects import LICENCE, key_of

_EXTENDER = ExtenderSettings(
    "http://extender.invalid", "filter", preempt_verb="preempt", takes_names=True, managed=frozenset([LICENCE])
)
_EXTENDER_OF_ALL = evolve(_EXTENDER, managed=frozenset())


@contextmanager
def simulated(clock, seed):
    """Give Berth's code the virtual time and seeded chance, and the stand-in for its reflectors."""
    with ExitStack() as stack:
        stack.enter_context(patch.object(time, "monotonic", clock.read))
        stack.enter_context(patch.object(time, "time", lambda: EPOCH + clock.now))
        stack.enter_context(patch.object(os, "urandom", random.Random(seed).randbytes))  # For uuid4.
        stack.enter_context(patch.object(watches, "_EPOCH", EPOCH))
        stack.enter_context(patch.object(watches, "Reflector", _Reflector))
        if seed % 2:  # A small backlog is then reviewed as slowly as a large one, and its needs must wake it.
            stack.enter_context(patch("scheduler.core.queue.backlog._REVIEWS_AT_ONCE", 0))
            stack.enter_context(patch("scheduler.core.engine.REVIEW_SECONDS", 0.25))
        if seed % 3 == 1:  # Searches on a few nodes then go by what is recalled, as on many.
            for module in ("eviction.preemption", "gangs.victims"):
                stack.enter_context(patch(f"scheduler.core.{module}.FEW_NODES", 1))
        stack.callback(random.setstate, random.getstate())
        stack.callback(logging.disable, logging.root.manager.disable)
        random.seed(seed)
        logging.disable()
        yield


class Leader:
    """It is also the API client of the code that it runs."""

    def __init__(self, scenario, world, network, entries):
        self.scenario, self.world, self.network, self.clock = scenario, world, network, world.clock
        self._entries = entries
        self._was_set_aside = False

    def note(self, entry, *fields):
        if not self.network.is_cut:
            self._entries.append(entry(self.clock.now, *fields))

    async def run(self):
        """List everything, and then lead until cancelled."""
        scenario, config, metrics = self.scenario, Config(extenders=(_extender_of(self.scenario),)), _Ignored()
        policy = Policy(config, (ProfileSettings(),), {}, None, True, 1.0, True, scenario.hold_after)
        engine = policy.engine(seed=scenario.seed, clock=self.clock.read)
        engine.step = partial(self._step, engine.step)
        engine.report = partial(self._report, engine.report)
        self.informers = informers = watches.Informers(self, engine)
        for reflector in self.world.dice.sample(informers.reflectors, len(informers.reflectors)):
            reflector.list()
        withdraw = Trial.withdraw

        def set_aside(trial):
            self._was_set_aside = True
            withdraw(trial)

        with patch.object(Trial, "withdraw", set_aside):
            async with asyncio.TaskGroup() as tasks:
                extenders, identity = _Extenders(self), f"leader-{self.clock.now}"
                writer = Writer(informers, self, metrics, tasks, identity=identity, max_binds=64, extenders=extenders)
                tasks.create_task(writer.conditions.run())
                tasks.create_task(informers.every_few_minutes(engine.tidy))
                if scenario.goals:
                    rebalancer = Rebalancer(informers, self, writer.events, metrics, scenario.goals, 30, self)
                    tasks.create_task(_as_poller(rebalancer.run))
                await Loop(informers, writer, [self._decided]).run()

    # What goes into the log.

    def _step(self, step, now):
        self._was_set_aside = False
        decision = yield from step(now)
        self.note(log.Step, self._was_set_aside)
        self.network.count_step()
        return decision

    def _decided(self, decision, started):
        placed, refused, victims, message = {}, {}, {}, ""
        for action in decision.actions:
            if isinstance(action, Bind):
                placed |= {each.pod.uid: each.node_name for each in action.placements}
            elif isinstance(action, Refuse):
                refused[action.pod.uid], message = action.nominated_node, action.message
            elif isinstance(action, Evict) and action.claimant:
                victims.setdefault(action.claimant.uid, []).extend(each.uid for each in action.victims)
        if placed or refused or victims:
            self.note(log.Decided, placed, refused, victims, message)

    def _report(self, report, outcome):
        if isinstance(outcome, BindFailed):
            self.note(log.BindsGivenUp, tuple(each.pod.uid for each in outcome.placements))
        elif isinstance(outcome, EvictionFailed):
            self.note(log.VictimsSpared, tuple(each.uid for each in outcome.spared))
        report(outcome)

    def move(self, result, repair, move, **outcome):
        """Stand in for the rebalancer's decision log."""
        if result == "moving":
            gains = {pod.uid: node_name for pod, node_name in repair.beneficiaries}
            self.note(log.Moving, move.pod.uid, move.target, repair.goal, gains, len(repair.moves) == 1)

    # The API client.

    def background_writes(self, most):
        return 3

    async def get(self, path, query=None, **options):
        return await self._send(Request.parse("GET", path), Unreachable)

    async def write(self, method, path, body=None, *, content_type="", **options):
        request = Request.parse(method, path, body, content_type)
        if request.sort == "evict":
            deletion = body["deleteOptions"]
            self.note(log.EvictionRequested, deletion["preconditions"]["uid"], bool(deletion.get("dryRun")))
        return await self._send(request, OutcomeUnknown)

    async def _send(self, request, no_answer):
        try:
            return await self.network.send(request)
        except Rejected as error:
            raise ApiError(*error.args) from None
        except ConnectionRefusedError:
            raise Unreachable("connection refused") from None
        except ConnectionResetError:
            raise no_answer("connection reset") from None


async def _as_poller(run):
    POLLS.set(True)
    await run()


class _Reflector:
    def __init__(self, leader, resource, sink, on_state, *others):
        self.resource, self.fresh, self.interruptions = resource, False, 0
        self._leader, self._sink, self._on_state = leader, sink, on_state
        self._watch = Watch(leader.clock, leader.network.watch_lag, self._receive)

    def list(self):
        api = self._leader.world.api
        listed = api.of_kind(key := self.resource.key.removesuffix("/v1"))
        for obj in listed:
            self._receive(obj, False)
        self._sink.retain({obj["metadata"]["uid"] for obj in listed})
        api.watches[key] = self._watch
        self._resume()

    def restart(self):
        if self.fresh:
            self.fresh = False
            self.interruptions += 1
            self._on_state()
            self._leader.clock.after(1, self._resume)

    def _resume(self):
        self._watch.deliver(math.inf)
        self.fresh = True
        self._on_state()

    def _receive(self, obj, is_deleted):
        leader = self._leader
        if not leader.network.is_cut:
            (self._sink.delete if is_deleted else self._sink.apply)(obj)
            # Through the informers, since a change that comes during a step is not known until that has ended.
            leader.informers.submit(partial(leader.note, log.Seen, key_of(obj), None if is_deleted else obj))


def _extender_of(scenario):
    return _EXTENDER_OF_ALL if any(each.filtered for each in scenario.workloads) else _EXTENDER


class _Extenders:
    def __init__(self, leader):
        self._settings = _extender_of(leader.scenario)
        self._leader, self._calls = leader, Calls({self._settings: self}, WholeObjects(leader))

    def ask(self, question, tasks):
        tasks.create_task(self._answer(question))

    async def _answer(self, question):
        self._leader.informers.report(await self._calls.answer(question))

    async def post(self, verb, request):
        await self._leader.network.delay()
        return self._leader.world.call_extender(verb, request)

    def binder_of(self, pod):
        return None

    def may_write_to(self, pod):
        return self._settings.manages(pod)


class _Ignored:
    """Takes any call, and does nothing."""

    def __getattr__(self, name):
        return self

    def __call__(self, *arguments, **keywords):
        return self

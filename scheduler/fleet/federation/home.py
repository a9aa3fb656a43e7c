"""The home cluster's ConfigMap, which holds the memory. While it cannot be read or written, nothing is scaled."""

import asyncio
import base64
import gzip
import logging
import zlib
from collections.abc import Callable

import msgspec

from predicates.kinds import Kind
from scheduler.fleet.federation.member import ANSWER_SECONDS, PROBE_SECONDS
from scheduler.fleet.federation.memory import Memory
from scheduler.kube.access import Need
from scheduler.kube.client import Client
from scheduler.kube.errors import ApiError, RequestError
from scheduler.kube.retry import pauses
from scheduler.manifests.objects import Object

log = logging.getLogger(__name__)

_CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
_KEY = "state.json.gz"  # Compressed, since a ConfigMap holds 1 MiB.
_SAVE_GAP_SECONDS = 0.1


class Home:
    def __init__(self, reads: Client, namespace: str, name: str) -> None:
        self._reads, self._namespace, self._name = reads, namespace, name
        self._read_failure: str | None = "not read yet"
        self._state_failure: str | None = None
        self._version = ""  # Empty while there is no ConfigMap.
        self._saved = b""
        self._changed = asyncio.Event()
        self._waiting: list[Callable[[], object]] = []

    @property
    def problem(self) -> str | None:
        return self._read_failure or self._state_failure

    @property
    def needs(self) -> list[Need]:
        named = [Need(verb, _CONFIG_MAP, namespace=self._namespace, name=self._name) for verb in ("get", "update")]
        return [Need("create", _CONFIG_MAP, namespace=self._namespace), *named]

    async def probe(self) -> None:
        had_failed = False
        while True:
            try:
                if await self._get() is None and self._version:  # It was deleted, and the leader still has it all.
                    self._version, self._saved = "", b""
                    self._changed.set()
                failure = None
            except RequestError as error:
                failure = str(error)
            if failure and not had_failed:
                log.warning("The home cluster is out of reach, so nothing is scaled: %s", failure)
            elif had_failed and not failure:
                log.info("The home cluster is in reach again")
            self._read_failure, had_failed = failure, bool(failure)
            await asyncio.sleep(PROBE_SECONDS)

    async def load(self) -> Memory:
        """Wait for as long as it takes: acting on an empty memory could move replicas for no reason."""
        self._waiting = []
        while True:
            try:
                stored = await self._get()
                packed = (stored or {}).get("binaryData", {}).get(_KEY)
                self._saved = gzip.decompress(base64.b64decode(packed)) if packed else b""
                memory = msgspec.json.decode(self._saved, type=Memory) if packed else Memory()
            except RequestError:
                pass  # The probe reports it.
            except (msgspec.MsgspecError, OSError, EOFError, zlib.error) as error:
                self._fail(f"{self} is damaged ({error}); delete it to start from the replicas that run now")
            else:
                self._version, self._state_failure = stored["metadata"]["resourceVersion"] if stored else "", None
                return memory
            await asyncio.sleep(PROBE_SECONDS)

    def changed(self, then: Callable[[], object] | None = None) -> None:
        """Have the memory saved soon, and call `then` once it has been."""
        self._changed.set()
        if then:
            self._waiting.append(then)

    async def keep_saved(self, writer: Client, memory: Memory) -> None:
        failures = pauses()
        while True:
            await self._changed.wait()
            self._changed.clear()
            waiting, self._waiting = self._waiting, []
            try:
                await self.save(writer, memory)
            except RequestError as error:
                self._fail(f"cannot write {self}: {error}")
                self._waiting += waiting
                self._changed.set()
                await asyncio.sleep(next(failures))
                continue
            self._state_failure, failures = None, pauses()
            for then in waiting:
                then()
            await asyncio.sleep(_SAVE_GAP_SECONDS)

    async def save(self, writer: Client, memory: Memory) -> None:
        if (text := msgspec.json.encode(memory, order="deterministic")) == self._saved:
            return
        self._saved = b""  # Until the outcome is known.
        packed = base64.b64encode(gzip.compress(text, compresslevel=3)).decode()
        try:
            await self._put(writer, packed)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            # Only the leader gets past the writer's guard, so the other version is a person's or a lost reply's.
            stored = await self._get()
            self._version = stored["metadata"]["resourceVersion"] if stored else ""
            await self._put(writer, packed)
        self._saved = text

    async def _put(self, writer: Client, packed: str) -> None:
        metadata = {"name": self._name, "resourceVersion": self._version}
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "binaryData": {_KEY: packed}}
        method, name = ("PUT", self._name) if self._version else ("POST", None)
        stored = await writer.write(method, _CONFIG_MAP.path(self._namespace, name), body, timeout=ANSWER_SECONDS)
        self._version = stored["metadata"]["resourceVersion"]

    async def _get(self) -> Object | None:
        try:
            return await self._reads.get(_CONFIG_MAP.path(self._namespace, self._name), timeout=ANSWER_SECONDS)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def _fail(self, problem: str) -> None:
        if not self._state_failure:
            log.error("Nothing is scaled: %s", problem)
        self._state_failure = problem

    def __str__(self) -> str:
        return f"the ConfigMap {self._namespace}/{self._name}"

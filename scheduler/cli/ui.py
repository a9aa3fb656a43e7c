"""`berth ui`: a read-only page of the cluster, served on loopback or written as one file."""

import asyncio
import logging
import os
import sys
from argparse import ArgumentParser, Namespace
from itertools import chain
from pathlib import Path

from scheduler.cli import flags
from scheduler.cli.output import listed
from scheduler.cli.policy import add_policy_flags, policy_of_flags
from scheduler.cli.state import add_state_flags, follow_leaders, load_state, log_in
from scheduler.config.policy import Policy
from scheduler.documents.reading import SUFFIXES
from scheduler.errors import InputError
from scheduler.kube.client import Client
from scheduler.service.process import run_service, unless_stopped
from scheduler.service.server import is_loopback
from scheduler.ui.forking import ThreadlessLoop
from scheduler.ui.page import page
from scheduler.ui.questions import every_answer
from scheduler.ui.server import serve
from scheduler.ui.sources import LiveSource, Source

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_state_flags(parser)
    flags.add_listen_flag(parser, "127.0.0.1:10280")
    parser.add_argument("--export", metavar="FILE", help="write the page as one HTML file, or - for stdout, and exit")
    add_policy_flags(parser)


def run(args: Namespace) -> None:
    if not is_loopback(host := args.listen_address[0]):
        raise InputError(
            f"--listen-address: {host or 'every interface'} is not loopback, and the page is not encrypted. "
            "Use 127.0.0.1 and forward the port, or share a file from --export"
        )
    doubts = _Doubts()
    logging.getLogger("scheduler.config").addHandler(doubts)
    if args.export is not None:
        _export(args.export, args.filename, page(every_answer(_read_once(args, doubts))))
    elif args.filename:
        source = _read_once(args, doubts)
        run_service(lambda stop: serve(source, args.listen_address, stop), ThreadlessLoop)
    elif args.kubernetes_version is not None:
        raise InputError("--kubernetes-version needs -f or --export: a page that follows a cluster uses its version")
    else:
        policy = policy_of_flags(args)
        run_service(lambda stop: _follow(args, policy, doubts, stop), ThreadlessLoop)


class _Doubts(logging.Handler):
    """Warnings about the configuration say why an answer may be wrong, so the page shows them too."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.texts: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.texts.append(record.getMessage())


async def _follow(args: Namespace, policy: Policy, doubts: _Doubts, stop: asyncio.Event) -> None:
    if not (connection := await unless_stopped(stop, log_in(args))):
        return
    agreed, leaders = await follow_leaders(args, connection, policy)
    async with Client(connection) as client:
        source = LiveSource(client, agreed or policy, leaders, args.leader)
        source.doubts += doubts.texts
        await serve(source, args.listen_address, stop)


def _read_once(args: Namespace, doubts: _Doubts) -> Source:
    state = load_state(args, quotas=args.export is None)
    # Without their folders, since an export is passed on.
    names = ["standard input" if path == "-" else Path(path).absolute().name for path in args.filename]
    assert state.policy
    name = listed(["the live cluster"] * (state.namespace is not None) + names, 60)
    source = Source(name, state.policy, state.leaders)
    source.doubts += doubts.texts
    source.load(state.objects, state.files, state.release)
    return source


def _export(path: str, inputs: list[str], html: str) -> None:
    if path == "-":
        sys.stdout.buffer.write(html.encode())
        return
    within = (each for folder in inputs for each in Path(folder).rglob("*") if each.name.lower().endswith(SUFFIXES))
    files = (each for each in chain(map(Path, inputs), within) if each.exists())
    if os.path.exists(path) and any(each.samefile(path) for each in files):
        raise InputError(f"--export: {path} is one of the input files")
    try:
        Path(path).write_text(html, encoding="utf-8")
    except OSError as error:
        raise InputError(f"--export: cannot write {path}: {error.strerror}") from error
    log.info("Wrote %s", path)

"""Child processes that cannot outlive their owner."""

import os
import random
import shutil
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from scheduler.sandbox.waiting import SandboxError

Command = Sequence[str | os.PathLike[str]]

# Below the ephemeral range, so that no outgoing connection takes a server's port while it restarts.
_PORTS = range(15000, 32000)
_handed_out: set[int] = set()


def free_port() -> int:
    """A loopback port that nothing listens on."""
    candidates = [port for port in random.SystemRandom().sample(_PORTS, 200) if port not in _handed_out]
    for port in candidates:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        _handed_out.add(port)
        return port
    raise SandboxError(f"found no free port on 127.0.0.1 between {_PORTS.start} and {_PORTS.stop}")


class Process(subprocess.Popen[bytes]):
    """A child whose standard output and error go to `log_path`."""

    def __init__(self, command: Command, log_path: Path, group: int, env: Mapping[str, str]) -> None:
        self.log_path = log_path
        with log_path.open("wb") as log:
            super().__init__(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=group,
                env=os.environ | dict(env),
            )

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def check_running(self) -> None:
        if self.poll() is not None:
            last_words = " | ".join(self.log().strip().splitlines()[-3:])
            raise SandboxError(f"{self.log_path.stem} exited with status {self.returncode}: {last_words}")

    def stop(self, grace_seconds: float = 10) -> int:
        """SIGTERM, then SIGKILL when the grace period is over. Returns the exit status."""
        self.terminate()
        try:
            return self.wait(grace_seconds)
        except subprocess.TimeoutExpired:
            return self.end()

    def end(self) -> int:
        """SIGKILL, and wait until the process is gone."""
        self.kill()
        return self.wait()


class ProcessGroup:
    """Owns processes and a directory. Both go on `close`, or when this process dies (see reaper.py)."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.members: list[Process] = []
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("reaper.py"), directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def spawn(self, command: Command, name: str, env: Mapping[str, str]) -> Process:
        log_path = self._directory / f"{name}-{len(self.members)}.log"
        try:
            process = Process(command, log_path, self._reaper.pid, env)
        except OSError as error:
            raise SandboxError(f"cannot start {command[0]}: {error.strerror}") from error
        self.members.append(process)
        return process

    def close(self) -> None:
        for process in reversed(self.members):
            process.end()
        shutil.rmtree(self._directory, ignore_errors=True)
        self._reaper.communicate()  # Closes its input; it then ends any grandchildren.

"""Follows a walk-through as its reader would: the sandbox in one terminal, and every later command in another.

The `console` blocks are run, up to the heading about real clusters. A `text` block has lines of the output of the
command before it, with `...` for what is left out. That command is repeated until it says them all.
"""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from scheduler.sandbox import SandboxError, wait_until

ROOT = Path(__file__).parents[2]
STEP = re.compile(r"^```console\n(.*?)^```\s*(?:^```text\n(.*?)^```)?", re.S | re.M)
STATUS = "exit status: "


class Terminal:
    def __init__(self, shell):
        self._shell = shell

    def attempt(self, command):
        self._shell.stdin.write(f"{command}\necho {STATUS}$?\n")
        self._shell.stdin.flush()
        output = ""
        for line in self._shell.stdout:
            before, ended, status = line.partition(STATUS)
            output += before
            if ended:
                return int(status), output
        raise AssertionError(f"the shell ended at {command}")

    def run(self, command):
        status, output = self.attempt(command)
        assert status == 0, command
        return output

    def repeat(self, command, shown):
        def says_it():
            output = self.attempt(command)[1]
            return all(part.strip() in output for part in re.split(r"\n|\.\.\.", shown))

        try:
            wait_until(says_it, f"{command} to say {shown!r}", timeout=120, interval=0.5)
        except SandboxError:
            print(self.attempt(command)[1])
            raise

    def pods(self, flags=""):
        return json.loads(self.run(f"kubectl get pods -o json {flags}"))["items"]

    def metrics(self):
        """Those of the sandbox's Berth, whose log lies beside the kubeconfig."""
        url = re.search(r"Listening on (\S+)", self.run('cat "$(dirname "$KUBECONFIG")"/berth-*.log'))[1]
        with build_opener(ProxyHandler({})).open(f"{url}/metrics", timeout=30) as reply:
            return reply.read().decode()


@contextmanager
def followed(name, home):
    """Follow the page to its end, and give the second terminal, with the sandbox still up."""
    page = (ROOT / "docs" / name).read_text().partition("\n## On ")[0]
    page = page.replace(".venv/bin", shlex.quote(str(Path(sys.executable).parent)))
    page = page.replace(" &\n", " --listen-address=127.0.0.1:0 &\n")  # Tests that run side by side need a port each.
    (start, _), *steps = STEP.findall(page)
    options = {"cwd": ROOT, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "KUBECONFIG": os.devnull}
    with (
        subprocess.Popen(shlex.split(start), **options) as demo,
        subprocess.Popen(["bash"], env=env, start_new_session=True, **options) as shell,
    ):
        try:
            terminal = Terminal(shell)
            exports = list(islice((line for line in demo.stdout if "export " in line), 2))
            assert len(exports) == 2
            for export in exports:
                terminal.run(export)
            for commands, shown in steps:
                *earlier, last = commands.splitlines()
                for command in earlier:
                    terminal.run(command)
                if shown:
                    terminal.repeat(last, shown.strip())
                else:
                    terminal.run(last)
            yield terminal
        finally:
            os.killpg(shell.pid, signal.SIGKILL)  # With whatever the page left in the background.
            demo.terminate()

import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from scheduler.sandbox import wait_until

# A frozen child is the hardest to be rid of.
OWNER = """
import signal, sys, time
from scheduler.sandbox import Sandbox
with Sandbox(kubelet=True) as box:
    box.spawn([sys.executable, "-c", "import time; time.sleep(120)"]).send_signal(signal.SIGSTOP)
    print(box.directory, flush=True)
    time.sleep(120)
"""


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda ending: ending.name)
def test_nothing_outlives_the_owner(ending):
    script = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{OWNER}"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as owner:
        directory = Path(owner.stdout.readline().strip())
        children = psutil.Process(owner.pid).children(recursive=True)
        names = {child.name() for child in children}
        owner.send_signal(ending)
    assert {"etcd", "kube-apiserver"} <= names
    wait_until(lambda: all(map(is_gone, children)), "the children to end", timeout=10)
    wait_until(lambda: not directory.exists(), "the directory to go", timeout=10)

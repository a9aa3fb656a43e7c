"""Outlives a sandbox's owner to clean up after it. Run as a script, with the sandbox's directory as argument.

It leads the process group that all of the sandbox's processes join. Only the owner holds the other end of
its standard input, so end of file means that the owner is done or dead, even if by SIGKILL.
"""

import os
import shutil
import signal
import sys
import time


def reap(directory: str) -> None:
    # The kernel sends SIGHUP to an orphaned group that has a stopped member.
    for ignored in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(ignored, signal.SIG_IGN)
    sys.stdin.buffer.read()
    group = os.getpid()
    if os.fork():
        os.wait()
        return
    os.setpgid(0, 0)  # Step out of the group, so as to survive it.
    os.killpg(group, signal.SIGKILL)
    for _ in range(20):  # A dying process may still create a file.
        shutil.rmtree(directory, ignore_errors=True)
        if not os.path.exists(directory):
            break
        time.sleep(0.05)


if __name__ == "__main__":
    reap(sys.argv[1])

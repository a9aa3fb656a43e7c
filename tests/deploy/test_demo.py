"""`berth demo`, installed from a wheel and run outside the checkout."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager

import psutil


@contextmanager
def demo(berth, folder, *flags):
    """Run it with `folder` for its temporary files, and see that nothing is left, there or running."""
    env = os.environ | {"TMPDIR": str(folder)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([berth, "demo", *flags], cwd=folder, env=env, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()
    assert list(folder.iterdir()) == []
    assert [p for p in psutil.process_iter(["cmdline"]) if str(folder) in " ".join(p.info["cmdline"] or ())] == []


def read_until(process, words):
    lines = []
    for line in process.stdout:
        lines.append(line)
        if words in line:
            return "".join(lines)
    raise AssertionError(f"the demo ended without saying {words!r}: {process.stderr.read()}")


def test_it_tells_what_happened_and_exits(installed, tmp_path):
    with demo(installed, tmp_path) as process:
        output, errors = process.communicate(timeout=300)
        assert process.returncode == 0, errors
    sections = [" ".join(section.split()) for section in output.split("\n== ")[1:]]
    _, election, web, quorum, gang, split, refusal, handover, _ = sections
    leader, standby = re.search(r"(replica \d) holds the Lease.* (replica \d) stands by", election).groups()
    assert len(re.findall(r"frontend-\w+-\w+", web)) == 3
    assert "3 pods placed. By zone: 1 in a, 1 in b, 1 in c." in quorum
    assert "4 pods placed." in gang
    assert "By pool: 3 on fixed, 9 on spot." in split
    assert "too-big is Unschedulable: 0/6 nodes are available: 3 Insufficient cpu, 3 node(s) didn't match" in refusal
    assert f"22 by {leader}, 0 by {standby}." in handover
    assert f"{leader} exited with status 0, and {standby} was leading" in handover
    assert f"{standby} has bound 3 pods" in handover


def test_keep_says_how_to_reach_the_cluster_and_ends_on_ctrl_c(installed, tmp_path):
    with demo(installed, tmp_path, "--keep") as process:
        read_until(process, "stays up until Ctrl-C")
        output = subprocess.check_output(["sh", "-ec", read_until(process, "explain")], text=True, cwd=tmp_path)
        assert re.search(r"too-big +0/1 +Pending", output)
        assert "Insufficient cpu" in output
        assert process.stdout.readline().endswith("berth ui\n")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0


def test_sigterm_in_the_middle_leaves_nothing(installed, tmp_path):
    with demo(installed, tmp_path) as process:
        read_until(process, "elect a leader")
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
        assert process.stderr.read() == ""

"""Run a command as the root of new namespaces, who is an unprivileged user outside them.

A kubelet sets sysctls, cgroups and mounts as it starts. The kernel refuses such a user all of those that belong to the
machine, and the new network has only loopback. Whatever the command starts ends with it.
"""

import shlex
import stat
import subprocess
from collections import defaultdict
from pathlib import Path

OUTSIDE = 2_000_000  # The first of 65,536 user and group IDs, well above those that /etc/subuid hands out.

# A process has no rights in its new user namespace until its IDs are mapped and it starts another program.
_AWAIT_MAPS = 'echo unshared >&2; exec 2>&1; read -r mapped && "$@"'
_FURNISH = """
for folder in /run /var/lib /var/log; do mount -t tmpfs -o mode=755 tmpfs $folder; done
ip link set lo up
exec "$@"
"""


def run_isolated(command, env, readable, scratch):
    """Return its exit status. It needs root, to map the IDs. `readable` are folders that the command must reach."""
    private_mounts = ["unshare", "--mount", "sh", "-ec", f'{_open_paths(readable, scratch)}; exec "$@"', "sh"]
    unprivileged = ["setpriv", f"--reuid={OUTSIDE}", f"--regid={OUTSIDE}", "--clear-groups", "--pdeathsig=KILL"]
    namespaces = ["unshare", "--user", "--mount", "--pid", "--cgroup", "--net", "--uts", "--ipc"]
    namespaces += ["--kill-child", "--mount-proc", "sh", "-c", _AWAIT_MAPS, "sh", "sh", "-ec", _FURNISH, "sh"]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*private_mounts, *unprivileged, *namespaces, *command], env=env, **pipes) as process:
        try:
            if (said := process.stderr.readline()) != "unshared\n":
                raise SystemExit(f"cannot make the namespaces: {said}")
            for name in ("uid_map", "gid_map"):
                Path(f"/proc/{process.pid}/{name}").write_text(f"0 {OUTSIDE} 65536")
            print("mapped", file=process.stdin, flush=True)
            return process.wait()
        finally:
            process.kill()


def is_isolated():
    return Path("/proc/self/uid_map").read_text().split()[:2] == ["0", str(OUTSIDE)]


def _open_paths(folders, scratch):
    """Shell commands that cover each closed parent, such as /root, with one that holds only these folders."""
    within = defaultdict(set)
    for folder in folders:
        closed = [parent for parent in folder.parents if not parent.stat().st_mode & stat.S_IXOTH]
        if closed:
            within[closed[-1]].add(folder)
    commands = [["umask", "022"]]
    for number, (parent, members) in enumerate(within.items()):
        cover = scratch / f"cover-{number}"
        for folder in sorted(members):
            commands.append(["mkdir", "-p", cover / folder.relative_to(parent)])
            commands.append(["mount", "--bind", "-o", "ro", folder, cover / folder.relative_to(parent)])
        commands.append(["mount", "--rbind", cover, parent])
    return "; ".join(shlex.join(map(str, command)) for command in commands)

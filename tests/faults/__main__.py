"""Strike a leader and a standby with seeded faults, each in mid-backlog, until a violation stops that cluster."""

import argparse
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import islice
from random import Random

from scheduler.sandbox import Sandbox, SandboxError
from tests.faults.backlog import add_nodes
from tests.faults.catalogue import FAULTS, strike
from tests.faults.contests import FLAGS, add_pools
from tests.faults.replicas import SHORT_LEASE, Deployment
from tests.live import log_tail


def shuffled_rounds(names, dice):
    """Every fault comes once before any comes again."""
    while True:
        yield from dice.sample(names, len(names))


def run_cluster(names, seed, number):
    """Strike one control plane with these faults. Return how often a leader lost its Lease."""
    with ExitStack() as stack:
        box = stack.enter_context(Sandbox(controllers=True, kubelet=True))
        add_nodes(box.api)
        add_pools(box)
        # Each look lists every pod, and at the usual rate that would be half of all the work.
        deployment = Deployment(box, *SHORT_LEASE, *FLAGS, "--kube-api-qps=100", poll_seconds=0.5)
        stack.enter_context(deployment)
        for turn, name in enumerate(names, 1):
            started, title = time.monotonic(), f"cluster {number}, fault {turn}, {name}"
            try:
                strike(name, box, deployment, Random(f"{seed}/{number}/{turn}"), contests=True)
            except (AssertionError, SandboxError) as error:
                for replica in deployment.replicas:
                    print(log_tail(replica.process), file=sys.stderr)
                print(f"{title}: VIOLATION with seed {seed}: {error}", flush=True)
                raise AssertionError(title) from error
            print(f"{title}: ok in {time.monotonic() - started:.1f}s", flush=True)
    return deployment.lost_leases


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--faults", type=int, default=1000, help="how many in all (default: 1000)")
    parser.add_argument("--clusters", type=int, default=4, help="control planes to strike side by side (default: 4)")
    parser.add_argument("--seed", type=int, default=1, help="default: 1")
    parser.add_argument("--only", action="append", choices=FAULTS, help="use only this fault; repeatable")
    args = parser.parse_args()
    if min(args.faults, args.clusters) < 1:
        parser.error("--faults and --clusters must be at least 1")
    names = list(islice(shuffled_rounds(args.only or list(FAULTS), Random(args.seed)), args.faults))
    clusters = min(args.clusters, args.faults)
    # The control planes have memory to spare, and no processor time for collections or for idle threads that spin.
    os.environ.update(GOGC="400", GOMAXPROCS="1")
    with ProcessPoolExecutor(clusters) as pool:
        runs = [pool.submit(run_cluster, names[each::clusters], args.seed, each + 1) for each in range(clusters)]
    lost_leases = sum(run.result() for run in runs)
    print(f"{args.faults} faults, no violation. A leader lost its Lease and exited {lost_leases} times.")


if __name__ == "__main__":
    main()

"""Strike a leader and a standby with seeded faults, each in mid-backlog, and stop at the first violation."""

import argparse
import sys
import time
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


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--faults", type=int, default=100, help="how many (default: 100)")
    parser.add_argument("--seed", type=int, default=1, help="default: 1")
    parser.add_argument("--only", action="append", choices=FAULTS, help="use only this fault; repeatable")
    args = parser.parse_args()
    if args.faults < 1:
        parser.error("--faults must be at least 1")
    names = islice(shuffled_rounds(args.only or list(FAULTS), Random(args.seed)), args.faults)
    with ExitStack() as stack:
        box = stack.enter_context(Sandbox(controllers=True, kubelet=True))
        add_nodes(box.api)
        add_pools(box)
        deployment = stack.enter_context(Deployment(box, *SHORT_LEASE, *FLAGS, "--kube-api-qps=100"))
        for number, name in enumerate(names, 1):
            started = time.monotonic()
            try:
                strike(name, box, deployment, Random(f"{args.seed}/{number}"), contests=True)
            except (AssertionError, SandboxError):
                for replica in deployment.replicas:
                    print(log_tail(replica.process), file=sys.stderr)
                print(f"{number:3} {name}: VIOLATION with seed {args.seed}", flush=True)
                raise
            print(f"{number:3} {name}: ok in {time.monotonic() - started:.1f}s", flush=True)
    print(f"{args.faults} faults, no violation. A leader lost its Lease and exited {deployment.lost_leases} times.")


if __name__ == "__main__":
    main()

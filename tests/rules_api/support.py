"""Pods that ask for a test's own rule by a label."""

from predicates import Reason
from tests.builders import pod

NO = Reason("no")


def wish(pod):
    return pod.labels.get("wish")


def wishing(name, value="x", **spec):
    return pod(name, labels={"wish": value}, **spec)

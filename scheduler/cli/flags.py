"""Flag values in Kubernetes' spelling, and the flags that several commands share."""

import math
import re
from argparse import ArgumentParser, ArgumentTypeError, _ActionsContainer
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from predicates.model.duration import parse_duration
from predicates.model.selectors import parse_selector_text
from scheduler.errors import InputError

T = TypeVar("T")


def flag_type(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Let a parser's own error be the message, where argparse would give a generic one."""

    def checked(text: str) -> T:
        try:
            return parse(text)
        except (ValueError, InputError) as error:
            raise ArgumentTypeError(str(error)) from error

    return checked


duration = flag_type(parse_duration)
selector = flag_type(parse_selector_text)


def delay(text: str) -> float:
    if (seconds := duration(text)) < 0:
        raise ArgumentTypeError(f"{text!r} is negative: give a wait such as 10m")
    return seconds


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise ArgumentTypeError(f"{text!r} is not true or false")
    return text.lower() in ("true", "t", "1")


def some_of(choices: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        words = [word.strip() for word in text.split(",")]
        for word in words:
            if word not in choices:
                raise ArgumentTypeError(f"{word!r} is not one of {', '.join(choices)}")
        return words

    return parse


def positive(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def rate(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ArgumentTypeError(f"{text!r} is not a number above 0")


def object_name(text: str) -> str:
    if len(text) > 253 or not re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*", text):
        raise ArgumentTypeError(f"{text!r} is not a Kubernetes name: use lower-case letters, digits, '-' and '.'")
    return text


def address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not colon or not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 65535:
        raise ArgumentTypeError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:10251 or :10251")
    return host.strip("[]"), int(port)


def check_distinct(names: Sequence[str], flag: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{flag} names {repeated[0]} twice")


def add_boolean_flag(parser: _ActionsContainer, flag: str, text: str, *, default: bool | None) -> None:
    """As in Kubernetes, the flag alone means true."""
    parser.add_argument(flag, type=boolean, nargs="?", const=True, default=default, metavar="BOOL", help=text)


def add_output_flag(parser: ArgumentParser, text: str = "default: text") -> None:
    parser.add_argument("-o", "--output", choices=("text", "json"), default="text", help=text)


def add_namespace_flags(parser: ArgumentParser, one: str, every: str) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("-n", "--namespace", type=object_name, metavar="NAME", help=one)
    add("-A", "--all-namespaces", action="store_true", help=every)


def add_cluster_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--kubeconfig", metavar="FILE", help="default: $KUBECONFIG, ~/.kube/config, then in-cluster")
    parser.add_argument("--context", metavar="NAME", help="the kubeconfig's context to use")
    parser.add_argument("--master", metavar="URL", help="the API server, overriding the kubeconfig's")


def add_listen_flag(parser: ArgumentParser, default: str) -> None:
    text = f"where to serve HTTP; port 0 takes any (default: {default})"
    parser.add_argument("--listen-address", type=address, default=default, metavar="HOST:PORT", help=text)

"""A JSON body taken apart piece by piece.

Decoded whole, JSON can take thirty times its size. So the outer containers are only split, their entries are
counted as that goes, and each Kubernetes object is decoded by itself.
"""

from collections.abc import Iterator
from contextvars import ContextVar
from itertools import count
from typing import Any

import msgspec
import orjson

Part = msgspec.Raw  # A view of the body, not yet decoded.

MAX_ENTRIES = 200_000  # Nodes, victims and the fields around them, in one body.
MAX_VALUES = 1_000_000  # In one pod, node or list of names.

_entries: ContextVar[Iterator[int]] = ContextVar("entries")


class MalformedRequest(Exception):
    """The body is not what the verb takes."""


class TooLarge(Exception):
    """The body is over a limit."""


class _Key(str):
    """A type of our own, so that msgspec tells us of each key."""


class _Entry(msgspec.Struct):
    def __post_init__(self) -> None:
        _count_entry()


def _count_entry() -> None:
    if next(_entries.get()) >= MAX_ENTRIES:
        raise TooLarge(f"the body has more than {MAX_ENTRIES:,} nodes, victims and fields")


def _key(_: type, text: str) -> _Key:
    _count_entry()
    return _Key(text)


_OBJECT = msgspec.json.Decoder(dict[_Key, Part], dec_hook=_key)
_COUNTED_ARRAY = msgspec.json.Decoder(list[_Entry])
_ARRAY = msgspec.json.Decoder(list[Part])


def whole(body: bytes | bytearray) -> Part:
    """Start on a new body."""
    _entries.set(count())
    return Part(body)


def members(part: Part, what: str) -> dict[str, Part]:
    return {str(key): value for key, value in _split(_OBJECT, part, f"{what} must be a JSON object").items()}


def objects(part: Part, what: str) -> list[Part]:
    problem = f"{what} must be a JSON array of objects"
    _split(_COUNTED_ARRAY, part, problem)
    return list(_split(_ARRAY, part, problem))


def is_null(part: Part) -> bool:
    return part == Part(b"null")


def value(part: Part, what: str) -> Any:
    text = bytes(part)
    # Every value but the first follows one of these. Those inside strings only make the count too high.
    if len(text) > MAX_VALUES and sum(map(text.count, b",[{")) > MAX_VALUES:
        raise TooLarge(f"{what} has more than {MAX_VALUES:,} values")
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if "depth" in error.msg:  # From Python 3.14 the stack is deep enough for `_split` to have let it through.
            raise MalformedRequest(f"{what} is nested too many levels deep") from error
        raise MalformedRequest(f"{what} is not JSON: {error}") from error


def _split(decoder: msgspec.json.Decoder[Any], part: Part, problem: str) -> Any:
    try:
        return decoder.decode(part)
    except msgspec.ValidationError as error:
        raise MalformedRequest(problem) from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise MalformedRequest(f"the body is not JSON: {error}") from error
    except RecursionError as error:
        raise MalformedRequest("the body is nested too many levels deep") from error

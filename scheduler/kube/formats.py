"""Decode only the described fields of a kind: its lists from protobuf, which halves the server's work, or from JSON."""

from functools import cache
from typing import Any, TypedDict

import msgspec
from google.protobuf.message import DecodeError

from scheduler.kube import protobuf
from scheduler.kube.decoding import decode
from scheduler.kube.fields import FIELDS, INLINE, QUANTITY, TIME, Map, Message, Shape

PROTOBUF = "application/vnd.kubernetes.protobuf"

_MAGIC = b"k8s\0"
_STATUS: Message = {"message": (3, str), "reason": (4, str), "code": (6, int)}  # What the server sends for a failure.
_ENVELOPE: Message = {"typeMeta": (1, {"kind": (2, str)})}


class ReplyFormat:
    """Its methods raise ValueError."""

    accept = f"{PROTOBUF}, application/json"

    def __init__(self, fields: Message) -> None:
        self._envelope = protobuf.Reader(_ENVELOPE)
        self._reply, self._status = protobuf.Reader({"raw": (2, fields)}), protobuf.Reader({"raw": (2, _STATUS)})

    def decode(self, content: bytes) -> Any:
        """A gateway may answer in JSON whatever was asked."""
        if not content.startswith(_MAGIC):
            return decode(content)
        content = content.removeprefix(_MAGIC)
        if self._envelope(content).get("typeMeta", {}).get("kind") == "Status":
            return self._status(content).get("raw")
        return self._success(content)

    def _success(self, content: bytes) -> Any:
        return self._reply(content).get("raw", {})


class EditableFormat(ReplyFormat):
    """Under `envelope`, a message whose `raw` has these fields to change, and keeps every other byte for byte."""

    def __init__(self, fields: Message) -> None:
        super().__init__({})
        self._whole = protobuf.class_of({"raw": (2, fields)}, nested=True)

    def _success(self, content: bytes) -> Any:
        try:
            return {"envelope": self._whole.FromString(content)}
        except DecodeError as error:
            raise ValueError(error) from error

    def encode(self, envelope: Any) -> bytes:
        return _MAGIC + bytes(envelope.SerializeToString())


class PartialFormat(ReplyFormat):
    """For the lists and the watches of objects with these fields."""

    def __init__(self, fields: Message) -> None:
        super().__init__({"metadata": (1, {"resourceVersion": (2, str), "continue": (3, str)}), "items": (2, [fields])})
        self._event = msgspec.json.Decoder(_type_of({"type": (0, str), "object": (0, fields | _STATUS)}))

    def _success(self, content: bytes) -> Any:
        return {"items": []} | super()._success(content)

    def decode_event(self, line: bytes) -> Any:
        try:
            return self._event.decode(line)
        except (ValueError, RecursionError):  # A failure's status, or what only `decode` can read.
            return decode(line)


@cache
def partial_format(key: str) -> PartialFormat | None:
    return PartialFormat(FIELDS[key]) if key in FIELDS else None


def _type_of(shape: Shape) -> Any:
    """The type by which msgspec skips every other field."""
    if isinstance(shape, list):
        return list[_type_of(shape[0])]  # type: ignore[misc]
    if shape is TIME or shape is QUANTITY or isinstance(shape, Map) or not isinstance(shape, dict):
        return Any
    fields = shape | shape[INLINE][1] if INLINE in shape else shape
    return TypedDict("Fields", {name: _type_of(each) for name, (_, each) in fields.items() if name}, total=False)  # type: ignore[operator]

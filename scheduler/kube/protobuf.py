"""Read a message in Kubernetes' protobuf as the value that its JSON would give, with only the described fields.

Walking a message in Python is what costs, so equal parts are walked once. The library first drops all other fields,
which leaves the parts of replicas equal byte for byte.
"""

from collections.abc import Callable
from functools import cache
from itertools import count
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError

from predicates.model.meta import format_time
from scheduler.kube.fields import INLINE, QUANTITY, TIME, Map, Message, Shape

# Strings are read as bytes, since the server also stores text that is not UTF-8.
_SCALARS = {str: Field.TYPE_BYTES, int: Field.TYPE_INT64, bool: Field.TYPE_BOOL}
_LAST_SECOND = 253_402_300_799  # Of the year 9999.


class Reader:
    """Values that it returns share their parts, and must not be changed below the top."""

    def __init__(self, message: Message) -> None:
        self._caches: list[Any] = []
        self._nested = class_of(message, nested=True)
        self._read = self._reader(message)

    def __call__(self, content: bytes) -> Any:
        """Raises ValueError."""
        try:
            whole = self._nested.FromString(content)
            whole.DiscardUnknownFields()
            return self._read(whole.SerializeToString())
        except DecodeError as error:
            raise ValueError(error) from error
        finally:
            for each in self._caches:
                each.cache_clear()

    def _reader(self, shape: Shape) -> Callable[[Any], Any]:
        if isinstance(shape, list):
            item = self._reader(shape[0])
            return lambda items: list(map(item, items))
        if isinstance(shape, Map):
            entry = self._reader(_entry(shape))
            return lambda entries: {each["key"]: each["value"] for each in map(entry, entries)}
        if shape is str:
            return lambda text: text.decode(errors="replace")
        if not isinstance(shape, dict):
            return shape  # type: ignore[no-any-return]
        parse = class_of(shape, nested=False).FromString
        fields = {number: (name, self._reader(each)) for name, (number, each) in shape.items()}

        @cache
        def read(content: bytes) -> Any:
            value = {}
            for field, raw in parse(content).ListFields():
                name, convert = fields[field.number]
                value[name] = convert(raw)
            if shape is TIME:
                return _time(value["seconds"]) if value else None
            if shape is QUANTITY:
                return value["string"]
            return value.pop(INLINE) | value if INLINE in value else value

        self._caches.append(read)
        return read


def _time(seconds: int) -> str:
    """One absurd time must not spoil a whole list."""
    return format_time(min(max(seconds, 0), _LAST_SECOND))


def _entry(shape: Map) -> Message:
    return {"key": (1, str), "value": (2, shape.value)}


def class_of(root: Message, *, nested: bool) -> Any:
    """Unless it is `nested`, the messages within it stay as bytes. Fields that are not described are kept unread."""
    file, numbers = FileDescriptorProto(name="fields.proto"), count()

    def describe(message: Message) -> str:
        described = file.message_type.add(name=f"Message{next(numbers)}")
        for name, (number, shape) in message.items():
            field = described.field.add(name=name or "inline", number=number, label=Field.LABEL_OPTIONAL)
            if isinstance(shape, list | Map):
                field.label, shape = Field.LABEL_REPEATED, _entry(shape) if isinstance(shape, Map) else shape[0]
            if not isinstance(shape, dict):
                field.type = _SCALARS[shape]
            elif nested:
                field.type, field.type_name = Field.TYPE_MESSAGE, describe(shape)
            else:
                field.type = Field.TYPE_BYTES
        return described.name

    name, pool = describe(root), descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))

"""Unquoted YAML scalars, kept as written until a field says whether it holds text."""

import re
from typing import Any

_WORDS = {
    spelling: value
    for value, words in ((True, ("true", "yes", "on")), (False, ("false", "no", "off")))
    for word in words
    for spelling in (word, word.title(), word.upper())
}
_CONSTANTS = {"true": True, "false": False, "": None, "~": None, "null": None, "Null": None, "NULL": None}
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_OCTAL = re.compile(r"[-+]?0[0-7]+")
_NUMBER = re.compile(r"[-+]?(0x[0-9a-fA-F]+|0o[0-7]+|([0-9]+(_[0-9]+)*(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?)")
_LONGEST_NUMBER = 64

_TEXT_FIELDS = frozenset(
    {"labels", "annotations", "matchLabels", "nodeSelector", "selector", "key", "value", "values", "name", "names"}
    | {"namespace", "namespaces", "uid"}
)
_TEXT_SUFFIXES = ("Name", "Key", "Keys")


class Unquoted(str):
    """A scalar such as 1.10, 010 or yes, whose spelling would be lost if it were read as YAML 1.1 reads it."""

    __slots__ = ()

    @property
    def meaning(self) -> bool | int | float:
        """The value that kubectl would see."""
        if self in _WORDS:
            return _WORDS[self]
        if _OCTAL.fullmatch(self):
            return int(self, 8)
        try:
            return int(self, 0)
        except ValueError:
            return float(self)


def read_scalar(text: str) -> Any:
    """Give an unquoted scalar a type only where its spelling can be recovered from the value."""
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if text[0] not in "0123456789+-.":
        return Unquoted(text) if text in _WORDS else text
    if _PLAIN_INTEGER.fullmatch(text):
        return int(text)
    return Unquoted(text) if len(text) <= _LONGEST_NUMBER and _NUMBER.fullmatch(text) else text


def settle(value: Any, field: str = "", *, in_text: bool = False) -> Any:
    """Decide each scalar by the name of its field, for documents that have no schema here."""
    in_text = in_text or field in _TEXT_FIELDS or field.endswith(_TEXT_SUFFIXES)
    if isinstance(value, dict):
        return {key: settle(item, key, in_text=in_text and not _is_nested(item)) for key, item in value.items()}
    if isinstance(value, list):
        return [settle(item, in_text=in_text and not _is_nested(item)) for item in value]
    if in_text and isinstance(value, bool):
        return str(value).lower()
    if in_text and isinstance(value, int | Unquoted):
        return str(value)
    return value.meaning if isinstance(value, Unquoted) else value


def _is_nested(value: Any) -> bool:
    return isinstance(value, dict | list)

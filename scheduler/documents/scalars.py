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
_LABEL_MAPS = ("labels", "annotations", "matchLabels", "nodeSelector")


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


def resolve_types(value: Any, *, is_label: bool = False) -> Any:
    """Type each scalar as kubectl would, where there is no schema. Only the values of a map of labels are text."""
    if isinstance(value, dict):
        return {
            key: resolve_types(item, is_label=key in _LABEL_MAPS if isinstance(item, dict) else is_label)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [resolve_types(item) for item in value]
    if is_label and isinstance(value, int | Unquoted):
        return str(value).lower() if isinstance(value, bool) else str(value)
    return value.meaning if isinstance(value, Unquoted) else value

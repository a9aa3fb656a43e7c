"""Evaluate device selectors. Only `selection` imports this module, and only once a pod needs it.

The interpreter takes plain values alone, so a quantity or a version is tagged, canonical bytes, which also makes
`==` compare by value.
"""

import re
from collections.abc import Callable, Hashable
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings
from semver import Version

from predicates.model.devices import Device, qualified
from predicates.model.quantity import parse_quantity

_TOKEN = re.compile(
    r"""//[^\n]*|[bB]?[rR](?:'{3}.*?'{3}|"{3}.*?"{3}|'[^']*'|"[^"]*")"""
    r"""|[bB]?(?:'{3}(?:\\.|[^\\])*?'{3}|"{3}(?:\\.|[^\\])*?"{3}|'(?:\\.|[^\\'])*'|"(?:\\.|[^\\"])*")"""
    r"|[0-9]*\.?[0-9]+(?:[eE][+-][0-9]+)?\w*|\w+|&&|\|\||[<>=!]=|\S",
    re.DOTALL,
)
# In tokens joined by spaces: a use of `device` that reads one value, whose name is written out.
_PLAIN_READ = re.compile(
    r"""device \. (?:driver|allowMultipleAllocations)\b|device \. (attributes|capacity) \[ ["']([\w.-]+)["'] \] """
    r"""(?:\. (?:\? )?(\w+)\b(?! \()|\[ (?:\? )?["'](\w+)["'] \])"""
)
_LOOPS = frozenset({"all", "exists", "exists_one", "filter", "map", "sortBy"})
_STATUS = re.compile(r"^[A-Z_]+: (?:ERROR: <input>:)?| \[[A-Z_]+\]$| \(in container ''\)")
_MISSING_KEY = re.compile(r'Key not found in map : "(.*)"')
_TOKENS_PER_STEP = 64
_STEPS_TO_START = 4
_MAX_ITERATIONS = 10_000  # The interpreter's own limit for macros, which we extend to `lists.range`.

_iterations = [0]  # Of the evaluation under way.


class Program:
    def __init__(self, expression: str) -> None:
        tokens = [token for token in _TOKEN.findall(expression) if not token.startswith("//")]
        # Without their own spaces, so that no text inside a string can pass for code.
        reads = _PLAIN_READ.findall(" ".join([token.replace(" ", "\0") for token in tokens]))
        named = [(field, f"{domain}/{name or key}") for field, domain, name, key in reads if field]
        self._is_plain = len(reads) == tokens.count("device")
        self._attributes = sorted({name for field, name in named if field == "attributes"})
        self._reads_capacity = any(field == "capacity" for field, _ in named)
        self._weight = 1 + len(tokens) // _TOKENS_PER_STEP
        self._compiled: cel.Expression | str
        try:
            self._compiled = _environment().compile(_rewritten(tokens))
        except RuntimeError as error:
            # Its position is in the rewritten text, which the user never saw.
            self._compiled = f"CEL compile error: {_words(str(error)).lstrip('0123456789:- ')}"

    def inputs(self, device: Device) -> Hashable:
        """Equal for devices that get the same answer. Real ones all differ, but in a UUID that few selectors read."""
        if not self._is_plain:
            return device.driver, device.shareable, device.capacity, device.attributes
        capacity = device.capacity if self._reads_capacity else None
        return device.driver, device.shareable, capacity, *map(device.attributes.get, self._attributes)

    def evaluate(self, device: Device) -> tuple[bool | str, int]:
        """Whether the device matches, or else what went wrong. Also the cost, in steps of a few microseconds."""
        if isinstance(self._compiled, str):
            return self._compiled, 0
        _iterations[0] = 0
        try:
            result = self._compiled.eval(data={"device": _variable(device)})
            if result.type() == cel.Type.ERROR:
                raise ValueError(result.value())
            if result.type() != cel.Type.BOOL:
                raise ValueError(f"CEL result of type {result.type().name().lower()} could not be converted to bool")
            answer: bool | str = bool(result.value())
        except (RuntimeError, ValueError) as error:
            answer = f"CEL runtime error: {_words(str(error))}"
        return answer, self._weight * (_STEPS_TO_START + _iterations[0] // 4)


def _words(status: str) -> str:
    return _MISSING_KEY.sub(r"no such key: \1", _STATUS.sub("", status.partition("\n")[0]))


def _rewritten(tokens: list[str]) -> str:
    """Make an unknown domain an empty map, as it is in Kubernetes, and have every loop count its iterations."""
    output, closers = [], []
    for index, token in enumerate(tokens):
        before = tokens[max(index - 2, 0) : index]
        output.append(token)
        if token in ("(", "[", "{"):
            closers.append("")
            if token == "[" and before in ([".", "attributes"], [".", "capacity"]):
                if tokens[index + 1 : index + 2] != ["?"]:
                    output.append("?")
                    closers[-1] = "].orValue(dyn({}))"
            elif token == "(" and before == [".", "range"]:
                output.append("berth_iterations(")
                closers[-1] = "))"
        elif token in (")", "]", "}") and closers:
            output[-1] = closers.pop() or token
        elif (
            token == "," and before[:1] == ["("] and tokens[index - 3] in _LOOPS and "," not in tokens[index + 2 :][:1]
        ):
            output.append("berth_iterations(1) == 0 ? dyn(0) :")
    return " ".join(output)


def _count(iterations: int) -> int:
    _iterations[0] += min(max(iterations, 0), _MAX_ITERATIONS + 1)
    if _iterations[0] > _MAX_ITERATIONS:
        raise ValueError("Iteration budget exceeded")
    return iterations


def _variable(device: Device) -> dict[str, Any]:
    attributes: dict[str, dict[str, object]] = {}
    capacity: dict[str, dict[str, object]] = {}
    for key, (kind, value) in device.attributes.items():
        domain, _, name = key.partition("/")
        attributes.setdefault(domain, {})[name] = _semver(str(value)) if kind == "version" else value
    for key, amount in device.capacity.items():
        domain, _, name = qualified(key, device.driver).partition("/")
        capacity.setdefault(domain, {})[name] = _tagged(Fraction(amount.total, 1000))
    return {
        "driver": device.driver,
        "attributes": attributes,
        "capacity": capacity,
        "allowMultipleAllocations": device.shareable,
    }


def _tagged(quantity: Fraction) -> bytes:
    return f"q{quantity}".encode()


@lru_cache(maxsize=1024)
def _semver(text: str, normalize: bool = False) -> bytes:
    if normalize:
        parts = [re.sub(r"^0+(?=[0-9])", "", part) for part in text.removeprefix("v").split(".", 2)]
        text = ".".join(parts + ["0"] * (3 - len(parts))) if len(parts) == 3 or parts[-1].isdigit() else text
    return f"v{Version.parse(text).replace(build=None)}".encode()


def _quantity(value: bytes | int) -> Fraction:
    if isinstance(value, int):
        return Fraction(value)
    if value[:1] != b"q":
        raise ValueError("no such overload: not a quantity")
    return Fraction(value[1:].decode())


def _version(value: bytes) -> Version:
    if value[:1] != b"v":
        raise ValueError("no such overload: not a version")
    return Version.parse(value[1:].decode())


def _compare(left: bytes, right: bytes) -> int:
    if left[:1] == b"v":
        return _version(left).compare(_version(right))
    return _sign(_quantity(left) - _quantity(right))


def _sign(number: Fraction) -> int:
    return (number > 0) - (number < 0)


def _integer(value: bytes) -> int:
    number = _quantity(value)
    if number.denominator != 1 or abs(number) >= 2**63:
        raise ValueError("cannot convert value to integer")
    return int(number)


def _succeeds(function: Callable[..., object]) -> Callable[..., bool]:
    def test(*arguments: object) -> bool:
        try:
            function(*arguments)
        except ValueError:
            return False
        return True

    return test


def _contains(whole: list[object], part: list[object]) -> bool:
    return all(item in whole for item in part)


@cache
def _environment() -> cel.Env:
    kind = cel.Type
    text, truth, number, tagged, items = kind.STRING, kind.BOOL, kind.INT, kind.BYTES, kind.LIST
    # A name that starts with a dot is called on its first parameter.
    table: list[tuple[str, list[list[cel.Type]], cel.Type, Callable[..., object]]] = [
        ("berth_iterations", [[number]], number, _count),
        ("quantity", [[text]], tagged, lambda spelt: _tagged(parse_quantity(spelt))),
        ("isQuantity", [[text]], truth, _succeeds(parse_quantity)),
        ("semver", [[text], [text, truth]], tagged, _semver),
        ("isSemver", [[text], [text, truth]], truth, _succeeds(_semver)),
        (".compareTo", [[tagged, tagged]], number, _compare),
        (".isGreaterThan", [[tagged, tagged]], truth, lambda left, right: _compare(left, right) > 0),
        (".isLessThan", [[tagged, tagged]], truth, lambda left, right: _compare(left, right) < 0),
        (".add", [[tagged, tagged], [tagged, number]], tagged, lambda a, b: _tagged(_quantity(a) + _quantity(b))),
        (".sub", [[tagged, tagged], [tagged, number]], tagged, lambda a, b: _tagged(_quantity(a) - _quantity(b))),
        ("sign", [[tagged]], number, lambda value: _sign(_quantity(value))),
        (".sign", [[tagged]], number, lambda value: _sign(_quantity(value))),
        (".isInteger", [[tagged]], truth, _succeeds(_integer)),
        (".asInteger", [[tagged]], number, _integer),
        (".asApproximateFloat", [[tagged]], kind.DOUBLE, lambda value: float(_quantity(value))),
        (".major", [[tagged]], number, lambda value: _version(value).major),
        (".minor", [[tagged]], number, lambda value: _version(value).minor),
        (".patch", [[tagged]], number, lambda value: _version(value).patch),
        (".sum", [[items]], kind.DYN, sum),
        (".min", [[items]], kind.DYN, min),
        (".max", [[items]], kind.DYN, max),
        (".isSorted", [[items]], truth, lambda values: values == sorted(values)),
        ("sets.contains", [[items, items]], truth, _contains),
        ("sets.equivalent", [[items, items]], truth, lambda a, b: _contains(a, b) and _contains(b, a)),
        ("sets.intersects", [[items, items]], truth, lambda a, b: any(item in a for item in b)),
    ]
    overloads: dict[str, list[cel.Overload]] = {}
    for name, signatures, result, function in table:
        overloads.setdefault(name.lstrip("."), []).extend(
            cel.Overload(f"{name}/{index}", result, parameters, is_member=name[0] == ".", impl=function)
            for index, parameters in enumerate(signatures)
        )
    return cel.NewEnv(
        variables={"device": kind.DYN},
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
        functions=[cel.FunctionDecl(name, each) for name, each in overloads.items()],
    )

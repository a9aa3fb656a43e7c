"""kube-scheduler's extender messages, from bytes and back. Go matches JSON keys in any case, and so does this."""

from collections.abc import Mapping
from typing import Any

import msgspec
import orjson
from attrs import frozen

from predicates.model.pods import Pod, parse_pod
from predicates.rule import Reason
from scheduler.extender import parts
from scheduler.extender.parts import MalformedRequest, Part

Body = bytes | bytearray

_NONE = Part(b"[]")


@frozen
class NodesRequest:
    """What filter and prioritize are asked."""

    pod: Pod
    names: list[str]
    objects: list[Part] | None  # Beside `names`, when the caller sent whole nodes and so expects them back.


@frozen
class PreemptRequest:
    pod: Pod
    victims: dict[str, list[str]]  # UIDs by node.
    budgets_violated: dict[str, int]


def decode_nodes_request(body: Body) -> NodesRequest:
    fields = _parts(parts.whole(body), "the body")
    pod = _pod(fields)
    if "nodenames" in fields:
        names = parts.value(fields["nodenames"], "NodeNames")
        if not isinstance(names, list):
            raise MalformedRequest("NodeNames must be a JSON array")
        return NodesRequest(pod, [_text(name, "a node name") for name in names], None)
    if "nodes" not in fields:
        raise MalformedRequest("the request has neither Nodes nor NodeNames")
    items = parts.objects(_parts(fields["nodes"], "Nodes").get("items", _NONE), "Nodes.items")
    return NodesRequest(pod, [_node_name(item) for item in items], items)


def decode_preempt_request(body: Body) -> PreemptRequest:
    fields = _parts(parts.whole(body), "the body")
    pod = _pod(fields)
    forms = (form for form in ("nodenametometavictims", "nodenametovictims") if form in fields)
    by_form = {form: parts.members(fields[form], "the victims, keyed by node name,") for form in forms}
    if not by_form:
        raise MalformedRequest("the request has neither NodeNameToVictims nor NodeNameToMetaVictims")
    form = max(by_form, key=lambda each: bool(by_form[each]))  # The unused one may be sent empty.
    victims, violated = {}, {}
    for node, raw in by_form[form].items():
        entry = _parts(raw, f"the entry for node {node}")
        pods = parts.objects(entry.get("pods", _NONE), f"Pods of node {node}")
        victims[node] = [
            _text(_fields(each, "a victim").get("uid"), "a victim's UID")
            if "meta" in form
            else _metadata(each, "a victim", "uid")
            for each in (parts.value(part, "a victim") for part in pods)
        ]
        violated[node] = parts.value(entry.get("numpdbviolations", Part(b"0")), "NumPDBViolations")
        if type(violated[node]) is not int:
            raise MalformedRequest(f"NumPDBViolations of node {node} must be a whole number")
    return PreemptRequest(pod, victims, violated)


def encode_filter_reply(request: NodesRequest, refused: Mapping[str, Reason]) -> bytes:
    names = nodes = None
    if request.objects is None:
        names = [name for name in request.names if name not in refused]
    else:
        pairs = zip(request.names, request.objects, strict=True)
        nodes = {"items": [node for name, node in pairs if name not in refused]}
    return msgspec.json.encode(
        {
            "Nodes": nodes,
            "NodeNames": names,
            "FailedNodes": {name: why.text for name, why in refused.items() if why.preemption_may_help},
            "FailedAndUnresolvableNodes": {
                name: why.text for name, why in refused.items() if not why.preemption_may_help
            },
            "Error": "",
        }
    )


def encode_error(message: str) -> bytes:
    return orjson.dumps({"Error": message})


def encode_scores(scores: Mapping[str, int]) -> bytes:
    return orjson.dumps([{"Host": name, "Score": score} for name, score in scores.items()])


def encode_preempt_reply(request: PreemptRequest, allowed: list[str]) -> bytes:
    victims = {
        name: {
            "Pods": [{"UID": uid} for uid in request.victims[name]],
            "NumPDBViolations": request.budgets_violated[name],
        }
        for name in allowed
    }
    return orjson.dumps({"NodeNameToMetaVictims": victims})


def _parts(part: Part, what: str) -> dict[str, Part]:
    """As `_fields`, for what is too large to decode at once."""
    return {key.lower(): field for key, field in parts.members(part, what).items() if not parts.is_null(field)}


def _node_name(part: Part) -> str:
    node = parts.value(part, "a node")
    try:
        orjson.dumps(node)  # It stops at a fixed depth, where the parsers' depends on the stack.
    except orjson.JSONEncodeError as error:
        raise MalformedRequest("a node is nested too many levels deep") from error
    return _metadata(node, "a node", "name")


def _pod(fields: Mapping[str, Part]) -> Pod:
    if "pod" not in fields:
        raise MalformedRequest("the request has no Pod")
    raw = parts.value(fields["pod"], "the Pod")
    for key in ("name", "namespace", "uid"):
        _metadata(raw, "the Pod", key)
    try:
        pod = parse_pod(raw)
        hash((pod.template, pod.claims, pod.owner, pod.nominated_node))  # These become keys.
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise MalformedRequest(f"the Pod cannot be read: {error!r}") from error
    if type(pod.priority) is not int:
        raise MalformedRequest("the Pod's spec.priority must be a whole number")
    for value in (*pod.labels.values(), *pod.annotations.values()):
        if not isinstance(value, str):
            raise MalformedRequest("the Pod's labels and annotations must be strings")
    return pod


def _fields(value: object, what: str) -> dict[str, Any]:
    """An object's fields by lower-case key, without the unused ones, which Go sends as null."""
    if not isinstance(value, dict):
        raise MalformedRequest(f"{what} must be a JSON object")
    return {key.lower(): field for key, field in value.items() if field is not None}


def _metadata(value: object, what: str, key: str) -> str:
    metadata = _fields(_fields(value, what).get("metadata"), f"{what}'s metadata")
    return _text(metadata.get(key), f"{what}'s metadata.{key}")


def _text(value: object, what: str) -> str:
    if not (isinstance(value, str) and value):
        raise MalformedRequest(f"{what} must be a string that is not empty")
    return value

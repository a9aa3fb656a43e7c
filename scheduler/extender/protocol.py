"""kube-scheduler's extender messages, from bytes and back. Go matches JSON keys in any case, and so does this."""

from collections.abc import Mapping
from typing import Any

import orjson
from attrs import frozen

from predicates.model.pods import Pod, parse_pod
from predicates.model.sharing import Json
from predicates.rule import Reason


class MalformedRequest(Exception):
    """The body is not what the verb takes."""


@frozen
class NodesRequest:
    """What filter and prioritize are asked."""

    pod: Pod
    names: list[str]
    objects: list[Json] | None  # Beside `names`, when the caller sent whole nodes and so expects them back.


@frozen
class PreemptRequest:
    pod: Pod
    victims: dict[str, list[str]]  # UIDs by node.
    budgets_violated: dict[str, int]


def decode_nodes_request(body: bytes) -> NodesRequest:
    fields = _envelope(body)
    pod = _pod(fields)
    if "nodenames" in fields:
        return NodesRequest(pod, [_text(name, "a node name") for name in _list(fields["nodenames"], "NodeNames")], None)
    if "nodes" not in fields:
        raise MalformedRequest("the request has neither Nodes nor NodeNames")
    items = _list(_fields(fields["nodes"], "Nodes").get("items", []), "Nodes.items")
    return NodesRequest(pod, [_metadata(item, "a node", "name") for item in items], items)


def decode_preempt_request(body: bytes) -> PreemptRequest:
    fields = _envelope(body)
    pod = _pod(fields)
    # Up to Kubernetes 1.16 these had no "Name".
    forms = ("nodenametometavictims", "nodenametovictims", "nodetometavictims", "nodetovictims")
    present = [form for form in forms if form in fields]
    if not present:
        raise MalformedRequest("the request has neither NodeNameToVictims nor NodeNameToMetaVictims")
    form = next((form for form in present if fields[form]), present[0])
    if not isinstance(fields[form], dict):
        raise MalformedRequest("the victims must be an object keyed by node name")
    victims, violated = {}, {}
    for node, raw in fields[form].items():
        entry = _fields(raw, f"the entry for node {node}")
        victims[node] = [
            _text(_fields(each, "a victim").get("uid"), "a victim's UID")
            if "meta" in form
            else _metadata(each, "a victim", "uid")
            for each in _list(entry.get("pods", []), f"Pods of node {node}")
        ]
        violated[node] = entry.get("numpdbviolations", 0)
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
    return orjson.dumps(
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


def _envelope(body: bytes) -> dict[str, Any]:
    try:
        return _fields(orjson.loads(body), "the body")
    except orjson.JSONDecodeError as error:
        raise MalformedRequest(f"the body is not JSON: {error}") from error


def _pod(fields: Json) -> Pod:
    if "pod" not in fields:
        raise MalformedRequest("the request has no Pod")
    for key in ("name", "namespace", "uid"):
        _metadata(fields["pod"], "the Pod", key)
    try:
        pod = parse_pod(fields["pod"])
        hash((pod.template, pod.claims, pod.owner, pod.nominated_node))  # These become keys.
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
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


def _list(value: object, what: str) -> list[Any]:
    if not isinstance(value, list):
        raise MalformedRequest(f"{what} must be a JSON array")
    return value


def _text(value: object, what: str) -> str:
    if not (isinstance(value, str) and value):
        raise MalformedRequest(f"{what} must be a string that is not empty")
    return value

"""The `extenders` section, held to kube-scheduler's own validation."""

import base64
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from attrs import evolve

from scheduler.config.arguments import duration, label_key
from scheduler.core.settings import ExtenderSettings, ProfileSettings, Tls
from scheduler.documents.checks import INT64_MAX, Invalid, boolean, fail, integer, list_of, record, show, text

_VERBS = ("filterVerb", "prioritizeVerb", "preemptVerb", "bindVerb")
_PEMS = ("ca", "cert", "key")


def _url(value: Any) -> str:
    url = text(value)
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in url
    except ValueError:
        usable = False
    if not (usable and url.isprintable()):
        fail(f"must be a URL such as http://127.0.0.1:8888/scheduler, not {show(value)}")
    return fail("must hold no user or password, since pods' messages show it") if "@" in parts.netloc else url


def _base64(value: Any) -> bytes:
    try:
        return base64.b64decode("".join(text(value).split()), validate=True)
    except ValueError:
        fail("must be a PEM file in base64")


def _extended_resource(value: Any) -> str:
    name = label_key(value)
    if "/" not in name or "kubernetes.io/" in name or name.startswith("requests."):
        fail(f"must be an extended resource such as example.com/gpu, not {show(value)}")
    return name


def _pem(tls: dict[str, Any], name: str) -> Any:
    return tls.get(f"{name}Data") or tls.get(f"{name}File") or b""


def _tls_is_coherent(tls: dict[str, Any]) -> None:
    if tls.get("insecure") and _pem(tls, "ca"):
        fail("cannot be true beside a CA", ".insecure")
    if bool(_pem(tls, "cert")) != bool(_pem(tls, "key")):
        fail("needs both a certificate and its key, or neither")


def _score_has_weight(extender: dict[str, Any]) -> None:
    if extender.get("prioritizeVerb") and extender.get("weight", 0) <= 0:
        fail("must be above 0 when there is a prioritizeVerb", ".weight")


_TLS = {
    "insecure": boolean,
    "serverName": text,
    **{f"{name}File": text for name in _PEMS},
    **{f"{name}Data": _base64 for name in _PEMS},
}
_MANAGED = record({"name": _extended_resource, "ignoredByScheduler": boolean}, required=("name",), closed=True)
_EXTENDER = {
    "urlPrefix": _url,
    **dict.fromkeys(_VERBS, text),
    **dict.fromkeys(("enableHTTPS", "nodeCacheCapable", "ignorable"), boolean),
    "weight": integer(-INT64_MAX, INT64_MAX),
    "httpTimeout": duration,
    "tlsConfig": record(_TLS, closed=True, rule=_tls_is_coherent),
    "managedResources": list_of(_MANAGED),
}
_EXTENDERS = list_of(record(_EXTENDER, required=("urlPrefix",), closed=True, rule=_score_has_weight))


def check_extenders(value: Any) -> list[dict[str, Any]]:
    extenders: list[dict[str, Any]] = _EXTENDERS(value)
    binders = [index for index, each in enumerate(extenders) if each.get("bindVerb")]
    problems = [(f"[{index}].bindVerb", "only one extender may bind") for index in binders[1:]]
    seen = set()
    for index, extender in enumerate(extenders):
        for place, resource in enumerate(extender.get("managedResources", ())):
            if resource["name"] in seen:
                problems.append((f"[{index}].managedResources[{place}].name", f"{resource['name']!r} is listed twice"))
            seen.add(resource["name"])
    if problems:
        raise Invalid(problems)
    return extenders


def extender_settings(extenders: list[dict[str, Any]]) -> tuple[ExtenderSettings, ...]:
    """In the order of asking, which puts the ignorable ones last."""
    return tuple(sorted(map(_settings, extenders), key=lambda each: each.ignorable))


def _settings(extender: dict[str, Any]) -> ExtenderSettings:
    tls = extender.get("tlsConfig", {})
    verify = not (tls.get("insecure") or (extender.get("enableHTTPS") and not _pem(tls, "ca")))
    return ExtenderSettings(
        url=extender["urlPrefix"],
        filter_verb=extender.get("filterVerb", ""),
        prioritize_verb=extender.get("prioritizeVerb", ""),
        preempt_verb=extender.get("preemptVerb", ""),
        bind_verb=extender.get("bindVerb", ""),
        weight=extender.get("weight", 0),
        timeout_seconds=extender.get("httpTimeout") or 5.0,
        takes_names=extender.get("nodeCacheCapable", False),
        ignorable=extender.get("ignorable", False),
        managed=frozenset(resource["name"] for resource in extender.get("managedResources", ())),
        tls=Tls(_pem(tls, "ca"), _pem(tls, "cert"), _pem(tls, "key"), tls.get("serverName", ""), verify),
    )


def with_ignored_resources(
    profiles: tuple[ProfileSettings, ...], extenders: list[dict[str, Any]]
) -> tuple[ProfileSettings, ...]:
    """The resources that are `ignoredByScheduler` replace each profile's `ignoredResources`, as upstream."""
    resources = [resource for each in extenders for resource in each.get("managedResources", ())]
    if not (ignored := [resource["name"] for resource in resources if resource.get("ignoredByScheduler")]):
        return profiles

    def ignoring(profile: ProfileSettings) -> ProfileSettings:
        fit = {**profile.args.get("NodeResourcesFit", {}), "ignoredResources": ignored}
        return evolve(profile, args={**profile.args, "NodeResourcesFit": fit})

    return tuple(map(ignoring, profiles or (ProfileSettings(),)))


def extender_notices(extenders: list[dict[str, Any]]) -> Iterator[str]:
    for index, extender in enumerate(extenders):
        if not (_settings(extender).tls.verify or extender.get("tlsConfig", {}).get("insecure")):
            yield f"extenders[{index}].enableHTTPS: with no CA, the extender's certificate is not verified"

"""Ask the API server what we may do, so that a missing permission shows at start and not at the first bind."""

import asyncio
from collections.abc import Iterable

from attrs import frozen

from scheduler.kube.client import Client
from scheduler.kube.errors import ApiError, OutcomeUnknown, Unreachable
from scheduler.kube.resources import Resource

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


@frozen
class Need:
    """A permission. Without a namespace or a name, it is needed for all of them."""

    verb: str
    resource: Resource
    subresource: str = ""
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        return (
            f"{self.verb} {self.resource}"
            + (self.subresource and f"/{self.subresource}")
            + (self.name and f" named {self.name}")
            + (self.namespace and f" in namespace {self.namespace}")
        )


async def missing_permissions(client: Client, needs: Iterable[Need]) -> list[str]:
    """The needs that are not met, in order. A review is a POST, so use a client without a guard."""
    needs = list(needs)
    answers = await asyncio.gather(*(_allowed(client, need) for need in needs), return_exceptions=True)
    for answer in answers:
        if isinstance(answer, BaseException):
            raise answer
    return [str(need) for need, allowed in zip(needs, answers, strict=True) if not allowed]


async def may_be_starting(client: Client) -> bool:
    """Whether the server fails to say that it is ready. Until it has read its roles, it forbids even the question."""
    try:
        async with client.stream("/readyz", {}):
            return False
    except ApiError as error:
        return error.status in (403, 429)
    except Unreachable:
        return True


async def _allowed(client: Client, need: Need) -> bool:
    attributes = {
        "verb": need.verb,
        "group": need.resource.group,
        "resource": need.resource.plural,
        "subresource": need.subresource,
        "namespace": need.namespace,
        "name": need.name,
    }
    try:
        review = await client.write("POST", _REVIEWS, {"spec": {"resourceAttributes": attributes}})
    except OutcomeUnknown as error:  # A review changes nothing, so this is a failed read.
        raise Unreachable(str(error)) from error
    return bool(review.get("status", {}).get("allowed"))

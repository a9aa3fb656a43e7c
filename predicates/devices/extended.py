"""The claim that stands for a pod's extended resources, on a node where a DeviceClass serves them."""

from itertools import groupby
from operator import attrgetter

from predicates.model.device_claims import ClaimSpec, DeviceRequest, ExtendedRequest
from predicates.model.sharing import FrozenMap, remembered

Mappings = tuple[tuple[ExtendedRequest, str], ...]  # For each container's request, the claim's requests that serve it.


@remembered
def extended_claim(asked: tuple[ExtendedRequest, ...], classes: FrozenMap[str]) -> tuple[ClaimSpec, Mappings]:
    requests: list[DeviceRequest] = []
    mappings: list[tuple[ExtendedRequest, str]] = []
    for resource, group in groupby(sorted(asked, key=attrgetter("resource")), attrgetter("resource")):
        containers = list(group)
        own = {each.request_name: each.count_ for each in containers if not each.exits}
        mappings += [(each, each.request_name) for each in containers if not each.exits]
        # A plain init container borrows from those that start after it. All of them share one request for the rest.
        short: dict[ExtendedRequest, int] = {}
        for index, each in enumerate(containers):
            lacking = each.count_ if each.exits else 0
            for later in containers[index:]:
                if lacking > 0 and not later.exits:
                    lacking -= later.count_
                    mappings.append((each, later.request_name))
            if lacking > 0:
                short[each] = lacking
        if short:
            neediest = max(short, key=short.__getitem__)
            own[neediest.request_name] = short[neediest]
            mappings += [(each, neediest.request_name) for each in short]
        requests += [DeviceRequest(name, classes[resource], count) for name, count in own.items()]
    return ClaimSpec(tuple([(each,) for each in sorted(requests, key=attrgetter("name"))])), tuple(mappings)

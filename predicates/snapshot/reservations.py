"""What rules have reserved, besides a node, for pods that are not yet bound."""

from collections.abc import Hashable, Iterable
from typing import ClassVar, Protocol, TypeVar, cast

from predicates.snapshot.changes import Change
from predicates.snapshot.journal import Journal


class Reservation(Protocol):
    change: ClassVar[Change]  # What taking or releasing it invalidates.

    def takes(self) -> Iterable[Hashable]:
        """Keys for the things that it takes, by which rules find it."""


R = TypeVar("R", bound=Reservation)


class Reservations:
    def __init__(self) -> None:
        self._by_pod: dict[str, tuple[Reservation, ...]] = {}
        # Pods that share a thing each have a reservation of it, so it stays taken until the last of them lets go.
        self._by_thing: dict[tuple[type, Hashable], dict[str, Reservation]] = {}
        self.journal: Journal[tuple[type, Hashable]] = Journal()

    def of(self, pod_uid: str) -> tuple[Reservation, ...]:
        return self._by_pod.get(pod_uid, ())

    def of_kind(self, kind: type[R], pod_uid: str) -> list[R]:
        return [each for each in self.of(pod_uid) if isinstance(each, kind)]

    def taking(self, kind: type[R], thing: Hashable) -> R | None:
        """The earliest reservation of this kind that takes the thing."""
        holders = self._by_thing.get((kind, thing))
        return cast(R, next(iter(holders.values()))) if holders else None

    def put(self, pod_uid: str, reservations: tuple[Reservation, ...]) -> None:
        """Replace all that is reserved for a pod."""
        for key in _things(self._by_pod.pop(pod_uid, ())):
            self.journal.note(key)
            del self._by_thing[key][pod_uid]
            if not self._by_thing[key]:
                del self._by_thing[key]
        if reservations:
            self._by_pod[pod_uid] = reservations
        for key, reservation in _things(reservations).items():
            self.journal.note(key)
            self._by_thing.setdefault(key, {})[pod_uid] = reservation


def _things(reservations: Iterable[Reservation]) -> dict[tuple[type, Hashable], Reservation]:
    return {(type(each), thing): each for each in reservations for thing in each.takes()}

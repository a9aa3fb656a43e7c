"""What a rule is. Berth's own rules and users' rules have the same form."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from enum import Enum
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from predicates.model.pods import Pod
from predicates.model.sharing import NONE
from predicates.snapshot.arrays import Ints, Mask, Rows
from predicates.snapshot.changes import Change
from predicates.snapshot.cluster import Snapshot
from predicates.snapshot.reservations import Reservation

W = TypeVar("W", bound=Hashable)

MAX_SCORE = 100
ANY_NUMBER = 2**31  # Of copies, on a node for which a rule sets no limit.


@frozen(cache_hash=True)
class Reason:
    """Why a node, or every node, refuses a pod. Equal reasons are counted together in the pod's message."""

    text: str
    preemption_may_help: bool = False


class Passing(Reason):
    """A refusal of the whole pod that a controller usually ends within moments, so that it is no news at first."""

    __slots__ = ()


class WrongAnnotation(Reason):
    """A refusal of the whole pod that lasts until its author mends it, so that no node would help."""

    __slots__ = ()


# Upstream rules out by name, before any filter, the nodes that a pod's matchFields leave out.
NOT_NAMED = Reason("node(s) didn't satisfy plugin(s) [NodeAffinity]")

# For built-in rules: an error on a node. It fails the whole pod, unless an earlier filter refuses that node anyway.
FAILS_THE_POD = Reason("node(s) could not be judged")

# For each reason, a mask over the rows that were asked about. A node may have several reasons.
Refusals = Mapping[Reason, Mask]

# How much of a resource is taken on each of these nodes.
Requested = Callable[[str, Rows], Ints]


@frozen
class Note:
    """What a placement should carry: annotations written with the bind, and a warning for the pod's events."""

    annotations: Mapping[str, str] = NONE
    warning: str | None = None


@frozen
class Withdrawal:
    """What was once reserved and written for a pod, and is to be taken back since the pod cannot use it."""

    pod: Pod
    reservation: Reservation
    remark: str = ""  # For the pod's message.
    sharers: tuple[Pod, ...] = ()  # The other pending pods that it was reserved for.


class Sees(Enum):
    """How much of a pod `want` reads, and so how long an equivalence class may reuse the answer."""

    TEMPLATE = 1  # Its namespace, owner, template and claims.
    LABELS = 2  # Its labels as well.
    POD = 3  # Anything: `want` runs for every pod.
    POD_IF_ANY = 4  # Anything, but None for one pod holds for its class, so the rule costs other pods nothing.


class RuleError(Exception):
    """A rule raised or returned nonsense. It fails the pod at hand and nothing else."""

    def __init__(self, rule: "Rule[Any] | type[Rule[Any]]", cause: BaseException) -> None:
        super().__init__(f"rule {rule.name} failed: {type(cause).__name__}: {cause}")


class FilterFailure(RuleError):
    """A filter's own account of an error, in kube-scheduler's words."""

    def __init__(self, rule: "Rule[Any]", text: str) -> None:
        Exception.__init__(self, f'running "{rule.name}" filter plugin: {text}')


@contextmanager
def blaming(rule: "Rule[Any]") -> Iterator[None]:
    """Turn a failure into a RuleError. It costs a microsecond, so what runs for every pod uses `try` instead."""
    try:
        yield
    except Exception as error:
        raise RuleError(rule, error) from error


class Rule(Generic[W]):
    """Extract a want from the pod, then judge nodes by that want alone.

    Results are cached by want, so they must follow from the want and from what `reads` declares.
    """

    name: ClassVar[str]  # The name in a profile. It defaults to the class's.
    reads: ClassVar[Change] = Change.NODE
    sees: ClassVar[Sees] = Sees.POD
    # For built-in rules: `filter` and `score` are pure arithmetic on columns, so one row may be given as its number.
    # A placement changes one row, and NumPy is several times faster on a scalar than on an array of one.
    elementwise: ClassVar[bool] = False
    # For built-in rules: `reserve` goes with the score, and so runs although the rule is no filter in the profile.
    score_reserves: ClassVar[bool] = False
    # For built-in rules: the name of a score that comes first. This one then scores only that one's best nodes.
    breaks_ties_of: ClassVar[str] = ""
    # False where one more pod on a node can only make the filter refuse more, so that a bind wakes nobody.
    arrivals_may_help: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in vars(cls):
            cls.name = cls.__name__

    def __init__(self, args: Mapping[str, Any] = NONE) -> None:
        """`args` is the rule's entry in the profile's `pluginConfig`."""
        self.args = args

    def want(self, pod: Pod, cluster: Snapshot) -> W | Reason | None:
        """A small hashable value; None if the rule does not apply; or a Reason to refuse the pod everywhere."""
        raise NotImplementedError

    def filter(self, want: W, cluster: Snapshot, rows: Rows) -> Refusals:
        """Which of these nodes are refused, and why."""
        return {}

    def narrow(self, want: W, cluster: Snapshot, feasible: Rows) -> Mask | None:
        """Which of the nodes that passed every filter to keep. Keeping none keeps all."""
        return None

    def score(self, want: W, cluster: Snapshot, rows: Rows) -> Ints | None:
        """A score for each of these nodes, or None for no opinion.

        A rule that reads ALL_NODES or ALL_PODS is given exactly the feasible nodes. Any other is cached by row.
        """
        return None

    def normalize(self, scores: Ints) -> Ints:
        """Bring the feasible nodes' scores into 0 to 100, leaving the given array as it is."""
        return scores

    def replaces(self, want: W) -> Collection[str]:
        """For built-in rules: the names of the scores that this one stands in for, unless they have arguments."""
        return ()

    def reserve(self, want: W, cluster: Snapshot, pod: Pod, row: int) -> Note | None:
        """Hold what the placement needs besides its node. It runs in trials too, so it must do no I/O."""
        return None

    def unreserve(self, want: W, cluster: Snapshot, pod: Pod) -> None:
        """Undo `reserve`: the placement failed, or the pod is bound and the hold has done its job."""

    def rearrange(self, want: W, cluster: Snapshot, pod: Pod, row: int, others: Iterable[Pod]) -> bool:
        """For built-in rules: if what these pods have reserved keeps the pod off the node, reserve otherwise for them.

        They are on that node only in a trial. Return whether anything changed.
        """
        return False

    def idle(self, want: W, cluster: Snapshot) -> bool:
        """True if the filter refuses nothing and removing pods cannot change that. It only saves preemption time."""
        return False

    def filter_amounts(self, want: W, cluster: Snapshot, rows: Rows, requested: Requested) -> Refusals | None:
        """For a filter that sees nothing of other pods but their requests: its answer were these amounts taken.

        Held room and preemption can then judge every node at once. Any other rule returns None.
        """
        return None

    def copies(self, want: W, cluster: Snapshot, rows: Rows, requested: Requested) -> Ints | None:
        """At most how many pods with this want each node could take, were these amounts taken. None is no limit."""
        return None

    def nominees_in_play(self, want: W, cluster: Snapshot) -> Iterable[Pod]:
        """At least the nominees whose arrival could make the filter refuse their node. Each costs a what-if."""
        return cluster.nominees

    def shortfall(self, want: W, cluster: Snapshot, rows: Rows) -> NDArray[np.float64] | None:
        """How far each of these refused nodes is from passing, so that `berth explain` can show the nearest."""
        return None

    def work_ahead(self, want: W, cluster: Snapshot, rows: Rows) -> Iterator[int]:
        """For a filter that can take long: do its work on these nodes first, and remember the answers.

        After every few milliseconds' worth, yield the last row that is done.
        """
        yield from ()

    def failure(self, want: W, cluster: Snapshot, pod: Pod, row: int) -> str:
        """What went wrong on a node for which the filter gave FAILS_THE_POD."""
        raise NotImplementedError

    def withdrawal(self, want: W, cluster: Snapshot, pod: Pod, blamed: Refusals) -> Withdrawal | None:
        """For a pod that fits nowhere, before any preemption. `blamed` has the nodes that this rule refused first."""
        return None

    def awaits_room(self, want: W, cluster: Snapshot, row: int) -> bool:
        """Whether something that the filter needs is about to be freed, since its pod has gone from the node."""
        return False

    def topology_key(self, want: W) -> str | None:
        """The node label over whose values the rule counts pods, so that the extender can reserve one of them."""
        return None

    def changes_at(self, want: W) -> float | None:
        """When, by `cluster.now`, this pod's want will change although the cluster does not."""
        return None

    def detail(self, want: W, cluster: Snapshot, row: int) -> str | None:
        """For a node that the filter refuses: the figures behind it, for `berth explain`."""
        return None


def implements(rule: type[Rule[Any]], *methods: str) -> bool:
    return any(getattr(rule, method) is not getattr(Rule, method) for method in methods)

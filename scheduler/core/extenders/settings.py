"""One entry of a configuration's `extenders`."""

from attrs import field, frozen

from predicates.model.pods import Pod


@frozen
class Tls:
    """Each PEM is its content, the path of a file, or empty."""

    authority: bytes | str = b""
    certificate: bytes | str = b""
    key: bytes | str = field(default=b"", repr=False)
    server_name: str = ""
    verify: bool = True


@frozen(eq=False)
class ExtenderSettings:
    """An empty verb is not called."""

    url: str
    filter_verb: str = ""
    prioritize_verb: str = ""
    preempt_verb: str = ""
    bind_verb: str = ""
    weight: int = 0
    timeout_seconds: float = 5.0
    takes_names: bool = False  # `nodeCacheCapable`: it needs no whole objects but the pod.
    ignorable: bool = False
    managed: frozenset[str] = frozenset()  # With none, it manages every pod.
    tls: Tls = Tls()

    @property
    def judges_nodes(self) -> bool:
        return bool(self.filter_verb or self.prioritize_verb)

    def manages(self, pod: Pod) -> bool:
        # The API server gives every container a request for each extended resource in its limits.
        return not self.managed or not self.managed.isdisjoint(pod.requests)

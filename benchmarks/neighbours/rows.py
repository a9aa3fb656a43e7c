"""Each team alone, and some together."""

from attrs import frozen

from benchmarks.neighbours.faults import BrokenConversion, DeepPod, SlowRule, SlowWebhook, Throttling
from benchmarks.neighbours.team import Team
from benchmarks.neighbours.workloads import AntiAffinity, Copies, PartialGangs, PreemptingGang, Split, WaitingGangs


@frozen
class Row:
    teams: tuple[type[Team], ...]

    @property
    def title(self) -> str:
        return self.teams[0].title if len(self.teams) == 1 else " + ".join(team.name for team in self.teams)

    @property
    def berth_only(self) -> bool:
        return any(team.berth_only for team in self.teams)

    @property
    def throttled(self) -> bool:
        return Throttling in self.teams


TEAMS = (
    *(WaitingGangs, PartialGangs, PreemptingGang, AntiAffinity, Copies, Split),
    *(SlowWebhook, DeepPod, BrokenConversion, SlowRule, Throttling),
)
ROWS = {team.name: Row((team,)) for team in TEAMS} | {
    "mix-backlogs": Row((WaitingGangs, AntiAffinity, SlowWebhook)),
    "mix-groups": Row((PartialGangs, PreemptingGang, Copies, Split)),
    "mix-faults": Row((SlowWebhook, DeepPod, BrokenConversion, SlowRule)),
}

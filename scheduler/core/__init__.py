"""Decisions without I/O: the pending units, placement, preemption and gangs.

Words that several modules share, beyond those of docs/glossary.md:

claimant    The waiting unit for which victims are sought.
claimed     What a team would have once its terminating pods had gone and its nominees had started.
contest     To let deferred work go first after all, because a lower priority might take room that it could use.
covered     Said of a running pod that lies within its team's guarantee.
disturbed   Said of a nominee whose node has changed, and may no longer take it.
extra       A gang's member beyond its size.
opening     Room that has come free, on a node or under a quota, for as long as some waiting group might use it.
remedy      The evictions that would lift a unit's denial, which is a feature's refusal although there may be room.
review      The unhurried requeue check of a group that no opening has called for.
settled     Said of a group of unschedulable units while it waits for a change.
team        One quota, with all that is below it.
young       Said of a pod that has yet to have its queue's `berth/min-runtime`.
"""

__all__: list[str] = []

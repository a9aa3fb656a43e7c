"""The benchmark's replay, on a generated trace."""

from random import Random

from benchmarks.queues import NO_QUEUES, PARTITIONS, QUEUES, Job, Replay, Setup, figures


def test_queues_lend_idle_room_and_take_it_back():
    random = Random(0)
    flood = [Job(0.0, "a", random.choice([1, 2, 8]), 100.0) for _ in range(16)]
    jobs = [*flood, Job(10.0, "b", 16, 50.0)]
    replays = {way: Replay(jobs, way, Setup(nodes_per_team=2)).play() for way in (NO_QUEUES, PARTITIONS, QUEUES)}
    waits = {way: round(replay.runs[-1].wait) for way, replay in replays.items()}
    assert (waits[NO_QUEUES] >= 90, waits[PARTITIONS], waits[QUEUES]) == (True, 0, 1)
    ends = {way: max(run.finished for run in replay.runs) for way, replay in replays.items()}
    assert ends[QUEUES] < ends[PARTITIONS]
    assert round(replays[QUEUES].lost_gpu_seconds) == 14 * 11  # Two GPUs were idle.
    assert figures(replays[PARTITIONS])["Evictions"] == "0"

import pytest

from tests.differential.preemption import compare_preemption


@pytest.mark.parametrize("seed", range(3))
def test_berth_preempts_as_kube_scheduler_does(oracle, seed, tmp_path):
    lines, outcomes = compare_preemption(oracle, seed, 100, tmp_path)
    assert not lines, "\n".join([str(tmp_path / "crowded.json"), *lines])
    assert sum(len(outcome.victims) > 1 for outcome in outcomes.values()) >= 5
    assert sum(" preemption: " in outcome.message for outcome in outcomes.values()) >= 5

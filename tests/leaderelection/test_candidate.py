import math
import random
from datetime import UTC, datetime, timedelta, timezone

import pytest

from leaderelection import Timing
from leaderelection.candidate import Candidate, micro_time

WALL = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)


def at(seconds):
    return WALL + timedelta(seconds=seconds)


def held_by(holder, **spec):
    return {"spec": {"holderIdentity": holder, "leaseDurationSeconds": 30, "leaseTransitions": 4, **spec}}


def leader():
    """Sent its claim at 0, and heard back at 3."""
    candidate = Candidate("me", Timing())
    candidate.observe(None, 0)
    candidate.observe({"spec": candidate.claim(0, WALL)}, 3)
    return candidate


@pytest.mark.parametrize(
    ("durations", "message"),
    [
        ((10, 10, 2), r"renew deadline \(10s\) must be shorter than the lease duration \(10s\)"),
        ((15, 6, 5), r"longer than 1.2 times the retry period \(5s\)"),
        ((15, 10, 0), r"retry period \(0s\) is out of range"),
        ((math.nan, 10, 2), r"lease duration \(nans\) is out of range"),
    ],
)
def test_wrong_timing(durations, message):
    with pytest.raises(ValueError, match=message):
        Timing(*durations)


def test_the_stored_duration_is_never_below_the_renew_deadline():
    assert Timing(2.9, 2.5, 1).lease_seconds == 3


def test_timestamps_are_utc_with_six_digits():
    assert micro_time(WALL.astimezone(timezone(timedelta(hours=9)))) == "2026-01-02T03:04:05.000000Z"


@pytest.mark.parametrize("stamp", ["1970-01-01T00:00:00.000000Z", "2999-01-01T00:00:00.000000Z", None])
def test_a_lease_expires_its_own_duration_after_we_saw_it_change(stamp):
    candidate = Candidate("me", Timing())
    assert candidate.claim(0, WALL) is None
    candidate.observe(held_by("other", renewTime=stamp, strategy="kept"), 100)
    candidate.observe(held_by("other", renewTime=stamp, strategy="kept"), 120)
    assert candidate.claim(129.9, WALL) is None
    assert candidate.claim(130, WALL) == {
        "holderIdentity": "me",
        "leaseDurationSeconds": 15,
        "leaseTransitions": 5,
        "acquireTime": micro_time(WALL),
        "renewTime": micro_time(WALL),
        "strategy": "kept",
    }


def test_a_released_lease_is_free_but_a_deleted_one_is_not():
    candidate = Candidate("me", Timing())
    candidate.observe(held_by(""), 0)
    assert candidate.free_at == 0
    candidate.observe(held_by("other"), 1)
    candidate.observe(None, 5)
    candidate.observe(None, 6)
    assert candidate.free_at == 35


def test_the_deadline_runs_from_sending_and_a_lapse_is_final():
    candidate = leader()
    renewal = candidate.claim(9, at(9))
    assert (renewal["acquireTime"], renewal["leaseTransitions"]) == (micro_time(WALL), 0)
    assert candidate.leading(9.99)
    candidate.observe({"spec": renewal}, 10)
    assert not candidate.leading(10)
    assert candidate.claim(11, at(11)) is None


@pytest.mark.parametrize("holder", ["other", ""])
def test_another_writer_ends_leadership(holder):
    candidate = leader()
    candidate.observe(held_by(holder), 4)
    assert not candidate.leading(4)
    assert candidate.vacancy(WALL) is None


def test_a_claim_that_is_seen_too_late_does_not_lead_but_can_be_repeated():
    candidate = Candidate("me", Timing())
    candidate.observe(None, 0)
    candidate.observe({"spec": candidate.claim(0, WALL)}, 11)
    assert not candidate.leading(11)
    candidate.observe({"spec": candidate.claim(11, at(11))}, 12)
    assert candidate.leading(12)


def test_no_two_lead_under_delayed_lost_and_reordered_messages():
    terms = 0
    for seed in range(40):
        rng = random.Random(seed)
        candidates = [Candidate(name, Timing(3, 2, 0.5)) for name in "abcdef"]
        stored, version, messages, now = None, 0, [], 0.0
        for _ in range(600):
            now += rng.expovariate(20)
            who, step = rng.choice(candidates), rng.random()
            if step < 0.15:
                messages.append((who, "reply", stored))
            elif step < 0.4 and (spec := who.claim(now, at(now + rng.choice([-3600, 0, 3600])))):
                messages.append((who, "write", ((who.lease or {}).get("version", 0), spec)))
            elif messages:
                who, kind, content = messages.pop(rng.randrange(len(messages)))
                if kind == "reply":
                    who.observe(content, now)
                elif content[0] == version:
                    version += 1
                    stored = {"version": version, "spec": content[1]}
                    if rng.random() < 0.8:
                        messages.append((who, "reply", stored))
            assert sum(candidate.leading(now) for candidate in candidates) <= 1, seed
        terms += sum(candidate.deadline is not None for candidate in candidates)
    assert terms > 80

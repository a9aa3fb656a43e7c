"""Each alert of the chart fires when it should, no sooner, and not in the case that most resembles it."""

import json
import shutil
import subprocess
from typing import NamedTuple

import pytest

from tests.deploy.support import rendered

FEDERATION = {"enabled": True, "contexts": ["east"], "kubeconfigSecret": "members", "preferencesConfigMap": "wishes"}
HOURS = 3


class Case(NamedTuple):
    """Series in promtool's notation, a sample a minute. A number is constant. The job is added unless one is named."""

    firing: dict
    quiet: dict
    minute: int
    labels: str = ""  # The alert's, beyond its job and severity.
    summary: str = ""  # Where it is a template.


def leaders(*states):
    return {
        f'leader_election_master_status{{instance="{name}"}}': state for name, state in zip("ab", states, strict=False)
    }


def varying(series, firing, quiet, *rest, beside=None, harmless=None):
    """`beside` is there in both cases, and `harmless` only in the quiet one."""
    return Case({series: firing} | (beside or {}), {series: quiet} | (beside or {}) | (harmless or {}), *rest)


RISING, ONCE = "0+1x180", "0x9 1x170"
UNSCHEDULABLE = 'scheduler_pending_pods{instance="a", queue="unschedulable"}'
WORKLOADS = 'berth_federation_workloads{{state="{}"}}'.format
SCALES = 'berth_federation_scales_total{{cluster="east", cause="{}"}}'.format

CASES = [
    ("BerthGone", Case({'berth_build_info{job="other"}': 1}, {"berth_build_info{}": 1}, 2)),
    (
        "BerthNoLeader",
        Case(leaders(0, 0) | {'leader_election_master_status{job="kube-scheduler"}': 1}, leaders(1, 0), 1),
    ),
    ("BerthSeveralLeaders", Case(leaders(1, 1), leaders("1x10 0x170", "0x9 1x170"), 2)),
    ("BerthNoStandby", Case(leaders(1), leaders(1, 0), 15)),
    ("BerthLeaderFlapping", varying("berth_leader_changes_total{}", "0x9 5x170", "0x9 2x170", 10)),
    ("BerthLeaderFlapping", varying("process_start_time_seconds{}", RISING, ONCE, 4)),
    (
        "BerthViewStale",
        varying(
            'berth_view_stale{instance="a"}',
            1,
            "1x3 0x177",
            5,
            "instance=a",
            "a cannot follow the API server, and makes no decisions.",
        ),
    ),
    (
        "BerthSchedulingErrors",
        varying(
            'scheduler_schedule_attempts_total{profile="p", result="error"}',
            RISING,
            ONCE,
            16,
            "profile=p",
            "Rules or binds keep failing for pods of p.",
            harmless={'scheduler_schedule_attempts_total{result="unschedulable"}': RISING},
        ),
    ),
    ("BerthPodsUnschedulable", varying(UNSCHEDULABLE, 1, 0, 30, "instance=a")),
    (
        "BerthPodsUnschedulable",
        varying(UNSCHEDULABLE, 4, 3, 30, "instance=a", beside={'berth_queue_waiting_pods{instance="a"}': 3}),
    ),
    (
        "BerthOwnRuleRefuses",
        varying(
            'berth_own_rule_refusals_total{rule="PoolSplit"}',
            RISING,
            ONCE,
            16,
            "rule=PoolSplit",
            "PoolSplit keeps pods pending that kube-scheduler would place.",
            harmless={'berth_own_rule_refusals_total{rule="QueueNodes"}': RISING},
        ),
    ),
    (
        "BerthGuaranteeUnmet",
        varying(
            'berth_queue_unmet{instance="a", namespace="berth", exported_namespace="ml", resource="gpu"}',
            2,
            0,
            15,
            "instance=a namespace=berth exported_namespace=ml resource=gpu",
            "Queue ml waits for 2 gpu that it is guaranteed.",
            beside=leaders(1, 0),
            harmless={'berth_queue_unmet{instance="b"}': 2},
        ),
    ),
    ("BerthQuotaProblem", varying("berth_queue_problems{}", 1, 0, 15)),
    ("BerthDeviceAllocatedTwice", varying("berth_devices_allocated_twice{}", ONCE, 0, 10)),
    ("BerthPlacedOverCap", varying("berth_placement_warnings_total{}", ONCE, 5, 10)),
    (
        "BerthGroupAtRisk",
        varying(
            'berth_group_at_risk{namespace="db", group="pd", policy="quorum"}',
            1,
            0,
            30,
            "namespace=db group=pd policy=quorum",
            "db/pd would not survive the loss of one node or zone.",
            harmless={'berth_group_at_risk{policy="none"}': 1},
        ),
    ),
    (
        "BerthSplitDrifted",
        varying(
            'berth_split_drift_pods{namespace="shop", workload="web"}',
            3,
            "3x50 0x130",
            60,
            "namespace=shop workload=web",
            "shop/web has 3 pods outside its split.",
        ),
    ),
    (
        "BerthMovesFailing",
        varying(
            'berth_rebalance_moves_total{result="failed"}',
            ONCE,
            5,
            10,
            harmless={'berth_rebalance_moves_total{result="done"}': RISING},
        ),
    ),
    ("BerthFederationNoLeader", Case(leaders(0, 0), leaders(0, 1), 2)),
    (
        "BerthFederationHomeDown",
        varying(
            'berth_federation_home_up{instance="a"}',
            0,
            1,
            2,
            "instance=a",
            beside=leaders(1, 0),
            harmless={'berth_federation_home_up{instance="b"}': 0},
        ),
    ),
    (
        "BerthFederationClusterDown",
        varying(
            'berth_federation_cluster_up{instance="a", cluster="east"}',
            0,
            1,
            5,
            "instance=a cluster=east",
            "Cluster east is out of reach.",
            beside=leaders(1, 0),
            harmless={'berth_federation_cluster_up{instance="b"}': 0},
        ),
    ),
    (
        "BerthFederationReplicasUnready",
        varying(
            WORKLOADS("unready"),
            2,
            0,
            10,
            "",
            "2 workload(s) have replicas that do not become Ready.",
            harmless={WORKLOADS("settled"): 2},
        ),
    ),
    (
        "BerthFederationReplicasUnplaced",
        varying(
            WORKLOADS("short"),
            2,
            0,
            15,
            "",
            "2 workload(s) have replicas for which no cluster has a place.",
            harmless={WORKLOADS("settled"): 2},
        ),
    ),
    ("BerthFederationNotSettling", varying(WORKLOADS("scaling"), 1, "1x50 0x130", 60)),
    (
        "BerthFederationScalesFailing",
        varying(SCALES("error"), RISING, ONCE, 11, "cluster=east cause=error", "Writes to cluster east keep failing."),
    ),
    (
        "BerthFederationDrifting",
        varying(
            SCALES("drift"),
            "0x9 11x170",
            "0x9 8x170",
            10,
            "cluster=east cause=drift",
            "Something else keeps setting replicas in cluster east.",
        ),
    ),
    ("BerthFederationPreferenceIgnored", varying("berth_federation_preference_errors{}", 1, 0, 15)),
    ("BerthFederationPreferenceIgnored", varying(WORKLOADS("refused"), 1, 0, 15)),
]


@pytest.fixture(scope="module")
def groups():
    objects = rendered({"monitoring": {"prometheusRule": True}, "federation": FEDERATION}, release="blue")
    return [group for (kind, _), obj in objects.items() if kind == "PrometheusRule" for group in obj["spec"]["groups"]]


def test_every_alert_has_a_case(groups):
    assert {rule["alert"] for group in groups for rule in group["rules"]} == {name for name, _ in CASES}


@pytest.mark.parametrize(("name", "case"), CASES, ids=[name for name, _ in CASES])
def test_an_alert(groups, name, case, tmp_path):
    assert shutil.which("promtool"), "promtool is not in PROGRAMS or on PATH: see docs/development.md"
    ((job, rule),) = (
        (f"blue-{each['name']}", rule) for each in groups for rule in each["rules"] if rule["alert"] == name
    )

    def scenario(series, alerts_by_minute):
        inputs = [
            {
                "series": each if "job=" in each else each.replace("{", f'{{job="{job}", '),
                "values": values if isinstance(values, str) else f"{values}x{60 * HOURS}",
            }
            for each, values in series.items()
        ]
        checks = [
            {"alertname": name, "eval_time": f"{at}m", "exp_alerts": alerts} for at, alerts in alerts_by_minute.items()
        ]
        return {"interval": "1m", "input_series": inputs, "alert_rule_test": checks}

    labels = dict(pair.split("=") for pair in case.labels.split()) | rule["labels"]
    if name != "BerthFederationNoLeader":  # `absent` takes no labels from a comparison.
        labels["job"] = job
    alert = {"exp_labels": labels, "exp_annotations": {"summary": case.summary or rule["annotations"]["summary"]}}
    tests = [
        scenario(case.firing, {case.minute - 1: [], case.minute: [alert]}),
        scenario(case.quiet, {minute: [] for minute in range(60 * HOURS)}),
    ]
    (tmp_path / "rules.json").write_text(json.dumps({"groups": groups}))
    (tmp_path / "tests.json").write_text(json.dumps({"rule_files": ["rules.json"], "tests": tests}))
    done = subprocess.run(["promtool", "test", "rules", "tests.json"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

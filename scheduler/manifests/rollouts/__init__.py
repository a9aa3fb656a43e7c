"""How each controller replaces the pods of an old template. A pod counts as available once it has a node."""

from scheduler.manifests.kinds import GroupKind
from scheduler.manifests.rollouts.base import Rollout
from scheduler.manifests.rollouts.daemon_set import DaemonSetRollout
from scheduler.manifests.rollouts.deployment import DeploymentRollout
from scheduler.manifests.rollouts.stateful_set import StatefulSetRollout

ROLLOUTS: dict[GroupKind, type[Rollout]] = {
    ("apps", "Deployment"): DeploymentRollout,
    ("apps", "StatefulSet"): StatefulSetRollout,
    ("apps", "DaemonSet"): DaemonSetRollout,
}

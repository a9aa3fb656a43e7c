"""Leader election on a Kubernetes Lease, interoperable with client-go."""

from leaderelection.elector import Elector, LeadershipLost
from leaderelection.store import LeaseConflict, LeaseStore, LeaseStoreError
from leaderelection.timing import Timing

__all__ = ["Elector", "LeadershipLost", "LeaseConflict", "LeaseStore", "LeaseStoreError", "Timing"]

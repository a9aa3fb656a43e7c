import pytest

from tests.extender.support import start_extended_scheduler
from tests.live import Service


@pytest.fixture(params=["run", "extender"])
def either_mode(request, box):
    """Starts whatever schedules pods named for `berth`: the daemon, or kube-scheduler with the extender."""
    return lambda: Service(box, "--leader-elect=false") if request.param == "run" else start_extended_scheduler(box)

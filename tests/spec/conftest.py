import pytest

from clustersim.formats.settings import with_keys
from clustersim.spec.workload import Workload

SMALL = {"model": {"layers": 24, "hidden": 3072, "heads": 24, "vocab": 32000}, "batch": {"sequence": 3072}}


@pytest.fixture
def workload():
    """Makes a small dense workload, changed by dotted keys."""
    return lambda changes: Workload.from_dict(with_keys(SMALL, changes))

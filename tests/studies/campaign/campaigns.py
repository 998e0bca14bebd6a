"""Campaigns of a small job: four replicas, each on one node of 8 GPUs, with 4 microbatches."""

from functools import cache

import clustersim
from tests.report.jobs import simulate_small

GPUS, MINUTE, HOUR, DAY = 32, 60, 3600, 86_400


def simulate(gpus=GPUS, batch=16, **changes):
    return simulate_small(parallel={"tensor": 4}, cluster={"gpus": gpus}, batch={"total": batch}, **changes)


healthy = cache(simulate)


def campaign(days=1, runs=1, **settings):
    """`restart__total=60` sets restart.total."""
    dotted = {key.replace("__", "."): value for key, value in settings.items()}
    result = clustersim.campaign(healthy(), settings={"days": days, "runs": runs, **dotted}, jobs=1)
    accounted = result.goodput + sum(result.lost_s.values()) / result.duration_s
    assert abs(accounted - 1) < 1e-9
    return result


def replay(*times, loses_node=True, **settings):
    """Failures at these times. Unless told otherwise: free hourly checkpoints, and restarts of 10 minutes."""
    usual = {"checkpoint__every": HOUR, "checkpoint__stall": 0, "restart__total": 10 * MINUTE}
    return campaign(
        failures__replay=[{"at": at, "loses_node": loses_node} for at in times], **usual | settings
    )


def lost(result):
    return {cause: seconds for cause, seconds in result.lost_s.items() if abs(seconds) > 1e-6}

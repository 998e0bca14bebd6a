"""Pipeline schedules as data: an order of passes per rank, then the transfers and collectives around them."""

from clustersim.plan.schedules.build import build_schedule
from clustersim.plan.schedules.custom import schedule_rows
from clustersim.plan.schedules.entries import (
    Await,
    Entry,
    GatherParameters,
    Post,
    ReduceGradients,
    Schedule,
    Transfer,
)

__all__ = [
    "Await",
    "Entry",
    "GatherParameters",
    "Post",
    "ReduceGradients",
    "Schedule",
    "Transfer",
    "build_schedule",
    "schedule_rows",
]

"""Megatron-LM's command line as a workload, for its releases from 0.14 to 0.21."""

from clustersim.formats.megatron.arguments import READING_KEYS
from clustersim.formats.megatron.flags import flag_for
from clustersim.formats.megatron.reader import read_workload_overrides, workload_from_args
from clustersim.formats.megatron.releases import check_megatron_runs
from clustersim.formats.megatron.writer import notes_on_args, workload_to_args

__all__ = [
    "READING_KEYS",
    "check_megatron_runs",
    "flag_for",
    "notes_on_args",
    "read_workload_overrides",
    "workload_from_args",
    "workload_to_args",
]

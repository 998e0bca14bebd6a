"""Megatron-LM's command line as a workload. The reference is core 0.14, with the flags added since."""

from clustersim.formats.megatron.flags import flag_for
from clustersim.formats.megatron.reader import read_workload_overrides, workload_from_args
from clustersim.formats.megatron.writer import workload_to_args

__all__ = ["flag_for", "read_workload_overrides", "workload_from_args", "workload_to_args"]

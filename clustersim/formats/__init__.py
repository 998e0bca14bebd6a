"""Files in, specs out: presets, YAML, CSV and Megatron-LM's arguments."""

from clustersim.formats.loading import load_faults, load_topology, load_workload
from clustersim.formats.megatron import flag_for, workload_from_args, workload_to_args
from clustersim.formats.presets import list_presets, show_preset
from clustersim.formats.workload_writer import workload_to_yaml

__all__ = [
    "flag_for",
    "list_presets",
    "load_faults",
    "load_topology",
    "load_workload",
    "show_preset",
    "workload_from_args",
    "workload_to_args",
    "workload_to_yaml",
]

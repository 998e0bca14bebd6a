"""Files in, specs out: presets, YAML, CSV and Megatron-LM's arguments."""

from clustersim.formats.conversion import workload_to_yaml
from clustersim.formats.loading import (
    list_presets,
    load_campaign,
    load_faults,
    load_topology,
    load_workload,
    show_preset,
)
from clustersim.formats.megatron import flag_for, workload_from_args, workload_to_args

__all__ = [
    "flag_for",
    "list_presets",
    "load_campaign",
    "load_faults",
    "load_topology",
    "load_workload",
    "show_preset",
    "workload_from_args",
    "workload_to_args",
    "workload_to_yaml",
]

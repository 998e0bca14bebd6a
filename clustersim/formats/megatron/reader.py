"""From Megatron's arguments to a validated workload."""

from collections.abc import Mapping
from pathlib import Path

from clustersim.formats.megatron.adjustments import adjust
from clustersim.formats.megatron.arguments import parse_arguments
from clustersim.formats.megatron.draft import Draft
from clustersim.formats.megatron.mapping import flag_for, key_for
from clustersim.formats.settings import Settings, read_overrides, with_keys
from clustersim.formats.tables import with_tables_read
from clustersim.spec.errors import InputError, UnusedSettingError, require
from clustersim.spec.workload import Workload

_REQUIRED = {
    "model.layers": 32,
    "model.hidden": 4096,
    "model.heads": 32,
    "batch.sequence": 4096,
    "batch.micro": 1,
}

# A workload refuses these where they would do nothing. Megatron runs the job regardless.
_TOLERATED = {
    "model.qkv_bias",
    "model.window_layers",
    "pipeline.group_size",
    "pipeline.overlap_warmup",
    "data_parallel.bucket_size",
    "data_parallel.buckets",
    "data_parallel.optimizer_instances",
    "precision.fp8",
    "precision.first_layers_bf16",
    "precision.last_layers_bf16",
    "experts.deepep_sms",
    "overlap.shared_experts",
    "overlap.deferral_limit",
}


def workload_from_args(
    text: str, overrides: Mapping[str, object] | None = None, name: str = "megatron"
) -> Workload:
    """The workload that Megatron-LM would run with these arguments. Its warnings name what was left out."""
    changes = read_workload_overrides(overrides)
    draft = Draft(parse_arguments(text), changes)
    try:
        for key, example in _REQUIRED.items():
            require(draft.get(key) is not None, key, f"is required; add it, with a value such as {example}")
        adjust(draft)
        return _validated(draft, name)
    except InputError as error:
        if error.key in changes:
            error.problem += " (overridden)"
        elif flags := ", ".join(draft.flags_setting(error.key)) or flag_for(error.key):
            error.problem += f" (Megatron's {flags})"
        raise


def read_workload_overrides(overrides: Mapping[str, object] | None) -> Settings:
    """As `read_overrides`, but someone who names a Megatron flag is told our key for it."""
    try:
        return read_overrides(overrides, Workload)
    except InputError as error:
        flag = "--" + error.key.rpartition(".")[2].lstrip("-").replace("_", "-")
        if key := key_for(flag):
            error.problem = f"is Megatron's name for this setting; use {key}"
        raise


def _validated(draft: Draft, name: str) -> Workload:
    while True:
        settings = with_keys({"name": name, "warnings": draft.warnings}, draft.settings)
        try:
            return Workload.from_dict(with_tables_read(with_keys(settings, draft.overrides), Path()))
        except UnusedSettingError as unused:
            if unused.key not in _TOLERATED or unused.key in draft.overrides:
                raise
            del draft.settings[unused.key]
            if flags := draft.flags_setting(unused.key):
                draft.warnings.append(f"{', '.join(flags)} has no effect: it needs {unused.needs}")

"""From the arguments that Megatron prints at start-up back to the flags that would give them."""

import re
from collections.abc import Iterator, Mapping

from clustersim.formats.megatron.catalogue import other_flags
from clustersim.formats.megatron.mapping import MODELLED, RENAMED, REPLACED, Arity

_NEGATION = re.compile("(?<=-)(?:no|disable)-")

# Where the name in the dump is not the flag's own, less any "no" or "disable".
_NAMES = {
    "--no-position-embedding": "add_position_embedding",
    "--no-rope-fusion": "apply_rope_fusion",
    "--no-rope-freq": "no_rope_freq",
    "--disable-bias-linear": "add_bias_linear",
    "--microbatch-group-size-per-virtual-pipeline-stage": "microbatch_group_size_per_vp_stage",
    "--no-overlap-p2p-communication": "overlap_p2p_comm",
    "--overlap-p2p-communication-warmup-flush": "overlap_p2p_comm_warmup_flush",
    "--use-nccl-ub": "nccl_ub",
    "--fp8-format": "fp8",
    "--fp4-format": "fp4",
    "--output-logit-dtype": "logit_dtype",
    "--disable-jit-fuser": "disable_jit_fuser",
    "--disable-mamba-mem-eff-path": "disable_mamba_mem_eff_path",
    "--disable-symmetric-registration": "disable_symmetric_registration",
}

# Defaults that nobody asked for, and that a workload would refuse where their feature is off.
_DEFAULTS = {
    "cp_comm_type": "p2p",
    "cpu_offloading_num_layers": "0",
    "exp_avg_dtype": "fp32",
    "exp_avg_sq_dtype": "fp32",
    "main_params_dtype": "fp32",
    "moe_deepep_num_sms": "20",
    "moe_layer_freq": "1",
    "num_distributed_optimizer_instances": "1",
}

_DTYPES = {"torch.float32": "fp32", "torch.float16": "fp16", "torch.bfloat16": "bf16", "torch.uint8": "fp8"}


def name_in_dump(flag: str) -> str:
    return _NAMES.get(flag) or _NEGATION.sub("", flag).removeprefix("--").replace("-", "_")


def flags_from_dump(dump: Mapping[str, str]) -> Iterator[str]:
    """The words of a command line. Names that Megatron-LM has no flag for are passed over."""
    values = _as_given({name: text for name, text in dump.items() if text not in ("None", "[]", "")})
    for flag, arity in _flags_that_matter(values):
        name = name_in_dump(flag)
        if (text := values.pop(name, None)) is None:
            continue
        if arity == "none":
            is_negative = _NEGATION.search(flag) and not name.startswith("disable_")
            yield from [flag] * (text == ("False" if is_negative else "True"))
            continue
        words = [_plain(word) for word in (re.findall(r"[^\s,'\[\]]+", text) if arity == "many" else [text])]
        if words != [_DEFAULTS.get(name)]:
            yield from (flag, *words)


def _flags_that_matter(values: Mapping[str, str]) -> list[tuple[str, Arity]]:
    flags = [(flag, row.arity) for flag, row in MODELLED.items()]
    flags += [(old, MODELLED[new].arity) for old, new in RENAMED.items() if name_in_dump(new) not in values]
    flags += [(old, "none") for old in REPLACED]
    return flags + [(flag, other.arity) for flag, other in other_flags().items() if other.matters]


def _as_given(values: dict[str, str]) -> dict[str, str]:
    """Undo what Megatron derives before it prints, so that it is derived again after a `--set`."""
    chunks = values.get("virtual_pipeline_model_parallel_size")
    layout = values.get("pipeline_model_parallel_layout")
    if layout or "num_layers_per_virtual_pipeline_stage" in values:
        values.pop("num_virtual_stages_per_pipeline_rank", None)
    elif chunks:
        values["num_virtual_stages_per_pipeline_rank"] = chunks
    if not chunks:
        values.pop("overlap_p2p_comm", None)
        values.pop("align_param_gather", None)
    if values.get("expert_tensor_parallel_size") == values.get("tensor_model_parallel_size"):
        values.pop("expert_tensor_parallel_size", None)
    if values.get("multi_latent_attention") == "True":
        values.pop("kv_channels", None)
    if values.get("position_embedding_type", "rope") != "rope":
        values.pop("apply_rope_fusion", None)
    if method := values.get("activations_checkpoint_method"):  # the spelling of late 2021
        layers = values.get("activations_checkpoint_num_layers", "1")
        values |= {
            "recompute_granularity": "full",
            "recompute_method": method,
            "recompute_num_layers": layers,
        }
    return values


def _plain(word: str) -> str:
    """torch.bfloat16 and AttnBackend.auto as they are typed."""
    return _DTYPES.get(word) or re.sub(r"^[A-Z][A-Za-z]+\.(?=[a-z_]+$)", "", word)

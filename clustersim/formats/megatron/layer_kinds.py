"""The flags of hybrids, the gated delta net, sparse attention and attention's variants, read and written.

The rules are those of `validate_args` and of megatron/core/models/hybrid/hybrid_layer_allocation.py.
"""

from collections.abc import Iterator
from typing import Any

from clustersim.formats.foreign import layer_flags
from clustersim.formats.megatron.arguments import Draft
from clustersim.formats.megatron.flags import MODELLED
from clustersim.formats.megatron.releases import HYBRID_LAYER_PATTERN, HYBRID_SPEC, Release
from clustersim.formats.settings import Settings
from clustersim.spec import limits
from clustersim.spec.errors import InputError, require
from clustersim.spec.model import Model
from clustersim.spec.patterns import expand_layer_pattern, spell_layout
from clustersim.spec.stages import split_layers
from clustersim.spec.workload import Workload

PATTERN_FLAGS = ("--hybrid-layer-pattern", "--hybrid-override-pattern")
_RATIOS = {"*": "--hybrid-attention-ratio", "-": "--hybrid-mlp-ratio"}
_VARIANT = "--experimental-attention-variant"
_AS_ATTENTION = str.maketrans("GD+", "***")  # a delta net, sparse attention and MLA take attention's place
_SPARSE_KERNELS = {"tilelang": "auto", "cudnn": "cudnn", "none": "unfused"}
_SOFTCAP = 50.0  # Gemma 2's; any cap costs the same


def read_layer_kinds(draft: Draft) -> None:
    letters = _read_hybrid(draft)
    (variant,) = draft.words(_VARIANT, ("gated_delta_net", "gdn", "dsa")) or [""]
    _read_delta_net(draft, letters, variant in ("gated_delta_net", "gdn"))
    _read_sparse_attention(draft, variant == "dsa" or "D" in letters)
    if "--qk-l2-norm" in draft.flags:
        draft.settings |= {"model.qk_norm": True, "model.qk_norm_kind": "l2"}
    if any(draft.numbers("--attn-logit-softcapping")):
        draft.settings["model.attention_softcap"] = True
    for written in draft.flags.get("--no-rope-freq", ()):
        skips = expand_layer_pattern(written, draft.whole("model.layers"), "--no-rope-freq")
        if isinstance(skips, int) or any(skips):
            rotates = skips if isinstance(skips, int) else layer_flags(not skip for skip in skips)
            draft.settings["model.rope_layers"] = rotates


def _flags_under(section: str) -> list[str]:
    return [flag for flag, row in MODELLED.items() if row.key.startswith(section) and flag != _VARIANT]


def _read_hybrid(draft: Draft) -> str:
    """Returns a letter for each layer, which tells its kind of attention."""
    flag = next((flag for flag in PATTERN_FLAGS if flag in draft.flags), PATTERN_FLAGS[0])
    (text,) = draft.flags.get(flag) or [_allocated(draft) if "--is-hybrid-model" in draft.flags else ""]
    if "M" not in text + draft.settings.get("model.mtp_pattern", ""):
        draft.drop("M in --hybrid-layer-pattern", *_flags_under("model.mamba."))
    if not text:
        require(flag not in draft.flags, flag, "is empty; give a letter for each layer, as in M-M*-")
        for ratio in _RATIOS.values():
            require(not any(draft.numbers(ratio)), ratio, "needs a hybrid's --spec, such as mamba_stack_spec")
        return ""
    if unknown := "".join(sorted({*text} - {*"MG*D+-E|/"})):
        raise InputError(flag, f"{unknown[:20]!r} is not modelled; use M, G, *, D, +, -, E, | and /")
    decoder, *depths = text.split("/")
    require(len({*depths}) < 2 and all(depths), flag, "must have the same letters after each /")
    require(len({*text} & {*"*D+"}) < 2, flag, "mixes *, D and +; only one kind of attention is modelled")
    stages, letters = decoder.split("|"), decoder.replace("|", "")
    if draft.whole("model.layers", len(letters)) != len(letters) and "model.layers" not in draft.overrides:
        draft.warnings.append(f"--num-layers has no effect: {flag} has {len(letters)} layers")
    draft.settings |= {"model.layers": len(letters), "model.pattern": letters.translate(_AS_ATTENTION)}
    if depths:
        draft.settings |= {"model.mtp_layers": len(depths), "model.mtp_pattern": depths[0]}
    if mtp := draft.settings.get("model.mtp_pattern"):
        draft.settings["model.mtp_pattern"] = mtp.translate(_AS_ATTENTION)
        if attention := {*mtp} & {*"G*D+"}:  # a workload's MTP has the kind that its last layer is given
            kinds = {*mtp, letters[-1]} & {*"G*D+"}
            require(len(kinds) == 1, flag, "is modelled only if MTP's attention is of the last layer's kind")
            letters = letters[:-1] + attention.pop()
    if len(stages) > 1:
        require("pipeline.layout" not in draft.settings, flag, "has stages, and so has the layout; keep one")
        sizes = [len(stage) for stage in stages]
        draft.settings["pipeline.layout"] = spell_layout(sizes, draft.whole("model.mtp_layers"))
    if {*text} & {*"D+"}:
        draft.flags["--multi-latent-attention"] = ()
    if draft.settings.pop("model.moe.layers", "1") != "1":
        draft.no_effect("a model that is not a hybrid", "--moe-layer-freq")
    if "E" not in decoder + (mtp or ""):
        draft.drop(f"E in {flag}", "--num-experts")
    return letters


def _allocated(draft: Draft) -> str:
    """Up to 0.16, ratios may stand for a pattern: attention, and then MLPs, are spread among Mamba layers."""
    total = draft.whole("model.layers")
    require(0 < total <= limits.LAYERS, "model.layers", f"must be from 1 to {limits.LAYERS}")
    ratios = {letter: sum(draft.numbers(flag)) for letter, flag in _RATIOS.items()}
    is_valid = min(ratios.values()) >= 0 and sum(ratios.values()) <= 1
    require(is_valid, ", ".join(_RATIOS.values()), "must be 0 or more, and sum to at most 1")
    letters = ["M"] * total
    for letter, ratio in ratios.items():
        free = [layer for layer in range(total) if letters[layer] == "M"]
        if count := round(total * ratio):
            # Mamba layers lie on both sides of each attention layer, but only before each MLP.
            ahead = gap = (len(free) - count) / (count + (letter == "*"))
            for layer in free:
                letters[layer], ahead = (letter, ahead + gap) if ahead < 0.5 else ("M", ahead - 1)
    return "".join(letters)


def _read_delta_net(draft: Draft, letters: str, is_chosen: bool) -> None:
    if "G" in letters:
        draft.settings["model.delta_net.layers"] = layer_flags(letter == "G" for letter in letters)
    elif is_chosen and not letters:
        key = "model.delta_net.layers"
        require(draft.get(key), key, "is required with a gated delta net; try 4")
    else:
        draft.no_effect("a model that is not a hybrid", *[_VARIANT] * is_chosen)
        draft.drop(f"{_VARIANT} gated_delta_net, or G in a pattern", *_flags_under("model.delta_net."))


def _read_sparse_attention(draft: Draft, is_chosen: bool) -> None:
    backend = "--dsa-kernel-backend"
    if not is_chosen:
        draft.drop(f"{_VARIANT} dsa", *_flags_under("model.sparse_attention."))
        draft.no_effect(f"{_VARIANT} dsa", backend)
        return
    for name in ("heads", "head_dim", "top_k"):
        key = f"model.sparse_attention.{name}"
        require(draft.get(key), key, "is required with sparse attention; add it")
    if any(draft.numbers("--dsa-indexer-loss-coeff")):
        is_sparse = "--dsa-indexer-use-sparse-loss" in draft.flags
        draft.settings["model.sparse_attention.loss"] = "sparse" if is_sparse else "dense"
    else:
        draft.no_effect("--dsa-indexer-loss-coeff", "--dsa-indexer-use-sparse-loss")
    (kernels,) = draft.words(backend, _SPARSE_KERNELS, is_open=True) or ["none"]
    draft.settings["fusion.attention"] = _SPARSE_KERNELS.get(kernels, "auto")
    if kernels not in _SPARSE_KERNELS:
        draft.not_modelled(f"{backend} {kernels}", "it is simulated as tilelang")


def _layers_in(model: Model, pattern: str | None, key: str) -> tuple[bool, ...]:
    return model.chosen(pattern, key)[: model.layers]


def _letters(model: Model, letters: str) -> str:
    """With Megatron's letter for the model's kind of attention."""
    return letters.replace("*", "D" if model.sparse_attention else "+" if model.mla else "*")


def layer_kinds_in_effect(workload: Workload) -> Settings:
    """One spelling for the settings that give the same layers on the same stages."""
    model = workload.model
    rotates = _layers_in(model, model.rope_layers, "model.rope_layers")
    settings: Settings = {"model.rope_layers": None if all(rotates) else layer_flags(rotates)}
    if model.sparse_attention and workload.fusion.attention == "flash":
        settings["fusion.attention"] = "auto"
    if model.pattern is None:
        return settings
    if model.delta_net:
        linear = _layers_in(model, model.delta_net.layers, "model.delta_net.layers")
        blocks = [*model.pattern[:-1], "".join(model.blocks()[model.layers - 1 :])]  # MTP goes by the last
        places = zip(blocks, linear, strict=True)
        settings["model.delta_net.layers"] = layer_flags(flag and "*" in block for block, flag in places)
    sizes = [len(stage.layers) for stage in split_layers(workload)]
    return settings | {
        "model.mtp_pattern": model.blocks()[-1] if model.mtp_layers else None,
        "pipeline.layout": spell_layout(sizes, model.mtp_layers) if len(sizes) > 1 else None,
        "pipeline.chunks": None,
        "pipeline.first_rank_layers": None,
        "pipeline.last_rank_layers": None,
        "pipeline.embedding_as_layer": False,
        "pipeline.loss_as_layer": False,
    }


def layer_kind_flags(workload: Workload, release: Release) -> Iterator[tuple[Any, ...]]:
    model = workload.model
    if model.pattern is not None:
        yield from _hybrid_flags(workload, release)
    elif model.delta_net or model.sparse_attention:
        yield _VARIANT, "gated_delta_net" if model.delta_net else "dsa"
    if sparse := model.sparse_attention:
        yield "--dsa-indexer-loss-coeff", 0.001 * (sparse.loss != "none")  # any weight above 0 costs the same
        yield from [("--dsa-indexer-use-sparse-loss",)] * (sparse.loss == "sparse")
        if (kernels := workload.fusion.attention) != "unfused":
            yield "--dsa-kernel-backend", "cudnn" if kernels == "cudnn" else "tilelang"
    if model.qk_norm_kind == "l2":
        yield ("--qk-l2-norm",)
    if model.attention_softcap:
        yield "--attn-logit-softcapping", _SOFTCAP
    if not all(rotates := _layers_in(model, model.rope_layers, "model.rope_layers")):
        yield "--no-rope-freq", layer_flags(not flag for flag in rotates)


def _hybrid_flags(workload: Workload, release: Release) -> Iterator[tuple[Any, ...]]:
    model = workload.model
    letters = [_letters(model, block) for block in model.blocks()]
    if model.delta_net:
        linear = model.chosen(model.delta_net.layers, "model.delta_net.layers")
        for layer, block in enumerate(model.blocks()):
            letters[layer] = block.replace("*", "G") if linear[layer] else letters[layer]
    if release < HYBRID_SPEC:
        yield "--spec", "megatron.core.models.mamba.mamba_layer_specs", "mamba_stack_spec"
    else:
        yield "--spec", "megatron.core.models.hybrid.hybrid_layer_specs", "hybrid_stack_spec"
    if release < HYBRID_LAYER_PATTERN:
        flag, text = "--hybrid-override-pattern", "".join(letters)
    else:
        stages = ("".join(letters[layer] for layer in stage.layers) for stage in split_layers(workload))
        flag, text = "--hybrid-layer-pattern", "/".join(["|".join(stages), *letters[model.layers :]])
    yield (f"{flag}={text}",) if text.startswith("-") else (flag, text)  # or it would be taken for a flag

"""A Megatron log: the job that it ran, and the step time and memory that it measured."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from operator import attrgetter
from pathlib import Path
from statistics import median
from typing import NamedTuple

from clustersim.formats.megatron.arguments import READING_KEYS, may_change_the_model
from clustersim.formats.megatron.flags import MODELLED, RENAMED, REPLACED, Arity, other_flags
from clustersim.formats.megatron.reader import read_workload_overrides, workload_from_args
from clustersim.formats.text import reading
from clustersim.spec import limits
from clustersim.spec.errors import InputError, blaming, require
from clustersim.spec.units import MIB
from clustersim.spec.workload import Workload

_LONGEST_LINE = 2**16

# None is anchored, because launchers put a rank or a time before each line.
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_DUMP_START = re.compile(r"--- arguments ---")
_DUMP_END = re.compile(r"--- end of arguments ---")
_ARGUMENT = re.compile(r"\b([a-z]\w*+)\s++\.++\s(.*)")
_VOCABULARY = re.compile(r"padded vocab \(size: (\d{1,9})\) with \d+ dummy tokens \(new size: (\d{1,9})\)")
_NUMBER = r"(\d{1,12}(?:\.\d+)?)"
_TIME = r"(\d{1,3}(?:,\d{3}){1,3}\.\d+|\d{1,12}(?:\.\d+)?(?:[eE][-+]?0?\d)?)"
_ITERATION = re.compile(r"iteration[\s=:]++(\d{1,12})\s*/")
_STEP_LINE = re.compile(r"elapsed[ _]time[ _]per[ _]iteration")
# Forks give seconds, write name=value, or follow the time with a slash and its running mean.
_ELAPSED = re.compile(
    _STEP_LINE.pattern + rf"[ _]\(?(?P<unit>ms|s)\)?\s*[:=]\s*{_TIME}(?:\s*/\s*[\d.]++)?\s*\|"
)
_BATCH = re.compile(r"global[ _]batch[ _]size[:=]\s*(\d{1,12})\s*\|")
_MEMORY = re.compile(
    rf"\[Rank (\d{{1,9}})\] \(after (\d{{1,12}}) iterations\) memory \(MB\)"
    rf"[^\[]{{,80}}?max allocated: {_NUMBER}\s*\|"
)
_WARM_UP_ITERATIONS = 5  # in which kernels are compiled and tuned, and the allocator grows
_NOT_OF_THE_JOB = {"name", "description", "warnings", "dormant", "cluster", "routing"}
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
# Megatron's defaults, which a workload would refuse where their feature is off.
_DEFAULTS = {
    "cp_comm_type": "p2p",
    "cpu_offloading_num_layers": "0",
    "exp_avg_dtype": "fp32",
    "exp_avg_sq_dtype": "fp32",
    "main_params_dtype": "fp32",
    "moe_deepep_num_sms": "20",
    "moe_hybridep_num_sms": "16",
    "fp4_recipe": "nvfp4",
    "cuda_graph_impl": "none",
    "moe_layer_freq": "1",
    "num_distributed_optimizer_instances": "1",
}
_FORKS_NAMES = {
    "sliding_window_size": "sliding_window",
    "num_attention_heads_kv": "num_key_value_heads",
    "num_kv_heads": "num_key_value_heads",
    "use_bias": "add_bias_linear",
}
# Switches that Megatron sets itself, and whose names only sound like a change of model.
_DERIVED = {"use_mamba_mem_eff_path"}
_ENUM_IN_LIST = re.compile(r"<\w{1,40}\.(\w{1,40}): \d{1,3}>")  # as in [<CudaGraphScope.attn: 2>]
_DTYPES = {"torch.float32": "fp32", "torch.float16": "fp16", "torch.bfloat16": "bf16", "torch.uint8": "fp8"}


class Iteration(NamedTuple):
    seconds: float  # the mean since the line before
    batch: str


class Peak(NamedTuple):
    after_iterations: int
    bytes: float


@dataclass
class Attempt:
    """What was logged from one start of the job until it ended or restarted."""

    line: int
    dump: dict[str, str] = field(default_factory=dict)
    dump_is_whole: bool = False
    unread_line: int = 0  # the first iteration line whose time was not understood
    vocabulary: tuple[int, int] | None = None  # before and after padding
    iterations: dict[int, Iteration] = field(default_factory=dict)
    peaks: dict[int, Peak] = field(default_factory=dict)  # by rank


def _read_attempts(path: Path) -> list[Attempt]:
    attempts: list[Attempt] = []
    for number, line in enumerate(_lines(path), start=1):
        if _DUMP_START.search(line):
            if not attempts or attempts[-1].dump_is_whole:  # or else several ranks are printing at once
                attempts.append(Attempt(number))
        elif attempts and attempts[-1].dump_is_whole:
            _read_progress(line, number, attempts[-1])
        elif attempts and _DUMP_END.search(line):
            attempts[-1].dump_is_whole = True
        elif attempts and (argument := _ARGUMENT.search(line)):
            attempts[-1].dump[argument[1]] = argument[2].strip()
    return attempts


def _read_progress(line: str, number: int, attempt: Attempt) -> None:
    if (elapsed := _ELAPSED.search(line)) and (iteration := _ITERATION.search(line)):
        batch = "".join(_BATCH.findall(line)[:1])
        seconds = float(elapsed[2].replace(",", "")) / (1e3 if elapsed["unit"] == "ms" else 1)
        attempt.iterations[int(iteration[1])] = Iteration(seconds, batch)
    elif _STEP_LINE.search(line) or (_ITERATION.search(line) and "lm loss" in line):
        attempt.unread_line = attempt.unread_line or number
    elif vocabulary := _VOCABULARY.search(line):
        attempt.vocabulary = int(vocabulary[1]), int(vocabulary[2])
    for rank, after, mebibytes in _MEMORY.findall(line):  # ranks print at once, often onto one line
        peak = Peak(int(after), float(mebibytes) * MIB)  # which Megatron calls MB
        attempt.peaks[int(rank)] = max(peak, attempt.peaks.get(int(rank), peak))


def _lines(path: Path) -> Iterator[str]:
    too_large = f"is larger than the limit of {limits.LOG_BYTES >> 30} GiB for a log; give its first part"
    # Any program in the job may write to a log, so a stray byte is no reason to refuse it.
    with reading(path), path.open(encoding="utf-8-sig", errors="replace") as file:
        require(path.stat().st_size <= limits.LOG_BYTES, "", too_large)
        size = 0
        for line in iter(partial(file.readline, _LONGEST_LINE), ""):
            size += len(line)  # a pipe has no size on disk
            require(size <= limits.LOG_BYTES, "", too_large)
            yield _COLOUR.sub("", line).replace("\N{NO-BREAK SPACE}", " ")


@dataclass(frozen=True)
class Log:
    name: str
    line: int  # of the arguments
    arguments: str
    settings: Mapping[str, object]  # that no flag carries
    gpus: int
    step_times_s: tuple[float, ...]  # of each iteration line after warm-up
    peaks: Mapping[int, Peak]  # by rank
    warnings: tuple[str, ...]

    @property
    def step_time_s(self) -> float | None:
        return median(self.step_times_s) if self.step_times_s else None

    def workload(self, overrides: Mapping[str, object] | None = None) -> Workload:
        changes = {"cluster.gpus": self.gpus, **self.settings} | read_workload_overrides(overrides)
        workload = workload_from_args("\n" * (self.line - 1) + self.arguments, changes, self.name)
        # A dump lists every argument, used or not, so "no effect" warnings would be noise.
        warnings = [warning for warning in workload.warnings if " no effect" not in warning]
        return workload.model_copy(update={"warnings": (*warnings, *self.warnings)})

    def ran(self, workload: Workload, gpus: int) -> bool:
        """Whether this is the job that was measured."""
        has_vocabulary = "-vocab-size " in self.arguments.replace("--make-vocab-size", "")
        given = {key: attrgetter(key)(workload) for key in READING_KEYS}
        try:
            own = self.workload(given if has_vocabulary else given | {"model.vocab": workload.model.vocab})
        except InputError:  # the log is a valid workload only with overrides
            return False
        one, two = (each.model_dump(exclude=_NOT_OF_THE_JOB) for each in (own, workload))
        return gpus == self.gpus and one == two


def read_log(path: Path) -> Log:
    with reading(path):
        status = path.stat()
    with blaming(str(path)):
        return _read(path.absolute(), (status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=4)  # a command asks for the job and for its measurements, and a log can take a minute
def _read(path: Path, _version: object) -> Log:
    attempts = _read_attempts(path)
    require(
        attempts,
        "",
        "has no '--- arguments ---' section, which Megatron's rank 0 prints at start-up; give a UTF-8 log "
        "that includes it",
    )
    whole = [attempt for attempt in attempts if attempt.dump_is_whole]
    require(whole, f"line {attempts[0].line}", "the arguments have no 'end of arguments'; give the whole log")
    last = next((attempt for attempt in reversed(whole) if _steady_times(attempt)), whole[-1])
    job = _job(last)
    alike = [attempt for attempt in whole if _job(attempt) == job]
    peaks: dict[int, Peak] = {}
    for attempt in alike:
        peaks |= {rank: max(peak, peaks.get(rank, peak)) for rank, peak in attempt.peaks.items()}
    warnings = [f"the log holds different jobs; the one from line {last.line} is used"] * (alike != whole)
    if last.dump.get("deepspeed") == "True":
        warnings.append("DeepSpeed's engine is not modelled; the job is simulated as Megatron-LM's")
    if last.unread_line:
        read = "such lines are left out" if last.iterations else "none is read"
        warnings.append(f"line {last.unread_line} gives the step time in an unknown form, so {read}")
    arguments = shlex.join(flags_from_dump(last.dump | _vocabulary(last)))
    times = tuple(seconds for attempt in alike for seconds in _steady_times(attempt))
    settings = {"fusion.attention": "flash"} if _has_legacy_flash_attention(last.dump) else {}
    return Log(path.stem, last.line, arguments, settings, _world_size(last), times, peaks, tuple(warnings))


def _has_legacy_flash_attention(dump: Mapping[str, str]) -> bool:
    """The models from before Megatron Core used FlashAttention on request, even with their own layers."""
    is_core = dump.get("use_mcore_models") == "True" or dump.get("use_legacy_models") == "False"
    is_requested = any(name.startswith("use_flash_attn") and text == "True" for name, text in dump.items())
    return is_requested and not is_core and dump.get("transformer_impl") == "local"


def _job(attempt: Attempt) -> tuple[str | None, ...]:
    return (attempt.dump.get("world_size"), *flags_from_dump(attempt.dump))


def _world_size(attempt: Attempt) -> int:
    size = _whole(attempt, "world_size", default=0)
    require(
        1 <= size <= limits.GPUS,
        f"line {attempt.line}",
        f"the arguments need a world_size from 1 to {limits.GPUS}; give the log as Megatron wrote it",
    )
    return size


def _whole(attempt: Attempt, name: str, default: int) -> int:
    text = attempt.dump.get(name, "")
    return int(text) if re.fullmatch("[1-9][0-9]{0,8}", text) else default


def _vocabulary(attempt: Attempt) -> dict[str, str]:
    """The dump comes before the tokenizer is read. The unpadded size is best, as it follows a `--set`."""
    if attempt.vocabulary is None:
        if not attempt.dump.get("tokenizer_type", "").startswith("Null"):
            return {}
        adds_a_token = (
            "null_tokenizer_eod_id" not in attempt.dump
        )  # that argument came as it stopped adding one
        size = _whole(attempt, "vocab_size", 0)
        return {"tokenizer_type": "", "vocab_size": str(size + adds_a_token) if size else ""}
    size, padded = attempt.vocabulary
    divisor = _whole(attempt, "make_vocab_size_divisible_by", 128)
    multiple = divisor * _whole(attempt, "tensor_model_parallel_size", 1)
    unusual = "" if padded == -(-size // multiple) * multiple else str(padded)
    return {"tokenizer_type": "", "vocab_size": str(size), "padded_vocab_size": unusual}


def _steady_times(attempt: Attempt) -> list[float]:
    """The first line always includes start-up. While the batch ramps up, steps are smaller."""
    numbers = sorted(attempt.iterations)
    warm = [number for number in numbers if number >= numbers[0] + _WARM_UP_ITERATIONS] or numbers[1:]
    lines = (attempt.iterations[number] for number in warm)
    batch = attempt.dump.get("global_batch_size")
    return [line.seconds for line in lines if line.seconds > 0 and (not batch or line.batch in ("", batch))]


def name_in_dump(flag: str) -> str:
    return _NAMES.get(flag) or _NEGATION.sub("", flag).removeprefix("--").replace("-", "_")


def flags_from_dump(dump: Mapping[str, str]) -> Iterator[str]:
    """The words of a command line. A fork's names are passed over, unless they may change the model."""
    values = {name: text for name, text in dump.items() if text not in ("None", "[]", "")}
    values = _as_given(_in_megatrons_names(values))
    for flag, arity in _flags_that_matter(values):
        name = name_in_dump(flag)
        if (text := values.pop(name, None)) is None or (text == "False" and arity != "none"):
            continue
        if arity == "none":
            is_negative = _NEGATION.search(flag) and not name.startswith("disable_")
            yield from [flag] * (text == ("False" if is_negative else "True"))
            continue
        text = _ENUM_IN_LIST.sub(r"\1", text)
        words = [_plain(word) for word in (re.findall(r"[^\s,'\[\]]+", text) if arity == "many" else [text])]
        if words != [_DEFAULTS.get(name)]:
            yield from (flag, *words)
    if dump.get("moe_grouped_gemm") == "False" and "moe_token_dispatcher_type" in dump:
        yield "--no-moe-grouped-gemm"  # whichever default the release has
    known = {name_in_dump(flag) for flag in (*MODELLED, *RENAMED, *other_flags())} | _DERIVED
    for name, text in values.items():
        if text == "True" and name not in known and may_change_the_model(flag := name.replace("_", "-")):
            yield f"--{flag}"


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
    tensor = values.get("tensor_model_parallel_size")
    for name, implied in (
        ("expert_tensor_parallel_num_weight_shards", values.get("expert_tensor_parallel_size")),
        ("expert_tensor_parallel_size", tensor),
        ("tensor_parallel_num_weight_shards", tensor),
        ("tensor_parallel_num_sequence_shards", tensor if values.get("sequence_parallel") == "True" else "1"),
    ):
        if values.get(name) == implied:
            values.pop(name, None)
    if "hybrid_layer_pattern" in values:
        values.pop("hybrid_override_pattern", None)
    if "|" in values.get("hybrid_layer_pattern", ""):
        values.pop("num_virtual_stages_per_pipeline_rank", None)
    if values.get("multi_latent_attention") == "True":
        values.pop("kv_channels", None)
    if values.get("position_embedding_type", "rope") != "rope":
        values.pop("apply_rope_fusion", None)
    return values


def _in_megatrons_names(values: dict[str, str]) -> dict[str, str]:
    """What forks and old releases call otherwise."""
    if values.get("num_experts", "").startswith("["):  # Megatron-DeepSpeed's list, in which 1 is dense
        values["num_experts"] = "0" if values["num_experts"] == "[1]" else values["num_experts"].strip("[]")
    if values.get("attention_head_type") == "multiquery":
        values["num_key_value_heads"] = "1"
    for name, usual in _FORKS_NAMES.items():
        values |= {usual: values.pop(name)} if name in values else {}
    window, sequence = values.get("sliding_window", ""), values.get("seq_length", "")
    if re.fullmatch("[1-9][0-9]{0,8} [0-9]{1,9}", f"{window} {sequence}") and int(window) < int(sequence):
        values.setdefault("window_size", f"{int(window) - 1},0")
    if values.pop("fp4_param", None) == "True":  # the name in 0.16
        values["fp4_param_gather"] = "True"
    if values.get("use_rms_norm") == "True":
        values["normalization"] = "RMSNorm"
    if values.get("tie_embed_logits") == "False":
        values["untie_embeddings_and_output_weights"] = "True"
    if method := values.get("activations_checkpoint_method"):  # the spelling of late 2021
        layers = values.get("activations_checkpoint_num_layers", "1")
        values |= {"recompute_granularity": "full", "recompute_method": method}
        values["recompute_num_layers"] = layers
    return values


def _plain(word: str) -> str:
    """torch.bfloat16 and AttnBackend.auto as they are typed."""
    return _DTYPES.get(word) or re.sub(r"^[A-Z][A-Za-z]+\.(?=[a-z_]+$)", "", word)

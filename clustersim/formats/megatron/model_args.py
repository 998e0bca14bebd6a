"""A YAML file whose MODEL_ARGS maps flags to values, as in Megatron-LM's tests and its MoE model zoo."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from clustersim.formats.documents import parse_document
from clustersim.formats.megatron.flags import arity_of, key_for, other_flags
from clustersim.formats.megatron.reader import read_workload_overrides, workload_from_args
from clustersim.formats.text import read_text
from clustersim.spec.errors import InputError, require
from clustersim.spec.workload import Workload

_VARIABLE = re.compile(r"\$(?:\{(\w+)(?::?[-=]([^${}]*))?\}|(\w+))")
_TUNING = re.compile(r"(NCCL|NVTE|CUDA|CUBLAS|CUDNN|PYTORCH|TORCH|UB)_(?!DEBUG)")


def workload_from_model_args(
    path: Path, overrides: Mapping[str, object] | None, variables: Mapping[str, object]
) -> Workload:
    text = read_text(path)
    document = parse_document(text, "MODEL_ARGS:")
    flags, exported = document.get("MODEL_ARGS"), document.get("ENV_VARS") or {}
    if not (isinstance(flags, dict) and isinstance(exported, dict)):
        raise InputError("MODEL_ARGS, ENV_VARS", "must each map names to values, as in --num-layers: 32")
    for name in sorted(variables.keys() - {found[1] or found[3] for found in _VARIABLE.finditer(text)}):
        raise InputError(f"--var {name}", "changes nothing: the file never reads it")

    changes = read_workload_overrides(overrides)
    words: list[str] = []
    needs: list[str] = []
    for flag, value in flags.items():
        require(re.fullmatch(r"--[\w.-]+", flag), f"MODEL_ARGS.{flag[:60]}", "is not a flag, as --bf16 is")
        written = _expanded(value, {**exported, **variables})
        unknown = [found[1] or found[3] for found in _VARIABLE.finditer(written)]
        other = other_flags().get(flag)
        if other and not other.matters:
            words += [flag, *["?"] * (other.arity == "one")] * (written.lower() != "false")
        elif unknown and ((key := key_for(flag)) or (other and other.arity == "none")):
            remedy = " ".join(f"--var {name}=VALUE" for name in unknown)
            needs += [f"{flag}: {written[:60]}; give {remedy}"] * (key not in changes)
        else:
            words += _words(flag, written)
    require(not needs, "", "\n  ".join(["needs values from its environment:", *needs]))
    workload = workload_from_args(shlex.join(words), overrides, path.stem)
    if tuning := ", ".join(filter(_TUNING.match, exported)):
        warnings = (*workload.warnings, f"these ENV_VARS are not modelled: {tuning}")
        return workload.model_copy(update={"warnings": warnings})
    return workload


def _expanded(value: object, variables: Mapping[str, object]) -> str:
    """A variable with no value and no default stays as it is written."""

    def replace(found: re.Match[str]) -> str:
        return str(variables.get(found[1] or found[3], found[0] if found[2] is None else found[2]))

    return "" if value is None else _VARIABLE.sub(replace, str(value)).strip()


def _words(flag: str, value: str) -> list[str]:
    if value.lower() in ("true", "false"):
        return [flag] * (value.lower() == "true")
    arity = arity_of(flag)
    require(arity != "none", flag, f"is a switch, so it must be true or false, not {value[:60]!r}")
    if arity == "many":
        return [flag, *re.findall(r"""[^\s,'"\[\]]+""", value)]
    require(value, flag, "has no value; give one, or remove the line")
    return [flag, value.replace("\\", "").strip("'\"")]  # which are there for the launcher's shell

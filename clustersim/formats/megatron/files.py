"""The kinds of file that hold a Megatron job. A kind's reader is imported only when it is needed."""

import os.path
import re
from collections.abc import Mapping
from pathlib import Path

from clustersim.formats.megatron.reader import workload_from_args
from clustersim.formats.text import read_text, reading
from clustersim.formats.torchtitan import is_torchtitan_file
from clustersim.spec import limits
from clustersim.spec.workload import Workload

_ARGUMENT_SUFFIXES = (".args", ".txt")
_LOG_SUFFIXES = (".log", ".out", ".err")
_SCRIPT_SUFFIXES = (".sh", ".bash", ".slurm", ".sbatch")
_OTHER_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl", ".csv", ".args")
_IN_A_LOG = (b"--- arguments ---", b"elapsed time per iteration")
_MODEL_ARGS = re.compile(rb"""^(?:\xef\xbb\xbf)?[ "']*+MODEL_ARGS[ "']*+:""", re.MULTILINE)
_BRIDGE = re.compile(rb"""\.ConfigContainer\b|^[ "']++(?:global|micro)_batch_size[ "']*+:""", re.MULTILINE)


def is_megatron_file(path: Path) -> bool:
    if is_torchtitan_file(path):
        return False
    by_name = path.suffix.lower() in (*_ARGUMENT_SUFFIXES, *_LOG_SUFFIXES)
    return by_name or takes_variables(path) or is_log(path) or _is_bridge(path)


def takes_variables(path: Path) -> bool:
    return is_script(path) or bool(_MODEL_ARGS.search(_yaml(path)))


def _is_bridge(path: Path) -> bool:
    """A workload of ours with a stray global_batch_size has no train section."""
    text = _yaml(path)
    return bool(_BRIDGE.search(text) and re.search(rb"""\btrain[ "']*+:""", text))


def workload_from_file(
    path: Path, overrides: Mapping[str, object] | None = None, variables: Mapping[str, object] | None = None
) -> Workload:
    if is_script(path):
        from clustersim.formats.megatron.script import workload_from_script

        return workload_from_script(path, overrides, variables or {})
    if path.suffix.lower() in _LOG_SUFFIXES or is_log(path):
        from clustersim.formats.megatron.log import read_log

        return read_log(path).workload(overrides)
    if takes_variables(path):
        from clustersim.formats.megatron.model_args import workload_from_model_args

        return workload_from_model_args(path, overrides, variables or {})
    if _is_bridge(path):
        from clustersim.formats.megatron.bridge import workload_from_bridge

        return workload_from_bridge(path, overrides)
    return workload_from_args(read_text(path), overrides, path.stem)


def is_script(path: Path) -> bool:
    starts = (b"#!", b"#SBATCH")
    return path.suffix.lower() in _SCRIPT_SUFFIXES or _head(path, 16).lstrip(b"\xef\xbb\xbf").startswith(
        starts
    )


def is_log(path: Path) -> bool:
    """By content, since logs have all manner of names, and nccl-tests' have the same ones."""
    head = b"" if is_script(path) else _head(path, limits.FILE_BYTES + 1)
    is_long_log = len(head) > limits.FILE_BYTES and path.suffix.lower() in _LOG_SUFFIXES
    return is_long_log or any(sign in head for sign in _IN_A_LOG)


def _yaml(path: Path) -> bytes:
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    return _head(path, limits.FILE_BYTES, ()).replace(b"\r", b"\n") if is_yaml else b""


def _head(path: Path, size: int, unless: tuple[str, ...] = _OTHER_SUFFIXES) -> bytes:
    """Nothing of a pipe, which could not be read again."""
    if path.suffix.lower() in unless or not os.path.isfile(path):  # noqa: PTH113 (pathlib may raise)
        return b""
    with reading(path), path.open("rb") as file:
        return file.read(size)

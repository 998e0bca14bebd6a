"""torchtitan's job files: a TOML, or the flags of a command line. The reader is imported only when needed."""

import os.path
import re
from pathlib import Path

from clustersim.formats.text import reading
from clustersim.spec import limits

_COMMAND_SUFFIXES = (".args", ".txt", ".sh", ".bash", ".slurm", ".sbatch")
_SECTIONS = "job|model|training|parallelism|activation[-_]checkpoint|compile|quantize"
_IN_A_COMMAND = re.compile(
    rf"^[^#\n]*(--({_SECTIONS})\.[a-z]|\bCONFIG_FILE=\S*\.toml)".encode(), re.MULTILINE
)


def is_toml(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def is_torchtitan_file(path: Path) -> bool:
    """Megatron's files have the same suffixes as a command of torchtitan's, but no flag with a dot."""
    if path.suffix.lower() not in _COMMAND_SUFFIXES or not os.path.isfile(path):  # noqa: PTH113 (pathlib may raise)
        return is_toml(path)
    with reading(path), path.open("rb") as file:
        return bool(_IN_A_COMMAND.search(file.read(limits.FILE_BYTES)))

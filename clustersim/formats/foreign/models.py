"""What the files that hold only a model have in common."""

from collections.abc import Iterable
from itertools import groupby

from clustersim.formats.pending import NO_LAYOUT, fallback
from clustersim.formats.settings import Settings

USUAL_SEQUENCE = 4096


def as_workload(model: Settings, sequence: int = USUAL_SEQUENCE) -> Settings:
    """The model, with what it needs to run if no other file or override gives a layout."""
    settings: Settings = {
        "model": model,
        NO_LAYOUT: fallback(
            "parallel",
            {},
            "no layout was given, so the workload's own has the whole model on each GPU: parallel.tensor, "
            "pipeline, context and expert are 1. --set or --with gives a layout; `search` finds one",
        ),
        "no batch": fallback(
            "batch.sequence", sequence, f"no sequence length was given, so batch.sequence is {sequence}"
        ),
    }
    if model.get("moe"):  # experts cannot be combined with tensor parallelism otherwise
        settings["no sequence parallelism"] = fallback("parallel.sequence", True)
    return settings


def layer_pattern(flags: Iterable[bool]) -> str:
    """As in [0]*3+[1]*58."""
    runs = [(int(flag), len(list(run))) for flag, run in groupby(flags)]
    if [flag for flag, _ in runs] == [1]:
        return "1"
    if len(runs) > 8:  # a long sum nests too deeply for the parser
        return str([flag for flag, length in runs for _ in range(length)]).replace(" ", "")
    return "+".join(f"[{flag}]*{length}" for flag, length in runs)

"""Several files as one workload: the first model stays, and the last layout does."""

from clustersim.formats.pending import LAYOUT, NO_LAYOUT, keeping_warnings
from clustersim.formats.settings import Settings, value_at
from clustersim.spec.errors import require
from clustersim.spec.model import Model
from clustersim.spec.workload import Workload

_LABELS = {"version", "name", "description", "warnings"}
_OF_LAYOUT = {*Workload.model_fields, LAYOUT} - _LABELS - {"model"}


def whole_model(settings: Settings) -> Settings:
    """With its defaults spelt out, so that none of Megatron's can show through."""
    return {"model": Model.from_dict(settings["model"]).model_dump()} if _has_model(settings) else {}


def is_only_model(settings: Settings) -> bool:
    return NO_LAYOUT in settings and not settings.keys() & _OF_LAYOUT


def followed_by(earlier: Settings, later: Settings, label: str) -> Settings:
    """Models and layouts are taken whole, as half of one seldom suits another. The rest merges by key."""
    is_layout = LAYOUT in later or (_has_model(later) and "batch" in later)
    warnings = []
    if _has_model(earlier) and _has_model(later):
        require(not is_only_model(later), "", "is a second model; give one, or compare the two")
        warnings.append(f"{label} gives only the layout: the model is all from another file")
        later = {key: later[key] for key in later.keys() & {*_OF_LAYOUT, "warnings"}}
    if is_layout and earlier.keys() & _OF_LAYOUT:
        warnings.append(f"{label} replaces the whole layout of the files before it")
        earlier = {key: earlier[key] for key in earlier if key not in {*_OF_LAYOUT, "description"}}
    return keeping_warnings(keeping_warnings(earlier, later), {"warnings": warnings})


def _has_model(settings: Settings) -> bool:
    return all(value_at(settings, f"model.{key}") for key in ("layers", "hidden", "heads"))

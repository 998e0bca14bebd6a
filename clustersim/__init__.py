"""An event-driven simulator of large-model training clusters."""

from importlib import import_module
from typing import TYPE_CHECKING

from clustersim.formats import list_presets, load_faults, load_topology, load_workload, show_preset
from clustersim.report.calibration import write_topology
from clustersim.report.html import make_displayable, write_report
from clustersim.report.plot import draw_timeline, plot_result, plot_topology
from clustersim.report.trace import write_trace
from clustersim.result.result import Result
from clustersim.simulation.simulate import simulate
from clustersim.spec.errors import InputError
from clustersim.spec.faults import Faults
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload
from clustersim.studies.calibration.calibrate import calibrate
from clustersim.studies.collective import time_collective
from clustersim.studies.measure import measure

if TYPE_CHECKING:
    from clustersim.formats.campaign import load_campaign
    from clustersim.formats.conversion import convert
    from clustersim.report.campaign import plot_campaign
    from clustersim.report.comparison import plot_comparison
    from clustersim.report.search import plot_search
    from clustersim.studies.advice import advise
    from clustersim.studies.campaign.campaign import campaign
    from clustersim.studies.comparison.compare import compare
    from clustersim.studies.diagnosis.diagnose import diagnose
    from clustersim.studies.search.search import search
    from clustersim.studies.sensitivity import sensitivity

# Imported when first used, so that other commands start no slower for them.
_MODULE_OF = {
    "advise": "clustersim.studies.advice",
    "campaign": "clustersim.studies.campaign.campaign",
    "compare": "clustersim.studies.comparison.compare",
    "convert": "clustersim.formats.conversion",
    "diagnose": "clustersim.studies.diagnosis.diagnose",
    "load_campaign": "clustersim.formats.campaign",
    "plot_campaign": "clustersim.report.campaign",
    "plot_comparison": "clustersim.report.comparison",
    "plot_search": "clustersim.report.search",
    "search": "clustersim.studies.search.search",
    "sensitivity": "clustersim.studies.sensitivity",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'clustersim' has no attribute {name!r}")
    found = getattr(import_module(_MODULE_OF[name]), name)
    make_displayable(found)
    return found


for _study in simulate, time_collective, calibrate:
    make_displayable(_study)


__all__ = [
    "Faults",
    "InputError",
    "Result",
    "Topology",
    "Workload",
    "advise",
    "calibrate",
    "campaign",
    "compare",
    "convert",
    "diagnose",
    "draw_timeline",
    "list_presets",
    "load_campaign",
    "load_faults",
    "load_topology",
    "load_workload",
    "measure",
    "plot_campaign",
    "plot_comparison",
    "plot_result",
    "plot_search",
    "plot_topology",
    "search",
    "sensitivity",
    "show_preset",
    "simulate",
    "time_collective",
    "write_report",
    "write_topology",
    "write_trace",
]

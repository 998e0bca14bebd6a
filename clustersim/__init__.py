"""An event-driven simulator of large-model training clusters."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from clustersim.cli.serve.server import serve
    from clustersim.formats import (
        list_presets,
        load_campaign,
        load_faults,
        load_topology,
        load_workload,
        show_preset,
    )
    from clustersim.formats.conversion import convert
    from clustersim.report.budget import plot_budget
    from clustersim.report.calibration import write_topology
    from clustersim.report.campaign import plot_campaign
    from clustersim.report.comparison import plot_comparison
    from clustersim.report.html import write_report
    from clustersim.report.plot import draw_timeline, plot_result, plot_topology
    from clustersim.report.search import plot_search
    from clustersim.report.trace import write_trace
    from clustersim.result.result import Result
    from clustersim.result.timeline import Timeline
    from clustersim.simulation.program import Program, run_program
    from clustersim.simulation.simulate import simulate
    from clustersim.spec.errors import InputError
    from clustersim.spec.faults import Faults
    from clustersim.spec.topology import Topology
    from clustersim.spec.workload import Workload
    from clustersim.studies.advice import advise
    from clustersim.studies.against import against
    from clustersim.studies.budget import budget
    from clustersim.studies.calibration.calibrate import calibrate
    from clustersim.studies.campaign.campaign import campaign
    from clustersim.studies.collective import time_collective
    from clustersim.studies.colocate import colocate
    from clustersim.studies.comparison import compare
    from clustersim.studies.diagnosis.diagnose import diagnose
    from clustersim.studies.failure import simulate_failure
    from clustersim.studies.measure import measure
    from clustersim.studies.replay import replay
    from clustersim.studies.search.search import search
    from clustersim.studies.sensitivity import sensitivity

# Each name is imported when it is first used, so that a command pays only for what it needs.
_MODULE_OF = {
    "Faults": "spec.faults",
    "InputError": "spec.errors",
    "Program": "simulation.program",
    "Result": "result.result",
    "Timeline": "result.timeline",
    "Topology": "spec.topology",
    "Workload": "spec.workload",
    "advise": "studies.advice",
    "against": "studies.against",
    "budget": "studies.budget",
    "calibrate": "studies.calibration.calibrate",
    "campaign": "studies.campaign.campaign",
    "colocate": "studies.colocate",
    "compare": "studies.comparison",
    "convert": "formats.conversion",
    "diagnose": "studies.diagnosis.diagnose",
    "draw_timeline": "report.plot",
    "list_presets": "formats",
    "load_campaign": "formats",
    "load_faults": "formats",
    "load_topology": "formats",
    "load_workload": "formats",
    "measure": "studies.measure",
    "plot_budget": "report.budget",
    "plot_campaign": "report.campaign",
    "plot_comparison": "report.comparison",
    "plot_result": "report.plot",
    "plot_search": "report.search",
    "plot_topology": "report.plot",
    "replay": "studies.replay",
    "run_program": "simulation.program",
    "search": "studies.search.search",
    "sensitivity": "studies.sensitivity",
    "serve": "cli.serve.server",
    "show_preset": "formats",
    "simulate": "simulation.simulate",
    "simulate_failure": "studies.failure",
    "time_collective": "studies.collective",
    "write_report": "report.html",
    "write_topology": "report.calibration",
    "write_trace": "report.trace",
}

__all__ = [
    "Faults",
    "InputError",
    "Program",
    "Result",
    "Timeline",
    "Topology",
    "Workload",
    "advise",
    "against",
    "budget",
    "calibrate",
    "campaign",
    "colocate",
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
    "plot_budget",
    "plot_campaign",
    "plot_comparison",
    "plot_result",
    "plot_search",
    "plot_topology",
    "replay",
    "run_program",
    "search",
    "sensitivity",
    "serve",
    "show_preset",
    "simulate",
    "simulate_failure",
    "time_collective",
    "write_report",
    "write_topology",
    "write_trace",
]


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'clustersim' has no attribute {name!r}")
    from clustersim.report.html import make_displayable

    found = globals()[name] = getattr(import_module(f"clustersim.{_MODULE_OF[name]}"), name)
    make_displayable(found)
    return found


def __dir__() -> list[str]:
    return __all__

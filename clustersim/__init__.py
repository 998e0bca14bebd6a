"""An event-driven simulator of large-model training clusters."""

from clustersim.formats import list_presets, load_topology, load_workload, show_preset
from clustersim.report.calibration import write_topology
from clustersim.report.plot import draw_timeline, plot_result
from clustersim.report.trace import write_trace
from clustersim.result.result import Result
from clustersim.simulation.simulate import simulate
from clustersim.spec.errors import InputError
from clustersim.spec.faults import Faults
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload
from clustersim.studies.calibration.calibrate import calibrate
from clustersim.studies.measure import measure

__all__ = [
    "Faults",
    "InputError",
    "Result",
    "Topology",
    "Workload",
    "calibrate",
    "draw_timeline",
    "list_presets",
    "load_topology",
    "load_workload",
    "measure",
    "plot_result",
    "show_preset",
    "simulate",
    "write_topology",
    "write_trace",
]

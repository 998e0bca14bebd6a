"""Measurements to calibrate on: kernel timings, collective timings and whole steps."""

from clustersim.formats.timings.kernels import kernel_csv
from clustersim.formats.timings.kinds import CollectiveTiming, KernelTiming, StepTiming, Timings
from clustersim.formats.timings.reading import read_timings

__all__ = ["CollectiveTiming", "KernelTiming", "StepTiming", "Timings", "kernel_csv", "read_timings"]

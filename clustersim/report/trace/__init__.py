"""Chrome traces, for Perfetto and for tools that read PyTorch's profiler."""

from clustersim.report.trace.selection import check_ranks
from clustersim.report.trace.writing import check_trace_path, write_trace

__all__ = ["check_ranks", "check_trace_path", "write_trace"]

"""The devices that PyTorch can time kernels on: a GPU, or the CPU for trying things out."""

import re
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from clustersim.ops.kernels import Kernel
from clustersim.spec.errors import require
from clustersim.studies.measure_calls import Call, launches_of
from clustersim.studies.measure_timing import Backend, CannotRunError, Laps

_GROUP_STREAMS = 4  # Transformer Engine deals a grouped GEMM's launches out to this many
_MOST_CPU_BYTES = 2**30  # a host that runs out of memory kills the process, where a GPU raises an error


def open_device(name: str) -> Backend:
    if name == "cpu":
        return Cpu()
    match = re.fullmatch(r"cuda(?::([0-9]{1,4}))?", name)
    require(match, "device", f"cannot read {name!r}; write cuda:0 or cpu")
    index, count = int((match and match[1]) or 0), torch.cuda.device_count()
    require(count, "device", f"PyTorch {torch.__version__} finds no GPU; to try things out, use cpu")
    require(index < count, "device", f"there is no {name}; use cuda:0 to cuda:{count - 1}")
    return Gpu(torch.device("cuda", index))


class Gpu:
    """Captures a lap as a CUDA graph, so that the host's cost of a launch is no part of a kernel's time."""

    heating_s = 30.0

    def __init__(self, device: torch.device) -> None:
        properties = torch.cuda.get_device_properties(device)
        self.name: str = properties.name
        self.cache_bytes: int = properties.L2_cache_size
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._group_streams = [torch.cuda.Stream(device) for _ in range(_GROUP_STREAMS)]

    def load(self, kernel: Kernel, copies: int) -> Laps:
        # Autograd runs a backward pass on its forward's stream, so all work is done on the captured one.
        with _explaining_failure(), torch.cuda.stream(self._stream):
            torch.cuda.empty_cache()
            calls = [launches_of(kernel, self._device) for _ in range(copies)]
            self._issue(calls[0])  # libraries choose a kernel and take their workspace on first use
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self._stream):
                for launches in calls:
                    self._issue(launches)
        return lambda laps: self._replay(graph, laps, keeping_alive=calls)

    def _issue(self, launches: list[Call]) -> None:
        if len(launches) == 1:
            launches[0]()
            return
        streams = self._group_streams[: len(launches)]
        for number, stream in enumerate(streams):
            stream.wait_stream(self._stream)
            with torch.cuda.stream(stream):
                for launch in launches[number :: len(streams)]:
                    launch()
        for stream in streams:
            self._stream.wait_stream(stream)

    def _replay(self, graph: torch.cuda.CUDAGraph, laps: int, keeping_alive: object) -> float:
        """A graph holds only the addresses of its operands, so something else must hold the operands."""
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        with _explaining_failure(), torch.cuda.stream(self._stream):
            graph.replay()  # untimed: it keeps the GPU busy while the host gets ahead
            start.record()
            for _ in range(laps):
                graph.replay()
            end.record()
            end.synchronize()
            return float(start.elapsed_time(end)) / 1e3


class Cpu:
    """Runs the same calls by the wall clock. Its times include Python's, and say nothing about a GPU."""

    name = "CPU"
    cache_bytes = 2**16  # nominal: enough to rotate the operands of small kernels
    heating_s = 0.0

    def load(self, kernel: Kernel, copies: int) -> Laps:
        if kernel.bytes > _MOST_CPU_BYTES:
            raise CannotRunError("too large to try on the CPU")
        with _explaining_failure():
            launches = [launch for _ in range(copies) for launch in launches_of(kernel, torch.device("cpu"))]

        def run(laps: int) -> float:
            with _explaining_failure():
                start = time.perf_counter()
                for _ in range(laps):
                    for launch in launches:
                        launch()
                return time.perf_counter() - start

        return run


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # a refusal comes with a warning for every backend
            yield
    except torch.OutOfMemoryError:
        raise CannotRunError("out of memory") from None
    except RuntimeError as error:
        first_sentence = re.split(r"\. |\n", str(error))[0]
        raise CannotRunError(f"PyTorch: {first_sentence}") from None

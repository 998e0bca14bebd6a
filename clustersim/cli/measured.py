"""The measurements that go with a result, if its workload came from a log."""

import os.path
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from clustersim.formats.megatron.files import is_log
from clustersim.formats.presets import preset_files
from clustersim.result.result import Result

if TYPE_CHECKING:
    from clustersim.report.measured import Measured

_CHANGED = "the log's measurements are not shown, because --set or --gpus changed the job"


def with_measured(result: Result, source: str) -> tuple[Result, "Measured | None"]:
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (pathlib raises on an unknown user)
    if source in preset_files("workloads") or not is_log(path):
        return result, None
    from clustersim.formats.megatron.log import read_log
    from clustersim.report.measured import measured_beside

    log = read_log(path)
    if log.ran(result.workload, result.gpus):
        return result, measured_beside(result, log)
    return replace(result, warnings=(*result.warnings, _CHANGED)), None

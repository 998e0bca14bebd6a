"""What a worker process does: runs one command, as typed, in a folder of its own, and renders its answer."""

import io
import os
import time
from base64 import b64encode
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from functools import cache, reduce
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from typer.main import get_command

import clustersim
from clustersim.cli.app import build_app
from clustersim.cli.options import CAMPAIGN_PREFIX, load_inputs
from clustersim.cli.serve.form import PASTED, VIEWS, Form, as_typed, blamed_field, command_for, fields
from clustersim.engine.record import DeadlockError
from clustersim.formats.conversion import workload_to_yaml
from clustersim.formats.loading import TOPOLOGY_PREFIX, overridden_workload, preset_files
from clustersim.formats.text import confined_to
from clustersim.report.differences import reference_of
from clustersim.report.failure import FailedRun
from clustersim.report.html import Answer
from clustersim.report.html.render import render_view
from clustersim.report.measured import MeasuredRun
from clustersim.report.progress import progress_to
from clustersim.report.wording import command_line, printable
from clustersim.result.result import Result
from clustersim.spec.errors import InputError
from clustersim.studies.advice import Advice
from clustersim.studies.budget import Budget
from clustersim.studies.comparison import Comparison
from clustersim.studies.search.findings import Search

Event = dict[str, Any]  # has one of: progress, error, answer and trace

_TRACE = "trace.json.gz"
_OUTSIDE_A_WORKLOAD = (
    "--slow-",
    "--jitter=",
    "--fail=",
    f"--set={TOPOLOGY_PREFIX}",
    f"--set={CAMPAIGN_PREFIX}",
)
_PROGRESS_EVERY_S = 0.1
_BEHIND_RUNS = 10  # how nice a study is, so that the form still answers at once


class Request(NamedTuple):
    view: str
    form: Form
    wants_trace: bool = False

    @property
    def is_long(self) -> bool:
        return self.view != "run" or self.wants_trace or bool(self.form.get("advice"))


def work(request: Request, folder: str, pipe: Connection) -> None:
    if request.is_long and hasattr(os, "nice"):
        os.nice(_BEHIND_RUNS)
    os.chdir(folder)
    told_at = 0.0

    def tell(label: str, done: int, total: int) -> None:
        nonlocal told_at
        if not total or time.monotonic() > told_at + _PROGRESS_EVERY_S:
            pipe.send({"progress": {"label": label, "done": done, "total": total}})
            told_at = time.monotonic()

    with suppress(KeyboardInterrupt, BrokenPipeError):  # the server has been stopped
        pipe.send(respond(request, tell))


def respond(request: Request, tell: Callable[[str, int, int], object]) -> Event:
    """The working folder must be empty: pasted text is written there, and nothing else can be named."""
    view, form, wants_trace = request
    presets = {file.parent for kind in ("workloads", "topologies") for file in preset_files(kind).values()}
    try:
        words, files = _prepared(view, form)
        with confined_to(Path.cwd(), Path(clustersim.__file__).resolve().parent, *presets), progress_to(tell):
            answer, as_json = _run([*words, *[f"--trace={_TRACE}"] * wants_trace])
            if wants_trace:
                return {"trace": b64encode(Path(_TRACE).read_bytes()).decode()}
            tell("Drawing", 0, 0)
            return {"answer": _described(request, words, answer) | {"json": as_json, "files": files}}
    except InputError as error:
        field = blamed_field(error, view, form)
        message = error.problem if field == error.key else str(error).replace(f"{Path.cwd()}{os.sep}", "")
    except (DeadlockError, MemoryError) as error:
        message, field = str(error) or "out of memory; try a smaller job", ""
    return {"error": {"field": field, "message": "\n".join(map(printable, message.split("\n")))}}


@cache
def commands() -> dict[str, Any]:
    return dict(get_command(build_app(VIEWS)).commands)  # type: ignore[attr-defined]


def _prepared(view: str, form: Form) -> tuple[list[str], dict[str, str]]:
    words, files = command_for(view, form)
    for name, text in files.items():
        Path(name).write_text(text, encoding="utf-8", errors="replace")
    return words, files


def _run(words: list[str]) -> tuple[Answer, str]:
    """With what --json prints. Every engine gives the same answer, and the compiled one is loaded here."""
    view, arguments = words[0], [*words[1:], "--json", *["--engine=compiled"] * (words[0] == "run")]
    command = commands()[view]
    with redirect_stdout(io.StringIO()) as printed, command.make_context(view, arguments) as context:
        return command.invoke(context), printed.getvalue()


def _described(request: Request, words: list[str], answer: Answer) -> dict[str, Any]:
    """`run` is the form of the one job that an answer is about, or that it chose."""
    run, result = _as_run(request, answer), _result_in(answer)
    return {
        "command": command_line(as_typed(words)),
        **render_view(answer, as_typed(words)),
        "run": run,
        "workload": run and _workload_file(run),
        "values": _values(result) if result else {},
    }


def _result_in(answer: object) -> Result | None:
    while isinstance(answer, FailedRun | MeasuredRun):
        answer = answer.answer
    return answer.result if isinstance(answer, Advice) else answer if isinstance(answer, Result) else None


def _values(result: Result) -> dict[str, str]:
    """What each blank field stands for."""
    keys = {name: reduce(getattr, name.split("."), result.workload) for name in fields() if "." in name}
    found = keys | {"topology": result.topology.name, "gpus": result.gpus, "batch.total": result.global_batch}
    return {name: str(value) for name, value in found.items() if value is not None}


def _as_run(request: Request, answer: Answer) -> dict[str, str] | None:
    form = {
        name: value
        for name, value in request.form.items()
        if {"run", request.view} <= {*fields()[name].views} and name != "advice"
    }
    lines = [each.removeprefix("--set=") for each in fields()["set"].arguments("run", form.get("set", ""))]
    if request.view == "campaign":
        return form | {"set": "\n".join(each for each in lines if not each.startswith(CAMPAIGN_PREFIX))}
    if isinstance(answer, Comparison) and answer.rows:
        _, topology, varied = answer.rows[reference_of(answer.rows)].combination
        lines += (f"{key}={value}" for key, value in varied.items() if key not in fields())
        in_fields = {key: str(value) for key, value in varied.items() if key in fields()}
        return form | in_fields | {"topology": topology, "set": "\n".join(lines)}
    if isinstance(answer, Search) and answer.layouts:
        found, topology, gpus = answer.layouts[0], answer.topology, answer.gpus
    elif isinstance(answer, Budget) and answer.options:
        option = answer.chosen or min(answer.options, key=lambda each: each.days)
        found, topology, gpus = option.layout, option.topology, option.gpus
    else:
        return form if request.view == "run" else None
    of_cluster = "\n".join(each for each in lines if each.startswith(TOPOLOGY_PREFIX))
    return {
        "workload": PASTED,
        "text": found.workload_yaml,
        "topology": topology,
        "gpus": str(gpus),
        "set": of_cluster,
    }


def _workload_file(run: Form) -> str:
    """With the changes, and the cluster. A comment gives the options that no workload can hold."""
    words = _prepared("run", run)[0][1:]
    outside = [word for word in words if word.startswith(_OUTSIDE_A_WORKLOAD)]
    given = commands()["run"].make_context("run", [word for word in words if word not in outside]).params
    names = ("source", "extra_files", "topology_source", "gpus", "settings", "variables", "expert_imbalance")
    workload, _ = load_inputs(*(given[name] or None for name in names))  # type: ignore[arg-type]
    cluster = {f"cluster.{key}": run[key] for key in ("topology", "gpus") if run.get(key)}
    command = printable(command_line(as_typed(["run", "workload.yaml", *outside])))
    note = f"# Faults and changes to the cluster are no part of a workload. With them:\n# {command}\n"
    return note * bool(outside) + workload_to_yaml(overridden_workload(workload, cluster))

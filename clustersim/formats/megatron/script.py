"""A launch script as a workload."""

import re
import shlex
from collections.abc import Iterator, Mapping

from clustersim.formats.megatron.launch import GPUS, Launch, is_training
from clustersim.formats.megatron.launchers import slurm_environment
from clustersim.formats.megatron.mapping import key_for
from clustersim.formats.megatron.reader import read_workload_overrides, workload_from_args
from clustersim.formats.shell.script import Script
from clustersim.formats.shell.unknowns import MARK, Unknown
from clustersim.spec import limits
from clustersim.spec.errors import InputError, require
from clustersim.spec.workload import Workload

_VARIABLE = re.compile("[A-Za-z_][A-Za-z0-9_]*|[1-9][0-9]?")
_SETS_UP_SOFTWARE = re.compile(r"activate|conda|bashrc|profile|modules?\b")


def workload_from_script(
    text: str, overrides: Mapping[str, object] | None, variables: Mapping[str, object], name: str
) -> Workload:
    for variable in variables:
        require(_VARIABLE.fullmatch(variable), "--var", f"{variable!r} is not a name such as TP, or 1 for $1")
    changes = read_workload_overrides(overrides)
    text = re.sub(r"\r\n?", "\n", text)
    script = Script(text, slurm_environment(text), {key: str(value) for key, value in variables.items()})
    launches = _launches(script, changes)
    _refuse_unknowns(script, launches)
    workload = _only_workload(launches, changes, name)
    for variable in sorted(variables.keys() - script.scope.used):
        raise InputError(
            f"--var {variable}",
            "changes nothing: the script sets it itself, or never reads it; use --set on a workload key",
        )
    return workload.model_copy(update={"warnings": (*workload.warnings, *_files_not_read(script))})


def _launches(script: Script, changes: Mapping[str, object]) -> list[Launch]:
    commands = list(filter(is_training, dict.fromkeys(script.commands)))
    if not commands and script.exit_line:
        raise InputError(f"line {script.exit_line}", "exits before it launches a training; check each --var")
    require(
        commands,
        "",
        "launches no training: no command has Megatron's --num-layers. Other scripts are not followed, so "
        "give the one that holds the arguments, or the job's log",
    )
    require(
        len(commands) <= limits.SCRIPT_LAUNCHES,
        "",
        f"is ambiguous: it launches over {limits.SCRIPT_LAUNCHES} trainings; keep one",
    )
    return [Launch(command, script.scope, changes) for command in commands]


def _refuse_unknowns(script: Script, launches: list[Launch]) -> None:
    feeds: dict[tuple[str, str], tuple[Unknown, list[str]]] = {}
    for text, target in (need for launch in launches for need in launch.needs):
        for unknown in script.scope.unknowns.roots(text):
            _, targets = feeds.setdefault((unknown.problem, unknown.variable), (unknown, []))
            targets += [target] * (target not in targets)
    lines = [_request(*each) for each in sorted(feeds.values(), key=lambda each: each[0].line)]
    require(not lines, "", "\n  ".join(["needs values that cannot be known without running it:", *lines]))


def _request(unknown: Unknown, targets: list[str]) -> str:
    remedies = [f"--var {unknown.variable}=VALUE"] * bool(unknown.variable)
    if targets == [GPUS]:
        remedies.append(f"--set {GPUS}=N")
    elif len(targets) == 1 and (key := key_for(targets[0])):
        remedies.append(f"--set {key}=VALUE")
    names = ", ".join(
        {GPUS: "the GPU count", "": "which flags are given"}.get(each, each) for each in targets
    )
    remedy = f"give {' or '.join(remedies)}" if remedies else "write its value there"
    return f"line {unknown.line}: {MARK.sub('?', unknown.problem)}, and decides {names}; {remedy}"


def _only_workload(launches: list[Launch], changes: Mapping[str, object], name: str) -> Workload:
    """Launches that differ only in what does not matter, such as a retry that loads a checkpoint, are one."""
    workloads = []
    for launch in launches:
        text = "\n" * (launch.line - 1) + shlex.join(
            launch.arguments
        )  # so that errors name the launch's line
        size = {GPUS: launch.gpus} if launch.gpus else {}
        workloads.append(workload_from_args(text, {**size, **changes}, name))
    count = len({workload.model_dump_json(exclude={"warnings"}) for workload in workloads})
    lines = list(dict.fromkeys(str(launch.line) for launch in launches))
    require(
        count == 1,
        f"line{'s' * (len(lines) > 1)} {', '.join(lines)}",
        f"is ambiguous: it launches {count} different trainings; keep one, or choose its branch with --var",
    )
    return workloads[0]


def _files_not_read(script: Script) -> Iterator[str]:
    for words, line in dict.fromkeys(script.commands):
        if words[0] in ("source", ".") and words[1:] and not _SETS_UP_SOFTWARE.search(words[1]):
            file = MARK.sub("?", words[1])
            yield f"line {line} sources {file}, which is not read; give what it sets with --var"

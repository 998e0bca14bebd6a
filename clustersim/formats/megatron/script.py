"""A launch script as a workload: the training command, its GPU count, and what is unknown in them."""

import math
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path, PurePosixPath

from clustersim.formats.megatron.arguments import GO_ON, HOLDS_FLAGS, Draft, parse_arguments, reading_settings
from clustersim.formats.megatron.flags import MODELLED, RENAMED, REPLACED, Arity, key_for, other_flags
from clustersim.formats.megatron.reader import read_workload_overrides, refusals_of, workload_from_args
from clustersim.formats.settings import Settings
from clustersim.formats.shell.script import Command, Script
from clustersim.formats.shell.variables import MARK, Scope, Unknown, Variables, marks
from clustersim.spec import limits
from clustersim.spec.errors import InputError, require
from clustersim.spec.workload import Workload

_VARIABLE = re.compile("[A-Za-z_][A-Za-z0-9_]*|[1-9][0-9]?")
_OTHER_MODEL = re.compile(r"\bpretrain_(bert|t5|mamba|hybrid|retro|ict|vision\w*|vlm|mimo)\.py$")
GPUS = "cluster.gpus"

_TORCH = ("torchrun", "torch.distributed.launch", "torch.distributed.run", "ft_launcher")
_MPI = ("mpirun", "mpiexec")


def _is_training(command: Command) -> bool:
    """Data preparation takes some of Megatron's flags too, but not the model's size."""
    keys = {key_for(_flag(word)) for word in command.words}
    runs_pretrain = re.search(
        r"(python|torchrun|deepspeed).*\bpretrain_\w+\.py ", " ".join(command.words)[:4096]
    )
    return bool(keys & {"model.layers", "model.hidden"} or runs_pretrain)


class Launch:
    """Unknowns are left out of `arguments`. Those that matter are in `needs`, unless their key is `given`."""

    def __init__(self, command: Command, scope: Scope, given: Collection[str]) -> None:
        self._scope = scope
        self._given = given
        self._variables = command.variables
        self.line = scope.line = command.line
        self.needs: list[tuple[str, str]] = []  # text with marks in it, and the flag or key that it feeds
        start = _start_of_arguments(command.words)
        self.program = command.words[start - 1] if start else ""
        self.gpus = None if GPUS in given else self._gpus(command.words[:start])
        self.arguments = [MARK.sub("?", word) for word in self._known(command.words[start:])]
        self.text = "\n" * (self.line - 1) + shlex.join(self.arguments)  # so that errors name this line

    def _gpus(self, launcher: Sequence[str]) -> int | None:
        factors = _gpu_factors(launcher, self._variables, self._scope)
        hidden = [word for word in launcher if self._may_hide_size(word, launcher)]
        if unknown := marks(*factors, *hidden):
            self.needs.append((unknown, GPUS))
            return None
        is_count = all(re.fullmatch("[0-9]{1,9}", factor) for factor in factors)
        require(
            is_count and 1 <= math.prod(map(int, factors)) <= limits.GPUS,
            f"line {self.line}",
            f"launches {' x '.join(factors)[:60]} processes; it must be a number from 1 to {limits.GPUS}",
        )
        return math.prod(map(int, factors)) if factors else None

    def _may_hide_size(self, word: str, launcher: Sequence[str]) -> bool:
        if not MARK.fullmatch(word):
            return False
        size = re.compile(r"--(nnodes|nproc|num.nodes|num.gpus|ntasks|nodes)|\b(torchrun|deepspeed)\b")
        if options := self._scope.unknowns[word].options:
            return any(map(size.search, options))
        return self._holds_flags(word) and not any(
            each.startswith(("--nproc", "--ntasks")) for each in launcher
        )

    def _known(self, words: Sequence[str]) -> Iterator[str]:
        for flag, *rest in _grouped(words):
            values: list[str] = []
            for word in rest:
                if marks(word) and self._may_be_flags(word, flag, values):
                    self.needs += [(word, "")] * self._matters(word)
                else:
                    values.append(word)
            key = key_for(flag)
            if marks(flag):
                self.needs.append((flag, ""))
            elif flag in other_flags() and other_flags()[flag].is_refused and marks(*values):
                self.needs.append((marks(*values), flag))
            elif key and (unknown := marks(*values)):
                self.needs += [(unknown, flag)] * (key not in self._given)
            else:
                yield from filter(None, [flag])
                yield from values

    def _may_be_flags(self, word: str, flag: str, values: list[str]) -> bool:
        """Whether an unknown may be further flags, rather than a value of this flag."""
        arity = _arity(flag)
        if MARK.fullmatch(word) and any("--" in each for each in self._scope.unknowns[word].options):
            return True
        if arity == "many":
            return self._holds_flags(word)
        return arity == "none" or bool(values)

    def _holds_flags(self, word: str) -> bool:
        return bool(MARK.fullmatch(word) and HOLDS_FLAGS.search(self._scope.unknowns[word].variable))

    def _matters(self, mark: str) -> bool:
        """Whether any flag that this unknown may stand for would change the result."""
        waiting, seen = [mark], {mark}
        while waiting:
            word = waiting.pop()
            if not MARK.fullmatch(word) or not (options := self._scope.unknowns[word].options):
                return True
            for flag, *values in (group for each in options for group in _grouped(each.split())):
                other = other_flags().get(flag)
                if flag and (other.matters if other else key_for(flag) not in self._given):
                    return True
                nested = {
                    w for at, w in enumerate(values) if marks(w) and self._may_be_flags(w, flag, values[:at])
                }
                waiting += nested - seen
                seen |= nested
        return False


def _start_of_arguments(words: Sequence[str]) -> int:
    """After the Python file, or if none is named, at the first of Megatron's flags."""
    modelled = next((at for at, word in enumerate(words) if key_for(_flag(word))), len(words))
    if files := [at for at, word in enumerate(words[:modelled]) if word.endswith(".py")]:
        return files[-1] + 1
    return next((at for at, word in enumerate(words[:modelled]) if _flag(word) in other_flags()), modelled)


def _grouped(words: Sequence[str]) -> list[list[str]]:
    """Each flag with the words after it. Those before any flag come first, after an empty one."""
    groups = [[""]]
    for word in words:
        if word.startswith("--"):
            groups.append(word.split("=", 1))
        else:
            groups[-1].append(word)
    return groups


def _flag(word: str) -> str:
    return word.partition("=")[0]


def _arity(flag: str) -> Arity:
    if not flag or flag in REPLACED:
        return "none"
    row = MODELLED.get(RENAMED.get(flag, flag)) or other_flags().get(flag)
    return row.arity if row else "many"


def workload_from_script(
    path: Path, overrides: Mapping[str, object] | None, variables: Mapping[str, object]
) -> Workload:
    for variable in variables:
        require(_VARIABLE.fullmatch(variable), "--var", f"{variable!r} is not a name such as TP, or 1 for $1")
    changes = read_workload_overrides(overrides)
    supplied = {key: str(value) for key, value in variables.items()}
    script = Script(path, supplied, _slurm_environment, reading_settings(changes).ignore_unknown)
    launches = _launches(script, changes)
    _refuse_unknowns(script, launches, changes)
    workload = _only_workload(launches, changes, path.stem)
    for variable in sorted(variables.keys() - script.scope.used):
        raise InputError(
            f"--var {variable}",
            "changes nothing: the script sets it itself, or never reads it; use --set on a workload key",
        )
    unread = [
        f"line {line}: {problem}; it is taken to set nothing of the job"
        for problem, line in script.scope.not_followed.items()
    ]
    return workload.model_copy(update={"warnings": (*workload.warnings, *unread)})


def _launches(script: Script, changes: Mapping[str, object]) -> list[Launch]:
    commands = list(filter(_is_training, dict.fromkeys(script.commands)))
    if not commands and script.exit_line:
        raise InputError(f"line {script.exit_line}", "exits before it launches a training; check each --var")
    require(
        commands,
        "",
        "launches no training: no command has Megatron's --num-layers. Scripts that it runs are not "
        "followed, so give the one that holds the arguments, or the job's log",
    )
    require(
        len(commands) <= limits.SCRIPT_LAUNCHES,
        "",
        f"is ambiguous: it launches over {limits.SCRIPT_LAUNCHES} trainings; keep one",
    )
    launches = [Launch(command, script.scope, changes) for command in commands]
    for launch in launches:
        if other := _OTHER_MODEL.search(launch.program):
            raise InputError(f"line {launch.line}", f"{other[0]} trains a kind of model that is not modelled")
    return launches


def _refuse_unknowns(script: Script, launches: list[Launch], changes: Settings) -> None:
    """With whatever else is wrong in the arguments, so that one message says all that is needed."""
    feeds: dict[tuple[str, str], tuple[Unknown, list[str]]] = {}
    unread: dict[tuple[int, str], dict[str, None]] = {}
    for text, target in (need for launch in launches for need in launch.needs):
        for unknown in script.scope.roots(text):
            if unknown.is_from_unread_code:
                unread.setdefault((unknown.line, unknown.problem), {})[unknown.variable] = None
                continue
            _, targets = feeds.setdefault((unknown.problem, unknown.variable), (unknown, []))
            targets += [target] * (target not in targets)
    lines = [_request(*each) for each in sorted(feeds.values(), key=lambda each: each[0].line)]
    lines += (
        f"line {line}: {MARK.sub('?', problem)}, and may set {', '.join(names)}; give each with "
        f"--var NAME=VALUE, or if it sets none of them, {GO_ON}"
        for (line, problem), names in unread.items()
    )
    if lines:
        lines += dict.fromkeys(problem for launch in launches for problem in _other_problems(launch, changes))
        raise InputError("", "\n  ".join(["needs values that cannot be known without running it:", *lines]))


def _other_problems(launch: Launch, changes: Settings) -> list[str]:
    try:
        refusals = refusals_of(Draft(parse_arguments(launch.text), changes))
    except InputError as error:
        refusals = [error] if launch.arguments else []
    fed = {key_for(target) for _, target in launch.needs}
    may_be_hidden = any(not target for _, target in launch.needs)
    # A missing key may be among the flags that are not known. A vocabulary seldom is.
    return [
        str(each)
        for each in refusals
        if each.key not in fed and not (may_be_hidden and "is required" in each.problem)
    ]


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
        size = {GPUS: launch.gpus} if launch.gpus else {}
        workloads.append(workload_from_args(launch.text, {**size, **changes}, name))
    count = len({workload.model_dump_json(exclude={"warnings"}) for workload in workloads})
    lines = list(dict.fromkeys(str(launch.line) for launch in launches))
    require(
        count == 1,
        f"line{'s' * (len(lines) > 1)} {', '.join(lines)}",
        f"is ambiguous: it launches {count} different trainings; keep one, or choose its branch with --var",
    )
    return workloads[0]


def _slurm_environment(script: str, options: list[str]) -> dict[str, str]:
    """The variables that sbatch would set. It stops reading directives at the first command."""
    words: list[str] = []
    for line in takewhile(lambda line: line.strip()[:1] in ("", "#"), script.split("\n")):
        if line.startswith("#SBATCH"):
            with suppress(ValueError):  # an odd quote, as in a job's name
                words += shlex.split(line.removeprefix("#SBATCH"), comments=True)
    words += options  # which overrule the directives
    nodes = _count(_option(words, "--nodes", "-N"))
    tasks, tasks_per_node = (
        _count(_option(words, "--ntasks", "-n")),
        _count(_option(words, "--ntasks-per-node")),
    )
    gres = re.search(r"gpu:[^,]*", _option(words, "--gres"))
    gpus = _count(_option(words, "--gpus", "-G"))
    gpus_per_node = (
        _count(_option(words, "--gpus-per-node") or (gres[0] if gres else ""))
        or _count(_option(words, "--gpus-per-task")) * tasks_per_node
        or (nodes and gpus // nodes)
    )
    nodes = nodes or (tasks_per_node and -(-tasks // tasks_per_node))
    tasks = tasks or nodes * tasks_per_node
    counts = {
        "SLURM_NNODES": nodes,
        "SLURM_JOB_NUM_NODES": nodes,
        "SLURM_NTASKS": tasks,
        "SLURM_NPROCS": tasks,
        "SLURM_NTASKS_PER_NODE": tasks_per_node,
        "SLURM_GPUS": gpus,
        "SLURM_GPUS_ON_NODE": gpus_per_node,
        "SLURM_GPUS_PER_NODE": gpus_per_node,
    }
    return {name: str(count) for name, count in counts.items() if count}


def _gpu_factors(words: Sequence[str], variables: Variables, scope: Scope) -> list[str]:
    """Texts whose product is the GPU count, one process to each. Empty if no launcher is named."""

    def after(*launchers: str) -> Sequence[str] | None:
        found = [at for at, word in enumerate(words) if PurePosixPath(word).name in launchers]
        return words[found[0] + 1 :] if found else None

    def variable(name: str) -> str:
        scope.used.add(name)
        return variables.get(name, {}).get("0", "")

    def allocated(name: str, what: str) -> str:
        return variable(name) or scope.unknown(f"neither the launcher nor #SBATCH gives the {what}", name)

    def nodes() -> str:
        return allocated("SLURM_NNODES", "nodes")

    def gpus_per_node() -> str:
        return allocated("SLURM_GPUS_ON_NODE", "GPUs on a node")

    if (options := after(*_TORCH)) is not None:
        processes = _option(options, "--nproc-per-node") or variable("PET_NPROC_PER_NODE") or "1"
        most_nodes = (_option(options, "--nnodes") or variable("PET_NNODES")).rpartition(":")[2] or "1"
        return [most_nodes, gpus_per_node() if processes in ("gpu", "auto") else processes]
    if (options := after("deepspeed")) is not None:
        if listed := re.findall(r"[:,]\d+", _option(options, "--include", "-i")):
            return [str(len(listed))]
        hosts = _option(options, "--num-nodes") or (nodes() if _option(options, "--hostfile", "-H") else "1")
        return [hosts, _option(options, "--num-gpus") or gpus_per_node()]
    if (options := after("accelerate")) is not None and (total := _option(options, "--num-processes")):
        return [total]
    if (options := after(*_MPI)) is not None:
        return [_option(options, "-np", "--np", "-n") or allocated("SLURM_NTASKS", "tasks")]
    if (options := after("srun")) is not None:
        if tasks := _option(options, "--ntasks", "-n"):
            return [tasks]
        hosts, per_node = _option(options, "--nodes", "-N"), _option(options, "--ntasks-per-node")
        if not (hosts or per_node) and (tasks := variable("SLURM_NTASKS")):
            return [tasks]
        return [hosts or nodes(), per_node or allocated("SLURM_NTASKS_PER_NODE", "tasks on a node")]
    return []


def _option(words: Sequence[str], *names: str) -> str:
    """The last value given, as in --nodes=4, --nodes 4, -N4 or --nproc_per_node 8."""
    value = ""
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, equals, attached = word.partition("=")
        if name.replace("_", "-") in names:
            value = attached if equals else following
        elif word[:2] in names and not word[2:3].isalpha():
            value = word[2:]
    return value


def _count(text: str) -> int:
    """The number that ends 8, 4-8 or gpu:h100:8, or else 0."""
    number = re.search(r"(?:^|[:-])([0-9]{1,9})$", text)
    return int(number[1]) if number else 0

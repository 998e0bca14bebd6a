"""Describes what a release offers to programs, and stores that beside files that the release wrote.

    python tests/releases/record.py tests/releases/NAME

A description gives each subject, such as a function, a class or a command's JSON, a list of facts. Classes
are named by how a caller reaches them, as in `simulate().stages`, since only those of `__all__` have public
names.
"""

import contextlib
import inspect
import json
import re
import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Literal, get_args, get_origin
from unittest.mock import patch

from pydantic import BaseModel
from typer.main import get_command
from typer.testing import CliRunner

import clustersim
from clustersim.cli.app import build_app

NEEDS = "needs:"  # facts that may go, and must not come: what a caller has to give
# Members that are documented as internal, and objects whose keys are names from the input or for display.
INTERNAL = {"internals", "plan"}
FREE_KEYS = {"tensors_gib", "failures_by_component", "settings", "varied"}
ARGUMENTS = {"rank": (0,)}

INPUTS = {
    "job.yaml": """
name: small
model: {layers: 4, hidden: 2048, heads: 16, vocab: 4096, moe: {experts: 4, top_k: 2}}
batch: {sequence: 2048, total: 16}
parallel: {tensor: 2, sequence: true, pipeline: 2, expert: 2}
cluster: {topology: dgx-h100, gpus: 16}
""",
    "faults.yaml": """
version: 1
slow_gpus: {5: 0.7}
slow_nics: {9: 0.5}
windows: [{start: 1 ms, end: 5 ms, paused_hosts: [2]}]
""",
    "campaign.yaml": """
version: 1
days: 3
runs: 2
tokens: 1B
failures: {replay: [{at: 36 h, component: HBM}, {at: 2 d, component: bad commit, loses_node: false}]}
checkpoint: {mode: async, every: 10 min, storage_bandwidth: 100 GB/s}
recovery: {policy: spares, spares: 4, repair: 2 d}
""",
    "kernels.csv": "kernel,m,n,k,dtype,time_us\ngemm,2048,3072,2048,bf16,50\ngemm,8192,8192,8192,bf16,1700\n",
    "train.log": """
----- arguments -----
  hidden_size ........ 1024
  micro_batch_size ... 1
  num_attention_heads ... 8
  num_layers ......... 2
  seq_length ......... 1024
  vocab_size ......... 4096
  world_size ......... 2
----- end of arguments -----
[Rank 0] (after 1 iterations) memory (MB) | allocated: 900.0 | max allocated: 999.0 | reserved: 1024.0 |
""",
    "collectives.csv": "op,gpus,nodes,bytes,time_ms\nall_reduce,8,1,1073741824,4.25\n",
}
ONLY = {
    "parallel.tensor": [2, 3],
    "parallel.pipeline": [1, 2],
    "parallel.context": [1],
    "parallel.expert": [2],
    "parallel.expert_tensor": [2],
    "pipeline.chunks": [1],
    "batch.micro": [1],
    "recompute.mode": ["none"],
    "data_parallel.zero": [0],
}
_ONLY = " ".join(f"--only {key}={','.join(map(str, values))}" for key, values in ONLY.items())
_PINNED = " ".join(f"--set {key}={values[0]}" for key, values in ONLY.items())
SEARCH = f"search job.yaml --top 1 --jobs 1 {_ONLY}"
# In order, since some read what others wrote.
COMMANDS = {
    "run": "run job.yaml --faults faults.yaml --operators --trace traces/ --save-schedule schedule.csv",
    "run --advice": "run job.yaml --advice --jobs 1",
    "run --fail": "run job.yaml --fail 1=1ms",
    "run a log": "run train.log",
    "collective": "collective all_reduce --topology dgx-h100 --gpus 16 --bytes 1GiB",
    "compare": "compare job.yaml --vary parallel.tensor=2,3 --jobs 1",
    "compare --retune": f"compare job.yaml --retune --jobs 1 {_PINNED}",
    "colocate": "colocate job.yaml job.yaml --topology h100-oversubscribed --placement interleaved",
    "search": f"{SEARCH} --resume journal.jsonl",
    "sensitivity": "sensitivity job.yaml --jobs 1",
    "diagnose": "diagnose traces",
    "replay": "replay traces",
    "run --against": "run job.yaml --against traces",
    "campaign": "campaign job.yaml --settings campaign.yaml --jobs 1",
    "budget": f"budget job.yaml --tokens 1B --gpus 1,16 --within 9d --gpu-hour 2 --runs 2 --jobs 1 {_ONLY}",
    "budget, late": f"budget job.yaml --tokens 1B --within 1s --runs 1 --jobs 1 {_ONLY}",
    "measure": "measure job.yaml --set precision.fp8=blockwise --output measured.csv",
    "calibrate": "calibrate kernels.csv collectives.csv --topology dgx-h100 -o calibrated.yaml --jobs 1",
    "convert": "convert job.yaml --to yaml -o workload.yaml",
    "convert a topology": "convert h100-dragonfly --to yaml -o topology.yaml",
    "list": "list",
    "show": "show llama3-8b",
}
LOADERS = {
    "workload.yaml": "load_workload",
    "topology.yaml": "load_topology",
    "calibrated.yaml": "load_topology",
    "faults.yaml": "load_faults",
    "campaign.yaml": "load_campaign",
}
STORED = (*LOADERS, "job.yaml", "journal.jsonl", "schedule.csv", "measured.csv", "search.json")
_GPU = SimpleNamespace(
    name="H100", cache_bytes=1, heating_s=0, load=lambda kernel, copies: lambda laps: 1e-3 * laps
)


def answer_of(line):
    outcome = CliRunner().invoke(build_app(), f"{line} --json", catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.stderr
    return json.loads(outcome.stdout)


def describe(folder, *, each_class_once=False):
    """The facts by subject. It works in `folder`, and leaves there the files that the commands wrote."""
    facts = defaultdict(set)
    with contextlib.chdir(folder), patch("clustersim.studies.measure._open_backend", lambda device: _GPU):
        for name, text in INPUTS.items():
            Path(name).write_text(text.lstrip())
        answers = {name: answer_of(line) for name, line in COMMANDS.items()}
        Path("search.json").write_text(json.dumps(answers["search"]))
        returned = _call_everything()
    for name, answer in answers.items():
        _describe_json(f"{name} --json", answer, facts)
    for name, command in get_command(build_app()).commands.items():
        facts[f"clustersim {name}"] = set(_options(command))
    facts["clustersim"] = set(_options(get_command(build_app())))
    for name in clustersim.__all__:
        facts["__all__"].add(name)
        if inspect.isfunction(public := getattr(clustersim, name)) or public is clustersim.InputError:
            facts[name] = set(arguments(public))
    for name in ("load_workload", "load_topology", "load_faults", "load_campaign"):
        _describe_settings(f"{name} settings", type(returned[name]), facts)
    seen = set() if each_class_once else None
    for name, value in returned.items():
        _describe_object(f"{name}()", value, facts, seen)
    return facts


def _call_everything():
    job, topology = clustersim.load_workload("job.yaml"), clustersim.load_topology("dgx-h100")
    faults, settings = clustersim.load_faults("faults.yaml"), clustersim.load_campaign("campaign.yaml")
    healthy, program = clustersim.simulate(job), clustersim.Program(2)
    program.compute(0, 0.001)
    program.wait(program.send(0, 1, 2**20))
    return {
        "Program": program,
        "run_program": clustersim.run_program(program),
        "colocate": clustersim.colocate([job, job]),
        "InputError": clustersim.InputError("key", "problem"),
        "load_workload": job,
        "load_topology": topology,
        "load_faults": faults,
        "load_campaign": settings,
        "simulate": clustersim.simulate(job, faults=faults),
        "simulate_failure": clustersim.simulate_failure(healthy, rank=1, at=0.001),
        "advise": clustersim.advise(healthy, jobs=1),
        "time_collective": clustersim.time_collective("all_reduce", topology, 16, [2**30]),
        "compare": clustersim.compare(job, vary={"parallel.tensor": [2, 3]}, jobs=1),
        "search": clustersim.search(job, only=ONLY, top=1, jobs=1),
        "sensitivity": clustersim.sensitivity(job, jobs=1),
        "diagnose": clustersim.diagnose("traces"),
        "replay": clustersim.replay("traces"),
        "against": clustersim.against(healthy, "traces"),
        "campaign": clustersim.campaign(healthy, settings=settings, jobs=1),
        "budget": clustersim.budget(job, tokens="1B", only=ONLY, settings={"runs": 1}, jobs=1),
        "measure": clustersim.measure(job),
        "calibrate": clustersim.calibrate(topology, ["kernels.csv", "collectives.csv"], jobs=1),
        "convert": clustersim.convert(job, "megatron"),
    }


def arguments(function):
    for position, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        yield name
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{position}:{name}"
        if parameter.default is not parameter.empty:
            default = "callable" if callable(parameter.default) else repr(parameter.default)
            yield f"{name}={default}".replace(" ", "")
        elif parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield NEEDS + name


def _options(command):
    positions = iter(range(len(command.params)))
    for option in command.params:
        is_argument = option.param_type_name == "argument"
        for spelling in [f"argument{next(positions)}"] if is_argument else option.opts:
            yield spelling
            yield from [NEEDS + spelling] * (option.required and spelling not in option.opts[1:])
            yield from [f"{spelling}..."] * (option.multiple or option.nargs == -1)
            yield from [f"{spelling}={option.default}"] * (option.default is not None)


def _describe_settings(subject, section, facts):
    for name, field in section.model_fields.items():
        facts[subject] |= {name, *[NEEDS + name] * field.is_required()}
        for kind in _nested(field.annotation):
            if get_origin(kind) is Literal:
                facts[subject] |= {f"{name}={choice}" for choice in get_args(kind)}
            elif get_origin(kind) is None and inspect.isclass(kind) and issubclass(kind, BaseModel):
                _describe_settings(f"{subject}.{name}", kind, facts)


def _nested(annotation):
    return [annotation, *(kind for inner in get_args(annotation) for kind in _nested(inner))]


def _describe_json(subject, value, facts):
    """Each key, and the kind of its value."""
    for item in value if isinstance(value, list) else [value]:
        for key, inner in item.items() if isinstance(item, dict) else ():
            kind = "number" if type(inner) in (int, float) else type(inner).__name__
            facts[subject] |= {key, key if inner is None else f"{key}:{kind}"}
            if key not in FREE_KEYS:
                _describe_json(f"{subject}.{key}", inner, facts)


def _describe_object(subject, value, facts, seen):
    """Its public members, and in turn what they hold or return. A section of settings ends the walk."""
    kind = type(value)
    if not kind.__module__.startswith("clustersim."):
        if isinstance(value, list | tuple) or inspect.isgenerator(value):
            for item in {type(item): item for item in value}.values():
                _describe_object(subject, item, facts, seen)
        return
    is_settings = isinstance(value, BaseModel)
    if (is_settings and "." in subject) or _is_inner(kind) or subject.count(".") > 3:
        return
    if seen is not None:
        if kind in seen:
            return
        seen.add(kind)
    inherited = dir(BaseModel if is_settings else tuple if isinstance(value, tuple) else object)
    facts[subject] |= {f"{position}:{name}" for position, name in enumerate(getattr(value, "_fields", ()))}
    for name in sorted(set(dir(value)) - {*inherited, *INTERNAL}):
        if name.startswith("_"):
            continue
        facts[subject].add(name)
        member = getattr(value, name)
        if inspect.ismethod(member):
            facts[f"{subject}.{name}"] = taken = set(arguments(member))
            if name in ARGUMENTS or not any(each.startswith(NEEDS) for each in taken):
                _describe_object(f"{subject}.{name}()", member(*ARGUMENTS.get(name, ())), facts, seen)
        else:
            _describe_object(f"{subject}.{name}", member, facts, seen)


def _is_inner(kind):
    """Operations and plans, which some answers point to, are the simulator's own business."""
    return kind.__module__.split(".")[1] in ("ops", "model", "plan", "engine")


def broken(released, now):
    """What was promised and is gone, and what is now demanded and was not."""
    for subject, words in released.items():
        then, today = set(words.split()), now.get(subject, set())
        yield from (f"{subject} lost {each}" for each in sorted(then - today) if not each.startswith(NEEDS))
        yield from (f"{subject} now {each}" for each in sorted(today - then) if each.startswith(NEEDS))


def settings_in(folder, names=LOADERS):
    """What each stored file says, in the form that it is loaded to."""
    loaded = {name: getattr(clustersim, LOADERS[name])(folder / name) for name in names}
    return {name: each.model_dump(mode="json", exclude_unset=True) for name, each in loaded.items()}


def in_short(facts):
    """`seed=0` and `gpus:number` imply `seed` and `gpus`."""
    implied = {re.split("[:=]", fact)[0] for fact in facts if re.search("[:=]", fact)}
    return " ".join(sorted(facts - implied))


def record(target):
    target.mkdir()
    with TemporaryDirectory() as folder:
        facts = describe(folder, each_class_once=True)
        for name in STORED:
            (target / name).write_bytes(Path(folder, name).read_bytes())
    interface = {subject: in_short(each) for subject, each in sorted(facts.items())}
    (target / "interface.json").write_text(json.dumps(interface, indent=0) + "\n")
    (target / "settings.json").write_text(json.dumps(settings_in(target)) + "\n")


if __name__ == "__main__":
    print(f"recording {Path(clustersim.__file__).parent}")
    record(Path(sys.argv[1]).resolve())

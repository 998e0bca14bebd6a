import json
import random
import shlex
from contextlib import suppress
from functools import reduce
from pathlib import Path

import pytest

from clustersim import InputError, Workload, list_presets, load_workload, simulate
from clustersim.formats import workload_from_args, workload_to_args, workload_to_yaml
from clustersim.formats.loading import overridden_workload
from clustersim.formats.megatron import check_megatron_runs
from clustersim.formats.settings import without_key
from tests.random_jobs import _draw

ROOT = Path(__file__).parents[2]
FLAGS = json.loads((ROOT / "tests/oracles/flags.json").read_text())["v0_14"]
BY_RELEASE = json.loads((ROOT / "tests/oracles/flags-by-release.json").read_text())["flags"]
RUNS = [json.loads(line) for line in (ROOT / "benchmarks/data/runs.jsonl").read_text().splitlines()]
PRESETS = list(list_presets()["workloads"])
LABELS = {"name", "description", "warnings", "dormant", "cluster"}


def random_cases(count):
    rng = random.Random(0)
    while count:
        with suppress(InputError):
            yield _draw(rng)
            count -= 1


def through_yaml(workload, folder):
    (folder / "job.yaml").write_text(workload_to_yaml(workload), encoding="utf-8")
    return load_workload(folder / "job.yaml")


def through_args(workload):
    """Also holds the words to what the release's own parser takes."""
    text, release = workload_to_args(workload), "0.{1}".format(*check_megatron_runs(workload))
    groups = (group for releases, group in BY_RELEASE.items() if release.replace("0.15", "0.14") in releases)
    known = {flag for group in groups for flags in group.values() for flag in flags.split()}
    words = shlex.split(text)
    for flag, value in zip(words, [*words[1:], "--"], strict=True):
        assert flag.partition("=")[0] in known or not flag.startswith("--")
        if flag in FLAGS:
            assert ("sets" in FLAGS[flag]) == value.startswith("--")
            later = ["muon", "dist_muon"] * (flag == "--optimizer" and release >= "0.16")
            assert value in [*FLAGS[flag].get("choices", [value]), *later]
    lengths = workload.batch.lengths  # they are the data's, and no flag holds them
    return workload_from_args(text, {"batch.lengths": lengths} if lengths else None)


def without_what_megatron_lacks(workload):
    if workload.batch.lengths:
        workload = overridden_workload(workload, {"batch.balance": False, "framework.attention_mask": False})
    if workload.data_parallel.zero == 2:
        workload = overridden_workload(workload, {"data_parallel.overlap_grad_reduce": True})
    if workload.model.activation == "geglu":
        workload = overridden_workload(workload, {"fusion.activation": False})
    if workload.model.sparse_attention:
        workload = overridden_workload(workload, {"fusion.rope": False})
    if workload.model.moe and workload.model.bias:
        workload = overridden_workload(workload, {"fusion.bias_dropout": False})
    for _ in range(8):
        try:
            workload_to_args(workload)
            break
        except InputError as refusal:
            settings = workload.model_dump(exclude_defaults=True)
            workload = Workload.from_dict(reduce(without_key, refusal.key.split(", "), settings))
    return workload


def outcome(workload, **case):
    result = simulate(workload, **case)
    return result.parameters, result.step_time_s, [stage.peak_allocated_gib for stage in result.stages]


def test_yaml_gives_back_every_workload_exactly(tmp_path):
    workloads = [*map(load_workload, PRESETS), *(workload_from_args(run["args"]) for run in RUNS)]
    for workload in workloads + [case["workload"] for case in random_cases(100)]:
        assert through_yaml(workload, tmp_path).model_dump() == workload.model_dump()


@pytest.mark.parametrize("name", ["null", "010", "模型 v2: #1", "a\nb", ""])
def test_yaml_keeps_any_name(name, tmp_path):
    assert through_yaml(load_workload("llama3-8b", {"name": name}), tmp_path).name == name


def test_yaml_holds_only_what_differs_from_the_defaults():
    text = workload_to_yaml(load_workload("llama3-8b", {"parallel.expert": 1, "optimizer.clip": False}))
    assert text.startswith("version: 1\nname: llama3-8b\n")
    assert "optimizer:\n  clip: false\n" in text
    assert "expert" not in text


def test_every_measured_run_is_written_as_it_was_read():
    for run in RUNS:
        workload = workload_from_args(run["args"])
        before, after = (each.model_dump(exclude=LABELS) for each in (workload, through_args(workload)))
        before["model"]["max_positions"] = workload.model.max_positions or workload.batch.sequence
        before["parallel"]["sequence"] = workload.sequence_parallel
        if workload.model.kv_heads == workload.model.heads:
            before["model"]["kv_heads"] = None
        assert after == before, run["id"]


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_is_written_whole_or_refused_for_its_schedule(name):
    workload = load_workload(name)
    if workload.pipeline.schedule in ("1f1b", "interleaved"):
        assert workload_to_args(through_args(workload)) == workload_to_args(workload)
    else:
        with pytest.raises(InputError, match=r"pipeline\.schedule: Megatron-LM 0\.14 has no"):
            workload_to_args(workload)


def test_arguments_give_back_the_same_result_on_random_jobs():
    compared = 0
    for case in random_cases(25):
        try:
            workload = without_what_megatron_lacks(case.pop("workload"))
            written, expected = through_args(workload), outcome(workload, **case)
        except InputError:
            continue
        assert outcome(written, **case) == expected
        compared += 1
    assert compared >= 6


@pytest.mark.parametrize(
    "setting",
    [
        {"fusion.norm": False},
        {"model.sliding_window": 4096, "parallel.context": 1},
        {"offload.weight_layers": 1},
        {"offload.activation_layers": 1},
        {"overlap.copy_engine": "data"},
        {"recompute.only_layers": [0], "recompute.mode": "selective"},
        {"pipeline.overlap": True, "parallel.pipeline": 2},
    ],
)
def test_a_setting_that_megatron_lacks_is_refused_by_name(setting):
    with pytest.raises(InputError, match=r"Megatron-LM 0\.14") as refusal:
        workload_to_args(load_workload("llama3-8b", setting | {"framework.version": "0.14"}))
    assert refusal.value.key == next(iter(setting))

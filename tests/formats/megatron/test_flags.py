"""The tables of flags, held against Megatron's own parser."""

import json
from pathlib import Path

import pytest

from clustersim.formats import flag_for, workload_from_args
from clustersim.formats.megatron.arguments import parse_arguments
from clustersim.formats.megatron.flags import (
    MODELLED,
    RENAMED,
    REPLACED,
    Choice,
    Joint,
    Value,
    first_release,
    other_flags,
)
from clustersim.formats.megatron.releases import release_of
from clustersim.formats.settings import value_at
from clustersim.spec.errors import InputError
from clustersim.spec.workload import Workload

ROOT = Path(__file__).parents[3]
ORACLE = json.loads((ROOT / "tests/oracles/flags.json").read_text())
FLAGS = ORACLE["v0_14"] | ORACLE["added_at_head"]
BY_RELEASE = json.loads((ROOT / "tests/oracles/flags-by-release.json").read_text())["flags"]
EVERY_FLAG = [
    (flag, arities, releases.split())
    for releases, groups in BY_RELEASE.items()
    for arities, flags in groups.items()
    for flag in flags.split()
]
MINIMAL = (
    "--num-layers 4 --hidden-size 1024 --num-attention-heads 8 --seq-length 2048 --micro-batch-size 1 "
    "--vocab-size 32000"
)


def test_every_flag_is_in_exactly_one_class():
    listed = [*MODELLED, *RENAMED, *REPLACED, *other_flags()]
    assert len(listed) == len(set(listed))
    assert FLAGS.keys() | {flag for flag, _, _ in EVERY_FLAG} <= set(listed)
    catalogue = (ROOT / "clustersim/formats/megatron/other_flags.yaml").read_text()
    entries = [word for line in catalogue.splitlines() if line.startswith("    ") for word in line.split()]
    assert sum(entry.startswith("--") for entry in entries) == len(other_flags())


def test_every_flag_takes_as_many_values_as_in_megatron():
    for flag, arities, _ in EVERY_FLAG:
        if row := MODELLED.get(RENAMED.get(flag, flag)) or other_flags().get(flag):
            assert row.arity == ("many" if "/" in arities else arities), flag


def test_a_flag_that_is_newer_than_0_17_tells_its_release():
    for flag, _, (first, *_) in EVERY_FLAG:
        assert first_release(flag) == (release_of(first) if first >= "0.18" else ()), flag


def test_every_word_that_megatron_accepts_has_a_reading():
    for flag, row in MODELLED.items():
        if isinstance(row, Choice) and flag in FLAGS and not row.otherwise:
            assert set(FLAGS[flag].get("choices", ())) - {"custom"} <= {*row.words, *row.stand_ins}, flag


def test_every_modelled_flag_names_a_real_key():
    keys = {key for key, _ in Workload.keys_and_fields()}
    assert {row.key for row in MODELLED.values()} <= keys | {"model.mla"}


def test_a_flag_that_is_left_out_has_megatrons_default():
    switches = "--num-experts 8 --disable-bias-linear --multi-latent-attention"
    settings = workload_from_args(f"{MINIMAL} {switches}").model_dump()
    # These count only once another flag turns their feature on, or use 0 for "unset".
    dormant = {"--num-query-groups", "--optimizer-offload-fraction", "--wgrad-deferral-limit"}
    dormant |= {"--num-layers-at-start-in-bf16", "--num-layers-at-end-in-bf16"}
    dormant |= {flag for flag in MODELLED if flag.startswith(("--mamba-", "--linear-", "--dsa-"))}
    for flag, row in MODELLED.items():
        if isinstance(row, Value) and flag in FLAGS.keys() - {*dormant, *MINIMAL.split()}:
            default = FLAGS[flag]["default"]
            assert default is None or str(value_at(settings, row.key)) == str(default), flag


def test_each_flag_that_is_not_modelled_is_named_in_a_warning_or_a_refusal():
    for flag, other in other_flags().items():
        parsed = parse_arguments(flag if other.arity == "none" else f"{flag} 7")
        assert [*parsed.warnings] == [flag] * (other.matters and not other.is_refused)
        assert [refusal.key for refusal in parsed.refusals] == [flag] * other.is_refused


def test_megatrons_defaults_need_no_warning():
    for flag, other in other_flags().items():
        if other.neutral_value and (default := FLAGS.get(flag, {}).get("default")) is not None:
            parsed = parse_arguments(f"{flag} {default}")
            assert (parsed.warnings, parsed.refusals) == ({}, []), flag


@pytest.mark.parametrize(
    "flags",
    [
        "--hybrid-layer-pattern M-K*",
        "--spec our.layers stack_spec",
        "--experimental-attention-variant dsv4_hybrid",
        "--wide-residual 4",
        "--moe-dispatch-fwd-dtype nvfp4",
        "--use-mamba",
        "--mxfp4-gemm",
        "--lora-rank 16",
        "--xielu",
        "--fp8 hybrid",
    ],
)
def test_a_flag_that_changes_the_model_or_its_number_format_is_refused(flags):
    with pytest.raises(InputError, match=flags.split()[0]):
        workload_from_args(f"{MINIMAL} --bf16 {flags}")


@pytest.mark.parametrize(
    "flags", ["--high-priority-stream-groups ep dp", "--gtp-remat-nccl-ub ag rs", "--spec local"]
)
def test_a_flag_may_take_a_list(flags):
    (warning,) = workload_from_args(f"{MINIMAL} {flags}").warnings
    assert warning.startswith(f"{flags.split()[0]} is not modelled")


def test_every_joint_flag_is_read_by_an_adjustment():
    readers = (ROOT / f"clustersim/formats/megatron/{name}.py" for name in ("reader", "layer_kinds"))
    source = "".join(reader.read_text() for reader in readers)
    assert [
        flag for flag, row in MODELLED.items() if isinstance(row, Joint) and f'"{flag}"' not in source
    ] == []


def test_the_guide_lists_every_modelled_flag():
    guide = (ROOT / "docs/megatron.md").read_text()
    assert [flag for flag in (*MODELLED, *RENAMED, *REPLACED) if f"`{flag}`" not in guide] == []


def test_flag_for():
    assert flag_for("parallel.tensor") == "--tensor-model-parallel-size"
    assert flag_for("routing.imbalance") is None


@pytest.mark.parametrize(
    "flag", ["--zero-stage 1", "--deepspeed", "--use-mpi", "--use-fused-swiglu", "--enable-zero-bubble"]
)
def test_a_forks_flag_is_a_warning(flag):
    (warning,) = workload_from_args(f"{MINIMAL} {flag}").warnings
    assert warning.startswith(f"{flag.split()[0]} is not modelled")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("--bf61", "--bf16"),
        ("--BF16", "--bf16"),
        ("--num_experts 8", "--num-experts"),
        ("--tensor-parallel-size 2", "--tensor-model-parallel-size"),
        ("--sequence-paralel", "--sequence-parallel"),
    ],
)
def test_a_misspelt_flag_is_refused(typed, meant):
    with pytest.raises(InputError, match=rf"did you mean {meant}\?"):
        workload_from_args(f"{MINIMAL} {typed}")


def test_unknown_flags_are_named_together_and_can_be_left_out():
    text = f"{MINIMAL} --wandb-name a --sequence-paralel --use-mamba"
    named = r"--wandb-name, --sequence-paralel .*, --use-mamba .*--set framework.ignore_unknown=true"
    with pytest.raises(InputError, match=named):
        workload_from_args(text)
    (warning,) = workload_from_args(text, {"framework.ignore_unknown": "true"}).warnings
    assert warning.startswith("--wandb-name, --sequence-paralel, --use-mamba are not modelled")
    assert "framework.ignore_unknown" in warning

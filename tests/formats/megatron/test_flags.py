"""The tables of flags, held against Megatron's own parser."""

import json
from pathlib import Path

import pytest

from clustersim.formats import flag_for, workload_from_args
from clustersim.formats.megatron.arguments import parse_arguments
from clustersim.formats.megatron.flags import MODELLED, RENAMED, REPLACED, Choice, Joint, Value, other_flags
from clustersim.formats.settings import value_at
from clustersim.spec.errors import InputError
from clustersim.spec.workload import Workload

ROOT = Path(__file__).parents[3]
ORACLE = json.loads((ROOT / "tests/oracles/flags.json").read_text())
FLAGS = ORACLE["v0_14"] | ORACLE["added_at_head"]
MINIMAL = (
    "--num-layers 4 --hidden-size 1024 --num-attention-heads 8 --seq-length 2048 --micro-batch-size 1 "
    "--vocab-size 32000"
)


def test_every_flag_is_in_exactly_one_class():
    listed = [*MODELLED, *RENAMED, *REPLACED, *other_flags()]
    assert len(listed) == len(set(listed))
    assert FLAGS.keys() <= set(listed)
    catalogue = (ROOT / "clustersim/formats/megatron/other_flags.yaml").read_text()
    entries = [word for line in catalogue.splitlines() if line.startswith("    ") for word in line.split()]
    assert len(entries) == len(other_flags())


def test_every_flag_takes_as_many_values_as_in_megatron():
    arities = {None: "none", 1: "one", "+": "many", "*": "many"}
    for flag in FLAGS.keys() - REPLACED.keys():
        row = MODELLED.get(RENAMED.get(flag, flag)) or other_flags()[flag]
        assert row.arity == arities[FLAGS[flag].get("nargs")], flag


def test_every_word_that_megatron_accepts_has_a_reading():
    for flag, row in MODELLED.items():
        if isinstance(row, Choice):
            assert set(FLAGS[flag].get("choices", ())) <= {*row.words, *row.stand_ins}, flag


def test_every_modelled_flag_names_a_real_key():
    keys = {key for key, _ in Workload.keys_and_fields()}
    assert {row.key for row in MODELLED.values()} <= keys | {"model.mla"}


def test_a_flag_that_is_left_out_has_megatrons_default():
    switches = "--num-experts 8 --disable-bias-linear --multi-latent-attention"
    settings = workload_from_args(f"{MINIMAL} {switches}").model_dump()
    # These count only once another flag turns their feature on, or use 0 for "unset".
    dormant = {"--num-query-groups", "--optimizer-offload-fraction", "--wgrad-deferral-limit"}
    dormant |= {"--num-layers-at-start-in-bf16", "--num-layers-at-end-in-bf16"}
    for flag, row in MODELLED.items():
        if isinstance(row, Value) and flag not in {*dormant, *MINIMAL.split()}:
            default = FLAGS[flag]["default"]
            assert default is None or str(value_at(settings, row.key)) == str(default), flag


def test_each_flag_that_is_not_modelled_is_named_in_a_warning():
    for flag, other in other_flags().items():
        warnings = parse_arguments(flag if other.arity == "none" else f"{flag} 7").warnings
        assert [warning.startswith(f"{flag} is not modelled") for warning in warnings] == [
            True
        ] * other.matters


def test_a_value_that_needs_no_warning_is_megatrons_default():
    for flag, other in other_flags().items():
        if other.neutral_value:
            assert other.neutral_value == str(FLAGS[flag]["default"]).removesuffix(".0"), flag
            assert not parse_arguments(f"{flag} {FLAGS[flag]['default']}").warnings


def test_every_joint_flag_is_read_by_an_adjustment():
    source = (ROOT / "clustersim/formats/megatron/reader.py").read_text()
    assert [
        flag for flag, row in MODELLED.items() if isinstance(row, Joint) and f'"{flag}"' not in source
    ] == []


def test_the_guide_lists_every_modelled_flag():
    guide = (ROOT / "docs/megatron.md").read_text()
    assert [flag for flag in (*MODELLED, *RENAMED, *REPLACED) if f"`{flag}`" not in guide] == []


def test_flag_for():
    assert flag_for("parallel.tensor") == "--tensor-model-parallel-size"
    assert flag_for("routing.imbalance") is None


@pytest.mark.parametrize("flag", ["--zero-stage 1", "--deepspeed", "--geglu", "--enable-zero-bubble"])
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

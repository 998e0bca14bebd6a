import pytest

from clustersim.formats.megatron.arguments import parse_arguments, split_words
from clustersim.spec.errors import InputError


@pytest.mark.parametrize(
    "text",
    [
        "--num-layers 4 --bf16",
        "--num-layers=4\t--bf16",
        "--num-layers \\\n  4 \\\r\n  --bf16 \\",
        "--num-layers 4 \\  \n--bf16",
        "# it's small\n--num-layers '4'  # --fp16\n\"--bf16\"",
        "--num-layers 4 \\ # layers\n--bf16",
        "--wandb-exp-name run#3 --num-layers 4 --bf16",
        "--lr $LR --data-path 0.3 ${A} 0.7 b --save 'my runs/$NAME' --num-layers 4 --bf16",
        "--num-layers\u00a04 --bf16 --bf16",
    ],
)
def test_a_command_line_may_be_laid_out_in_any_way(text):
    parsed = parse_arguments(text)
    assert (parsed.modelled, parsed.warnings) == ({"--num-layers": ("4",), "--bf16": ()}, {})


def test_quotes_and_escapes_are_removed_as_in_a_shell():
    text = r"""a'b c'"d \"e\"" \(\[0\]\*3\) my\ file '' """
    assert [word.text for word in split_words(text)] == ['ab cd "e"', "([0]*3)", "my file", ""]


def test_the_last_of_a_repeated_flag_wins_with_a_warning():
    parsed = parse_arguments("--num-layers 4 --num-layers 8")
    assert parsed.modelled == {"--num-layers": ("8",)}
    assert "--num-layers is repeated" in parsed.warnings["--num-layers"]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("# nothing", "has no arguments"),
        ("torchrun pretrain_gpt.py --bf16", "line 1: 'torchrun' belongs to no flag"),
        ("--bf16\n--swiglu false", "line 2: 'false' belongs to no flag; --swiglu takes no value"),
        ("--bf16=False", "--bf16 takes no value"),
        ("--num-layers 4 8", "--num-layers takes one value"),
        ("--num-layers --bf16", "--num-layers: needs a value"),
        ("--num-layers $LAYERS", r"--num-layers: \$LAYERS on line 1 is not expanded"),
        ("--global-batch-size $(( 8 * 4 ))", "--global-batch-size: .* is not expanded"),
        ("--lr 1e-4 ${MOE_ARGS[@]}", "shell variables are not expanded"),
        ("--data-path a \u2014bf16", "two plain hyphens"),
        ("--data-path a $MOE_ARGS", "shell variables are not expanded"),
        ("--data-path a -bf16", "two plain hyphens"),
        ("--bf16\n\n--save 'runs", "line 3: has a ' that is never closed"),
    ],
)
def test_what_is_not_a_list_of_flags_is_refused(text, problem):
    with pytest.raises(InputError, match=problem):
        parse_arguments(text)

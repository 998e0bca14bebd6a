import pytest

from clustersim.formats.documents import parse_yaml
from clustersim.spec.errors import InputError


@pytest.mark.parametrize("text", ["010", "0x10", "1:30", "no", "on", "2025-01-31", "1.10", "1e3", ".inf"])
def test_what_yaml_1_1_would_reinterpret_stays_text(text):
    assert parse_yaml(f"key: {text}") == {"key": text}


def test_only_unquoted_constants_and_integers_are_typed():
    assert parse_yaml("[8, -3, True, false, null, ~, '8', 'null']") == [
        8,
        -3,
        True,
        False,
        None,
        None,
        "8",
        "null",
    ]


def test_a_merge_key_yields_to_the_keys_beside_it():
    assert parse_yaml("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}")["b"] == {"x": 1, "y": 3}


def aliases(levels, width):
    rows = (f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * width)}]" for n in range(1, levels))
    return "\n".join(["a0: &a0 [1]", *rows])


REFUSALS = {
    "nesting": ("[" * 40 + "]" * 40, "nested past the limit"),
    "nesting that would overflow a stack": ("[" * 1_000_000, "nest"),
    "nesting by aliases": (aliases(levels=100, width=1), "nested past the limit"),
    "expansion by aliases": (aliases(levels=12, width=10), "expands past the limit"),
    "an alias inside itself": ("a: &a [*a]", "follows no complete &a"),
    "a tag": ("a: !!int 010", "has a YAML tag"),
    "two documents": ("a: 1\n---\na: 2", "several YAML documents"),
    "a list as a key": ("[a]: 1", "not a word"),
    "an unquoted pattern": ("layers: [0]*3+[1]*58", "in quotes"),
    "a control character": ("a: \x00", "characters that YAML forbids"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_refusals_name_the_cause(case):
    text, problem = REFUSALS[case]
    with pytest.raises(InputError, match=problem):
        parse_yaml(text)

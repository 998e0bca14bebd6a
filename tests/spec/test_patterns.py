import pytest

from clustersim.spec.errors import InputError
from clustersim.spec.patterns import expand_layer_pattern, expand_layout


def test_a_layout_expands_to_its_stages():
    assert expand_layout("Et*3|(tt|)*29,m|L") == ["Ettt", *["tt"] * 29, "m", "L"]
    assert expand_layout("E | | t, t L") == ["E", "", "ttL"]


@pytest.mark.parametrize("layout", ["E((t)*2)*2L", "Et*L", "Ex|L", "E(t|L", "Et*999999999L"])
def test_a_bad_layout_is_refused(layout):
    with pytest.raises(InputError, match=r"pipeline\.layout"):
        expand_layout(layout)


@pytest.mark.parametrize("pattern", ["[0,1,1,1]", "([0]*1+[1]*3)*1", " [0] + 3*[1] "])
def test_a_list_expression_gives_a_flag_per_layer(pattern):
    assert expand_layer_pattern(pattern, 4, "key") == (False, True, True, True)


@pytest.mark.parametrize(
    "pattern",
    ["0", "-1", "1.5", "True", "[2]*4", "[1]*3", "[1]*10**9", "[1]*999999999", "len('abcd')", "(" * 999],
)
def test_anything_else_is_refused(pattern):
    with pytest.raises(InputError, match=r"key: .*\[0\]\*1\+\[1\]\*3"):
        expand_layer_pattern(pattern, 4, "key")


def test_frequencies_count_as_in_megatron(workload):
    model = workload(
        {
            "model": {
                "layers": 4,
                "moe": {"experts": 8, "layers": 2},
                "sliding_window": 128,
                "window_layers": 2,
            }
        }
    ).model
    assert model.moe_layers() == (True, False, True, False)
    assert model.windows() == (128, None, 128, None)

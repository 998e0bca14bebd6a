import re

import pytest

from clustersim.report.operators import print_operators
from tests.jobs import run


@pytest.fixture
def printed(capsys, monkeypatch):
    def print_at(columns, result):
        monkeypatch.setenv("COLUMNS", str(columns))
        monkeypatch.delenv("FORCE_COLOR", raising=False)
        print_operators(result.operators())
        return capsys.readouterr().out

    return print_at


@pytest.mark.parametrize("columns", [80, 100])
def test_the_tables_fit_the_terminal_with_nothing_cut_off(printed, columns):
    text = printed(columns, run("mixtral-8x7b", parallel__expert=8, batch__total=8))
    assert max(map(len, text.splitlines())) <= columns
    assert "…" not in text
    assert "all_to_all" in text
    assert re.search(r"and \d+ more", text)


def test_the_most_wasteful_shape_is_pointed_out_with_its_cause(printed):
    text = printed(100, run(model__ffn_hidden=14337))
    worst, cause = text.partition("Most wasteful shapes")[2].splitlines()[1:3]
    assert "28674" in worst
    assert "not a multiple of 16 bytes" in cause

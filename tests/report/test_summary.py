import re
from dataclasses import replace

import pytest

from clustersim import load_topology, simulate
from clustersim.report.summary import job_lines, print_summary
from clustersim.report.wording import duration
from tests.jobs import workload
from tests.report.jobs import simulate_pipeline, simulate_small


@pytest.fixture
def summary(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def printed(result):
        print_summary(result)
        return capsys.readouterr().out

    return printed


def stage_rows(text):
    return re.findall(r"^ +([\d-]+)(?: +[\d.-]+){11}$", text, re.MULTILINE)


def test_it_opens_with_the_job_and_its_figures(summary):
    figures = {"step_time_s": 12.3456, "tokens_per_s": 71845.2, "tflops_per_gpu": 504.4, "mfu": 0.51}
    text = summary(replace(simulate_small(), **figures))
    assert text.startswith("small on 8 x H100")
    assert "tp2 pp2 dp2, 1F1B, 4 microbatches" in text
    assert re.search(r"12\.35 s +71,845 +504 +51\.0%", text)
    assert not re.search("DOES NOT FIT|Stragglers|Dropped|Warnings", text)


def test_fp4_is_named_with_the_job():
    job = workload(precision__fp4="nvfp4")
    assert "bf16, NVFP4" in job_lines(simulate(job, load_topology("dgx-b200"), gpus=8))[2]


def test_piped_it_is_plain_and_80_columns_wide_even_with_huge_figures(summary):
    text = summary(simulate_small(model={"hidden": 65536}, batch={"sequence": 2**20}))
    assert max(map(len, text.splitlines())) <= 80
    assert not re.search("[\x1b…]", text)
    assert stage_rows(text) == ["0", "1"]


def test_the_three_kinds_of_time_add_up_to_the_step(summary):
    shares = re.findall(
        r"^ (?:compute|exposed comm|idle) +([\d.]+)%", summary(simulate_small()), re.MULTILINE
    )
    assert sum(map(float, shares)) == pytest.approx(100, abs=0.2)


def test_a_long_pipeline_collapses_but_an_odd_stage_keeps_its_row(summary):
    rows = stage_rows(summary(simulate_pipeline(16, 2, layers=16, slow={6: 0.3})))
    assert rows == ["0", "1-5", "6", "7-14", "15"]


def test_a_straggler_is_named(summary):
    assert re.search(r"Stragglers\n - rank 5 \(stage 1\)", summary(simulate_small(slow={5: 0.02})))


def test_dropped_tokens_are_reported(summary):
    assert "12.5% of routed tokens" in summary(replace(simulate_small(), dropped_token_fraction=0.125))


def test_a_users_text_stays_text(summary):
    text = summary(simulate_small(name="[red]x[/blue] :smile:", warnings=["[/bold] \x1b[2J"]))
    assert text.startswith("[red]x[/blue] :smile: on")
    assert r"[/bold] \x1b[2J" in text


@pytest.mark.parametrize(
    ("seconds", "text"), [(1234.5, "1,234 s"), (9.999, "10.0 s"), (0.0331, "33.1 ms"), (2e-6, "2.00 us")]
)
def test_durations_have_three_digits_and_a_unit(seconds, text):
    assert duration(seconds) == text


def test_a_stage_that_overflows_its_own_smaller_gpu_keeps_its_own_row(summary):
    result = simulate_pipeline(16, 2, layers=16)
    stages = list(result.stages)
    stages[7] = replace(stages[7], capacity_gib=stages[7].required_gib / 2)
    assert "7" not in stage_rows(summary(result))
    assert "7" in stage_rows(summary(replace(result, stages=tuple(stages))))

import subprocess
import sys
from html.parser import HTMLParser
from importlib.metadata import version

import pytest

import clustersim
from clustersim.report.wording import duration
from tests.report.html.names import hostile
from tests.report.jobs import simulate_small


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.attributes, self.texts, self.headings, self.tags = [], [], [], []
        self.feed(html)
        self.text = "\n".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        if data.strip() and self.tags[-1] not in ("script", "style", "title"):
            self.texts.append(data.strip())
            self.headings += [data] * (self.tags[-1] == "h2" and len(self.headings) < self.tags.count("h2"))


@pytest.fixture
def page(written):
    return lambda answer: Parsed(written(answer).read_text(encoding="utf-8"))


def test_names_never_become_markup(answer, page):
    for parsed in page(answer), Parsed(answer._repr_html_()):
        assert ("class", "injected") not in parsed.attributes


@pytest.mark.parametrize(
    ("study", "named"),
    [
        ("advise", ["workload", "topology", "device", "switch", "tier", "warning"]),
        ("compare", ["workload", "topology", "warning"]),
        ("search", ["workload", "topology", "warning"]),
        ("budget", ["workload", "topology", "warning"]),
        ("campaign", ["workload", "topology", "component"]),
    ],
)
def test_names_are_shown_as_they_were_written(answers, page, study, named):
    text = page(answers[study]).text
    assert [what for what in named if hostile(what) not in text] == []


def test_a_page_refers_to_nothing_outside_itself(answer, written):
    html = written(answer).read_text(encoding="utf-8")
    targets = [value for name, value in Parsed(html).attributes if name in ("src", "href")]
    assert all(target.startswith(("#", "data:")) for target in targets)
    assert [mark for mark in ("://", "url(", "@import") if mark in html] == []


def test_a_runs_sections_come_in_order(answers, page):
    first, rest = (
        ["Timeline", "Where the time went"],
        ["Memory", "Link use", "Costliest operators", "How far to trust it"],
    )
    assert page(simulate_small()).headings == first + rest
    assert page(answers["advise"]).headings == [
        first[0],
        "Faults and stragglers",
        first[1],
        "What would help",
        *rest,
    ]


def test_a_search_gives_the_flags_of_every_layout_listed(answers, page):
    found, text = answers["search"], page(answers["search"]).text
    flags = {each.megatron_args for each in (*found.layouts, found.own)}
    assert len(flags) == 3 and all(each in text for each in flags)


def test_the_verdict_follows_the_title(page):
    too_large = simulate_small(model={"hidden": 32768, "heads": 256})
    assert page(too_large).texts[1].startswith("Does not fit: stage")
    assert page(simulate_small()).texts[1].startswith("Fits with")


@pytest.mark.parametrize(
    ("faults", "named"),
    [
        ({"slow_gpus": {1: 0.1}}, "Rank 1's GPU at 10% speed costs"),
        ({"slow_nodes": {1: 0.1}}, "Node 1 at 10% speed costs"),
        ({"slow_nics": {1: 0.01}}, "Rank 1's NIC at 1% speed costs"),
        ({"slow_links": {"nic1-leaf1": 0.01}}, "Link nic1-leaf1 at 1% speed costs"),
        ({"slow_switches": {"leaf1": 0.01}}, "Switch leaf1 at 1% speed costs"),
        ({"windows": [{"end": 0.5, "paused_hosts": [1]}]}, "Rank 1's host pausing from 0 to 0.5 s costs"),
        (
            {"slow_gpus": {1: 0.1}, "jitter": 0.02},
            "Rank 1's GPU at 10% speed and jitter of 2% in GPU speeds cost",
        ),
        ({"slow_gpus": {1: 0.1, 2: 0.5, 3: 0.5}}, "Rank 1's GPU at 10% speed and 2 other faults cost"),
    ],
)
def test_a_page_leads_with_the_fault_and_its_cost(page, faults, named):
    healthy = simulate_small(cluster={"gpus": 16}, batch={"sequence": 16384})
    slowed = clustersim.simulate(healthy.workload, faults=clustersim.Faults(**faults))
    parsed, lost_s = page(slowed), slowed.step_time_s - healthy.step_time_s
    assert parsed.texts[1].startswith(
        f"{named} {duration(lost_s)} a step: +{lost_s / healthy.step_time_s:.1%}"
    )
    assert ("class", "verdict bad") in parsed.attributes and "limited by" not in parsed.text


def test_a_harmless_fault_is_said_to_cost_nothing(page):
    late = clustersim.Faults(windows=[{"start": 100, "end": 101, "slow_gpus": {1: 0.5}}])
    parsed = page(clustersim.simulate(simulate_small().workload, faults=late))
    assert "from 100 to 101 s costs nothing: +0.0%" in parsed.texts[1]
    assert ("class", "verdict good") in parsed.attributes


def test_a_programs_page_leads_with_its_fault(page):
    program = clustersim.Program(ranks=1)
    program.compute(0, 1.0)
    faults = clustersim.Faults(slow_gpus={0: 0.5})
    timeline = clustersim.run_program(program, clustersim.load_topology("dgx-h100"), faults=faults)
    assert (
        page(timeline).texts[1] == "Rank 0's GPU at 50% speed costs 1.00 s: +100.0% against a healthy 1.000 s"
    )


def test_advice_sets_mending_the_fault_beside_its_changes(answers, page):
    assert f"Mending the fault gives +{answers['simulate'].slowdown - 1:.1%}" in page(answers["advise"]).text


def test_from_python_a_page_gives_the_version_and_no_command(answer, page):
    for parsed in page(answer), Parsed(answer._repr_html_()):
        assert parsed.texts[-1] == f"Made by clustersim {version('clustersim')}, called from Python."


def test_a_name_that_cannot_be_encoded_is_spelled_out(answers, page):
    collective = answers["time_collective"]
    renamed = type(collective)(**vars(collective) | {"warnings": ("集群 \udcff",)})
    assert "集群 \\udcff" in page(renamed).text


def test_a_notebook_gets_a_line_and_a_table_without_scripts(answer):
    assert repr(answer).startswith(f"<{type(answer).__name__} ")
    assert repr(answer).isprintable() and len(repr(answer)) < 500
    tags = Parsed(answer._repr_html_()).tags
    assert "table" in tags and not {"script", "body"} & set(tags)


def test_what_is_not_an_answer_is_refused_and_leaves_no_file(tmp_path):
    with pytest.raises(clustersim.InputError, match="a Faults has no report"):
        clustersim.write_report(clustersim.Faults(), tmp_path / "page.html")
    assert list(tmp_path.iterdir()) == []


def test_starting_up_imports_no_templates():
    code = "import sys, clustersim.cli; sys.exit('jinja2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

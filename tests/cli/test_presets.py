import json
from pathlib import Path

from clustersim import load_workload


def test_list_names_workloads_and_topologies(cli):
    assert {"llama3-70b", "dgx-h100"} <= set(cli("list").stdout.split())
    listed = json.loads(cli("list --json").stdout)
    assert "Llama 3" in listed["workloads"]["llama3-70b"]
    assert (listed["schema_version"], listed["warnings"]) == (1, [])


def test_what_show_prints_loads_as_the_preset(cli):
    Path("llama3-70b.yaml").write_text(cli("show llama3-70b").stdout)
    assert load_workload("llama3-70b.yaml") == load_workload("llama3-70b")


def test_show_gives_the_settings_as_json(cli):
    shown = json.loads(cli("show llama3-70b --json").stdout)
    assert (shown["kind"], shown["settings"]["model"]["layers"]) == ("workload", 80)


def test_a_misspelt_preset_gets_a_suggestion(cli):
    done = cli("show lama3-70b")
    assert done.exit_code == 2
    assert "did you mean llama3-70b" in done.stderr

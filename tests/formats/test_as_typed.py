"""Our own YAML files as people type them: read rightly, or explained in plain words."""

import re

import pytest

from clustersim import (
    InputError,
    Topology,
    Workload,
    load_campaign,
    load_faults,
    load_topology,
    load_workload,
)
from clustersim.formats.documents import parse_json, parse_yaml
from clustersim.formats.loading import is_topology
from clustersim.formats.settings import with_keys

LIBRARY_WORDS = re.compile(r"input|valid|tuple|dictionary|string|instance|unable|item|Annotated|\[key", re.I)


def test_an_empty_section_or_list_sets_nothing(write):
    job = load_workload(write("job.yaml", "base: llama3-70b\nparallel:\nrecompute:\n  modules:\n"))
    assert job.parallel == load_workload("llama3-70b").parallel
    topology = load_topology(write("t.yaml", "base: dgx-h100\nnode:\n  nic:\ncosts:"))
    assert topology.node == load_topology("dgx-h100").node
    faults = load_faults(write("f.yaml", "dead_links:\nwindows:\n- {end: 1, slow_gpus: , paused_hosts: 1}"))
    assert faults.dead_links == () and faults.windows[0].slow_gpus == {}
    assert not load_faults(write("f.yaml", "# slow_gpus: {3: 0.5}")).is_degraded
    assert load_campaign(write("c.yaml", "days: 3\nrestart:")).restart.detection == 90


def test_null_still_unsets_an_optional_section(write):
    assert (
        load_workload(
            write("job.yaml", "base: mixtral-8x7b\nmodel: {moe: null}\nparallel: {expert: 1}"),
        ).model.moe
        is None
    )


@pytest.mark.parametrize(("spec", "preset"), [(Workload, "deepseek-v3"), (Topology, "dgx-h100")])
def test_no_wrong_value_of_any_key_shows_a_librarys_words(spec, preset):
    settings = (load_workload if spec is Workload else load_topology)(preset).model_dump()
    messages = set()
    for key, _ in spec.keys_and_fields():
        for value in (None, "maybe", -1, [], [[]], {"a": 1}, float("inf")):
            try:
                spec.from_dict(with_keys(settings, {key: value}))
            except InputError as error:
                messages.add(error.problem)
    assert len(messages) > 20
    assert not [each for each in messages if LIBRARY_WORDS.search(each) or "something else" in each]


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (parse_yaml, "a:\n\tb: 1", "indented with a tab"),
        (parse_yaml, "a:\u00a01\nb: 2", "no-break space"),
        (parse_json, '{"a": 1,\n}', "a comma that nothing follows"),
        (parse_json, '// mine\n{"a": 1}', "a comment"),
        (parse_json, '{"a": [1', "cut off"),
        (parse_json, '{"a": 1, "a": 2}', "given twice"),
    ],
)
def test_broken_text_is_refused_with_its_cause(parse, text, cause):
    with pytest.raises(InputError, match=cause):
        parse(text)


def test_one_rank_in_two_spellings_is_given_twice(write):
    with pytest.raises(InputError, match="slow_nics: 3 is given twice"):
        load_faults(write("f.yaml", "slow_nics: {3: 0.5, 03: 0.9}"))
    assert load_faults(write("f.yaml", "slow_nics: {3: 0.5, 03: 0.50}")).slow_nics == {3: 0.5}


@pytest.mark.parametrize(
    ("key", "bare", "clear"),
    [("node.nic.latency", 2, "2 s"), ("node.host.launch", "0.5", 5e-6), ("device.memory", 80, 8e10)],
)
def test_a_number_that_seems_to_have_lost_its_unit_is_named(key, bare, clear):
    assert f"{key} has no unit" in load_topology("dgx-h100", {key: bare}).warnings[-1]
    assert load_topology("dgx-h100", {key: clear}).warnings == load_topology("dgx-h100").warnings


def test_hours_without_a_unit_and_a_thousands_point_are_named():
    first, second = load_campaign(None, {"days": 9, "failures.gpu_mtbf": 50000, "runs": "1.000"}).warnings
    assert "write it like 50000 h" in first and "1.000 is read as 1" in second


@pytest.mark.parametrize("order", ["TP-CP-DP-PP", "tp, cp, dp, pp", "tp-cp-ep-dp-pp"])
def test_a_placement_order_may_be_written_as_megatrons_is(order):
    assert load_topology("dgx-h100", {"placement.order": order}).placement.order == "tp-cp-dp-pp"


def test_ep_is_not_placed_apart_from_dp():
    with pytest.raises(InputError, match="cannot place ep"):
        load_topology("dgx-h100", {"placement.order": "tp-cp-ep-pp-dp"})


def test_a_topology_is_told_by_what_it_holds(write):
    site = write("site.txt", "base: dgx-h100\nnode: {nics: 4}")
    assert load_topology(site).node.nics == 4 and is_topology(str(site))
    for name, text in {"hosts.txt": "node01 slots=8", "t.yaml": "model: DGX\nnodes: 4"}.items():
        with pytest.raises(InputError, match="device: and node:"):
            load_topology(write(name, text))
    for name, text in {"job.txt": "--num-layers 2", "job.yaml": "model: {layers: 2}"}.items():
        with pytest.raises(InputError, match="is a workload"):
            load_topology(write(name, text))

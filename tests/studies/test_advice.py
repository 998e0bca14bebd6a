import shlex

import pytest

import clustersim
from clustersim.cli.options import parse_settings
from clustersim.formats import workload_to_args
from clustersim.formats.loading import overridden_workload
from clustersim.studies.advice import for_speed
from tests.report.jobs import simulate_pipeline, simulate_small

WIDE = {"hidden": 4096, "heads": 32}  # so that the GPU, and not the host, sets the pace


def advice_for(**changes):
    return clustersim.advise(simulate_small(**changes), jobs=1)


def followed(result, suggestion):
    return overridden_workload(result.workload, parse_settings(shlex.split(suggestion.set_args)[1::2]))


def by_change(advice):
    return {each.change: each for each in advice.suggestions}


def test_following_a_suggestion_gives_its_figures_under_the_same_faults():
    advice = advice_for(model=WIDE, slow={1: 0.8})
    faults, times = clustersim.Faults(slow_gpus={1: 0.8}), [each.step_time_s for each in advice.suggestions]
    assert 0 < len(times) <= advice.simulated <= 8 and times == sorted(times)
    for each in advice.suggestions:
        after = clustersim.simulate(followed(advice.result, each), faults=faults)
        assert (after.step_time_s, after.required_gib) == (each.step_time_s, each.required_gib)
        assert after.tokens_per_s / advice.result.tokens_per_s == pytest.approx(each.speedup)
        assert after.fits and each.speedup > 1
        if each.megatron_set is not None:
            assert each.megatron_set.split()[0] in workload_to_args(after.workload)


def test_dropping_full_recompute_also_drops_the_settings_that_needed_it():
    advice = advice_for(model=WIDE, batch={"sequence": 8192}, recompute={"mode": "full", "layers": 2})
    best = advice.suggestions[0]
    assert best.set_args == "--set recompute.mode=none --set recompute.layers=1"
    assert best.megatron_set == "" and "--recompute-granularity full" in best.megatron_remove
    assert 1.2 < best.speedup < 4 / 3  # a forward pass is at most a third of forward and backward


def test_a_gain_that_would_not_fit_is_left_out():
    job = simulate_small(model=WIDE, batch={"sequence": 8192}, recompute={"mode": "full"})
    tight = clustersim.load_topology("dgx-h100", {"device.memory": f"{job.required_gib + 0.1}GiB"})
    assert "Recompute nothing" not in by_change(
        clustersim.advise(clustersim.simulate(job.workload, tight), jobs=1)
    )


def test_a_job_that_does_not_fit_gets_what_makes_it_fit_even_if_slower():
    advice = advice_for(model=WIDE, batch={"sequence": 131072, "total": 4})
    assert not advice.result.fits
    assert by_change(advice)["Recompute every layer"].speedup < 1
    assert all(each.required_gib <= advice.result.capacity_gib for each in advice.suggestions)


def test_a_large_head_moves_layers_off_the_last_stage():
    result = simulate_small(model=WIDE | {"vocab": 131072}, batch={"total": 32})
    (balanced,) = (each for each in for_speed(result) if each.summary.startswith("Balance"))
    # The head has 131072 / (12 x 4096) = 2.7 layers' weights, so the nearest to even is 5 and 3.
    assert balanced.settings["pipeline.layout"] == "Ettttt|tttL"


def test_only_what_takes_time_is_tried():
    alone = {"parallel": {"tensor": 1, "pipeline": 1}, "cluster": {"gpus": 1}}
    at_stake = [each.summary for each in for_speed(simulate_small(**alone)) if each.at_stake_s]
    assert not [summary for summary in at_stake if "Overlap" in summary or "stages" in summary]


def test_a_schedule_that_megatron_lacks_has_no_flags():
    result = simulate_pipeline(4, 8, pipeline={"schedule": "zb_h1"})
    assert {each.megatron_set for each in clustersim.advise(result, jobs=2).suggestions} == {None}


def test_a_job_that_does_not_fit_is_given_a_deeper_pipeline_with_its_layers_split_again():
    """Ten layers of 12 x 4096^2 weights at 18 bytes each are 34 GiB: 17 on each of two ranks, 10 on four."""
    job = simulate_pipeline(2, 8, layers=10, pipeline={"layout": "Ettttt|tttttL"}).workload
    job = overridden_workload(job, {f"model.{key}": size for key, size in WIDE.items()})
    result = clustersim.simulate(
        job, clustersim.load_topology("dgx-h100", {"device.memory": "18GiB"}), gpus=4
    )
    deeper = by_change(clustersim.advise(result, jobs=1))["Use 4 pipeline ranks"]
    after = clustersim.simulate(followed(result, deeper), result.topology, gpus=4)
    assert (result.fits, after.fits, after.global_batch) == (False, True, 8)
    assert sorted(stage.layers for stage in after.stages) == [2, 2, 3, 3]
    assert "--pipeline-model-parallel-size 4" in deeper.megatron_set


def test_a_job_that_waits_for_its_host_is_told_to_use_graphs():
    job = clustersim.load_workload(
        "llama3-8b", {"batch.sequence": 512, "batch.total": 8, "parallel.context": 1}
    )
    best = clustersim.advise(clustersim.simulate(job), jobs=1).suggestions[0]
    assert best.set_args == "--set 'framework.cuda_graphs=[full]'" and best.speedup > 1.1

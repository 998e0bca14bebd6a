import pytest
from pytest import approx

from clustersim import Faults, InputError, list_presets, load_topology, load_workload, simulate
from tests.jobs import operations, run, workload

MOE = {
    "preset": "deepseek-v2",
    "recompute": {},
    "model__moe__layers": "1",
    "parallel__expert": 16,
    "batch__total": 64,
}


def assert_folding_is_exact(built, topology, gpus, slow=None):
    folded, plain = (
        simulate(built, topology, gpus=gpus, faults=Faults(slow_gpus=slow or {}), fold=fold)
        for fold in (True, False)
    )
    assert folded.step_time_s == approx(plain.step_time_s, rel=1e-9)
    for rank in range(gpus):
        assert folded.rank(rank).compute_s == approx(plain.rank(rank).compute_s, rel=1e-9)
    return folded


@pytest.mark.parametrize("name", list_presets()["workloads"])
def test_every_preset_fits_its_own_cluster(name):
    result = simulate(load_workload(name))
    assert result.fits and not result.warnings
    assert result.simulated_ranks == len(result.stages)


def test_a_slow_gpu_whose_memory_bound_kernel_overlaps_a_collective_folds_exactly():
    built = workload(parallel__tensor=2, parallel__sequence=True, fusion__grad_accumulation=False)
    assert assert_folding_is_exact(built, load_topology("dgx-h100"), 8, {3: 0.6}).simulated_ranks == 4


def test_a_send_beside_a_gradient_ring_that_shares_one_direction_of_its_link_folds_exactly():
    data = {"zero": 1, "overlap_grad_reduce": True}
    built = workload(
        model__layers=4, parallel__pipeline=2, pipeline__chunks=2, batch__total=12, data_parallel=data
    )
    topology = load_topology("dgx-h100", {"node.gpus": 2, "node.nics": 1, "fabric.wiring": "top_of_rack"})
    assert assert_folding_is_exact(built, topology, 6).simulated_ranks > 2


def test_a_slow_gpu_takes_longer_over_its_kernels_and_is_named():
    built, topology = workload(parallel__tensor=8, framework__layers="local"), load_topology("dgx-h100")
    healthy, slow = (simulate(built, topology, gpus=16, faults=Faults(slow_gpus=s)) for s in ({}, {11: 0.8}))
    assert slow.rank(11).compute_s == approx(healthy.rank(11).compute_s / 0.8, rel=0.02)
    assert slow.stragglers[0].rank == slow.stages[0].rank == 11
    assert healthy.stragglers == ()


def test_a_rank_that_does_not_exist_is_refused():
    with pytest.raises(InputError, match="no rank 8 among 8 GPUs; use 0 to 7"):
        simulate(workload(), gpus=8, faults=Faults(slow_gpus={8: 0.5}))


def test_fp8_is_refused_on_a_device_without_it():
    with pytest.raises(InputError, match=r"precision\.fp8.*no FP8"):
        run(topology="dgx-a100", precision__fp8="delayed")


def test_another_device_runs_the_same_collectives():
    job = {"gpus": 16, "parallel": {"tensor": 2, "pipeline": 2, "sequence": True}, "data_parallel__zero": 1}
    first, second = (operations(run(topology=name, **job), "transfer") for name in ("dgx-a100", "dgx-b200"))
    assert first == second


def test_throughput_follows_from_the_step_time():
    result = run(gpus=8, model__layers=32, batch__sequence=8192, batch__total=128)
    assert result.tokens_per_s * result.step_time_s == approx(128 * 8192)
    assert result.tflops_per_gpu * 1e12 * 8 * result.step_time_s == approx(5.397062776101274e16)
    assert result.mfu == approx(result.tflops_per_gpu / 989)


def test_a_hot_expert_makes_its_group_wait():
    even, hot = run(**MOE), run(**MOE, routing__imbalance=2)
    assert hot.step_time_s > 1.1 * even.step_time_s
    assert hot.stages[0].rank in {straggler.rank for straggler in hot.stragglers}


@pytest.mark.parametrize(
    ("job", "overlap", "axis"),
    [
        ({"parallel__tensor": 8, "parallel__sequence": True, "batch__micro": 4}, {"tensor": True}, "tensor"),
        (MOE, {"shared_experts": True}, "expert"),
        (MOE, {"experts": True}, "expert"),
        (MOE | {"overlap__experts": True, "model__moe__top_k": 12}, {"delay_wgrad": True}, "expert"),
    ],
)
def test_an_overlap_hides_communication(job, overlap, axis):
    switched = {f"overlap__{key}": value for key, value in overlap.items()}
    before, after = (run(**job, **each).stages[0].exposed_by_axis_s[axis] for each in ({}, switched))
    assert after < 0.98 * before


def test_copy_engines_give_their_sms_back_to_compute():
    job = MOE | {"overlap__experts": True}
    by_sms, by_engine = run(**job), run(**job, overlap__copy_engine=["expert"])
    assert by_engine.stages[0].compute_s < 0.99 * by_sms.stages[0].compute_s


@pytest.mark.parametrize(
    ("job", "fusion", "fused", "unfused"),
    [
        *(({}, name, True, False) for name in ("activation", "norm", "rope", "grad_accumulation")),
        ({"model__hidden_dropout": 0.1}, "bias_dropout", True, False),
        ({"fusion__attention": "unfused"}, "softmax", True, False),
        ({}, "attention", "auto", "unfused"),
        ({}, "cross_entropy", "native", "none"),
        ({}, "cross_entropy", "te", "native"),
        *(({"preset": "mixtral-8x7b"}, name, True, False) for name in ("permute", "router")),
    ],
)
def test_every_fusion_saves_time(job, fusion, fused, unfused):
    fast, slow = (run(**job, **{f"fusion__{fusion}": value}) for value in (fused, unfused))
    assert fast.stages[0].compute_s < slow.stages[0].compute_s


def test_a_saved_schedule_runs_as_a_custom_one_in_the_same_time():
    job = {"model__layers": 8, "parallel__pipeline": 2, "batch__total": 6}
    built_in = run(**job, pipeline__schedule="zbv")
    custom = run(**job, pipeline={"schedule": "custom", "actions": built_in.schedule()})
    assert custom.step_time_s == built_in.step_time_s


def test_ranks_that_a_slow_gpu_holds_up_are_not_blamed():
    built = workload(model__layers=8, parallel={"tensor": 2, "pipeline": 4}, batch__total=16)
    result = simulate(built, gpus=16, faults=Faults(slow_gpus={5: 0.7}))
    assert [straggler.rank for straggler in result.stragglers] == [5]


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"parallel__context_exchange": "all_gather"}, "parallel.context_exchange"),
        ({"recompute": {"mode": "selective", "modules": ["layernorm"]}}, "layernorm in recompute.modules"),
        ({"overlap__copy_engine": ["expert"]}, "expert in overlap.copy_engine"),
        ({"precision": {"fp8": "delayed", "first_layers_bf16": 2}}, "precision.fp8"),
    ],
)
def test_a_setting_with_nothing_to_act_on_is_named(changes, named):
    (warning,) = run(gpus=1, **changes).warnings
    assert warning.startswith(f"{named} has no effect")


def test_too_few_sms_slow_deepep_and_too_many_are_refused():
    job = MOE | {"experts__dispatcher": "deepep"}
    assert run(**job, experts__deepep_sms=2).step_time_s > 1.2 * run(**job).step_time_s
    with pytest.raises(InputError, match=r"experts\.deepep_sms.*use 32 or fewer"):
        run(**job, experts__deepep_sms=64)


def test_many_small_experts_are_slower_one_by_one_than_grouped():
    job = MOE | {"parallel__expert": 2, "batch__total": 2}
    assert run(**job, experts__grouped_gemm=False).step_time_s > 1.1 * run(**job).step_time_s


def test_counts_that_no_router_could_give_are_refused():
    with pytest.raises(InputError, match=r"routing\.counts.*more than every token"):
        workload("mixtral-8x7b", parallel__expert=8, routing__counts=[[1] + [0] * 7])


def test_timings_within_a_node_do_not_vouch_for_the_fabric():
    assert "fabric" not in run(gpus=8).trust
    assert run(gpus=16).trust["fabric"] == "data-sheet estimate"
    assert "nccl_16.log" in run(gpus=16, topology="azure-ndv4").trust["fabric"]

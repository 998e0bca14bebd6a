import pytest

from clustersim import InputError, convert, load_topology, load_workload, simulate

GIB = 2**30


def test_the_global_batch_counts_every_replicas_microbatches(sample):
    workload = load_workload([sample("model"), sample("strategy", micro_batch_size=2)])
    assert (workload.name, workload.cluster.gpus, workload.batch.total) == ("tiny", 8, 2 * 4 * 4)


def test_a_strategy_suits_itself_to_the_model(sample):
    dense, sparse = (load_workload([sample(name), sample("strategy")]) for name in ("model", "config"))
    assert (dense.parallel.expert, dense.recompute.modules) == (1, ("mlp",))
    assert (sparse.parallel.expert, sparse.recompute.modules) == (2, ("mlp", "moe"))
    assert "ep_size and etp_size have no effect: the model has no experts" in dense.warnings


def test_recompute_covers_the_first_layers_of_each_stage(sample):
    assert load_workload([sample("model"), sample("strategy")]).recompute.only_layers == (0, 2)
    full = load_workload([sample("model"), sample("strategy", recompute_granularity="full_block")]).recompute
    assert (full.mode, full.method, full.layers) == ("full", "block", 1)


def test_an_override_of_the_mode_replaces_the_strategys_recompute(sample):
    workload = load_workload([sample("model"), sample("strategy")], {"recompute.mode": "full"})
    assert workload.recompute.only_layers is None


def test_a_strategy_alone_asks_for_a_model(sample):
    with pytest.raises(InputError, match="goes after a model"):
        load_workload(sample("strategy"))


def test_a_strategys_mistake_names_its_own_file_and_key(sample):
    with pytest.raises(InputError, match=r"^\S*strategy\.json: world_size: "):
        load_workload([sample("model"), sample("strategy", world_size=7)])


def test_no_key_is_dropped_in_silence(sample):
    workload = load_workload([sample("model", novel=1), sample("strategy", pp_net="inter_node")])
    warnings = " ".join(simulate(workload, load_topology(sample("system", cooling="water"))).warnings)
    assert all(key in warnings for key in ("novel", "pp_net", "cooling"))


def test_rates_are_in_gib_and_for_a_whole_node(sample):
    topology = load_topology(sample("system"))
    assert (topology.device.memory, topology.device.memory_bandwidth) == (40 * GIB, 1000 * GIB)
    assert topology.node.scale_up.payload == pytest.approx(120 * GIB)
    assert topology.node.nics * topology.node.nic.payload == pytest.approx(90 * GIB)
    assert topology.device.kernels.flash.efficiency == 0.35  # half of the scores are masked
    assert topology.warnings == ()


def test_efficiencies_become_the_times_that_were_measured(sample):
    measured = load_topology(sample("system")).device.measured
    (gemm, grouped), (attention,) = measured.gemm, measured.attention
    assert gemm.time == pytest.approx(2 * 1024 * 1024 * 1536 / 50e12, rel=1e-5)
    assert grouped.shape[:6] == (1000, 2000, 500, "bf16", "fp32", "NT")
    assert grouped.time == pytest.approx(160e-6)
    assert attention.time == pytest.approx(2.5 * 2 * 1024**2 * 8 * 256 / 125e12, rel=1e-5)


def test_an_experts_tokens_are_rounded_as_ours_are(sample):
    system = sample("system")
    system.write_text(system.read_text().replace("ng=4, M=500", "ng=40, M=616"))
    assert load_topology(system).device.measured.gemm[1].k == 615  # 4096 tokens x top-6 / 40, rounded up


def test_the_tables_are_used(sample):
    workload = load_workload([sample("model"), sample("strategy")])
    with_table, without = (
        simulate(workload, load_topology(sample("system"), changes)).stages[0].compute_s
        for changes in ({}, {"device.measured": None})
    )
    assert with_table != without


def test_the_b200s_wrong_memory_is_pointed_out_until_it_is_changed(sample):
    system = sample("system", sys_name="b200")
    system.write_text(system.read_text().replace('"mem_gbs": 40', '"mem_gbs": 80'))
    assert "178" in load_topology(system).warnings[0]
    assert load_topology(system, {"device.memory": "178GiB"}).warnings == ()


def test_a_system_converts_to_the_same_topology(sample, write):
    written = load_topology(write("system.yaml", convert(sample("system")).text))
    workload = load_workload([sample("model"), sample("strategy")])
    expected = simulate(workload, load_topology(sample("system"))).step_time_s
    assert simulate(workload, written).step_time_s == pytest.approx(expected, rel=1e-9)

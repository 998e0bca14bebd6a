import pytest

import clustersim
from clustersim import InputError, load_topology
from clustersim.formats.hostlists import expand_hostlist
from clustersim.formats.loading import overridden_topology
from clustersim.hardware.network import Network

TREE = """\
SwitchName=s0 Nodes=n[0-1]
SwitchName=s1 Nodes=n[2-3]
SwitchName=s2 Nodes=n[4-5]
SwitchName=s3 Nodes=n[6-7]
SwitchName=a Switches=s[0-1]
SwitchName=b Switches=s[2-3]
SwitchName=top Switches=a,b
"""


@pytest.fixture
def wired(tmp_path):
    def load(text, base="dgx-h100", **overrides):
        (tmp_path / "topology.conf").write_bytes(text.encode())
        changes = {key.replace("__", "."): value for key, value in overrides.items()}
        return load_topology(base, {"fabric.tree": str(tmp_path / "topology.conf"), **changes})

    return load


def cables(topology, gpus):
    edges = Network(topology, gpus).graph.edges(data="trunk")
    return {f"{one}-{other}": trunk.cables for one, other, trunk in edges if trunk.tier in ("spine", "core")}


# Each is what hostlist_create and hostlist_shift of Slurm 22.05 give.
@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("tux[0-2,12,18-19]", "tux0 tux1 tux2 tux12 tux18 tux19"),
        ("n[08-11]", "n08 n09 n10 n11"),
        ("n[9-010]", "n9 n10"),
        ("r[1-2]_b[0-1],login,", "r1_b0 r1_b1 r2_b0 r2_b1 login"),
        ("b,a b", "b a b"),
        ("[1-2]", "1 2"),
    ],
)
def test_host_lists_expand_as_slurms_do(text, names):
    assert expand_hostlist(text, 100) == names.split()


def test_a_regular_tree_takes_the_time_of_the_same_fat_tree(wired):
    shared = {
        "fabric.wiring": "top_of_rack",
        "fabric.leaf_oversubscription": 2,
        "fabric.pod_oversubscription": 4,
    }
    built = load_topology("dgx-h100", shared | {"fabric.nodes_per_leaf": 2, "fabric.nodes_per_pod": 4})
    for kind in ("all_to_all", "all_reduce"):
        ours, theirs = (
            clustersim.time_collective(kind, each, 64, [2**30]) for each in (wired(TREE, **shared), built)
        )
        assert ours.rows[0].time_s == pytest.approx(theirs.rows[0].time_s, rel=1e-9)


def test_a_job_climbs_only_as_high_as_it_must(wired):
    assert cables(wired(TREE), 16) == {}
    assert cables(wired(TREE, fabric__leaf_oversubscription=4), 24) == {"s0-a": 4, "s1-a": 4}


def test_cables_are_dealt_among_parents_and_nics_among_leaves(wired):
    spines = "SwitchName=l0 Nodes=a\nSwitchName=l1 Nodes=b,c\n"
    spines += "SwitchName=x Switches=l[0-1]\nSwitchName=y Switches=l[0-1]"
    assert cables(wired(spines), 24) == {"l0-x": 4, "l0-y": 4, "l1-x": 8, "l1-y": 8}
    rails = Network(wired("".join(f"SwitchName=rail{n} Nodes=a,b\n" for n in range(8))), 16).graph
    assert list(rails["rail3"]) == ["nic3", "nic11"]


def test_a_switch_may_have_the_name_of_one_of_ours(wired):
    text = "SwitchName=switch0 Nodes=a\nSwitchName=switch1 Nodes=b\nSwitchName=top Switches=switch[0-1]"
    assert cables(wired(text), 16) == {"fabric.switch0-top": 8, "fabric.switch1-top": 8}


def test_the_file_reads_the_same_however_it_is_spelt(wired, tmp_path):
    (tmp_path / "upper levels.conf").write_text("".join(TREE.splitlines(keepends=True)[4:]))
    text = (
        '\ufeff# leaves\r\nswitchname=s0 NODES="n0,n1"  # a comment\r\n\r\n'
        "  SwitchName = s1\tNodes=n2,\\\r\nn3\r\n"
        "SwitchName=s2 Nodes=n[4,5] LinkSpeed=900\r\nSwitchName=s3 Nodes=n[6-7]\r\ninclude upper levels.conf"
    )
    spelt = wired(text)
    assert spelt.fabric == wired(TREE).fabric
    assert "LinkSpeed" in spelt.warnings[0]


def test_it_is_a_topology_alone_from_a_yaml_file_or_as_an_override(wired, tmp_path):
    fabric = wired(TREE).fabric
    alone = load_topology(tmp_path / "topology.conf")
    assert (alone.fabric, alone.node) == (fabric, load_topology("dgx-h100").node)
    assert "dgx-h100" in alone.warnings[0]
    (tmp_path / "ours.yaml").write_text("base: dgx-b200\nfabric: {tree: topology.conf}")
    assert load_topology(tmp_path / "ours.yaml").fabric.tree == fabric.tree
    changed = overridden_topology(load_topology("dgx-h100"), {"fabric.tree": str(tmp_path / "topology.conf")})
    assert changed.fabric == fabric
    clustersim.write_topology(alone, tmp_path / "saved.yaml")
    assert load_topology(tmp_path / "saved.yaml").fabric == fabric
    with pytest.raises(InputError, match="is a topology"):
        clustersim.load_workload(tmp_path / "topology.conf")


def test_a_block_of_dgx_hosts_is_a_leaf(wired):
    topology = wired("BlockName=b1 Nodes=n[1-2]\nBlockName=b2 Nodes=n[3-5]\nBlockName=empty\nBlockSizes=2")
    assert (topology.node.gpus, topology.warnings) == (8, ("topology.conf: the block empty has no hosts",))
    assert cables(topology, 40) == {"b1-spine0": 16, "b2-spine0": 24}


def test_a_block_of_nvl72_hosts_is_a_scale_up_domain(wired):
    whole = wired(
        "BlockName=r1 Nodes=a[01-18]\nBlockName=r2 Nodes=b[01-17]\nBlockName=r3 Nodes=c[01-18]", "gb200-nvl72"
    )
    assert (whole.node.gpus, whole.placement.gpus_per_node) == (72, 64)
    assert cables(whole, 144) == {"r1-spine0": 72, "r3-spine0": 72}
    assert "17 hosts" in whole.warnings[0]
    half = wired("BlockName=r1 Nodes=a[1-9]\nBlockName=r2 Nodes=b[1-9]", "gb200-nvl72")
    assert Network(half, 72).node_of.tolist() == [0] * 36 + [1] * 36


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("SwitchName=s0 Nodes=n[0-3", "line 1: Nodes: has a bracket"),
        ("\nSwitchName=s0 Nodes=n[3-0]", "line 2: Nodes: .* backwards"),
        ("SwitchName=s0 Nodes=n[a-c]", "numbers and ranges"),
        ("SwitchName=s0 Nodes=n[0-99999]x[0-99999]", "limit of 1,048,576"),
        ("SwitchName=s0 Nodes=a, b", "no space in a list"),
        ("SwitchName=s0 Node=a", "did you mean Nodes"),
        ("SwitchName=s0", "either Nodes or Switches"),
        ("SwitchName=s0 Nodes=a Switches=s1", "either Nodes or Switches"),
        ("SwitchName=s0 Nodes=a\nSwitchName=s0 Nodes=b", "two named 's0'"),
        ("SwitchName=s0 Nodes=a\nSwitchName=top Switches=s[0-1]", "'s1' that is not defined"),
        ("SwitchName=a Switches=b\nSwitchName=b Switches=a", "cycle"),
        ("SwitchName=s0 Nodes=a\nBlockName=b Nodes=b", "both switches and blocks"),
        ("BlockName=x Nodes=a\nBlockName=y Nodes=a", "a is in the blocks x and y"),
        ("BlockName=x Nodes=a\nBlockSizes=4,12", "power of two"),
        ("Include topology.conf", "cycle"),
        ("# nothing", "has no hosts"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(wired, text, words):
    with pytest.raises(InputError, match=f"topology.conf: .*{words}"):
        wired(text)


def test_what_the_tree_cannot_hold_or_replaces_is_refused(wired):
    with pytest.raises(InputError, match="has only 64"):
        Network(wired(TREE), 65)
    with pytest.raises(InputError, match="no switch joins the hosts a and b"):
        Network(wired("SwitchName=s0 Nodes=a\nSwitchName=s1 Nodes=b"), 16)
    with pytest.raises(InputError, match="nodes_per_leaf: needs no fabric"):
        wired(TREE, fabric__nodes_per_leaf=4)

"""Launch scripts as workloads."""

import re
from pathlib import Path

import pytest

from clustersim.formats import load_workload
from clustersim.formats.settings import value_at
from clustersim.spec.errors import InputError

SCRIPTS = Path(__file__).with_name("launch_scripts")
SAMPLES = Path(__file__).with_name("samples")
JOB = (
    "pretrain_gpt.py --num-layers 4 --hidden-size 1024 --num-attention-heads 8 --seq-length 2048 "
    "--micro-batch-size 1 --vocab-size 32000"
)


@pytest.fixture
def load(write):
    def load(text, overrides=None, **variables):
        return load_workload(write("job.sh", text.replace("JOB", JOB)), overrides, variables=variables)

    return load


def test_arrays_arithmetic_and_old_spellings():
    job = load_workload(SAMPLES / "gpt3.sh")
    assert (job.cluster.gpus, job.batch.total, job.parallel.tensor) == (128, 1536, 8)
    assert (job.recompute.mode, job.fusion.attention, job.warnings) == ("full", "auto", ())


def test_defaults_functions_and_cases_follow_the_variables():
    small = load_workload(SAMPLES / "llama.sh")
    assert (small.model.layers, small.model.ffn_hidden, small.cluster.gpus) == (32, 14336, 8)
    assert small.sequence_parallel
    large = load_workload(SAMPLES / "llama.sh", variables={"1": "70b", "NNODES": 8, "DTYPE": "fp8"})
    assert (large.model.heads, large.cluster.gpus, large.precision.fp8) == (64, 64, "delayed")


def test_sbatch_lines_size_a_job_launched_through_a_shell():
    job = load_workload(SAMPLES / "mixtral.slurm")
    assert (job.cluster.gpus, job.batch.total, job.parallel.expert, job.warnings) == (64, 256, 8, ())


@pytest.mark.parametrize(
    "code",
    [
        "X=$((2+3*4-8))",
        "A=3; X=$(( A>2 ? A*2 : 1 ))",
        "A=7; B=1; X=$((A-B))",
        "X=$(( (-13)/2 + 2**2*3 ))",
        "X=$[2*3]",
        "X=2; ((X*=3))",
        "X=5; let X++",
        "A=x6B; B=${A#x}; X=${B%B}",
        "A=a-6; X=${A//a-/}",
        "A=567; X=${A:1:1}",
        "A=(4 5 6); i=2; X=${A[$i]}",
        "A=(a b 'c d'); X=$((2*${#A[@]}))",
        "declare -A M=([s]=2 [l]=6); k=l; X=${M[$k]}",
        "A=6; B=A; X=${!B}",
        "A=; X=${A:-${B:-6}}",
        "A=; X=6${A-1}",
        'A=1; B=(${A:+a b "$A"}); X=$((2*${#B[@]}))',
        "X=0; for i in {1..3}; do X=$((X+i)); done",
        "X=0; for ((i=0; i<3; i++)); do ((X+=2)); done",
        "X=0; while [ $X -lt 6 ]; do X=$((X+1)); done",
        "X=6; (X=1); X=2 true; f() { local X=3; }; f",
        "f() { X=6; return; X=1; }; f",
        "A=7B; if [ $A = 1B ]; then X=1; elif [[ $A == 7* && ! -z $A ]]; then X=6; else X=2; fi",
        "A=1; X=1; [[ ( $A -eq 1 || $A -eq 2 ) && $A != 3 ]] && X=6",
        "ON=true; X=1; if $ON; then X=6; fi",
        'if [ -z "$X" ]; then X=6; fi',
        "if [ -f a ]; then X=6; else X=6; fi",
        "if [ $# -lt 2 ]; then exit 1; fi; X=6",
        "set -- --x 6; while [[ $# -gt 0 ]]; do case $1 in --x) X=$2; shift 2;; *) shift;; esac; done",
        "N=X; eval $N=6",
        'N=X; export "$N"=6',
        'P="A=1 X=6"; export $P',
        'N=X; f() { declare -g "$N=6"; }; f',
        "X=2; N=X; unset $N; X=${X:-6}",
        "A=2; f() { local A; X=${A:-6}; }; f",
        "f() { local -n r=$1; r=6; }; f X",
        "declare -i X=5; X+=1",
        "export A = 1; X=${X:-6}",
        "printf -v X %d 6",
        "IFS=, read -r A B X <<< 1,,6",
        "A=2 X=$((A*3))",
        "X=6; X=3 & wait",
        "A=(1 2); i=0; A[i+1]=6; X=${A[1]}",
        "A=($(seq 6)); X=${#A[@]}",
        "X=$(expr 2 \\* 3)",
        "K=7; V_7=6; eval X=\\$V_$K",
        "case a in a) X=2;& b) X=6;; esac",
        "case a in a) X=2;;& b) X=3;; *) X=6;; esac",
        "for i in 1 2; do for j in 6 7; do X=$j; break 2; done; X=3; done",
        "set -- -v -t6; while getopts :t:v o; do case $o in t) X=$OPTARG;; esac; done",
        'eval "$(conda shell.bash hook)"; source venv/bin/activate; X=${X:-6}',
        "X=$((12&7|2))",
        "X=$((7^1))",
        "N=X; X=2; export A_$N=3; X=$((X*A_X))",
        "N=X; X=3; A_X=1; unset A_$N; X=$((X*${A_X:-2}))",
        "X=$((0x10-012))",
        "X=6; export NCCL_$(cat a)=1",
        'X=6; eval "addr_$(cat a)=1"',
        'X=6; declare -a "L=(1 2)"',
        'X=6; if [ -f "$CONFIG" ]; then source $CONFIG; fi',
        'source $CONDA_SH; . $MODULESHOME/init/bash; . ~/.bashrc; eval "$__conda_setup"; X=${X:-6}',
        "A=1; B=(a/${A}_x-$A.b $A/$A-$A.c); X=$((3*${#B[@]}))",
    ],
)
def test_values_are_those_that_bash_gives(load, code):
    assert load(f"{code}\npython JOB --global-batch-size $X").batch.total == 6


@pytest.mark.parametrize(
    ("launch", "gpus"),
    [
        ("python JOB", None),
        ("python -m torch.distributed.launch --nproc_per_node=4 JOB", 4),
        ("deepspeed --num_nodes 2 --num_gpus 8 JOB", 16),
        ("deepspeed --include localhost:0,1 JOB", 2),
        ("export PET_NNODES=4; torchrun --nproc_per_node 8 JOB", 32),
        ("mpirun -np 32 -x PATH python JOB", 32),
        ("accelerate launch --num_processes 16 JOB", 16),
        ('for h in a b; do ssh $h "cd x && torchrun --nnodes 2 --nproc_per_node 8 JOB" & done', 16),
        ("srun -N2 --ntasks-per-node=8 python JOB", 16),
        ('#SBATCH --nodes=4 --ntasks-per-node=8\ncmd="python JOB"\nsrun -l --output=$D/%x sh -c "$cmd"', 32),
        (
            "#SBATCH -N 2 --gpus-per-node=4\ntorchrun --nnodes $SLURM_NNODES --nproc-per-node gpu JOB",
            8,
        ),
        ('cmd="torchrun --nproc_per_node 8 JOB"\necho $cmd\neval $cmd', 8),
        ("while true; do torchrun --nproc_per_node 8 JOB && break; sleep 9; done", 8),
        ('torchrun --nproc_per_node 8 JOB "$@" > log --bf16 &', 8),
    ],
)
def test_the_launcher_gives_the_gpus(load, launch, gpus):
    assert load(launch).cluster.gpus == gpus


@pytest.mark.parametrize(
    "code",
    [
        "source missing.sh",
        "source $FOLDER/tokenizer.sh",
        'X=2; export "$(cat a)"=1',
        "if [ 010 -eq 10 ]; then X=6; fi",
        "X=2; source $CONFIG",
        "[ -f missing.sh ] && . missing.sh",
        "source <(python settings.py)",
        'X=2; eval "$(python settings.py)"',
        "export $(xargs < job.env)",
        'while IFS== read k v; do declare "$k=$v"; done < job.env',
        "printf -v X %02d 6",
        "A=($(scontrol show hostnames)); X=${#A[@]}",
        "set -- $(cat sizes); shift; X=${2:-}",
        "A=$(cat a); X=${A:+3}",
        "[[ tp6 =~ tp([0-9]) ]]; X=${BASH_REMATCH[1]:-}",
        "[[ a == @(a|b) ]] && X=6",
        "X=0; while true; do X=$((X+1)); grep -q $X a && break; done",
    ],
)
def test_what_is_not_followed_is_unknown_and_never_the_default(load, code):
    script = f"{code}\npython JOB --global-batch-size ${{X:-1}}"
    with pytest.raises(InputError, match=r"needs values that cannot be known.*\n  line 1: "):
        load(script)
    assert load(script, {"batch.total": 6}).batch.total == 6


@pytest.mark.parametrize(
    ("start", "total"),
    [
        ("export X=6; srun", 6),
        ("X=6; srun", 1),
        ("X=6 srun", 6),
        ("srun --export=ALL,X=6", 6),
        ("env X=6", 6),
        ("export X=6; export -n X;", 1),
        ("set -a; X=6;", 6),
        ("export X=6; docker run image", 1),
    ],
)
def test_a_child_shell_has_only_the_variables_passed_to_it(load, start, total):
    script = f"{start} bash -c 'torchrun JOB --global-batch-size ${{X:-1}}'"
    assert load(script).batch.total == total


@pytest.mark.parametrize(
    "code",
    [
        "source /opt/site/set_env.sh; X=${X:-6}",
        "[ -f ~/.wandb_key ] && . ~/.wandb_key; X=${X:-6}",
        "export $(grep -v '^#' .env | xargs); X=${X:-6}",
        'X=6; source "$(dirname "$0")/common.sh"',
        "X=6; eval $BEFORE",
        "X=6; export $MORE",
        "X=6; for name in $(env | grep ^PMI | cut -d= -f1); do unset $name; done",
    ],
)
def test_unread_code_that_seldom_sets_the_job_is_a_warning(load, code):
    job = load(f"{code}\npython JOB --global-batch-size $X")
    assert job.batch.total == 6
    assert any(re.match("line 1: .*taken to set nothing", each) for each in job.warnings)


def test_a_name_that_is_partly_known_makes_unknown_those_that_fit_it(load):
    with pytest.raises(InputError, match=r"may set \$SIZE_X"):
        load("SIZE_X=2; export SIZE_$(cat a)=6; python JOB --global-batch-size $SIZE_X")


@pytest.mark.parametrize(
    "code",
    [
        "source etc/sizes.sh",
        "source conda_job.sh",
        "pushd etc; source sizes.sh; popd; source last.sh",
        "export $(cat etc/sizes.sh | xargs)",
        "export $(xargs < etc/sizes.sh)",
    ],
)
def test_a_file_beside_the_script_is_followed(load, tmp_path, code):
    (tmp_path / "etc").mkdir()
    guarded = '[[ "${BASH_SOURCE[0]}" == "$0" ]] && exit 1; . $(dirname $0)/etc/sizes.sh'
    for name, text in {
        "etc/sizes.sh": "X=6",
        "sizes.sh": "X=2",
        "last.sh": "Y=1",
        "conda_job.sh": guarded,
    }.items():
        (tmp_path / name).write_text(text)
    assert load(f"{code}\npython JOB --global-batch-size ${{X:-1}}").batch.total == 6


def test_a_sourced_file_that_cannot_be_parsed_makes_unknown_what_it_assigns(load, write):
    write("env.sh", "X=6\nif then fi (")
    with pytest.raises(InputError, match=r"env.sh cannot be read as Bash, and may set \$X"):
        load("X=2; . env.sh; python JOB --global-batch-size $X")
    assert load("Y=2; . env.sh; python JOB --global-batch-size $Y").batch.total == 2


def test_a_supplied_list_has_as_many_elements_as_words(load):
    script = "A=($(scontrol show hostnames)); torchrun --nnodes ${#A[@]} JOB"
    assert load(script, A="n1 n2 n3").cluster.gpus == 3


def test_flags_may_follow_a_redirection(load):
    assert load("cd a && python JOB > log 2>&1 --global-batch-size 6").batch.total == 6


def test_each_unknown_that_matters_is_named_and_can_be_supplied(load, monkeypatch):
    monkeypatch.setenv("BATCH", "8")
    script = "N=$(nvidia-smi -L | wc -l)\nTP=$1\ntorchrun --nproc_per_node $N JOB --lr $LR \\\n"
    script += "--tensor-model-parallel-size $TP --global-batch-size $((2 * BATCH))"
    with pytest.raises(InputError) as error:
        load(script)
    _, gpus, tensor, batch = str(error.value).split("\n")
    assert "line 1: $(nvidia-smi" in gpus and "--var N=VALUE or --set cluster.gpus=N" in gpus
    assert "line 2: $1" in tensor and "--set parallel.tensor=VALUE" in tensor
    assert "line 4: $BATCH is not set" in batch
    job = load(script, {"parallel.tensor": 2}, N=8, BATCH=16)
    assert (job.cluster.gpus, job.parallel.tensor, job.batch.total) == (8, 2, 32)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ('A="--lr 1"\nif [ $M = x ]; then A="$A --bf16"; fi\npython JOB $A', r"line 2: \$M is not set"),
        ("if [ -f a ]; then X=1; else X=2; fi\npython JOB --global-batch-size $X", "--var X="),
        ("f() { X=1; [ -f a ] && return; X=2; }; f\npython JOB --global-batch-size $X", "--var X="),
        ("python JOB --data-path a $EXTRA_ARGS", "--var EXTRA_ARGS="),
        ("torchrun $DISTRIBUTED_ARGS JOB", "--var DISTRIBUTED_ARGS="),
        ("srun python JOB", "--var SLURM_NNODES="),
        ("python JOB\npython JOB --bf16", "lines 1, 2: is ambiguous"),
        ("for t in 1 2; do python JOB --tensor-model-parallel-size $t; done", "2 different trainings"),
        ("python JOB \\\n# --fp16 \\\n--bf16", "line 3: --bf16 starts a new command"),
        ("\npython JOB 'open", "line 2: cannot be read as Bash"),
        ("python pretrain_bert.py --num-layers 4", "pretrain_bert.py trains a kind of model that is not"),
        ("python JOB --fp4-format $(cat a)", "decides --fp4-format"),
        ("source job.sh", "past the limit"),
        ("bash other.sh", "launches no training"),
        ("f() { f; }; f", "nested past the limit"),
        ("A=xx; while true; do A=$A$A; done", "expands past the limit"),
        ("for i in {1..999999999}; do :; done", "expands past the limit"),
        ("X='eval $X'; eval $X", "past the limit"),
    ],
)
def test_refusals(load, script, message):
    with pytest.raises(InputError, match=message):
        load(script)


def test_a_variable_that_changes_nothing_is_refused(load):
    with pytest.raises(InputError, match="--var X: changes nothing"):
        load("X=2; python JOB --global-batch-size $X", X=4)


def test_a_sourced_file_is_read_and_nothing_is_run(load, write, tmp_path):
    write("other.sh", f"X=4; touch {tmp_path}/ran")
    script = f"source other.sh; A=$(touch {tmp_path}/ran); python JOB --global-batch-size ${{X:-2}}"
    assert (load(script).batch.total, load(script, X=8).batch.total) == (4, 8)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "variables", "gpus", "layers", "tensor", "pipeline", "total", "also"),
    [
        ("pyxis.sbatch", {}, 128, 40, 2, 1, 256, {"model.vocab": 32000}),
        ("arrays.sh", {}, 32, 24, 1, 2, 256, {"parallel.expert": 8, "experts.dispatcher": "alltoall"}),
        ("sourced.sh", {}, 16, 32, 4, 1, 128, {"model.kv_heads": 8}),
        ("functions.sh", {}, 8, 24, 1, 1, 64, {"data_parallel.zero": 1}),
        ("functions.sh", {"GPUS": 4, "SHAPE": "12x768x12"}, 4, 12, 1, 1, 32, {"data_parallel.zero": 0}),
        ("heredoc.sh", {}, 64, 32, 1, 1, 32, {"batch.sequence": 32768, "parallel.context": 4}),
        ("getopts.sh", {}, 16, 24, 2, 2, 128, {"precision.fp8": "none"}),
        ("getopts.sh", {"1": "-t", "2": 4, "3": "-8"}, 16, 24, 4, 2, 64, {"precision.fp8": "delayed"}),
        ("getopts.sh", {"nodes": 4}, 32, 24, 2, 2, 256, {}),
        ("docker.sh", {}, 8, 28, 4, 1, 48, {"data_parallel.zero": 3}),
        ("deepspeed.sh", {}, 16, 22, 1, 1, 128, {"model.kv_heads": 4}),
    ],
)
def test_launch_scripts_of_many_styles_run_at_once(
    name, variables, gpus, layers, tensor, pipeline, total, also
):
    job = load_workload(SCRIPTS / name, variables=variables)
    assert (job.cluster.gpus, job.model.layers, job.batch.total) == (gpus, layers, total)
    assert (job.parallel.tensor, job.parallel.pipeline) == (tensor, pipeline)
    assert {key: value_at(job.model_dump(), key) for key in also} == also


@pytest.mark.parametrize(
    ("name", "variables", "overrides", "tensor"),
    [
        ("positional.sh", {"1": "13b", "2": 2}, {"model.vocab": 32000}, 2),
        ("mpirun.pbs", {}, {}, 4),
    ],
)
def test_one_message_says_all_that_a_launch_script_needs(name, variables, overrides, tensor):
    overrides = overrides | {"cluster.gpus": 32, "framework.ignore_unknown": True}
    with pytest.raises(InputError) as error:
        load_workload(SCRIPTS / name)
    assert all(f"--var {each}=" in str(error.value) for each in variables)
    assert all(f"--set {key}=" in str(error.value) for key in overrides)
    job = load_workload(SCRIPTS / name, overrides, variables=variables)
    assert job.parallel.tensor == tensor
    assert re.search("left out by|taken to set nothing", " ".join(job.warnings))

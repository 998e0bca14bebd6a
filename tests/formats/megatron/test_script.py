"""Launch scripts as workloads."""

from pathlib import Path

import pytest

from clustersim.formats import load_workload
from clustersim.spec.errors import InputError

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
        ("mpirun -np 32 -x PATH python JOB", 32),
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


def test_nothing_is_run_or_sourced(load, write, tmp_path):
    other = write("other.sh", "X=4")
    job = load(f"source {other}; A=$(touch {tmp_path}/ran); python JOB --global-batch-size ${{X:-2}}")
    assert job.batch.total == 2 and "other.sh, which is not read" in job.warnings[0]
    assert not (tmp_path / "ran").exists()

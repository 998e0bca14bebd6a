"""`colocate`'s jobs may come from different kinds of file."""

from pathlib import Path

SCRIPT = (
    "torchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 2 --hidden-size 512 --num-attention-heads 8 "
    "--seq-length 512 --vocab-size 32000 --micro-batch-size 1 --global-batch-size $BATCH"
)


def test_a_variable_is_for_the_jobs_that_read_it(cli):
    Path("job.sh").write_text(SCRIPT)
    assert cli("colocate small.yaml job.sh --var BATCH=8").exit_code == 0
    refused = cli("colocate job.sh small.yaml --var BATCH=8 --var OTHER=1")
    assert refused.exit_code == 2
    assert "--var OTHER: changes nothing" in refused.output

"""Days to months of training, with failures, checkpoints and recovery."""

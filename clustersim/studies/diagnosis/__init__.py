"""Finds slow GPUs and NICs from per-rank traces alone."""

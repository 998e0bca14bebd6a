"""Questions that take more than one simulation, or none: callers of `simulate`."""

"""Who runs what, in which order, and in how much memory. Nothing here knows about time."""

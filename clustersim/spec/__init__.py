"""What the user asked for: frozen, validated descriptions of a job, a cluster and its faults."""

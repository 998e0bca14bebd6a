"""The fastest parallel layouts of a workload that fit."""

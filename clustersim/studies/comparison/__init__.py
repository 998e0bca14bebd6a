"""Workloads across topologies and varied settings."""

"""Fits a topology's parameters to measurements: kernels and collectives first, and then whole steps."""

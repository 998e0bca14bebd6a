"""A result for a person at a terminal. Importing this imports rich."""

from clustersim.report.summary.page import print_summary

__all__ = ["print_summary"]

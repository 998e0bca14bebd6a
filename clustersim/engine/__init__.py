"""Runs priced programs: folding, and the same streams and sharing in a SimPy loop and a compiled one."""

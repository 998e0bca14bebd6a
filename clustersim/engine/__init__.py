"""Streams, rendezvous, sharing, folding and replay, on SimPy. It knows neither models nor hardware."""

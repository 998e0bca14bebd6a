"""How long kernels and collectives take, and which links they load. Nothing here knows about models."""

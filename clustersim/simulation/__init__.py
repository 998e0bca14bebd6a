"""Prices a plan on hardware, hands it to the engine and gathers the result."""

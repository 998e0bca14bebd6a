"""Files to and from specs."""

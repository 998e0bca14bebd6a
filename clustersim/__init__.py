"""An event-driven simulator of large-model training clusters."""

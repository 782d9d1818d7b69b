"""Surface mesh readers."""

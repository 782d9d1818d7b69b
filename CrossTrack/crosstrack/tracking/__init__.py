"""Trackers of a 3D position from image planes. `methods.create_tracker` builds any of them."""

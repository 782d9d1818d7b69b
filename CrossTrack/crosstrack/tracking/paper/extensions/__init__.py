"""Additions to the published method."""

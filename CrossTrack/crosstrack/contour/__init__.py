"""Tracking of a deforming contour in a 2D sequence. Points are (column, row), in pixels."""

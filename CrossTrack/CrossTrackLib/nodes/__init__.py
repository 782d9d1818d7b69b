"""Conversion between MRML nodes and the core's data types, for both modules. Nothing here imports Qt."""

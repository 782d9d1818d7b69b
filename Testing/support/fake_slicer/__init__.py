"""A fake of desktop Slicer's Qt layer: PyQt5 with PythonQt's calling conventions, over the MRML of `slicer-core`.

`exposed_api` lists its members, and `strict` rejects any other.
"""

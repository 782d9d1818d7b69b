collect_ignore_glob = ["*.py"]  # Slicer runs these with unittest; see `main.py`

"""Each module with a `main()` prints the tables of one page under docs/validation/."""

import os

# Every figure is for one core. This must come before NumPy is imported, and child processes inherit it.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")

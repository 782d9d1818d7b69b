"""The public data sets, which are beside the checkout and are not part of it."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("CROSSTRACK_SHARED", ROOT.parent / "shared"))
DATA = SHARED / "data"

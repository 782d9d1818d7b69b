"""The complete workflow on a built-in abdomen."""

from pathlib import Path
from typing import Any

from ..io.results.run_record import METRICS, REPORT
from ..io.results.simulation import CASE_FILES, PLANES, TRUTH, TUMOR
from ..io.results.tracking import validate_tracking_output
from ..progress import Progress, no_progress
from ..simulation.anatomy.synthetic_abdomen import EXAMPLE, LIVER_RAS, build_synthetic_abdomen
from ..simulation.case import simulate_case
from .evaluate import evaluate
from .report import report
from .simulate import save_case
from .track import track


def demo(out: str | Path, *, progress: Progress = no_progress) -> dict[str, Any]:
    """Simulate a moving liver tumor, track it, evaluate the result and write its report.

    Parameters
    ----------
    out : path
        The directory for the case, the result, `metrics.json` and `report.html`.
    progress : callable, optional

    Returns
    -------
    dict
        The content of `metrics.json`.
    """
    directory = Path(out)
    validate_tracking_output(directory, extra_file_names=(*CASE_FILES, METRICS, REPORT))
    save_case(simulate_case(build_synthetic_abdomen(), LIVER_RAS, EXAMPLE), directory, progress=progress)
    track([directory / name for name in PLANES], directory / TUMOR, out=directory, progress=progress)
    metrics = evaluate(directory, directory / TRUTH)
    report(directory, directory / TRUTH, progress=progress)
    return metrics

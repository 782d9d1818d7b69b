"""Slicer's startup script for the desktop tests. `ONLY` in the environment selects tests by parts of their names."""

import os
import sys
import traceback
import unittest
from pathlib import Path

import qt
import slicer

TESTING_DIRECTORY = Path(__file__).resolve().parents[1]


def run_tests():
    from desktop import latency
    from desktop.application import prepare_application

    prepare_application()
    loader = unittest.TestLoader()
    loader.testNamePatterns = [f"*{pattern}*" for pattern in os.environ.get("ONLY", "").split()] or None
    suite = loader.discover(str(TESTING_DIRECTORY / "desktop"), top_level_dir=str(TESTING_DIRECTORY))
    # Slicer would log anything on stderr as an error.
    result = unittest.TextTestRunner(stream=sys.stdout, verbosity=2).run(suite)
    has_passed = result.wasSuccessful() and result.testsRun > 0
    latency.report_latencies(is_stored=has_passed and loader.testNamePatterns is None)
    return has_passed


def main():
    sys.path.insert(0, str(TESTING_DIRECTORY))
    has_passed = False
    try:
        has_passed = run_tests()
    except BaseException:
        traceback.print_exc()
    slicer.util.exit(0 if has_passed else 1)


qt.QTimer.singleShot(0, main)  # once the startup is complete

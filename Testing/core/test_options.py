"""Option declarations, input errors and the entry point."""

import subprocess
import sys

import pytest

import crosstrack
from crosstrack import InputError
from crosstrack.errors import error_context
from crosstrack.options import ModelOptions, parse_parameters, split_options


@pytest.mark.parametrize(
    "text",
    ["seed=2 search_mm=7.5", "Seed = 2; SEARCH_MM=7,5", "seed=2,search_mm=7.5,", "seed=1 / search_mm=7,5 seed=2"],
)
def test_parse_parameters_accepts_typed_variants(text):
    assert parse_parameters(text) == {"seed": 2, "search_mm": 7.5}


@pytest.mark.parametrize("text", ["seed", "seed=two", "particles=1,000"])
def test_parse_parameters_rejects_invalid_pair(text):
    with pytest.raises(InputError, match=text):
        parse_parameters(text)


@pytest.mark.parametrize("point", [(1, 2), (1, 2, float("nan")), (1, 2, "x"), 5, "123"])
def test_option_rejects_invalid_point(point):
    with pytest.raises(InputError, match=r"`confirmed_start_ras` must be 3 numbers \(R A S\)"):
        ModelOptions(confirmed_start_ras=point)


def test_split_options_rejects_unknown_keyword():
    with pytest.raises(TypeError, match=r"'sphere'.*sphere_mm"):
        split_options({"sphere": 20}, ModelOptions)


def test_docstring_lists_declared_options():
    assert "confirmed_start_ras : (3,) float, optional" in crosstrack.track.__doc__


@pytest.mark.parametrize(
    ("error", "expected_text"),
    [
        pytest.param(InputError("No pictures."), "ct: No pictures.", id="source_is_substring_of_message"),
        pytest.param(InputError("Empty.", "ct"), "ct: Empty.", id="same_source"),
        pytest.param(InputError("Empty.", "ct/1.dcm"), "ct/1.dcm: Empty.", id="file_inside_source"),
        pytest.param(InputError("Empty.", "ct2"), "ct: ct2: Empty.", id="other_source"),
    ],
)
def test_error_context_names_source_once(error, expected_text):
    with pytest.raises(InputError) as raised, error_context("ct"):
        raise error
    assert str(raised.value) == expected_text


@pytest.mark.parametrize(
    "statement",
    [
        pytest.param("interrupt()", id="plain"),
        pytest.param("try: interrupt()\n        finally: raise ImportError", id="in_extension_module"),
        pytest.param("weakref.finalize(set(), interrupt); time.sleep(0.5)", id="in_finalizer"),
    ],
)
def test_entry_point_handles_interrupt_during_import(statement):
    script = f"""
import runpy, sys, time, weakref, signal
sys.path = {sys.path}
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt():
    raise KeyboardInterrupt
def interrupt_import(event, arguments):
    if event == "import" and arguments[0] == "argparse":
        {statement}
sys.addaudithook(interrupt_import)
runpy.run_module("crosstrack", run_name="__main__")
"""
    process = subprocess.run([sys.executable, "-c", script, "--version"], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (130, "crosstrack: interrupted.\n")

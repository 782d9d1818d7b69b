"""Public files and small reproductions of files from other programs, against the results in their manifest."""

import json

import pytest

from crosstrack import InputError, inspect


def assert_matches(actual, expected, name):
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_matches(actual[key], value, name)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_matches(actual_item, expected_item, name)
    elif isinstance(expected, str):
        assert actual == expected, name
    else:  # the manifest's values are rounded
        assert actual == pytest.approx(expected, rel=0.005 if isinstance(expected, float) else 0, abs=0.05), name


def test_inspect_matches_manifest(data):
    entries = json.loads((data / "failing-files/manifest.json").read_text())
    entries = [entry for entry in entries if entry["arguments"][0] == "inspect"]
    assert entries
    for entry in entries:
        _, path, _, *arguments = entry["arguments"]
        flags = dict(zip(arguments[::2], arguments[1::2], strict=True))
        options = {"columns": flags.get("--columns")}
        if "--sample-rate" in flags:
            options["sample_rate"] = float(flags["--sample-rate"])
        if "refusal" in entry["expected"]:
            with pytest.raises(InputError, match=f": .*{entry['expected']['refusal']}"):
                inspect(data / "failing-files" / path, **options)
        else:
            assert_matches(inspect(data / "failing-files" / path, **options), entry["expected"], entry["name"])

"""Tests that run inside desktop Slicer: `make test-desktop SLICER=<executable>`."""

"""Readers for the PLUS toolkit's files."""

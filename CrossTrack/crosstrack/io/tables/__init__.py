"""Delimited tables and point lists."""

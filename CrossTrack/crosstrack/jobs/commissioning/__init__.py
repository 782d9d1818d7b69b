"""The `commission` job."""

"""The anatomy that is imaged."""

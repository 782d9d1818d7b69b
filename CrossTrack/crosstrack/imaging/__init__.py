"""Array functions that several methods share."""

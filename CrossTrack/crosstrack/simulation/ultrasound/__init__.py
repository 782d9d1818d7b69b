"""B-mode image formation and probe placement."""

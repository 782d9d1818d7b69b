"""The search of the skin for acoustic windows to a moving tumor."""

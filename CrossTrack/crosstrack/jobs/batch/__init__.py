"""Cohort processing from a study table."""

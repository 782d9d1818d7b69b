"""Probe planning: whether a tumor can be tracked with ultrasound during treatment, and from where."""

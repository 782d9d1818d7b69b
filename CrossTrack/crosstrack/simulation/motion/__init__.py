"""Respiratory deformation models."""

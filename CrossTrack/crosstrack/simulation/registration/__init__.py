"""Deformable registration of 4DCT phases."""

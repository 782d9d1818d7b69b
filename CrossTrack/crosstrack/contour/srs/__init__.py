"""Simultaneous registration and segmentation, with and without the dynamic prior."""

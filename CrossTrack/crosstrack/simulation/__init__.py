"""Biplane ultrasound with ground truth, simulated from a CT or a 4DCT. The entry point is `case.simulate_case`."""

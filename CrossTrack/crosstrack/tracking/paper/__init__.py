"""Joint segmentation and tracking as in the CrossTrack paper, whose sections and equations this package cites."""

"""Image and video formats other than DICOM."""

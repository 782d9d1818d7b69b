"""The analysis of a commissioning study on a motion phantom."""

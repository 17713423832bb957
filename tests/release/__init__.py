"""Holds this code to what a release took, stored and printed. `freeze.py` makes the fixtures."""

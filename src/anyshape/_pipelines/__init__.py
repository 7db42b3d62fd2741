"""Runs whole jobs from a saved file: all that happens before and after its compiled entry points."""

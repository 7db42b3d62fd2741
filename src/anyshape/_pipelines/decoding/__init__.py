"""Chooses tokens one after another, as transformers' `generate` does. It knows nothing of text."""

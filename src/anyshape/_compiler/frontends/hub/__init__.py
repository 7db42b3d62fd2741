"""Hugging Face models, by name or folder: loading them, and saying what to compile for each task."""

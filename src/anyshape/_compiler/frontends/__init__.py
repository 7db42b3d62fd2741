"""Readers of models. Each gives a `Program`."""

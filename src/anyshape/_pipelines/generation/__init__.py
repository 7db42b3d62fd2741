"""Generates text: prompts to tokens, `decoding`'s search, and tokens to text."""

from anyshape._pipelines.generation.job import GenerationJob as open_job

__all__ = ["open_job"]

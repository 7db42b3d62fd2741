"""A module for each library. Its `families()` lists the architectures, and its `build(family)` makes one small."""

import importlib

from benchmarks.field.subject import Subject

LIBRARIES = ("transformers", "timm", "torchvision", "diffusers")


def names(library: str) -> list[str]:
    return [f"{library}/{family}" for family in importlib.import_module(f"{__name__}.{library}").families()]


def build(name: str) -> Subject:
    library, _, family = name.partition("/")
    return importlib.import_module(f"{__name__}.{library}").build(family)

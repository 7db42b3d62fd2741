"""A module for each library. Its `families()` lists the architectures, and its `build(family)` makes one small."""

import importlib
from fnmatch import fnmatch

from benchmarks.field.subject import Subject

LIBRARIES = ("transformers", "timm", "torchvision", "diffusers")


def matching(pattern: str) -> list[str]:
    """Names such as `timm/resnet`. Only the libraries that the pattern can mean are imported."""
    among = [library for library in LIBRARIES if fnmatch(library, pattern.partition("/")[0])]
    names = (f"{x}/{family}" for x in among for family in importlib.import_module(f"{__name__}.{x}").families())
    return [name for name in names if fnmatch(name, pattern)]


def build(name: str) -> Subject:
    library, _, family = name.partition("/")
    return importlib.import_module(f"{__name__}.{library}").build(family)

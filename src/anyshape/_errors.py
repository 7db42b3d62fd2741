"""The errors that users catch."""


class Error(Exception):
    """The base of every error that anyshape raises."""

    __module__ = "anyshape"


class CompileError(Error):
    """The model, or the way it was described, cannot be compiled."""

    __module__ = "anyshape"


class InputError(Error):
    """A call's arguments are not ones that the model accepts. The model stays usable."""

    __module__ = "anyshape"


class ArtifactError(Error):
    """An `.ash` file cannot be read, written or run here."""

    __module__ = "anyshape"

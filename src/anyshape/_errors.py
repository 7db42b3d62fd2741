"""The errors that users catch."""


class Error(Exception):
    """The base of every error that anyshape raises."""

    __module__ = "anyshape"

    def __init_subclass__(cls) -> None:
        """A private subclass, by which the compiler tells its errors apart, shows and pickles as its public base."""
        super().__init_subclass__()
        if cls.__module__.startswith("anyshape._"):
            public = next(base for base in reversed(cls.__mro__) if Error in base.__bases__)
            cls.__module__, cls.__name__, cls.__qualname__ = public.__module__, public.__name__, public.__qualname__
            cls.__reduce__ = lambda error: (public, (str(error),))  # type: ignore[assignment, method-assign]


class CompileError(Error):
    """The model, or the way it was described, cannot be compiled."""

    __module__ = "anyshape"


class InputError(Error):
    """A call's arguments are not ones that the model accepts. The model stays usable."""

    __module__ = "anyshape"


class ArtifactError(Error):
    """An `.ash` file cannot be read, written or run here."""

    __module__ = "anyshape"

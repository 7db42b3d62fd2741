"""Why a Hugging Face model cannot be loaded."""

import os
import re

from anyshape._errors import CompileError


class CheckpointError(CompileError):
    """The command line counts it as a mistake in its arguments."""


def unloadable(name: str, reason: str) -> CheckpointError:
    """The first line of `reason` says why, unless it ends in a colon."""
    reason = re.sub(r":\s*\n\s*", ": ", reason.strip()).partition("\n")[0]
    subject = f"the folder '{name}'" if os.path.isdir(name) else f"'{name}' is no file, and"  # noqa: PTH112
    return CheckpointError(f"{subject} cannot be loaded as a Hugging Face model: {reason}")

"""The `anyshape` command."""

import io
import sys


def main() -> None:
    try:
        from anyshape._cli.app import app
    except ModuleNotFoundError as error:
        if error.name not in ("click", "rich"):
            raise
        sys.exit(f"error: the command line needs {error.name}: install anyshape's [compiler], [torch] or [onnx] extra")
    if sys.platform == "win32":  # where pipes and files get a code page that lacks most scripts
        for stream in (sys.stdin, sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors=stream.errors)
    # Click would expand `?`, `*` and `$NAME` in shapes and texts too, since Windows does not say what was in quotes.
    app(prog_name="anyshape", windows_expand_args=False)

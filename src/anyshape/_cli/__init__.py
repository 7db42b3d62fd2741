"""The `anyshape` command."""

import sys


def main() -> None:
    try:
        from anyshape._cli.app import app
    except ModuleNotFoundError as error:
        if error.name not in ("click", "rich"):
            raise
        sys.exit(f"error: the command line needs {error.name}: install anyshape's [compiler], [torch] or [onnx] extra")
    app(prog_name="anyshape")

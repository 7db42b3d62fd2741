"""The tables of docs/performance.md are those of the stored figures, and its commands exist."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "performance.md"


def test_the_tables_are_those_of_the_stored_figures(tmp_path):
    page = shutil.copy(PAGE, tmp_path)
    # In a process of its own, since importing the benchmarks changes the environment.
    fill = "import pathlib, sys; from benchmarks import report; report.fill(pathlib.Path(sys.argv[1]), report.tables())"
    subprocess.run([sys.executable, "-c", fill, page], cwd=ROOT, check=True)
    assert Path(page).read_text() == PAGE.read_text(), "run python -m benchmarks.report"


def test_the_commands_name_benchmarks():
    named = {
        name for page in PAGE.parent.glob("*.md") for name in re.findall(r"-m benchmarks\.(\w+)", page.read_text())
    }
    assert named and named <= {path.stem for path in (ROOT / "benchmarks").iterdir()}

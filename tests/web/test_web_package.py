"""The npm package as users get it: packed, and installed in a project of their own."""

import sys

import pytest

from runtime import samples
from runtime.native import execute, new_folder
from web.node import PACKAGE, TARGET

pytestmark = pytest.mark.slow
TOOLS = PACKAGE / "node_modules/.bin"

_PROGRAM = """
import { AnyshapeError, load, type Tensor } from "anyshape";

export async function main(source: string): Promise<string> {
  const model = await load(source, { threads: 2 });
  const ids: Tensor = { data: BigInt64Array.of(1n, 2n), dims: [2] };
  const [sum] = await model.run({ ids });
  // @ts-expect-error
  const code = await model.run([[1, 2]]).catch((error) => error instanceof AnyshapeError && error.code);
  model.close();
  return `${sum.data} ${code} ${model.threads}`;
}
"""


@pytest.fixture(scope="module")
def project():
    folder, quietly = new_folder(), ("--no-audit", "--no-fund")
    execute("npm", "ci", *quietly, cwd=PACKAGE)
    execute("npm", "pack", "--pack-destination", folder, cwd=PACKAGE, env={"PYTHON": sys.executable})
    (folder / "package.json").write_text('{"type": "module"}')
    execute("npm", "install", *quietly, *folder.glob("*.tgz"), cwd=folder)
    (folder / "program.ts").write_text(_PROGRAM)
    (folder / "index.html").write_text(
        '<script type="module">import { main } from "./program.ts"; globalThis.main = main;</script>'
    )
    return folder


def test_the_sources_pass_the_type_checker(project):
    execute("npm", "run", "check", cwd=PACKAGE)


def test_a_typescript_program_uses_it_in_node(project):
    assert [path.name for path in (project / "node_modules").glob("[!.]*")] == ["anyshape"]
    execute(TOOLS / "tsc", "--strict", "--module", "nodenext", "--outDir", "built", "program.ts", cwd=project)
    script = "import('./built/program.js').then(({ main }) => main(process.argv[1])).then(console.log)"
    assert execute("node", "-e", script, samples.history(TARGET), cwd=project) == b"6,8 bad-input 2\n"


def test_a_bundled_page_uses_it(project, site):
    execute(TOOLS / "vite", "build", "--base", "./", cwd=project)
    with site.page(project / "dist") as page:
        printed = page.evaluate("(url) => main(url)", site.url(samples.history(TARGET)))
    assert printed == f"6,8 bad-input {2 if site.is_isolated else 1}"

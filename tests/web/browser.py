"""Opens pages, and runs compiled models in them."""

import base64
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from runtime.native import encode_calls, new_folder, read_report
from web.node import HERE, PACKAGE

_RUN_CALLS = """async ([library, driver, model, calls, options]) => {
    const { runCalls } = await import(driver);
    const report = await runCalls(await import(library), model, await (await fetch(calls)).arrayBuffer(), options);
    return new Uint8Array(await report.arrayBuffer()).toBase64();
}"""


@dataclass(frozen=True)
class Site:
    browser: Any
    folder: Path
    port: int
    is_isolated: bool

    def url(self, path):
        """Puts a file or a folder on the site."""
        name = uuid.uuid5(uuid.NAMESPACE_URL, str(path)).hex + path.suffix
        if not (self.folder / name).exists():
            (self.folder / name).symlink_to(path)
        return f"http://127.0.0.1:{self.port}/{name}" + "/" * path.is_dir()

    @property
    def library(self):
        return self.url(PACKAGE / "src") + "index.js"

    @contextmanager
    def page(self, folder=None, before=""):
        """The folder's index.html, or an empty page. It must leave no error unhandled."""
        with self.browser.new_context() as context:
            page, errors = context.new_page(), []
            page.on("pageerror", lambda error: errors.append(error.message))
            page.set_default_timeout(120_000)
            page.add_init_script(before)
            page.goto(self.url(folder or new_folder()))
            assert page.evaluate("crossOriginIsolated") == self.is_isolated
            yield page
            assert errors == []

    def run_calls(self, path, calls, **options):
        """As `web.node.run_calls`."""
        urls = map(self.url, [HERE / "run_calls.js", path, encode_calls(calls)])
        report = self._lasting_page.evaluate(_RUN_CALLS, [self.library, *urls, options])
        return read_report(base64.b64decode(report), path, calls)

    @cached_property
    def _lasting_page(self):
        """Opening a page takes longer than running a small model."""
        page = self.browser.new_page()
        page.goto(self.url(new_folder()))
        return page

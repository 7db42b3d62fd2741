"""A new headless Chromium with an empty profile, whose page takes commands from a server on the loopback address.

No debugger is attached, since one keeps a copy of each download.
"""

import json
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import Empty, Queue
from typing import Any

_PATIENCE_SECONDS = 120
_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--no-first-run",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


class Page(ThreadingHTTPServer):
    """Serves each of `folders` under its name, and this folder at the root."""

    def __init__(self, folders: Mapping[str, Path]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folders = folders
        self.commands: Queue[bytes | None] = Queue()
        self.answers: Queue[dict] = Queue()

    def ask(self, command: str, *operands: object) -> Any:
        """What that command of contender.js returns."""
        self.commands.put(json.dumps([command, *operands]).encode())
        return self.answer()

    def answer(self) -> Any:
        try:
            answer = self.answers.get(timeout=_PATIENCE_SECONDS)
        except Empty:
            raise TimeoutError(f"Chromium did not answer in {_PATIENCE_SECONDS} s") from None
        if "error" in answer:
            raise RuntimeError(f"in Chromium: {answer['error']}")
        return answer.get("value")


class _Handler(SimpleHTTPRequestHandler):
    server: Page

    def do_POST(self) -> None:
        """The page brings its last answer, and waits for the next command."""
        self.server.answers.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if command := self.server.commands.get():
            self.send_response(200)
            self.end_headers()
            self.wfile.write(command)

    def translate_path(self, path: str) -> str:
        first, _, rest = path[1:].partition("/")
        self.directory = str(self.server.folders.get(first, Path(__file__).parent))
        return super().translate_path(rest if first in self.server.folders else path)

    def end_headers(self) -> None:
        self.send_header("Cross-Origin-Opener-Policy", "same-origin")
        self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        self.send_header("Cache-Control", "no-store")
        super().end_headers()

    def copyfile(self, source: Any, outputfile: Any) -> None:
        """Leaves the cores to the browser."""
        self.connection.sendfile(source)

    def log_message(self, *_: object) -> None:
        pass


def version() -> str:
    """Such as "Chromium 156"."""
    printed = subprocess.run([_chromium(), "--version"], capture_output=True, text=True, check=True).stdout
    return printed.partition(".")[0]


def _chromium() -> str:
    if not (program := shutil.which("chromium")):
        raise SystemExit("this benchmark needs chromium on the PATH")
    return program


@contextmanager
def new_page(folders: Mapping[str, Path]) -> Iterator[Page]:
    with Page(folders) as page, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
        command = [
            _chromium(),
            *_FLAGS,
            *as_root,
            f"--user-data-dir={profile}",
            f"http://127.0.0.1:{page.server_port}/",
        ]
        threading.Thread(target=page.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as browser:
            try:
                page.answer()
                yield page
            finally:
                browser.terminate()
                page.commands.put(None)
                page.shutdown()

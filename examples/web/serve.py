"""Serves the page to this computer alone: python serve.py [--plain]

With --plain it leaves out the two headers that make a page cross-origin isolated, and the model gets one thread.
"""

import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Isolating(SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Cross-Origin-Opener-Policy", "same-origin")
        self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        super().end_headers()


def server(folder, port, is_isolated):
    handler = Isolating if is_isolated else SimpleHTTPRequestHandler
    return ThreadingHTTPServer(("127.0.0.1", port), partial(handler, directory=folder))


if __name__ == "__main__":
    print("Open http://127.0.0.1:8000/")
    server(Path(__file__).parent, 8000, "--plain" not in sys.argv).serve_forever()

"""Headless Chromium, and a server on the loopback interface that stands for a site."""

import runpy
import shutil
import threading
from contextlib import ExitStack

import pytest

from runtime.native import ROOT
from web.browser import Site
from web.node import build_runtime

_OFF_THE_NETWORK = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="session")
def chromium():
    from playwright.sync_api import sync_playwright  # in the [web] extra, which the default tests do without

    program = shutil.which("chromium") or pytest.fail("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_OFF_THE_NETWORK)


@pytest.fixture(scope="session")
def sites(chromium, tmp_path_factory):
    """By whether their pages are cross-origin isolated. Both serve the same folder."""
    build_runtime()
    folder, make_server = tmp_path_factory.mktemp("site"), runpy.run_path(ROOT / "examples/web/serve.py")["server"]
    with ExitStack() as stack:
        servers = {
            is_isolated: stack.enter_context(make_server(folder, 0, is_isolated)) for is_isolated in (True, False)
        }
        for server in servers.values():
            threading.Thread(target=server.serve_forever).start()
            stack.callback(server.shutdown)
        yield {
            is_isolated: Site(chromium, folder, each.server_port, is_isolated) for is_isolated, each in servers.items()
        }


@pytest.fixture(params=[True, False], ids=["isolated", "plain"])
def site(request, sites):
    return sites[request.param]

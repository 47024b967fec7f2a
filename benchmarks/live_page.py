"""Start `finebayes serve` and a headless Chromium. The browser tests use these too."""

import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

CHROMIUM_PATH = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def start_server(model, *options):
    """Yield the URL that the server prints, which includes its token, and the server's process."""
    command = [sys.executable, "-m", "finebayes", "serve", str(model), "--port", "0", "--no-open", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0], process
        finally:
            process.send_signal(signal.SIGTERM)


@contextmanager
def launch_chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        arguments = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=arguments)
        try:
            yield browser
        finally:
            browser.close()

"""`finebayes serve`: the live page."""

import math
import os
import secrets
import sys
import threading
import webbrowser
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from finebayes.arguments import check_number
from finebayes.cli import evidence, options, terminal
from finebayes.cli.signals import interrupt_on_sigterm
from finebayes.extras import require_extra
from finebayes.frontend.evidence import parse_evidence
from finebayes.network import Network
lazy from finebayes.web import server
lazy from finebayes.web.jobs import Settings


@click.command("serve")
@options.model
@options.evidence
@options.scenario
@click.option("--port", type=click.IntRange(0, 65535), help="[default: 8765, or another if that is taken]")
@click.option(
    "--open/--no-open", "open_browser", default=None, help="Open a browser. [default: at a desktop]"
)
@options.solver_options
@options.reader_options
def command(
    model: Path,
    evidence_arguments: tuple[str, ...],
    evidence_file: Path | None,
    scenario: str | None,
    port: int | None,
    open_browser: bool | None,
    **solver_options: Any,
) -> None:
    """Explore MODEL, a file or example:NAME, on a live page that only the printed URL can open."""
    require_extra("web", "The live page")
    reader_options = options.pop_reader_options(solver_options)
    network = options.load_network(model, reader_options)
    observations = evidence.collect_evidence(network, evidence_arguments, evidence_file)
    _validate_options(network, observations, scenario, solver_options)
    settings = Settings(model.absolute(), solver_options, reader_options, scenario, observations)
    token = secrets.token_urlsafe(24)
    with suppress(KeyboardInterrupt), interrupt_on_sigterm(), ExitStack() as stack:
        listener = stack.enter_context(server.create_listener(port))
        url = f"http://{server.HOST}:{listener.getsockname()[1]}/?token={token}"
        terminal.print_result(f"Serving {model.name} at {url} (Ctrl-C stops it)")
        if open_browser or (open_browser is None and _is_desktop_session()):
            _open_browser(url, Path(stack.enter_context(TemporaryDirectory(prefix="finebayes-"))))
        server.run_server(settings, listener, token)


def _open_browser(url: str, private_directory: Path) -> None:
    """Open `url` through a redirect file, because other users can read a browser's command line."""
    path = private_directory / "open.html"
    path.write_text(f'<meta http-equiv="refresh" content="0; url={url}"><a href="{url}">Open finebayes</a>')
    threading.Thread(target=webbrowser.open, args=(path.as_uri(),), daemon=True).start()


def _validate_options(
    network: Network, observations: dict[str, Any], scenario: str | None, solver_options: dict[str, Any]
) -> None:
    """Raise an error for invalid evidence or options before the server starts."""
    parse_evidence(network.model, observations, scenario)
    for name, upper_limit in (("tol", 1), ("tail", 1), ("seconds", math.inf)):
        check_number(name, solver_options[name], 0, upper_limit)


def _is_desktop_session() -> bool:
    """Return whether there is a display. Without one, `webbrowser` would start a text-mode browser."""
    has_display = sys.platform != "linux" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
    return has_display and sys.stdout.isatty()

"""Control how SIGINT and SIGTERM affect a running command."""

import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any


@contextmanager
def use_signal_handler(signal_number: int, handler: Any) -> Iterator[None]:
    previous_handler = signal.signal(signal_number, handler)
    try:
        yield
    finally:
        signal.signal(signal_number, previous_handler)


def interrupt_on_sigterm() -> AbstractContextManager[None]:
    """Make SIGTERM raise `KeyboardInterrupt`, so that cleanup code runs as it does after Ctrl-C."""
    return use_signal_handler(signal.SIGTERM, signal.default_int_handler)


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Postpone SIGINT and SIGTERM until the block ends, and then raise `KeyboardInterrupt`."""
    received_signals: list[int] = []

    def record_signal(signal_number: int, _: object) -> None:
        received_signals.append(signal_number)

    with use_signal_handler(signal.SIGINT, record_signal), use_signal_handler(signal.SIGTERM, record_signal):
        yield
    if received_signals:
        raise KeyboardInterrupt

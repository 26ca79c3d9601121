"""Shows the library's notes and progress, and passes Ctrl-C on to it."""

from __future__ import annotations

import shutil
import sys
import threading
from collections.abc import Callable
from typing import TypeVar

from . import _core

Result = TypeVar("Result")


class Console:
    def __init__(self, quiet: bool) -> None:
        # A notebook draws over a line as a terminal does, but would show standard error as an alarm.
        in_notebook = type(sys.stdout).__module__.startswith("ipykernel")
        self._stream = None if quiet else sys.stdout if in_notebook else sys.stderr
        is_terminal = getattr(self._stream, "isatty", bool)()
        self.relay = _core.Relay(shutil.get_terminal_size().columns if is_terminal else 80 if in_notebook else 0)

    def show(self) -> None:
        text = self.relay.take_text()
        if text and self._stream is not None:
            self._stream.write(text)
            self._stream.flush()

    def __enter__(self) -> Console:
        return self

    def __exit__(self, *error: object) -> None:
        self.relay.erase_bar()
        self.show()


def run_job(job: Callable[[_core.Relay], Result], quiet: bool) -> Result:
    """Runs it on a thread of its own, so that this one stays in Python, where it hears Ctrl-C."""
    console, finished = Console(quiet), threading.Event()
    results: list[Result] = []
    errors: list[BaseException] = []

    def work() -> None:
        try:
            results.append(job(console.relay))
        except BaseException as error:
            errors.append(error)
        finally:
            console.relay.erase_bar()
            finished.set()

    def wait() -> None:
        while not finished.wait(0.1):
            console.show()
        console.show()

    threading.Thread(target=work, name="effnet", daemon=True).start()
    try:
        wait()
    except BaseException as cause:
        console.relay.request_stop()
        wait()  # for the checkpoint. After a second Ctrl-C the job ends by itself.
        if isinstance(cause, KeyboardInterrupt) and errors and isinstance(errors[0], _core.Interrupted):
            raise KeyboardInterrupt(str(errors[0])) from None
        raise
    if errors:
        raise errors.pop().with_traceback(None)
    return results[0]

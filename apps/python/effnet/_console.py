"""Shows the library's notes and progress, and passes Ctrl-C on to it."""

from __future__ import annotations

import importlib
import shutil
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from . import _core

Result = TypeVar("Result")


class Console:
    def __init__(self, quiet: bool) -> None:
        self._in_notebook = not quiet and type(sys.stdout).__module__.startswith("ipykernel")
        self._stream = None if quiet else sys.stderr
        self._bar: Any = None
        is_terminal = getattr(self._stream, "isatty", bool)()
        self.relay = _core.Relay(80 if self._in_notebook else shutil.get_terminal_size().columns if is_terminal else 0)

    def show(self) -> None:
        text = self.relay.take_text()
        if text and self._in_notebook:
            self._show_in_notebook(text)
        elif text and self._stream is not None:
            self._stream.write(text)
            self._stream.flush()

    def _show_in_notebook(self, text: str) -> None:
        """Standard error would look like an alarm there, and a line that is drawn over would be saved many times."""
        *notes, bar = (line.rpartition("\r")[2] for line in text.split("\n"))
        for note in notes:
            print(note, flush=True)
        if bar and self._bar is None:
            self._bar = importlib.import_module("IPython.display").display(
                {"text/plain": bar}, raw=True, display_id=True
            )
        elif bar:
            self._bar.update({"text/plain": bar}, raw=True)

    def close(self) -> None:
        self.show()
        if self._bar is not None:
            self._bar.update({"text/plain": ""}, raw=True)

    def __enter__(self) -> Console:
        return self

    def __exit__(self, *error: object) -> None:
        self.relay.erase_bar()
        self.close()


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
        console.close()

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

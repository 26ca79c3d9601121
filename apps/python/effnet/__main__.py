"""The `effnet` command of a package that pip has installed. This process becomes the compiled program."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent / "bin" / "effnet"
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that
    try:
        os.execv(program, [str(program), *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"effnet: cannot start {program}: {error.strerror}. Install effnet again.")


if __name__ == "__main__":
    main()

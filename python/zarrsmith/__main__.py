"""The `zarrsmith` command."""

import signal
import sys

from zarrsmith import _cluster, _native


def main() -> None:
    """Runs the command line of this process, and exits."""
    # Python's handler would wait for the command to end.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Slurm scripts call the program again by this name.
    is_module = sys.argv[0].endswith(".py")
    program = _cluster.program() if is_module else sys.argv[0]
    sys.exit(_native.main([program, *sys.argv[1:]]))


if __name__ == "__main__":
    main()

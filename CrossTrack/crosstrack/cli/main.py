"""The entry point. It defers its imports, so that it handles Ctrl-C during start-up."""

import sys

_INTERRUPTED_EXIT_CODE = 130


def main(argv: list[str] | None = None) -> int:
    """Run a command line, by default that of the process, and return its exit code."""
    try:
        if argv is None:
            sys.unraisablehook = _repeat_ignored_interrupt
        from .dispatch import run_command

        return run_command(list(sys.argv[1:] if argv is None else argv))
    except BaseException as error:
        if not _is_interrupt(error):
            raise
        print("crosstrack: interrupted.", file=sys.stderr)
        return _INTERRUPTED_EXIT_CODE


def _is_interrupt(error: BaseException | None) -> bool:
    """An extension module that is interrupted while loading raises ImportError instead of KeyboardInterrupt."""
    return error is not None and (isinstance(error, KeyboardInterrupt) or _is_interrupt(error.__context__))


def _repeat_ignored_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python discards a KeyboardInterrupt inside a finalizer or weakref callback, and every import runs one."""
    if not isinstance(unraisable.exc_value, KeyboardInterrupt):
        sys.__unraisablehook__(unraisable)
        return
    import _thread
    import threading

    threading.Timer(0.01, _thread.interrupt_main).start()

"""Write results atomically, replacing only files that CrossTrack wrote and never an input.

A job calls `validate_output_directory` or `validate_output_file` before it does any work, and writes through
`atomic_output_directory` or `atomic_output_file`, which validate again.
"""

import itertools
import os
import secrets
import shutil
import sys
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..errors import InputError
from .results.json_files import read_json, write_json
from .results.ownership import RECORD_KEYS, is_own_file, is_result_file, list_outputs, read_record, register_own_file
from .results.provenance import compute_file_checksum
from .results.run_record import METRICS

type InputPaths = Iterable[str | Path | None]

LOCK_FILE = ".crosstrack.lock"
_STAGING_PREFIX = ".partial-"

_lock_owners: dict[Path, int] = {}
"""Thread that holds each directory locked by this process."""


def validate_output_directory(
    directory: str | Path, file_names: Iterable[str], stale_patterns: Iterable[str] = (), inputs: InputPaths = ()
) -> None:
    """Raise `InputError` unless a result can be written without losing a file of the user's. Nothing is written.

    Parameters
    ----------
    directory : path
    file_names : iterable of str
        The files that the result may consist of.
    stale_patterns : iterable of str
        As for `atomic_output_directory`.
    inputs : iterable of path or None
        The job's input files and directories.
    """
    directory = Path(directory)
    _validate_directory(directory)
    if not _is_lock_owner(directory) and _is_locked(directory / LOCK_FILE):
        raise _create_busy_error(directory)
    _select_replaced_files(directory, file_names, stale_patterns, inputs)


def validate_output_file(path: str | Path, inputs: InputPaths = ()) -> None:
    """Raise `InputError` if writing `path` would replace one of `inputs`, a file of the user's or part of a result."""
    path = Path(path)
    _reject_inputs([path], inputs)
    validate_output_directory(path.parent, [path.name])
    if path.exists() and is_result_file(path):
        raise InputError("The output would overwrite part of a result. Choose another output path.", path)


@contextmanager
def atomic_output_directory(
    directory: str | Path, stale_patterns: Iterable[str] = (), *, keep_previous: bool = False
) -> Iterator[Path]:
    """Yield an empty staging directory, and move all of its files into `directory` if the block succeeds, or none.

    The checksums of the files are added to the record among them (`run.json`, for example).

    Parameters
    ----------
    directory : path
    stale_patterns : iterable of str
        Glob patterns of files that describe the previous result. Those that CrossTrack wrote are deleted.
    keep_previous : bool
        Move the previous result into `earlier-N` instead of deleting it. An earlier live result is always kept,
        because it cannot be recomputed.
    """
    directory = Path(directory)
    is_continuation = _is_lock_owner(directory)
    with lock_output_directory(directory), _create_staging_directory(directory) as staging_directory:
        yield staging_directory
        new_names = {path.name for path in staging_directory.iterdir()}
        replaced_paths = _select_replaced_files(directory, new_names, stale_patterns, ())
        for record_name in new_names & RECORD_KEYS.keys():
            listed_paths = {directory / Path(name).name for name in list_outputs(directory / record_name)}
            remaining_paths = set(filter(is_own_file, listed_paths - replaced_paths))
            keep_previous |= read_record(directory / record_name).get("command") == "live" and not is_continuation
            if keep_previous:
                replaced_paths |= remaining_paths
            # The files of another command's result remain, and must remain replaceable.
            output_paths = [*(remaining_paths - replaced_paths), *staging_directory.iterdir()]
            _record_outputs(staging_directory / record_name, output_paths)
        _commit_files(staging_directory, directory, replaced_paths, keep_previous)


@contextmanager
def atomic_output_file(path: str | Path) -> Iterator[Path]:
    """Yield a staging path, which replaces `path` if the block succeeds."""
    path = Path(path)
    validate_output_file(path)
    with _create_directory(path.parent), _create_staging_directory(path.parent) as staging_directory:
        yield staging_directory / path.name
        validate_output_directory(path.parent, [path.name])
        (staging_directory / path.name).replace(path)
    register_own_file(path)


@contextmanager
def lock_output_directory(directory: str | Path) -> Iterator[None]:
    """Reject results of other threads and processes in `directory` for the duration of the block.

    The lock is reentrant, and the operating system releases it if the process is killed.
    """
    directory = Path(directory)
    if _is_lock_owner(directory):
        yield
        return
    _validate_directory(directory)
    with _create_directory(directory), _lock_file(directory / LOCK_FILE) as is_acquired:
        if not is_acquired:
            raise _create_busy_error(directory)
        key = directory.resolve()
        _lock_owners[key] = threading.get_ident()
        try:
            yield
        finally:
            del _lock_owners[key]


def get_archive_directory(directory: Path) -> Path:
    """Return the first unused `earlier-N` in `directory`, into which a kept result is moved."""
    candidates = (directory / f"earlier-{number}" for number in itertools.count(1))
    return next(path for path in candidates if not os.path.lexists(path))


def archive_edited_files(record_path: Path, inputs: InputPaths = ()) -> None:
    """Move the files of a record's result that were edited since, except for `inputs`, into `earlier-N`."""
    directory = record_path.parent
    archive_directory = get_archive_directory(directory)
    input_paths = {Path(path).resolve() for path in inputs if path is not None}
    for name in list_outputs(record_path):
        path = directory / Path(name).name
        if path.is_file() and not is_own_file(path) and path.resolve() not in input_paths:
            archive_directory.mkdir(exist_ok=True)
            path.rename(archive_directory / path.name)


def _validate_directory(directory: Path) -> None:
    existing = next(path for path in (directory, *directory.absolute().parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise InputError("The output path is a file; expected a directory.", existing)
    if not os.access(existing, os.W_OK):
        raise InputError("The output directory is not writable.", existing)


def _select_replaced_files(
    directory: Path, file_names: Iterable[str], stale_patterns: Iterable[str], inputs: InputPaths
) -> set[Path]:
    """Return the existing files that a result replaces or deletes. Raise `InputError` if one must be kept."""
    overwritten_paths = {directory / name for name in file_names if os.path.lexists(directory / name)}
    stale_paths = {path for pattern in stale_patterns for path in directory.glob(pattern)} - overwritten_paths
    replaced_paths = overwritten_paths | set(filter(is_own_file, stale_paths))
    _reject_inputs(sorted(replaced_paths), inputs)
    for path in sorted(replaced_paths):
        try:
            if path in overwritten_paths and not is_own_file(path):
                raise InputError(
                    "The result would overwrite this path, which CrossTrack did not write or which has been edited "
                    "since. Move it, or choose another output path.",
                    path,
                )
            path.open("r+b").close()
        except PermissionError as error:
            raise _create_locked_error(path) from error
    return replaced_paths


def _reject_inputs(replaced_paths: Iterable[Path], inputs: InputPaths) -> None:
    """A file directly inside an input directory counts as an input."""
    input_paths = [Path(path) for path in inputs if path is not None and Path(path).exists()]
    for path in filter(Path.is_file, replaced_paths):
        if any(path.samefile(input_path) or path.parent.samefile(input_path) for input_path in input_paths):
            raise InputError("The result would overwrite or delete this input. Choose another output path.", path)


def _record_outputs(record_path: Path, paths: Iterable[Path]) -> None:
    unlisted_names = (record_path.name, METRICS)  # `evaluate` replaces the metrics without updating the record.
    checksums = {path.name: compute_file_checksum(path) for path in paths if path.name not in unlisted_names}
    write_json(record_path, read_json(record_path) | {"outputs": dict(sorted(checksums.items()))})


def _commit_files(
    staging_directory: Path, directory: Path, replaced_paths: Collection[Path], keep_previous: bool
) -> None:
    """Move the previous files out and the staged files in. Undo every move if one fails."""
    backup_directory = get_archive_directory(directory)
    # A record leaves last and arrives first: even after a kill, every file is beside the record of its own run.
    outgoing_paths = sorted(replaced_paths, key=lambda path: (path.name in RECORD_KEYS, path.name))
    incoming_paths = sorted(staging_directory.iterdir(), key=lambda path: (path.name not in RECORD_KEYS, path.name))
    moves = [(path, backup_directory / path.name) for path in outgoing_paths]
    moves += [(path, directory / path.name) for path in incoming_paths]
    with _create_directory(backup_directory), ExitStack() as rollback:
        for source, target in moves:
            rollback.callback(_undo_move, source, target)
            try:
                source.replace(target)
            except PermissionError as error:
                raise _create_locked_error(directory / source.name) from error
        rollback.pop_all()
        if not keep_previous:
            shutil.rmtree(backup_directory, ignore_errors=True)


def _undo_move(source: Path, target: Path) -> None:
    if not os.path.lexists(source):
        target.replace(source)


@contextmanager
def _create_directory(directory: Path) -> Iterator[None]:
    """Create a directory and its parents, and remove those that are still empty after the block."""
    created_paths = [path for path in (directory, *directory.parents) if not path.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for path in created_paths:
                path.rmdir()


@contextmanager
def _create_staging_directory(directory: Path) -> Iterator[Path]:
    """Yield a new temporary directory in `directory`, after deleting those that killed runs left there."""
    for path in directory.glob(f"{_STAGING_PREFIX}*/"):
        with suppress(OSError), _lock_file(Path(f"{path}.lock")) as is_abandoned:
            if is_abandoned:
                shutil.rmtree(path)
    path = directory / f"{_STAGING_PREFIX}{secrets.token_hex(4)}"
    with _lock_file(Path(f"{path}.lock")):
        path.mkdir()  # Unlike `tempfile.mkdtemp`, this inherits the parent's permissions on Windows.
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)


@contextmanager
def _lock_file(path: Path) -> Iterator[bool]:
    """Try to lock a file without blocking, and yield whether that succeeded. The file is deleted on release."""
    with path.open("ab") as file:
        is_acquired = _try_lock(file.fileno())
        try:
            yield is_acquired
        finally:
            if is_acquired:
                if sys.platform == "win32":
                    file.close()  # Windows cannot delete an open file.
                with suppress(OSError):
                    path.unlink()


def _try_lock(file_descriptor: int) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file_descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:
        return True  # Some network file systems do not support locks.
    return os.fstat(file_descriptor).st_nlink > 0  # Its previous owner may have deleted it since it was opened.


def _is_locked(path: Path) -> bool:
    with suppress(FileNotFoundError), path.open("r+b") as file:
        return not _try_lock(file.fileno())
    return False


def _is_lock_owner(directory: Path) -> bool:
    return _lock_owners.get(directory.resolve()) == threading.get_ident()


def _create_busy_error(directory: Path) -> InputError:
    return InputError(
        "The directory is in use by a live session or another CrossTrack run. Stop it, or choose another directory.",
        directory,
    )


def _create_locked_error(path: Path) -> InputError:
    return InputError(
        "The file is read-only or open in another program. Close it and run again; no file was changed.", path
    )

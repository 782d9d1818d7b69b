"""Detect a pip-installed `crosstrack` that shadows the copy in the extension."""

import logging
from importlib.util import find_spec
from pathlib import Path


def validateCoreImport() -> None:
    """Raise ImportError if `import crosstrack` would load source code other than the extension's."""
    bundledPath = Path(__file__).resolve().parents[1] / "crosstrack"
    spec = find_spec("crosstrack")
    importedPath = Path(spec.origin).resolve().parent if spec and spec.origin else bundledPath
    if importedPath == bundledPath:
        return
    message = (
        f"The copy of crosstrack in {importedPath} shadows the one in the extension. "
        "Remove it with slicer.util.pip_uninstall('crosstrack'), and restart Slicer."
    )
    if _readSources(importedPath) != _readSources(bundledPath):
        raise ImportError(message)
    logging.warning(message)  # harmless until either copy is updated


def _readSources(package: Path) -> dict[Path, bytes]:
    return {path.relative_to(package): path.read_bytes() for path in package.rglob("*.py")}

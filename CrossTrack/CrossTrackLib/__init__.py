"""The Slicer side of CrossTrack. Only `ui` imports Qt; everything else requires only MRML."""

from typing import Any

from .CoreImportCheck import validateCoreImport

__all__ = ["CrossTrackLogic"]


def __getattr__(name: str) -> Any:
    # Imported lazily, because Slicer loads this package at every startup.
    if name != "CrossTrackLogic":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    validateCoreImport()
    from .Logic import CrossTrackLogic

    return CrossTrackLogic

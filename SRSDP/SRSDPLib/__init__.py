"""The Slicer side of SRSDP. It depends on `CrossTrackLib` and the core, which the CrossTrack module provides."""

from CrossTrackLib.CoreImportCheck import validateCoreImport

validateCoreImport()

from .Logic import SRSDPLogic  # noqa: E402

__all__ = ["SRSDPLogic"]

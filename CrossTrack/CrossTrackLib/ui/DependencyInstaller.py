"""Offer to install a Python package that Slicer does not bundle, when its import has failed."""

import logging
from importlib import invalidate_caches
from importlib.metadata import version
from importlib.util import find_spec
from subprocess import CalledProcessError

import slicer

_PACKAGES_BY_MODULE = {
    "cv2": "opencv-python-headless",
    "jinja2": "jinja2",
    "maxflow": "PyMaxflow",
    "nibabel": "nibabel",
    "nrrd": "pynrrd",
}
_LICENSE_NOTES = {"maxflow": " (GPL license)"}
_BUNDLED_PACKAGES = ("numpy", "scipy", "pillow")


def findMissingModule(error: BaseException | None) -> str | None:
    """Return the installable module whose absence caused `error`, or None."""
    while error is not None and not isinstance(error, ModuleNotFoundError):
        error = error.__cause__
    moduleName = (error.name or "").partition(".")[0] if error else ""
    return moduleName if moduleName in _PACKAGES_BY_MODULE and find_spec(moduleName) is None else None


def installModule(moduleName: str) -> str | None:
    """Install a module's package if the user consents. Return None on success, and otherwise a status message."""
    package = _PACKAGES_BY_MODULE[moduleName]
    note = _LICENSE_NOTES.get(moduleName, "")
    if not slicer.util.confirmOkCancelDisplay(f"This requires {package}{note}, which Slicer omits. Install it now?"):
        return f"{package} is not installed."
    # Users have no compiler, and pip must select releases that suit Slicer's libraries instead of replacing them.
    pins = [f"{name}=={version(name)}" for name in _BUNDLED_PACKAGES]
    try:
        slicer.util.pip_install(" ".join(["--only-binary=:all:", package, *pins]))
    except CalledProcessError as error:  # Slicer 5.12 has shown its own dialog with pip's output
        logging.error("Installing %s failed: %s", package, error)
    invalidate_caches()
    return None if find_spec(moduleName) else f"Installing {package} failed; see the error log."

"""Render the icons from `Resources/Artwork`: `PYTHONPATH=Testing .venv-slicer-5.12/bin/python -m support.icons`."""

from PyQt5 import QtCore, QtGui, QtSvg

from .shared_data import ROOT


def render_icons():
    for name, extra_directories in (("CrossTrack", [ROOT]), ("SRSDP", [])):
        image = QtGui.QImage(128, 128, QtGui.QImage.Format_ARGB32)
        image.fill(QtCore.Qt.transparent)
        with QtGui.QPainter(image) as painter:
            QtSvg.QSvgRenderer(str(ROOT / "Resources" / "Artwork" / f"{name}.svg")).render(painter)
        for directory in (ROOT / name / "Resources" / "Icons", *extra_directories):
            image.save(str(directory / f"{name}.png"))


if __name__ == "__main__":
    application = QtGui.QGuiApplication(["icons", "-platform", "offscreen"])
    render_icons()

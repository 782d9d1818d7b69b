"""Table nodes as named columns, and their charts."""

import json
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from crosstrack.errors import InputError

from .Display import Color
from .NodeGroup import NodeGroup

# Slicer saves a table with six significant digits, too few for long recordings and wall-clock times.
_EXACT_TIMES_ATTRIBUTE = "CrossTrack.Times"
_LEGEND_MARGIN = 0.22
"""Relative to the range of the X values."""


class Curve(NamedTuple):
    """The legend text, the (n,) values and the style of a series. `lineStyle` is a suffix of Slicer's `LineStyle*`.

    With the style "None", crosses are drawn instead of a line.
    """

    name: str
    values: np.ndarray
    color: Color
    lineStyle: str = "Solid"
    widthPx: float = 2.0


def writeColumns(node: slicer.vtkMRMLTableNode, columns: Mapping[str, np.ndarray]) -> None:
    """Replace a table's contents with (n,) arrays of numbers or text."""
    table = vtk.vtkTable()
    for name, values in columns.items():
        column = _createColumn(np.asarray(values))
        column.SetName(name)
        table.AddColumn(column)
    with slicer.util.NodeModify(node):
        node.SetAndObserveTable(table)
        node.SetUseColumnTitleAsColumnHeader(True)
        if "time_s" in columns:
            node.SetAttribute(_EXACT_TIMES_ATTRIBUTE, json.dumps(np.asarray(columns["time_s"]).tolist()))


def hasColumn(node: slicer.vtkMRMLTableNode, name: str) -> bool:
    return node.GetTable().GetColumnByName(name) is not None


def readTextColumn(node: slicer.vtkMRMLTableNode, name: str) -> list[str]:
    column = node.GetTable().GetColumnByName(name)
    return list(map(column.GetValue, range(column.GetNumberOfValues())))


def readColumn(node: slicer.vtkMRMLTableNode, name: str) -> np.ndarray:
    """Return a column as (n,) floats. Text, as which Slicer loads a CSV file, is converted."""
    column = node.GetTable().GetColumnByName(name)
    if column is None:
        raise InputError(f"The table '{node.GetName()}' has no column '{name}'.")
    if column.IsNumeric():
        values = vtk_to_numpy(column).astype(float)
    else:
        try:
            values = np.array([text or "nan" for text in readTextColumn(node, name)], dtype=float)
        except ValueError as error:
            raise InputError(f"Expected numbers in the column '{name}' of '{node.GetName()}': {error}.") from error
    if name != "time_s":
        return values
    exactTimes = np.array(json.loads(node.GetAttribute(_EXACT_TIMES_ATTRIBUTE) or "[]"), dtype=float)
    isUnedited = exactTimes.shape == values.shape and np.allclose(exactTimes, values, rtol=1e-5, equal_nan=True)
    return exactTimes if isUnedited else values


def addChart(group: NodeGroup, title: str, xTitle: str, yTitle: str) -> None:
    """Add a chart, its data table, and a vertical cursor for `moveCursor`."""
    chart = group.add("chart", "vtkMRMLPlotChartNode", title)
    chart.SetTitleVisibility(False)
    chart.SetXAxisTitle(xTitle)
    chart.SetYAxisTitle(yTitle)
    chart.SetLegendFontSize(11)
    chart.SetAxisTitleFontSize(12)
    group.add("plotted", "vtkMRMLTableNode", f"{title} data").SetLocked(True)
    writeColumns(group.add("cursor", "vtkMRMLTableNode", f"{title} cursor"), {"x": np.zeros(0), "now": np.zeros(0)})
    cursor = addSeries(group, "now", "current frame", (0.0, 0.0, 0.0), tableRole="cursor")
    cursor.SetLineWidth(1)
    chart.AddAndObservePlotSeriesNodeID(cursor.GetID())


def addSeries(
    group: NodeGroup, column: str, name: str, color: Color, *, tableRole: str = "plotted"
) -> slicer.vtkMRMLPlotSeriesNode:
    """Add a series of `column` against the column "x". `writeChartData` adds it to the chart."""
    series = group.add(f"series.{column}", "vtkMRMLPlotSeriesNode", name)
    series.SetName(name)  # the legend shows this name, so it gets no uniqueness suffix
    series.SetAndObserveTableNodeID(group[tableRole].GetID())
    series.SetXColumnName("x")
    series.SetYColumnName(column)
    series.SetPlotType(series.PlotTypeScatter)
    series.SetColor(*color)
    series.SetMarkerStyle(series.MarkerStyleNone)
    return series


def writeCurves(group: NodeGroup, xValues: np.ndarray, curves: Mapping[str, Curve]) -> None:
    """Replace the chart's series with `curves`, by column name, over (n,) `xValues`."""
    roles = [role for role in group.nodes if role.startswith("series.") and role != "series.now"]
    if roles != [f"series.{column}" for column in curves]:  # the legend lists the series in the order of their creation
        group.discard(*roles)
    for column, curve in curves.items():
        role = f"series.{column}"
        series = group[role] if group.has(role) else addSeries(group, column, curve.name, curve.color)
        with slicer.util.NodeModify(series):
            series.SetName(curve.name)
            series.SetColor(*curve.color)
            series.SetLineWidth(curve.widthPx)
            series.SetLineStyle(getattr(series, f"LineStyle{curve.lineStyle}"))
            series.SetMarkerStyle(series.MarkerStyleCross if curve.lineStyle == "None" else series.MarkerStyleNone)
    writeChartData(group, {"x": xValues, **{column: curve.values for column, curve in curves.items()}})


def writeChartData(group: NodeGroup, columns: Mapping[str, np.ndarray]) -> None:
    """Replace the chart's data, and show only the series that have a finite value.

    In Slicer, a single series that is all NaN makes the Y range NaN and the whole chart empty.
    """
    chart = group["chart"]
    writeColumns(group["plotted"], columns)
    for column, values in columns.items():
        if group.has(f"series.{column}"):
            seriesId = group[f"series.{column}"].GetID()
            hasData = np.isfinite(values).any()
            if hasData and not chart.HasPlotSeriesNodeID(seriesId):
                chart.AddAndObservePlotSeriesNodeID(seriesId)
            elif not hasData and chart.HasPlotSeriesNodeID(seriesId):
                chart.RemovePlotSeriesNodeID(seriesId)


def moveCursor(group: NodeGroup, rowIndex: int) -> None:
    """Move the chart's vertical cursor to a row of its data."""
    table = group["plotted"].GetTable()
    if 0 <= rowIndex < table.GetNumberOfRows():
        xColumn, *yColumns = map(table.GetColumn, range(table.GetNumberOfColumns()))
        ranges = np.array([column.GetRange() for column in yColumns])  # VTK caches these, and ignores NaN
        yRange = np.array([ranges[:, 0].min(), ranges[:, 1].max()])
        if yRange[0] <= yRange[1]:  # inverted if all values are NaN
            # The point after the gap is not drawn. It extends the axis, so that the legend covers no data.
            cursorX, (firstX, lastX) = xColumn.GetValue(rowIndex), xColumn.GetRange()
            xValues = np.array([cursorX, cursorX, cursorX, lastX + _LEGEND_MARGIN * (lastX - firstX)])
            writeColumns(group["cursor"], {"x": xValues, "now": np.array([*yRange, np.nan, yRange[0]])})


def _createColumn(values: np.ndarray) -> vtk.vtkAbstractArray:
    if values.dtype.kind in "biuf":
        return numpy_to_vtk(values.astype(float if values.dtype.kind == "f" else np.int32), deep=True)
    column = vtk.vtkStringArray()
    for text in values:
        column.InsertNextValue(str(text))
    return column

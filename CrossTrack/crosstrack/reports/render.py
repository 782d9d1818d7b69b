"""Template rendering with HTML escaping of every value, and the files of a page."""

import base64
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from .. import __version__
from ..errors import InputError
from ..io.atomic import atomic_output_directory, atomic_output_file, validate_output_directory, validate_output_file
from ..io.results.ownership import compute_page_checksum, register_own_file
from ..qa.formatting import format_quantity
from .charts import SERIES_COLORS, Chart
from .signature import SignatureBlock

MAX_EMBEDDED_ROWS = 10_000
"""The data of a longer chart are not embedded, which bounds the size of a page."""
_CHART_PATTERNS = ("chart-*.svg", "chart-*.csv")


@dataclass(frozen=True)
class Page:
    """A self-contained HTML page, and its charts by file name without the suffix."""

    html: str
    charts: Mapping[str, Chart]

    def write(self, path: Path, charts_directory: str | Path | None = None) -> None:
        """Write the page atomically, and its charts as in `write_charts`."""
        with atomic_output_file(path) as staging_path:
            self.write_html(staging_path)
            self.write_charts(charts_directory)

    def write_html(self, staging_path: Path) -> None:
        """Write the page into the staging directory of a result."""
        staging_path.write_text(self.html, encoding="utf-8", errors="replace")

    def write_charts(self, directory: str | Path | None) -> None:
        """Write each chart's SVG and CSV file atomically, replacing those of an earlier page. None writes nothing."""
        if directory is None:
            return
        with atomic_output_directory(directory, _CHART_PATTERNS) as staging_directory:
            for name, chart in self.charts.items():
                (staging_directory / f"{name}.svg").write_bytes(_encode_svg(chart))
                (staging_directory / f"{name}.csv").write_bytes(chart.encode_csv())
            file_names = [path.name for path in staging_directory.iterdir()]
        for file_name in file_names:
            register_own_file(Path(directory, file_name))


def validate_page_paths(path: Path, charts_directory: str | Path | None = None, inputs: Iterable[Path] = ()) -> None:
    """Raise `InputError` if `Page.write` cannot use these paths, or would replace one of `inputs`."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError("The name of a report must end in .html.", path)
    inputs = list(inputs)
    validate_output_file(path, inputs)
    validate_charts_directory(charts_directory, inputs)


def validate_charts_directory(directory: str | Path | None, inputs: Iterable[Path] = ()) -> None:
    """Raise `InputError` if `Page.write_charts` cannot use `directory`, or would replace one of `inputs`."""
    if directory is not None:
        validate_output_directory(directory, (), _CHART_PATTERNS, inputs)


def render_page(template: str, title: str, signature: SignatureBlock | None = None, **values: Any) -> Page:
    """Render a template that extends `base.html`, with the checksum by which a later edit is detected.

    The template draws a `Chart` with `render_chart(chart, legend=True)`.
    """
    charts: dict[str, Chart] = {}

    def render_chart(chart: Chart, legend: bool = True) -> Markup:
        stem = "-".join(["chart", *re.findall("[a-z0-9]+", (chart.title or chart.y_label).lower()[:60])])
        name = f"{stem}-{len(charts) + 1}" if stem in charts else stem
        charts[name] = chart
        downloads = {"svg": _build_data_url("image/svg+xml", _encode_svg(chart))}
        if chart.row_count <= MAX_EMBEDDED_ROWS:
            downloads["csv"] = _build_data_url("text/csv", chart.encode_csv())
        return _get_chart_macros().render_figure(chart, legend, name, downloads)

    values |= {"title": title, "version": __version__, "signature": signature or SignatureBlock()}
    html = _get_environment().get_template(template).render(render_chart=render_chart, **values)
    checksum = compute_page_checksum(html.encode(errors="replace"))
    return Page(html.replace('name="sha256" content=""', f'name="sha256" content="{checksum}"', 1), charts)


def _encode_svg(chart: Chart) -> bytes:
    return str(_get_chart_macros().render_svg_file(chart)).encode(errors="replace")


def _build_data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _escape_css_string(text: str) -> str:
    return "".join(f"\\{ord(character):06x}" for character in text)


def _get_chart_macros() -> Any:
    return _get_environment().get_template("chart.html").module


@cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"quantity": format_quantity, "css_string": _escape_css_string}
    environment.globals["series_colors"] = SERIES_COLORS
    return environment

"""One HTML page that needs no network, made of sections. Whatever is not `Markup` is escaped."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from atpg.report.numbers import Share as Share
from atpg.report.numbers import cell_text, shortened
from atpg.report.numbers import percent as percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TEMPLATES = Environment(
    loader=PackageLoader("atpg", "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class Section:
    """A heading with its HTML, which may hold its own <style> and <script>."""

    title: str
    body: Markup


def page(
    *,
    title: str,
    verdict: str,
    sections: Iterable[Section],
    figures: Mapping[str, str] | None = None,
    warnings: Sequence[str] = (),
    record: Mapping[str, str] | None = None,
) -> str:
    """The whole page. It opens with the verdict, the headline `figures` and any warnings.

    record: what it takes to repeat the run, by name. It closes the page.
    """
    context = {"title": title, "verdict": verdict, "sections": list(sections), "warnings": warnings}
    extras = {"figures": figures or {}, "record": record or {}, "version": version("dnn-atpg")}
    return str(render("report/templates/page.html", context | extras))


def render(template: str, context: Mapping[str, Any]) -> Markup:
    """Fill a Jinja template, named by its path inside the atpg package."""
    return Markup(_TEMPLATES.get_template(template).render(context))


def section(title: str, *parts: Markup | str) -> Section:
    """A section of HTML parts. Plain text becomes a paragraph, and empty text is left out."""
    blocks = (
        part if isinstance(part, Markup) else Markup("<p>{}</p>").format(part) for part in parts if part
    )
    return Section(title, Markup("\n").join(blocks))


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]], *, text_columns: int = 1) -> Markup:
    """A table. The first `text_columns` are set left, and the rest are figures."""
    cells = [
        [cell if isinstance(cell, Share | Markup) else _text_cell(cell_text(cell)) for cell in row]
        for row in rows
    ]
    context = {"headings": headings, "rows": cells, "text_columns": text_columns}
    return render("report/templates/table.html", context)


def plot(figure: "Figure", description: str) -> Markup:
    """A matplotlib figure as an inline picture. Equal figures give equal bytes."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=160, metadata={"Software": None})
    width = round(figure.get_figwidth() * 100)
    image = Markup('<img class="plot" width="{}" alt="{}" src="{}">')
    return image.format(width, description, png_address(buffer.getvalue()))


def png_address(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _text_cell(text: str) -> str:
    short = shortened(text)
    return text if short == text else Markup('<abbr title="{}">{}</abbr>').format(text, short)

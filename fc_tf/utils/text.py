"""Counts, lists, names, tables and pages, as messages and reports show them."""

import functools
import os
import re
from collections.abc import Container, Iterable, Sequence
from pathlib import Path
from typing import Any

from fc_tf.utils.errors import KEYWORD


def counted(count: int, noun: str = "image") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """With the bytes of a name that is not UTF-8 written out, as in `caf\\xe9`."""
    try:
        return os.fsencode(text).decode(errors="backslashreplace")
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace").decode()


def first_line(cause: object) -> str:
    """Of a library's error, whose message may run on for a page."""
    return str(cause).strip().partition("\n")[0][:200]


def without_paths(text: str, folders: Iterable[str]) -> str:
    """Paths in it start from one of `folders`; any other absolute path keeps only its name."""
    for folder in (printable(one) for one in folders if one != os.sep):
        text = text.replace(folder + os.sep, "").replace(folder, os.path.basename(folder))
    return re.sub(r"""(?<![^\s'"`(=])/(?:[^\s/]+/)+""", "", text)


def some(names: Iterable[str], most: int = 5) -> str:
    """A list short enough for a message."""
    listed = list(names)
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more


def table(
    rows: Iterable[Sequence[object]],
    headers: Sequence[str] = (),
    style: str = "plain",
    flush_right: Container[int] = (),
) -> str:
    """In one of tabulate's styles. Cells are shown as given, so `007` stays `007`."""
    from tabulate import tabulate

    sides = ["right" if column in flush_right else "left" for column in range(len(headers))]
    as_given: dict[str, Any] = {"disable_numparse": True, "preserve_whitespace": True}
    text = tabulate(rows, headers, style, colalign=sides if flush_right else None, **as_given)
    return "\n".join(line.rstrip() for line in text.splitlines())


def render_page(template: Path, **values: Any) -> str:
    """HTML in which every value stays text. The template extends `page.html.j2`."""
    page: str = _templates(template.parent).get_template(template.name).render(**values)
    return page.encode(errors="backslashreplace").decode()  # A file's name may not be Unicode.


@functools.cache
def _templates(folder: Path) -> Any:
    """It keeps what it has compiled, which takes far longer than rendering."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = "{:.0%}".format
    environment.filters["keywords_as_code"] = _keywords_as_code
    return environment


def _keywords_as_code(message: object) -> str:
    from markupsafe import Markup, escape

    return Markup(KEYWORD.sub(r"<code>\1\2</code>", str(escape(message))))

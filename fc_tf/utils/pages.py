"""HTML pages from templates. Whatever is put into one stays text."""

from pathlib import Path
from typing import Any

import jinja2


def render(template: Path, **values: Any) -> str:
    """A template may extend `page.html.j2`, which has the style that all pages share."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = "{:.0%}".format
    page = environment.get_template(template.name).render(**values)
    return page.encode(errors="backslashreplace").decode()  # A file's name may not be Unicode.

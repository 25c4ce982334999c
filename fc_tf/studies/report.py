"""A study's report, in five formats. Imports no TensorFlow."""

import base64
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import jinja2

from fc_tf.studies import formats, tables
from fc_tf.studies.plots import Picture, draw_all
from fc_tf.studies.results import Finished, Results
from fc_tf.studies.summary import Summary
from fc_tf.utils.atomic import replacing, watching_disk
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import write_json, write_text
from fc_tf.utils.sheets import write_sheet

_SCORES_HEADER = "method", "targets", "domain", "seed", "trial", "select_by", "metric", "value"
_OURS = {
    "report.json": r'\{\s*"format": \d+,\s*"name": .*"baseline": ',
    "report.md": r"# Study: [^\n]*\s+\d+ methods?, .*Accuracies are in percent",
    "report.tex": r"% Needs \\usepackage\{booktabs\}\..*\\caption\{Verdict on ",
    "report.csv": ",".join(_SCORES_HEADER),
    "report.html": r'<!doctype html>.*<h1>Study: .*<p class="headline">',
}
"""How each report begins, in every release. A file that begins otherwise is the user's."""


def write_report(results: Results, summary: Summary) -> None:
    runs, folder = results.chosen(), results.folder
    _check_ours(folder)
    pictures = draw_all(summary, runs) + _analyses(folder / "analyses")
    _check_ours(folder)
    with watching_disk("free some space, and run report again"):
        write_json(folder / "report.json", summary)
        write_text(folder / "report.md", _markdown(summary))
        write_text(folder / "report.tex", _latex(summary))
        with replacing(folder / "report.csv") as scratch:
            write_sheet(scratch, _SCORES_HEADER, _scores(summary, runs))
        write_text(folder / "report.html", _html(summary, pictures))


def _check_ours(folder: Path) -> None:
    for name, beginning in _OURS.items():
        path = folder / name
        text = path.read_text("utf-8", errors="replace") if path.exists() else ""
        if text and not re.match(beginning, text, re.DOTALL):
            raise UserError(f"{path} is not a report that fc_tf wrote; move it, and run again")


def _analyses(folder: Path) -> list[Picture]:
    return [
        Picture(path.stem.replace("_", " ").capitalize(), "", path.read_bytes())
        for path in sorted(folder.glob("[!.]*.png"))
    ]


def _markdown(summary: Summary) -> str:
    sentences = [tables.scope(summary), tables.headline(summary), *tables.notes(summary)]
    blocks = [
        f"# Study: {formats.markdown_text(summary['name'])}",
        *map(formats.markdown_text, sentences),
        formats.markdown_table(tables.verdict_table(summary)),
        formats.markdown_text(tables.friedman_sentence(summary)),
        *map(formats.markdown_table, tables.class_tables(summary)),
        *map(formats.markdown_table, tables.metric_tables(summary) + tables.detail_tables(summary)),
        f"Next: {formats.markdown_text(summary['next_step']['text'])}",
        textwrap.indent(summary["next_step"]["command"], "    "),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _latex(summary: Summary) -> str:
    shown = [tables.verdict_table(summary), *tables.metric_tables(summary)]
    return "\n\n".join([r"% Needs \usepackage{booktabs}.", *map(formats.latex_table, shown)]) + "\n"


def _scores(summary: Summary, runs: list[Finished]) -> Iterator[tuple[object, ...]]:
    for run in runs:
        variant, group, seed, trial, _ = run.key
        for metric, by_domain in run.scores().items():
            for domain, value in by_domain.items():
                yield variant, group, domain, seed, trial, summary["select_by"], metric, str(value)


def _html(summary: Summary, pictures: list[Picture]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    rows = [row for _, row in tables.by_merit(summary)]
    reach = [abs(end) for row in rows for end in row["interval"] or [row["difference"] or 0]]
    return environment.get_template("report.html.j2").render(
        name=summary["name"],
        headline=tables.headline(summary),
        scope=tables.scope(summary),
        notes=tables.notes(summary),
        verdict=tables.verdict_table(summary),
        comparisons=rows,
        reach=max(*reach, 1e-4),
        metrics=tables.metric_tables(summary),
        classes=tables.class_tables(summary),
        next_step=summary["next_step"],
        details=tables.detail_tables(summary),
        pictures=pictures,
    )

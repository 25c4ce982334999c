"""A study's report, in five formats. Users' names stay text in each. Imports no TensorFlow."""

import html
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

from fc_tf.studies import tables
from fc_tf.studies.plots import Picture, draw_all
from fc_tf.studies.results import Finished, Results
from fc_tf.studies.summary import Summary
from fc_tf.studies.tables import Table
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import replacing, watching_disk, write_json, write_text
from fc_tf.utils.sheets import write_sheet
from fc_tf.utils.text import render_page

_SCORES_HEADER = "method", "targets", "domain", "seed", "trial", "select_by", "metric", "value"
_OURS = {
    "report.json": r'\{\s*"format": \d+,\s*"name": .*"baseline": ',
    "report.md": r"# Study: [^\n]*\s+\d+ methods?, .*Accuracies are in percent",
    "report.tex": r"% Needs \\usepackage\{booktabs\}\..*\\caption\{Verdict on ",
    "report.csv": ",".join(_SCORES_HEADER),
    "report.html": r'<!doctype html>.*<h1>Study: .*<p class="headline">',
}
"""How each report begins, in every release. A file that begins otherwise is the user's."""
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # In braces, these cannot be read as options of the \\ that ended the row above.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)
# An underscore between letters or digits starts no emphasis.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")


def write_report(results: Results, summary: Summary) -> None:
    """The command line has put in `summary` the `command` of its next step."""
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
        f"# Study: {_markdown_text(summary['name'])}",
        *map(_markdown_text, sentences),
        markdown_table(tables.verdict_table(summary)),
        _markdown_text(tables.friedman_sentence(summary)),
        *map(markdown_table, tables.class_tables(summary)),
        *map(markdown_table, tables.metric_tables(summary) + tables.detail_tables(summary)),
        f"Next: {_markdown_text(summary['next_step']['text'])}",
        textwrap.indent(summary["next_step"]["command"], "    "),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def markdown_table(table: Table) -> str:
    return f"## {_markdown_text(table.title)}\n\n{table.laid_out('pipe', _markdown_text)}"


def _markdown_text(text: str) -> str:
    return html.escape(_MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(text.split())), quote=False)


def _latex(summary: Summary) -> str:
    shown = [tables.verdict_table(summary), *tables.metric_tables(summary)]
    return "\n\n".join([r"% Needs \usepackage{booktabs}.", *map(_latex_table, shown)]) + "\n"


def _latex_table(table: Table) -> str:
    body = table.laid_out("latex_raw", _latex_text)
    for rule in (r"\toprule", r"\midrule", r"\bottomrule"):
        body = body.replace(r"\hline", rule, 1)
    caption = rf"\caption{{{_latex_text(table.title)}}}"
    return "\n".join([r"\begin{table}\centering\small", caption, body, r"\end{table}"])


def _latex_text(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX)


def _scores(summary: Summary, runs: list[Finished]) -> Iterator[tuple[object, ...]]:
    for run in runs:
        variant, group, seed, trial, _ = run.key
        for metric, by_domain in run.scores().items():
            for domain, value in by_domain.items():
                yield variant, group, domain, seed, trial, summary["select_by"], metric, str(value)


def _html(summary: Summary, pictures: list[Picture]) -> str:
    rows = [row for _, row in tables.by_merit(summary)]
    reach = [abs(end) for row in rows for end in row["interval"] or [row["difference"] or 0]]
    return render_page(
        Path(__file__).with_name("report.html.j2"),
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

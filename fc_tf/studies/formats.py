"""Tables for the terminal, Markdown, LaTeX and CSV. Users' names stay text in each."""

import csv
import html
import io
import re
from collections.abc import Iterable, Sequence

from fc_tf.studies.summary import Summary
from fc_tf.studies.tables import Table, headline, notes, verdict_table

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


def terminal_verdict(summary: Summary) -> str:
    table = verdict_table(summary)
    rows = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = ["<" if i in table.text_columns else ">" for i in range(len(widths))]
    pattern = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    lines = [pattern.format(*row).rstrip() for row in rows]
    return "\n".join([table.title, *lines, headline(summary), *notes(summary)])


def markdown_text(text: str) -> str:
    return html.escape(_MARKDOWN_SYNTAX.sub(r"\\\g<0>", _one_line(text)), quote=False)


def markdown_table(table: Table) -> str:
    header, *rows = ([*map(markdown_text, row)] for row in (table.header, *table.rows))
    rule = ["---" if i in table.text_columns else "--:" for i in range(len(header))]
    lines = (f"| {' | '.join(row)} |" for row in (header, rule, *rows))
    return "\n".join([f"## {markdown_text(table.title)}", "", *lines])


def latex_table(table: Table) -> str:
    header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in (table.header, *table.rows))
    sides = "".join("l" if i in table.text_columns else "r" for i in range(len(table.header)))
    return "\n".join(
        [
            r"\begin{table}\centering\small",
            rf"\caption{{{_latex(table.title)}}}",
            rf"\begin{{tabular}}{{{sides}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
        ]
    )


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_no_formula, row) for row in rows)
    return text.getvalue()


def _latex(text: str) -> str:
    return _one_line(text).translate(_LATEX)


def _no_formula(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def _one_line(text: str) -> str:
    return " ".join(text.split())

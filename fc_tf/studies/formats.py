"""Tables for the terminal, Markdown and LaTeX. Users' names stay text in each."""

import html
import re
from collections.abc import Callable

from tabulate import tabulate

from fc_tf.studies.summary import Summary
from fc_tf.studies.tables import Table, headline, notes, verdict_table, worst_class_sentences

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
    sentences = [headline(summary), *notes(summary), *worst_class_sentences(summary)]
    return "\n".join([table.title, _laid_out(table, "plain", _one_line), *sentences])


def terminal_next_step(summary: Summary) -> str:
    return "Next: {text}\n  {command}".format(**summary["next_step"]).rstrip()


def markdown_text(text: str) -> str:
    return html.escape(_MARKDOWN_SYNTAX.sub(r"\\\g<0>", _one_line(text)), quote=False)


def markdown_table(table: Table) -> str:
    return f"## {markdown_text(table.title)}\n\n{_laid_out(table, 'pipe', markdown_text)}"


def latex_table(table: Table) -> str:
    body = _laid_out(table, "latex_raw", _latex)
    for rule in (r"\toprule", r"\midrule", r"\bottomrule"):
        body = body.replace(r"\hline", rule, 1)
    caption = rf"\caption{{{_latex(table.title)}}}"
    return "\n".join([r"\begin{table}\centering\small", caption, body, r"\end{table}"])


def _laid_out(table: Table, style: str, escape: Callable[[str], str]) -> str:
    header, *rows = ([*map(escape, row)] for row in (table.header, *table.rows))
    sides = ["left" if i in table.text_columns else "right" for i in range(len(header))]
    text = tabulate(rows, header, style, colalign=sides, disable_numparse=True)
    return "\n".join(line.rstrip() for line in text.splitlines())


def _latex(text: str) -> str:
    return _one_line(text).translate(_LATEX)


def _one_line(text: str) -> str:
    return " ".join(text.split())

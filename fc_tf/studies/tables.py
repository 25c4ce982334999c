"""A summary as sentences and tables of plain text, which each format then escapes."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fc_tf.studies.summary import Row, Summary
from fc_tf.training.presets import as_flag
from fc_tf.utils.text import counted
from fc_tf.utils.text import table as text_table

_METRICS = {
    "accuracy": "head accuracy",
    "unseen_accuracy": "head accuracy on unseen digits",
    "svm": "SVM accuracy",
    "knn": "KNN accuracy",
    "validation_accuracy": "source validation accuracy",
}
_SELECTION = {
    "last": "by source validation accuracy, with no choice among checkpoints",
    "source_validation": "with its checkpoint, by source validation accuracy",
    "leave_one_source_out": "by accuracy on sources left out in turn",
    "oracle": "by an oracle that looks at the target, so these figures overstate accuracy",
}
_MAX_WARNINGS = 8
_ABSENT = "-"


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: tuple[int, ...] = (0,)
    """The others hold numbers, and are set flush right."""

    def laid_out(self, style: str = "plain", escape: Callable[[str], str] = str) -> str:
        lines = (
            [escape(" ".join(cell.split())) for cell in row] for row in (self.header, *self.rows)
        )
        header, *rows = lines
        numbers = [column for column in range(len(header)) if column not in self.text_columns]
        return text_table(rows, header, style, flush_right=numbers)


def metric_title(metric: str) -> str:
    name, _, amount = metric.partition("@")
    if name == "shots":
        return f"{amount}-shot accuracy"
    return _METRICS[name] + (f" with {float(amount):.0%} of the data" if amount else "")


def label(summary: Summary, variant: str) -> str:
    return f"{variant} (oracle)" if summary["select_by"] == "oracle" else variant


def by_merit(summary: Summary) -> list[tuple[str, Row]]:
    def merit(item: tuple[str, Row]) -> tuple[float, float]:
        row = item[1]
        return -2 if row["difference"] is None else row["difference"], row["mean"] or 0

    return sorted(summary["methods"].items(), key=merit, reverse=True)


def headline(summary: Summary) -> str:
    methods, baseline = summary["methods"], label(summary, summary["baseline"])
    verdicts = {name: row["verdict"] for name, row in by_merit(summary)}
    del verdicts[summary["baseline"]]
    parts = []
    for verdict in ("better", "worse"):
        names = [name for name in verdicts if verdicts[name] == verdict]
        if names:
            who = ", ".join(names) if len(names) <= 3 else f"{len(names)} methods"
            parts.append(f"{verdict.capitalize()} than {baseline}: {who}.")
    if not verdicts:
        return f"{baseline} is the only method, so there is nothing to compare."
    if not any(row["p_value"] is not None for row in methods.values()):
        return "No interval can be given: that takes two seeds finished by both methods."
    return " ".join(parts) or f"No method can be told from {baseline}."


def notes(summary: Summary) -> list[str]:
    """What a reader must know before trusting the verdict."""
    targets, missing = len(summary["targets"]), len(summary["missing"])
    lines = []
    if missing:
        among = " Trials are chosen among those that have finished." * (summary["trials"] > 1)
        lines.append(
            f"Unfinished: {missing} of {missing + summary['finished']} runs are missing. "
            f"Differences use only seeds that both methods have finished on every target.{among}"
        )
    short = [name for name, row in summary["methods"].items() if 0 < len(row["targets"]) < targets]
    if short:
        lines.append(
            f"These lack some targets, so compare their differences, not their means: "
            f"{', '.join(short)}."
        )
    if summary["trials"] > 1:
        rule = _SELECTION[summary["select_by"]]
        lines.append(f"The best of {summary['trials']} trials is chosen {rule}.")
    lines += (f"Warning: {text}." for text in summary["warnings"][:_MAX_WARNINGS])
    if more := summary["warnings"][_MAX_WARNINGS:]:
        lines.append(f'{len(more)} more are in the report, under "Warnings from the runs".')
    return lines


def scope(summary: Summary) -> str:
    kind = "single source" if summary["single_source"] else "target"
    counts = {"method": summary["methods"], kind: summary["targets"], "seed": summary["seeds"]}
    sizes = ", ".join(counted(len(items), noun) for noun, items in counts.items())
    return (
        f"{sizes}. Accuracies are in percent, ± their standard deviation over seeds. Differences "
        "are paired by seed. Each interval stands alone; the verdict follows Holm's p, which "
        "allows for the number of methods, at the 5% level."
    )


def verdict_table(summary: Summary) -> Table:
    header = ["Method", "Runs", "Mean", "Difference", "95% interval", "Holm p", "Step time"]
    rows = [
        [
            label(summary, name),
            str(row["runs"]),
            _accuracy(row),
            *_difference(row),
            _p_value(row["p_holm"]),
            _number(row["relative_step_time"], "{:.2f}x"),
            row["verdict"],
        ]
        for name, row in by_merit(summary)
    ]
    title = f"Verdict on {metric_title(summary['metric'])}, against {summary['baseline']}"
    return Table(title, [*header, "Verdict"], rows, text_columns=(0, len(header)))


def metric_tables(summary: Summary) -> list[Table]:
    """The headline metric's first."""
    metrics = sorted(summary["metrics"], key=lambda name: name != summary["metric"])
    return [_metric_table(summary, metric) for metric in metrics]


def class_tables(summary: Summary) -> list[Table]:
    """One, or none if the leader made no mistake."""
    rows = [
        [one["target"], one["class"], _number(one["accuracy"]), one["taken_for"] or _ABSENT]
        for one in summary["worst_classes"]
    ]
    title = f"The classes that {label(summary, summary['leader'])} gets wrong most"
    header = ["Target", "Class", "Accuracy", "Most often taken for"]
    return [Table(title, header, rows, (0, 1, 3))] if rows else []


def worst_class_sentences(summary: Summary) -> list[str]:
    worst = min(summary["worst_classes"], key=lambda one: one["accuracy"], default=None)
    if not worst:
        return []
    mistake = f", most often taken for {worst['taken_for']}" if worst["taken_for"] else ""
    return [
        f"The worst class of {label(summary, summary['leader'])} is {worst['class']} on "
        f"{worst['target']}: {worst['accuracy']:.0%} right{mistake}."
    ]


def detail_tables(summary: Summary) -> list[Table]:
    trials = [
        [
            label(summary, name),
            str(t["trial"]),
            _number(t["score"]),
            str(t["chosen"]),
            _flags(t["settings"]),
        ]
        for name, searched in summary["search"].items()
        for t in searched
    ]
    absent: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
    for run in summary["missing"]:
        absent[run["variant"], run["target"]][run["seed"]] += 1
    missing = [[*cell, str(s.total()), ", ".join(map(str, s))] for cell, s in absent.items()]
    variants = [[name, _flags(own)] for name, own in summary["variants"].items()]
    shared = [["every method", _flags(summary["settings"])]] if summary["settings"] else []
    tables = [
        Table("Search", ["Method", "Trial", "Score", "Chosen", "Changes"], trials, (0, 4)),
        Table("Missing runs", ["Method", "Target", "Runs", "Seeds"], missing, (0, 1, 3)),
        Table("Warnings from the runs", ["Warning"], [[text] for text in summary["warnings"]]),
        Table("Settings", ["Method", "Flags"], shared + variants, (0, 1)),
    ]
    return [table for table in tables if table.rows]


def friedman_sentence(summary: Summary) -> str:
    if not (test := summary["friedman"]):
        return "Friedman's test takes three methods that differ, each with the same two targets."
    return (
        f"Friedman's test over {len(summary['targets'])} targets gives chi-squared "
        f"{test['statistic']:.1f}, p = {test['p_value']:.2g}. Mean ranks must be "
        f"{test['critical_difference']:.2f} apart to differ at the 5% level (Nemenyi)."
    )


def _metric_table(summary: Summary, metric: str) -> Table:
    methods, targets = summary["metrics"][metric], summary["targets"]
    scored = any(row["decathlon_score"] is not None for row in methods.values())
    rows = []
    for name, _ in by_merit(summary):
        row = methods[name]
        counts = sorted({target["runs"] for target in row["targets"].values()}) or [0]
        rows.append(
            [
                label(summary, name),
                f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else str(counts[0]),
                *(_accuracy(row["targets"].get(target)) for target in targets),
                _accuracy(row),
                *[_number(row["decathlon_score"], "{:.0f}")] * scored,
                *_difference(row),
            ]
        )
    header = ["Method", "Seeds", *targets, "Mean", *["Decathlon score"] * scored]
    title = metric_title(metric)
    title += " on the other domains, by source" if summary["single_source"] else " by target"
    return Table(title[0].upper() + title[1:], [*header, "Difference", "95% interval"], rows)


def _accuracy(cell: Row | None) -> str:
    if not cell or cell["mean"] is None:
        return _ABSENT
    return _number(cell["mean"]) + ("" if cell["std"] is None else f" ± {_number(cell['std'])}")


def _difference(row: Row) -> list[str]:
    if row["verdict"] == "baseline" or row["difference"] is None:
        return [_ABSENT, _ABSENT]
    ends = [f"{100 * end:+.2f}" for end in row["interval"] or ()]
    return [f"{100 * row['difference']:+.2f}", " to ".join(ends) or _ABSENT]


def _number(value: float | None, pattern: str = "{:.2%}") -> str:
    return _ABSENT if value is None else pattern.format(value).removesuffix("%")


def _p_value(value: float | None) -> str:
    return "< 0.001" if value is not None and value < 0.001 else _number(value, "{:.3f}")


def _flags(settings: dict[str, Any]) -> str:
    return " ".join(as_flag(*item) for item in settings.items()) or "none"

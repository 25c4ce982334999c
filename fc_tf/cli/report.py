"""Compares the methods of a study, finished or not, in report.html, .md, .json, .csv and .tex."""

import shlex
from dataclasses import dataclass
from typing import Any

from fc_tf.cli.terminal import as_flags, say
from fc_tf.studies.archive import archive_text, pool, read_study
from fc_tf.studies.results import Results
from fc_tf.training.presets import as_flag
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import local_path
from fc_tf.utils.outputs import Output
from fc_tf.utils.settings import Settings, setting

RUN_GROUPS = ()


@dataclass(frozen=True)
class Options:
    study_dir: str = setting("", "the study's folder, or the file that --out made of it")
    studies: tuple[str, ...] = setting((), "studies to pool; --study_dir then names a new folder")
    baseline: str = setting("", "the method that the others are compared with, if not agg")
    metric: str = setting("", "what the verdict is on, if not head accuracy: svm, knn, shots@5 ...")
    out: str = setting("", "a .json file that holds the study's settings and scores")
    overwrite: bool = setting(False, "replace --out if it exists")


def run(options: Options, settings: Settings) -> None:
    results = _read(options)
    out = Output.file(options.out, options.overwrite, [options.study_dir]) if options.out else None

    from fc_tf.studies.report import write_report

    summary = summary_of(results, options.baseline, options.metric)
    write_report(results, summary)
    say(verdict(summary))
    say(f"Wrote {results.folder / 'report.html'}, and .md, .json, .csv and .tex beside it.")
    if out:
        with out.writing() as scratch:
            scratch.write_text(archive_text(results), encoding="utf-8")
        say(f"Wrote {options.out}")
    say(next_step(summary))


def summary_of(results: Results, baseline: str = "", metric: str = "") -> dict[str, Any]:
    """The study's summary, with flags for its keywords and a command for its next step."""
    from fc_tf.studies.summary import summarise

    summary = summarise(results, baseline, metric)
    flags = [as_flag(*item) for item in summary["next_step"]["train"].items()]
    command = shlex.join(["fc-tf", "train", *flags]) if flags else ""
    return summary | {
        "warnings": list(map(as_flags, summary["warnings"])),
        "next_step": {"text": as_flags(summary["next_step"]["text"]), "command": command},
    }


def verdict(summary: dict[str, Any]) -> str:
    from fc_tf.studies import tables

    table = tables.verdict_table(summary)
    sentences = (
        tables.headline(summary),
        *tables.notes(summary),
        *tables.worst_class_sentences(summary),
    )
    return "\n".join([table.title, table.laid_out(), *sentences])


def next_step(summary: dict[str, Any]) -> str:
    return "Next: {text}\n  {command}".format(**summary["next_step"]).rstrip()


def _read(options: Options) -> Results:
    if not options.study_dir:
        raise UserError("give --study_dir, the folder that sweep was given")
    path = local_path(options.study_dir, "study_dir")
    if not options.studies:
        return read_study(path)
    if options.out:
        raise UserError("--out holds one study; leave it out with --studies")
    if path.is_file() or (path / "study.json").exists():
        raise UserError(f"{path} is a study; give a new --study_dir for the pooled report")
    return pool([read_study(local_path(name, "studies")) for name in options.studies], path)

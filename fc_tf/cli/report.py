"""Compares the methods of a study, finished or not, in report.html, .md, .json, .csv and .tex."""

from dataclasses import dataclass

from fc_tf.core.errors import UserError
from fc_tf.core.paths import local_path
from fc_tf.core.settings import Settings, setting
from fc_tf.studies.results import read_results

RUN_GROUPS = ()


@dataclass(frozen=True)
class Options:
    study_dir: str = setting("", "the study's folder")
    baseline: str = setting("", "the method that the others are compared with, if not agg")
    metric: str = setting("", "what the verdict is on, if not head accuracy: svm, knn, shots@5 ...")


def run(options: Options, settings: Settings) -> None:
    if not options.study_dir:
        raise UserError("give --study_dir, the folder that sweep was given")
    results = read_results(local_path(options.study_dir, "--study_dir"))

    from fc_tf.studies.formats import terminal_verdict
    from fc_tf.studies.report import write_report
    from fc_tf.studies.summary import summarise

    summary = summarise(results, options.baseline, options.metric)
    write_report(results, summary)
    print(terminal_verdict(summary))
    print(f"Wrote {results.folder / 'report.html'}, and .md, .json, .csv and .tex beside it.")

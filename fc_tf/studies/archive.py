"""A study as one small file, from which `report` rebuilds its tables."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from fc_tf.studies.results import Finished, Results, read_results
from fc_tf.studies.study import RunKey, Study
from fc_tf.training.run_folder import RunFolder
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import read_json, reading_json

FORMAT = 1
_PER_MACHINE = "run_dir", "cache_dir", "defaults"
_BULKY = "confusion", "worst_classes"
_DECIMALS = 4


def read_study(path: Path) -> Results:
    """From a study's folder, or from its file. The latter's reports go in a folder of its name."""
    if not path.is_file():
        return read_results(path)
    with reading_json(path, FORMAT) as content:
        study, runs = Study.from_json(content["study"]), {}
        for stored in content["runs"]:
            key = RunKey(*stored["key"])
            settings = _recorded(study, key) | stored["settings"]
            runs[key] = Finished(key, RunFolder(path / key.path), settings, stored["result"])
            runs[key].scores()
    return Results(path.with_suffix(""), study, runs, [k for k in study.runs() if k not in runs])


def archive_text(results: Results) -> str:
    """JSON with a line for each run. Learned losses and the analyses' figures come along."""
    study, folder = results.study, results.folder
    if study is None:
        raise UserError(f"{folder} has no study.json; run its sweep command, which writes one")
    paths = [*sorted(folder.glob("losses/**/loss.json")), *folder.glob("analyses/analyses.json")]
    files = {path.relative_to(folder).as_posix(): read_json(path, FORMAT) for path in paths}
    runs = ",\n".join(_line(_entry(study, run)) for run in results.runs.values())
    return (
        f'{{"format":{FORMAT},\n"study":{_line(dataclasses.asdict(study))},\n'
        f'"files":{_line(files)},\n"runs":[\n{runs}\n]}}\n'
    )


def _recorded(study: Study, key: RunKey) -> dict[str, Any]:
    return {**study.settings, **study.variants.get(key.variant, {})}


def _entry(study: Study, run: Finished) -> dict[str, Any]:
    recorded = _recorded(study, run.key)
    own = {name: value for name, value in run.settings.items() if recorded.get(name) != value}
    return {
        "key": run.key,
        "settings": {name: value for name, value in own.items() if name not in _PER_MACHINE},
        "result": _trimmed(run.result),
    }


def _trimmed(result: dict[str, Any]) -> dict[str, Any]:
    targets = {}
    for domain, scores in result["targets"].items():
        targets[domain] = {name: value for name, value in scores.items() if name not in _BULKY}
        if by_class := scores.get("per_class"):
            targets[domain]["per_class"] = {k: round(v, _DECIMALS) for k, v in by_class.items()}
    return {**result, "targets": targets}


def _line(content: object) -> str:
    return json.dumps(content, separators=(",", ":"))

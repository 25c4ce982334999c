"""A study as one small file, and several as one study: `report` takes either for a folder."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fc_tf.studies.results import Finished, Results, read_results
from fc_tf.studies.study import RunKey, Study
from fc_tf.training.run_folder import RunFolder
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import read_json, reading_json
from fc_tf.utils.settings import Settings, changed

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


class _Pooled(Results):
    @property
    def searched(self) -> None:
        """Each study has chosen among its own trials."""


def pool(studies: Sequence[Results], folder: Path) -> Results:
    """A target is named after its study's folder, as in pacs/sketch."""
    named = {results.folder.resolve().name: results for results in studies}
    if len(named) < len(studies):
        raise UserError("`studies` names two folders alike; list each once, or rename one")
    runs, missing = {}, []
    for name, results in named.items():
        for run in results.chosen():
            key = _within(name, run.key)
            targets = {f"{name}/{domain}": one for domain, one in run.result["targets"].items()}
            nowhere = RunFolder(folder / key.path)
            runs[key] = Finished(key, nowhere, run.settings, {**run.result, "targets": targets})
        missing += [_within(name, key) for key in results.missing]
    return _Pooled(folder, _common_record(studies), runs, missing)


def _within(study: str, key: RunKey) -> RunKey:
    return key._replace(target=f"{study}/{key.target}")


def _common_record(studies: Sequence[Results]) -> Study:
    """Refuses studies that chose their runs by other rules, or mean other methods by a name."""
    records = []
    rules: dict[str, Any] = {}
    for results in studies:
        if (study := results.study) is None:
            raise UserError(f"{results.folder} has no study.json; run its sweep command")
        own = {name: getattr(study, name) for name in ("single_source", "trials", "select_by")}
        own |= {f"method of {name}": study.settings_of(name)["method"] for name in study.variants}
        if changes := changed(rules, own):
            raise UserError(f"{results.folder} cannot be pooled with those before it: {changes}")
        rules |= own
        records.append(study)
    variants = {
        name: _in_all([study.variants[name] for study in records if name in study.variants])
        for study in records
        for name in study.variants
    }
    return replace(records[0], settings=_in_all([r.settings for r in records]), variants=variants)


def _in_all(settings: Sequence[Settings]) -> dict[str, Any]:
    return dict(item for item in settings[0].items() if all(item in s.items() for s in settings))

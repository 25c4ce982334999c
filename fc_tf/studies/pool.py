"""Several studies as one, whose targets are all of theirs: so ranks can span data sets."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fc_tf.studies.results import Finished, Results
from fc_tf.studies.study import RunKey, Study
from fc_tf.training.run_folder import RunFolder
from fc_tf.utils.errors import UserError
from fc_tf.utils.settings import Settings, changed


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

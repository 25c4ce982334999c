"""One run, from its settings to its folder. TensorFlow is imported only if there is work to do."""

import contextlib
import logging
from dataclasses import replace
from typing import Any

from fc_tf.methods.config import RunConfig
from fc_tf.migrations import release_begun_under
from fc_tf.training.checks import check
from fc_tf.training.cluster import find_cluster
from fc_tf.training.resolve import make_config
from fc_tf.training.resume import finished_result, stored_preprocess
from fc_tf.training.run_folder import RunFolder
from fc_tf.utils.isolation import isolated_state, load_tensorflow

log = logging.getLogger(__name__)


def run_folder(config: RunConfig) -> RunFolder:
    name = "-".join([config.dataset, config.method, "+".join(config.target) or "all"])
    return RunFolder.choose(config.run_dir, name, config.flat(neutral=False))


def has_begun(config: RunConfig) -> bool:
    return run_folder(config).holds(config.flat(neutral=False), config.defaults)


def as_begun(config: RunConfig) -> RunConfig:
    """The same request under an older release's defaults, if its run began under those."""

    def under(release: str) -> RunConfig:
        return make_config(config.given, defaults=release)

    if "defaults" in config.given or make_config(config.given) != config:  # Changed since.
        return config
    return under(release_begun_under(lambda release: has_begun(under(release))))


def train(config: RunConfig, progress: bool = True) -> dict[str, Any]:
    """Trains, evaluates and exports, or resumes doing so, and returns the content of result.json.

    On a worker other than the chief it only trains, and returns an empty result.
    `progress=False` hides the progress bars.

    >>> import fc_tf
    >>> config = fc_tf.make_config(method="agg", steps=0, probes="none", export=False)
    >>> list(fc_tf.train(config)["targets"])
    ['M0']
    """
    with isolated_state():
        chief = find_cluster(config).is_chief
    with isolated_state(progress and chief):
        config = as_begun(config)
        folder = run_folder(config)
        config = replace(config, run_dir=str(folder.path))
        decisive = config.flat(neutral=False)
        folder.check_settings(decisive)
        if folder.result.exists():
            log.info("%s is finished; to train again, change `run_dir`", folder.path)
            return finished_result(config, folder, decisive)
        plan = check(config, stored_preprocess(config, folder))
        claim = folder.claim(config.flat(), decisive) if chief else contextlib.nullcontext()
        with folder.watching_disk(), claim:
            if not folder.result.exists():
                load_tensorflow()
                from fc_tf.training.pipeline import run

                run(config, plan, folder, chief)
        return folder.read_result() if chief else {}

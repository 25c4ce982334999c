"""One run, from its settings to its folder. TensorFlow is imported only if there is work to do."""

import contextlib
import logging
from dataclasses import replace
from typing import Any

from fc_tf.core.config import RunConfig
from fc_tf.core.guest import load_tensorflow
from fc_tf.core.run_folder import RunFolder
from fc_tf.runs.checks import check
from fc_tf.training.cluster import find_cluster
from fc_tf.training.signals import abort, on_stop

log = logging.getLogger(__name__)


def run_folder(config: RunConfig) -> RunFolder:
    name = "-".join([config.dataset, config.method, "+".join(config.target) or "all"])
    return RunFolder.choose(config.run_dir, name, config.flat(neutral=False))


def train(config: RunConfig, progress: bool = True) -> dict[str, Any]:
    """Trains, evaluates and exports, or resumes doing so, and returns the content of result.json.

    On a worker other than the chief it only trains, and returns an empty result.
    """
    folder = run_folder(config)
    config = replace(config, run_dir=str(folder.path))
    decisive = config.flat(neutral=False)
    folder.check_settings(decisive)
    if folder.result.exists():
        if progress:
            log.info(
                "%s is finished; to train again, or on new images, change --run_dir", folder.path
            )
        return folder.read_result()
    plan = check(config)
    chief = find_cluster(config).is_chief
    claim = folder.claim(config.flat(), decisive) if chief else contextlib.nullcontext()
    with on_stop(abort), folder.watching_disk(), claim:
        if not folder.result.exists():
            load_tensorflow()
            from fc_tf.runs.pipeline import run

            run(config, plan, folder, chief, progress)
    return folder.read_result() if chief else {}

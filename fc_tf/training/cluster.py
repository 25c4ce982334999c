"""This process's place among the workers, from TF_CONFIG. Only a cluster imports TensorFlow."""

import os
from dataclasses import dataclass

from fc_tf.methods.config import MachineConfig
from fc_tf.utils.errors import UserError
from fc_tf.utils.isolation import load_tensorflow

_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


@dataclass(frozen=True)
class Cluster:
    workers: int = 1
    is_chief: bool = True


def find_cluster(config: MachineConfig) -> Cluster:
    text = os.environ.get("TF_CONFIG", "")
    if config.strategy != "multi_worker" and not (config.strategy == "auto" and text):
        return Cluster()
    try:
        if not text:
            raise ValueError
        load_tensorflow()
        import tensorflow as tf

        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        jobs = resolver.cluster_spec().as_dict()
        tasks = [(job, i) for job in ("chief", "worker") for i in range(len(jobs.get(job, ())))]
        return Cluster(len(tasks), tasks.index((resolver.task_type, resolver.task_id)) == 0)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"several workers need a valid TF_CONFIG, such as {_EXAMPLE}") from None

"""From the data flags to a benchmark: which domains are sources, and which are targets."""

from collections.abc import Collection

from fc_tf.config import RunConfig
from fc_tf.data.benchmark import Plan
from fc_tf.errors import UserError, unknown


def plan_benchmark(config: RunConfig) -> Plan:
    from fc_tf.data import rotated_mnist

    return rotated_mnist.plan(config, *choose_roles(config, rotated_mnist.DOMAINS))


def choose_roles(
    config: RunConfig, names: Collection[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of the sources and of the targets."""
    for flag, given in (("--target", config.target), ("--sources", config.sources)):
        for name in given:
            if name not in names:
                raise unknown(flag, name, names)
    if both := [name for name in config.sources if name in config.target]:
        raise UserError(f"{both[0]!r} is in both --sources and --target; take it out of one")
    wanted = config.sources or names
    sources = tuple(name for name in names if name in wanted and name not in config.target)
    if not sources:
        raise UserError("--target names every domain, which leaves none to train on")
    return sources, config.target

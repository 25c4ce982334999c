"""From the data flags to a benchmark: which domains are sources, and whether they share a head."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from fc_tf.core.config import DataConfig
from fc_tf.core.errors import UserError, unknown
from fc_tf.data.assemble import assemble, assemble_target
from fc_tf.data.benchmark import Benchmark, Plan, Target
from fc_tf.data.classes import nearly_same
from fc_tf.data.domain import Domain, Domains
from fc_tf.data.preprocess import Preprocess
from fc_tf.data.sources import decathlon, domainbed, folder, manifest, pacs, rotated_mnist, tfds

logger = logging.getLogger(__name__)

_SOURCES: dict[str, Callable[[DataConfig], Domains]] = {
    "rotated_mnist": rotated_mnist.find,
    "folder": folder.find,
    "manifest": manifest.find,
    "tfds": tfds.find,
    "pacs": pacs.find,
    "decathlon": decathlon.find,
    "vlcs": domainbed.VLCS.find,
    "office_home": domainbed.OFFICE_HOME.find,
    "terra_incognita": domainbed.TERRA_INCOGNITA.find,
}


@dataclass(frozen=True)
class Listing:
    """The domains that a run uses, listed but not decoded."""

    sources: Sequence[Domain]
    targets: Sequence[Domain]
    shared: bool
    heads_note: str
    """The choice of heads and its reason, for the user."""


def plan_benchmark(config: DataConfig, preprocess: Preprocess | None = None) -> Plan:
    """Without `preprocess`, it is fitted to the sources."""
    listing = list_domains(config)

    def load() -> Benchmark:
        logger.info("%s", listing.heads_note)
        return assemble(config, listing.sources, listing.targets, listing.shared, preprocess)

    sources = tuple(domain.name for domain in listing.sources)
    return Plan(sources, config.target, listing.shared, load)


def load_targets(config: DataConfig, preprocess: Preprocess | None = None) -> tuple[Target, ...]:
    """The `--target` domains, or all of them, without reading any source."""
    found = find_domains(config)
    _check_names("--target", config.target, found)
    domains = [found[name]() for name in config.target or found]
    preprocess = preprocess or Preprocess(config.image_size)
    return tuple(assemble_target(config, domain, preprocess) for domain in domains)


def find_domains(config: DataConfig) -> Domains:
    return _SOURCES[config.dataset](config)


def list_domains(config: DataConfig) -> Listing:
    found = find_domains(config)
    sources, targets = ([found[name]() for name in names] for names in _roles(config, found))
    if config.heads != "auto":
        shared, reason = config.heads == "shared", f"--heads={config.heads}"
    elif shared := nearly_same([domain.classes() for domain in sources]):
        reason = "they name the same classes, or nearly; --heads=per_domain overrides"
    else:
        reason = "they name different classes; --heads=shared overrides"
    choice = "the sources share one head" if shared else "each source has its own head"
    return Listing(sources, targets, shared, f"{choice} ({reason})")


def _roles(config: DataConfig, names: Collection[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of the sources and of the targets."""
    _check_names("--target", config.target, names)
    _check_names("--sources", config.sources, names)
    if both := [name for name in config.sources if name in config.target]:
        raise UserError(f"{both[0]!r} is in both --sources and --target; take it out of one")
    wanted = config.sources or names
    sources = tuple(name for name in names if name in wanted and name not in config.target)
    if not sources:
        raise UserError("--target names every domain, which leaves no source to train on")
    return sources, config.target


def _check_names(flag: str, given: Sequence[str], names: Collection[str]) -> None:
    for name in given:
        if name not in names:
            raise unknown(flag, name, names)

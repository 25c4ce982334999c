"""From the data flags to a benchmark: which domains are sources, and whether they share a head."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fc_tf.data.assemble import assemble
from fc_tf.data.benchmark import Benchmark, Plan, Target
from fc_tf.data.classes import Vocabulary, nearly_same
from fc_tf.data.config import DataConfig
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.data.readers import find_domains
from fc_tf.data.readers.domain import Domain
from fc_tf.utils.errors import UserError, unknown
from fc_tf.utils.text import printable, some

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listing:
    """The domains that a run uses, listed but not decoded."""

    sources: Sequence[Domain]
    targets: Sequence[Domain]
    shared: bool
    layout_note: str
    heads_note: str
    """The choice of heads and its reason, for the user."""


def plan_benchmark(config: DataConfig, preprocess: Preprocess | None = None) -> Plan:
    """Without `preprocess`, it is fitted to the sources."""
    listing = list_domains(config)
    classes = [domain.classes() for domain in listing.sources]
    if listing.shared:
        classes = [set(Vocabulary(set().union(*classes), config.match_classes == "exact").classes)]
    _check_classes(classes, listing)

    def load() -> Benchmark:
        logger.info("%s", listing.layout_note)
        logger.info("%s", listing.heads_note)
        benchmark = assemble(config, listing.sources, listing.targets, listing.shared, preprocess)
        _check_classes(benchmark.head_classes, listing)  # Some may have had no readable image.
        return benchmark

    sources = tuple(domain.name for domain in listing.sources)
    return Plan(sources, config.target, listing.shared, load)


def load_targets(config: DataConfig, preprocess: Preprocess | None = None) -> tuple[Target, ...]:
    """The `target` domains, or all of them, without reading any source."""
    found = find_domains(config)
    _check_names("`target`", config.target, found)
    domains = [found[name]() for name in config.target or found]
    logger.info("%s", layout_note(config, domains))
    return assemble(config, (), domains, False, preprocess).targets


def check_addressable(config: DataConfig, names: Collection[str]) -> None:
    """Refuses flags that may mean a domain whose name they cannot hold."""
    if "none" in names and not config.target:
        raise UserError("a domain is named 'none', which to `target` means no domain; rename it")
    given = {*config.target, *config.sources}
    for name in names:
        if "," in name and {part.strip() for part in name.split(",")} <= given:
            raise UserError(f"`target` and `sources` read {name!r} as a list; rename that domain")


def layout_note(config: DataConfig, domains: Sequence[Domain]) -> str:
    layouts = dict.fromkeys(domain.layout or f"`dataset={config.dataset}`" for domain in domains)
    what = f"read {config.data_dir}" if config.data_dir else "read the data"
    return printable(f"{what} as {some(layouts, 3)}")


def list_domains(config: DataConfig) -> Listing:
    found = find_domains(config)
    sources, targets = ([found[name]() for name in names] for names in _roles(config, found))
    if config.heads != "auto":
        shared, reason = config.heads == "shared", f"`heads={config.heads}`"
    elif shared := nearly_same([domain.classes() for domain in sources]):
        reason = "they name the same classes, or nearly; `heads=per_domain` overrides"
    else:
        reason = "they name different classes; `heads=shared` overrides"
    layout = layout_note(config, [*sources, *targets])
    choice = "the sources share one head" if shared else "each source has its own head"
    return Listing(sources, targets, shared, layout, f"{choice} ({reason})")


def _check_classes(heads: Sequence[Collection[str]], listing: Listing) -> None:
    if max(map(len, heads)) == 1:
        raise UserError(
            f"there is only one class, {min(set().union(*heads))}, so nothing to learn; "
            f"add class folders or a label file ({listing.layout_note})"
        )


def _roles(config: DataConfig, names: Collection[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of the sources and of the targets."""
    check_addressable(config, names)
    _check_names("`target`", config.target, names)
    _check_names("`sources`", config.sources, names)
    if both := [name for name in config.sources if name in config.target]:
        raise UserError(f"{both[0]!r} is in both `sources` and `target`; take it out of one")
    wanted = config.sources or names
    sources = tuple(name for name in names if name in wanted and name not in config.target)
    if not sources:
        raise UserError("`target` names every domain, which leaves no source to train on")
    return sources, config.target


def _check_names(flag: str, given: Sequence[str], names: Collection[str]) -> None:
    for name in given:
        if name not in names:
            raise unknown(flag, name, names)

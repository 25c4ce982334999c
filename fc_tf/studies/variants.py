"""What the names in --methods stand for: each is a set of flags."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from fc_tf.methods.catalog import METHODS
from fc_tf.migrations import RELEASES
from fc_tf.studies.study import RESERVED_FOLDERS
from fc_tf.training import presets
from fc_tf.training.resolve import read_settings
from fc_tf.utils.errors import UserError, unknown
from fc_tf.utils.settings import Settings

BUILT_IN: dict[str, Settings] = {
    "untouched": {"method": "agg", "steps": 0, "head_init": "fitted", "init_from": ""},
    "label_smoothing": {"method": "agg", "loss": "label_smoothing"},
    "sce": {"method": "agg", "loss": "sce"},
    "focal": {"method": "agg", "loss": "focal"},
    "itl": {"method": "agg", "loss": "itl"},
    "feature_critic_flatten": {"method": "feature_critic", "critic": "flatten"},
}


def parse_variants(text: str, release: str = RELEASES[0]) -> dict[str, Settings]:
    """Reads `name: flag=value flag=value; name2: ...`."""
    defined: dict[str, Settings] = {}
    for definition in filter(str.strip, text.split(";")):
        name, colon, flags = (part.strip() for part in definition.partition(":"))
        if not (name and colon) or "," in name:
            raise UserError(f"`variants`: expected 'name: flag=value ...', not {definition!r}")
        if name in (*METHODS, *BUILT_IN, *defined):
            raise UserError(f"`variants`: the name {name!r} is taken; choose another")
        try:
            words = shlex.split(flags)
        except ValueError as error:
            raise UserError(f"`variants`: {name}: {error}") from None
        defined[name] = read_settings([f"--{word.removeprefix('--')}" for word in words], release)
    return defined


def find_variants(
    names: Sequence[str], defined: dict[str, Settings], release: str = RELEASES[0]
) -> dict[str, Settings]:
    """Each variant's own flags, under the name that its folder and the report give it."""
    variants: dict[str, Settings] = {}
    for given in names:
        name, flags = _find(given, {**BUILT_IN, **defined}, release)
        if name in RESERVED_FOLDERS or variants.setdefault(name, flags) != flags:
            raise UserError(f"`methods`: the name {name!r} is taken; rename {given}")
    return variants


def _find(name: str, named: dict[str, Settings], release: str) -> tuple[str, Settings]:
    if name in named:
        return name, named[name]
    if name in METHODS:
        return name, {"method": name}
    if name.endswith(".cfg") or name in presets.preset_names():
        return Path(name).name.removesuffix(".cfg"), read_settings([f"--flagfile={name}"], release)
    if ":" in name:
        return name, {"method": name}
    raise unknown("method or variant", name, [*METHODS, *named, *presets.preset_names()])

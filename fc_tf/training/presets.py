"""Flag files: those in flags/, which ship with the package, and users' own."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import Field
from pathlib import Path
from typing import Any

from fc_tf.migrations import RELEASES, former_preset
from fc_tf.utils.errors import UserError, unknown
from fc_tf.utils.files import local_path
from fc_tf.utils.settings import Settings, as_text

_PACKAGE = Path(__file__).parents[1]
# A wheel holds flags/ inside the package; a checkout holds it next to it.
PRESETS = _PACKAGE / "flags" if (_PACKAGE / "flags").is_dir() else _PACKAGE.parent / "flags"
_ESCAPED = "$"
"""Before double quotes, as in a shell, it makes backslashes in them escapes: here, JSON's."""
_PUBLISHED_WEIGHTS = "hf:"

Known = Callable[[Settings], Mapping[str, Field[Any]]]
"""The settings that exist, given some values: a user's own method brings its own."""


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.cfg"))


def find_preset(name: str, beside: Path = Path()) -> Path:
    """A file by its path, or a shipped preset as `flags/name.cfg` or just `name`."""
    given = local_path(name, "flagfile")
    candidates = [beside / given, given]
    if given.parent in (Path(), Path("flags")):
        candidates.append(PRESETS / f"{given.name.removesuffix('.cfg')}.cfg")
    for path in candidates:
        if path.is_file():
            return path
    raise unknown("`flagfile`", name, (f"flags/{preset}.cfg" for preset in preset_names()))


def read_preset(name: str, release: str, known: Known) -> dict[str, str]:
    return read_flags([f"--flagfile={name}"], release, known)


def expand(arguments: Sequence[str], release: str = RELEASES[0]) -> list[str]:
    """Replaces each `--flagfile` with the flags in it; a shipped preset's are those of `release`.

    A file's `--weights=hf:...` are for its own `--backbone`, and are dropped if another follows.
    """
    expanded = list(_with_origins(arguments, release, within=()))
    flags = [flag for flag, _ in expanded]

    def is_for_another(index: int) -> bool:
        flag, is_from_file = expanded[index]
        if not (is_from_file and flag.startswith(f"--weights={_PUBLISHED_WEIGHTS}")):
            return False
        return _backbone_in(flags[:index]) not in ("", _backbone_in(flags))

    return [flag for index, flag in enumerate(flags) if not is_for_another(index)]


def laid_over(under: Settings, over: Settings) -> dict[str, Any]:
    """As `expand` lays later flags over a file's."""
    keeps_backbone = "backbone" not in under or over.get("backbone") in (None, under["backbone"])
    if keeps_backbone or not str(under.get("weights")).startswith(_PUBLISHED_WEIGHTS):
        return {**under, **over}
    return {**under, "weights": "", **over}


def read_flags(flags: Sequence[str], release: str, known: Known) -> dict[str, str]:
    """The values by name, with flag files read."""
    parts = [flag.removeprefix("--").partition("=") for flag in expand(flags, release)]
    fields = known({name: value for name, equals, value in parts if equals})
    return dict((name, value) if equals else _switch(name, fields) for name, equals, value in parts)


def as_flag(name: str, value: object) -> str:
    return f"--{name}={as_text(value)}"


def flag_file(settings: Settings) -> str:
    """The text of a flag file that reads back as `settings`, whatever their values."""
    lines = []
    for name, value in settings.items():
        flag = as_flag(name, value)
        if not flag.isprintable() or _flag_in(flag) != flag:
            flag = f"--{name}={_ESCAPED}{json.dumps(flag.partition('=')[2])}"
        lines.append(f"{flag}\n")
    return "".join(lines)


def _switch(word: str, fields: Mapping[str, Field[Any]]) -> tuple[str, str]:
    """A flag that stands alone is true, or false after a `no` that is not part of its name."""
    name = word if word in fields else word.removeprefix("no")
    if name in fields and fields[name].type is not bool:
        raise UserError(f"--{word} needs a value; write --{name}=VALUE")
    return name, as_text(name == word)


def _with_origins(
    arguments: Sequence[str], release: str, within: tuple[Path, ...]
) -> Iterator[tuple[str, bool]]:
    """Each flag, and whether it stood in a file."""
    remaining = iter(arguments)
    for argument in remaining:
        flag, equals, name = argument.partition("=")
        if flag not in ("--flagfile", "-flagfile"):
            yield argument, bool(within)
            continue
        beside = within[-1].parent if within else Path()
        path = find_preset(name if equals else next(remaining, ""), beside).resolve()
        if path in within:
            raise UserError(f"{path} includes itself; remove that --flagfile line")
        flags = _read(path)
        if path.parent.samefile(PRESETS):
            flags = _with_changes(flags, former_preset(path.stem, release))
        yield from _with_origins(flags, release, (*within, path))


def _with_changes(flags: Sequence[str], changes: Settings) -> list[str]:
    kept = [flag for flag in flags if flag[2:].partition("=")[0] not in changes]
    return kept + [as_flag(name, value) for name, value in changes.items() if value is not None]


def _backbone_in(flags: Sequence[str]) -> str:
    return str(["", *re.findall(r"--backbone[= ](\S+)", " ".join(flags))][-1])


def _read(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    flags = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith(("#", "//")):
            continue
        if not line.startswith("--"):
            raise UserError(f"{path}, line {number}: expected --name=value, not {line[:40]!r}")
        flags.append(_flag_in(line))
    if not flags:
        raise UserError(f"{path} holds no flags; write one --name=value a line")
    return flags


def _flag_in(line: str) -> str:
    """Without its comment, spaces and quotes."""
    line = line.strip()
    before = re.split(r"\s+#\s", line)[0]
    if not (line.endswith(("'", '"')) and re.search("['\"]", before)):
        line = before
    name, *values = re.split(r"\s*=|\s+", line, maxsplit=1)
    value = "".join(values).strip()
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        value = value[1:-1]
    elif value.startswith(f'{_ESCAPED}"'):
        with suppress(ValueError):
            value = json.loads(value.removeprefix(_ESCAPED))
    return f"{name}={value}" if values else name

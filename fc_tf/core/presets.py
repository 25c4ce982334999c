"""Flag files: those in flags/, which ship with the package, and users' own."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fc_tf.core.errors import UserError, unknown
from fc_tf.core.paths import local_path
from fc_tf.core.settings import Settings, as_flag

_PACKAGE = Path(__file__).parents[1]
# A wheel holds flags/ inside the package; a checkout holds it next to it.
PRESETS = _PACKAGE / "flags" if (_PACKAGE / "flags").is_dir() else _PACKAGE.parent / "flags"
_ESCAPED = "$"
"""Before double quotes, as in a shell, it makes backslashes in them escapes: here, JSON's."""


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.cfg"))


def find_preset(name: str, beside: Path = Path()) -> Path:
    """A file by its path, or a shipped preset as `flags/name.cfg` or just `name`."""
    given = local_path(name, "--flagfile")
    candidates = [beside / given, given]
    if given.parent in (Path(), Path("flags")):
        candidates.append(PRESETS / f"{given.name.removesuffix('.cfg')}.cfg")
    for path in candidates:
        if path.is_file():
            return path
    raise unknown("--flagfile", name, (f"flags/{preset}.cfg" for preset in preset_names()))


def expand(arguments: Sequence[str], within: tuple[Path, ...] = ()) -> list[str]:
    """Replaces each `--flagfile` with the flags in it."""
    expanded = []
    remaining = iter(arguments)
    for argument in remaining:
        flag, equals, name = argument.partition("=")
        if flag not in ("--flagfile", "-flagfile"):
            expanded.append(argument)
            continue
        beside = within[-1].parent if within else Path()
        path = find_preset(name if equals else next(remaining, ""), beside).resolve()
        if path in within:
            raise UserError(f"{path} includes itself; remove that --flagfile line")
        expanded += expand(_read(path), (*within, path))
    return expanded


def read_preset(name: str) -> dict[str, str]:
    """A flag file's values by name. A switch that stands alone is true, or false after `no`."""
    values = {}
    for flag in expand([f"--flagfile={name}"]):
        key, equals, value = flag.removeprefix("--").partition("=")
        if equals:
            values[key] = value
        else:
            values[key.removeprefix("no")] = str(not key.startswith("no"))
    return values


def flag_file(settings: Settings) -> str:
    """The text of a flag file that reads back as `settings`, whatever their values."""
    lines = []
    for name, value in settings.items():
        flag = as_flag(name, value)
        if not flag.isprintable() or _flag_in(flag) != flag:
            flag = f"--{name}={_ESCAPED}{json.dumps(flag.partition('=')[2])}"
        lines.append(f"{flag}\n")
    return "".join(lines)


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
    if not line.endswith(("'", '"')):
        line = re.split(r"\s+#\s", line)[0]
    name, _, value = line.partition("=") if "=" in line else line.partition(" ")
    value = value.strip()
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        value = value[1:-1]
    elif value.startswith(f'{_ESCAPED}"'):
        with suppress(ValueError):
            value = json.loads(value.removeprefix(_ESCAPED))
    return f"{name.strip()}={value}" if value or "=" in line else name

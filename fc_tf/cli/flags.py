"""absl flags and their help, made from the settings, and which of them would do nothing."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

from absl import flags

from fc_tf.cli.terminal import offer_flags
from fc_tf.methods.catalog import METHODS
from fc_tf.methods.config import RunConfig, TrainingConfig
from fc_tf.training.presets import as_flag
from fc_tf.training.resolve import known_settings
from fc_tf.utils.errors import UserError, unknown
from fc_tf.utils.settings import Settings, build, declared, parse

_EVERYDAY = {
    *("dataset", "data_dir", "target", "image_size", "augment", "val_fraction", "seed"),
    *("backbone", "frozen_stages", "init_from", "method", "loss", "steps", "batch_size"),
    *("learning_rate", "averaging", "run_dir", "probes", "precision", "strategy"),
}
_OWN_METHOD = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_]\w*")
Reasons = dict[str, str]
"""By the setting's name, words that complete "it does nothing ..."."""

_NEEDS = {
    "smoothing": ("loss", "label_smoothing"),
    "momentum": ("optimizer", "sgd"),
    "ema_decay": ("averaging", "ema"),
    "crop_padding": ("augment", "shift", "flip_crop"),
    "cache_views": ("augment", "shift", "flip_crop", "strong"),
    "pacs_protocol": ("dataset", "pacs"),
    "digits": ("dataset", "rotated_mnist"),
}
"""A setting acts only if another has one of these values."""
_OF_THE_NETWORK = (
    *("optimizer", "learning_rate", "momentum", "weight_decay", "loss", "smoothing"),
    *("averaging", "ema_decay", "frozen_stages", "head_init", "batch_norm"),
)
_OF_STEPS = "steps", "batch_size", "augment", "lr_schedule", "lr_drop_steps", "lr_drop_factors"


def read(command: ModuleType, arguments: Sequence[str]) -> tuple[Any, Settings]:
    """A command's options, and those run settings that were given."""
    own = declared(command.Options)
    # Presets serve several commands, so a command that takes some run settings accepts them all.
    general = known_settings(*_own_methods(arguments)) if command.RUN_GROUPS else {}
    fields = {**general, **own}
    offer_flags(fields)
    values = flags.FlagValues()
    for name, field in fields.items():
        define = flags.DEFINE_boolean if field.type is bool else flags.DEFINE_string
        define(name, None, field.metadata["help"], flag_values=values)
    try:
        _, *stray = values(["fc-tf", *_joined_booleans(arguments, fields)])
    except flags.UnrecognizedFlagError as error:
        raise unknown("flag", f"--{error.flagname}", (f"--{name}" for name in fields)) from None
    except flags.Error as error:
        raise UserError(str(error)) from None
    if stray:
        raise UserError(f"unexpected {stray[0]!r}; put the command first, then --name=value flags")
    given = {name: values[name].value for name in fields if values[name].present}
    settings = {name: parse(fields[name], given[name]) for name in given if name not in own}
    return build(command.Options, given), settings


def idle_warnings(
    command: ModuleType, arguments: Sequence[str], options: Any, settings: Settings
) -> list[str]:
    """Of the flags that were typed and do nothing. A preset's may: it serves many commands."""
    if hasattr(command, "idle"):
        reasons = command.idle(options, settings)
    else:
        taken = declared(*command.RUN_GROUPS).keys() - {"augment", "crop_padding"}
        reasons = dict.fromkeys(settings.keys() - taken, "in this command")
    typed = {match[1] for word in arguments if (match := re.match(r"--?(?:no)?(\w+)", word))}
    return [
        f"--{name} does nothing {why}" for name, why in sorted(reasons.items()) if name in typed
    ]


def usage(command: ModuleType, commands: Mapping[str, str], full: bool) -> str:
    name = "[COMMAND]" if commands else command.__name__.rpartition(".")[2]
    lines = [f"usage: fc-tf {name} [--flagfile=PRESET] [--name=value ...]", ""]
    if commands:
        lines += ["Commands", *(f"  {name:<16}{job}" for name, job in commands.items())]
    else:
        lines.append(str(command.__doc__).strip())
    sections = {"Options": declared(command.Options)}
    for group in command.RUN_GROUPS:
        shown = {n: f for n, f in declared(group).items() if full or n in _EVERYDAY}
        sections[group.__doc__] = {n: f for n, f in shown.items() if n not in sections["Options"]}
    if full and TrainingConfig in command.RUN_GROUPS:
        sections |= {f"--method={n}: {e.summary}": declared(e.settings) for n, e in METHODS.items()}
    for title, fields in sections.items():
        if fields:
            lines += ["", title, *map(_describe, fields.values())]
    if TrainingConfig in command.RUN_GROUPS:
        lines += ["", f"Methods: {', '.join(METHODS)}"]
    if command.RUN_GROUPS:
        lines += [
            "",
            "Pretrained backbones have defaults of their own. --helpfull lists all flags.",
        ]
    return "\n".join(lines)


def _describe(field: dataclasses.Field[Any]) -> str:
    choices = field.metadata["choices"]
    text = field.metadata["help"] + (f": {', '.join(filter(None, choices))}" if choices else "")
    return f"  {as_flag(field.name, field.default):<30} {text}"


def _own_methods(arguments: Sequence[str]) -> list[str]:
    """Users' own methods on the command line; they bring flags of their own."""
    text = " ".join(arguments)
    lists = re.findall(r"--methods?[= ](\S+)", text)
    return [name for names in lists for name in names.split(",") if _OWN_METHOD.fullmatch(name)]


def _joined_booleans(
    arguments: Sequence[str], fields: Mapping[str, dataclasses.Field[Any]]
) -> list[str]:
    """absl reads `--flag false` as true and a stray word; people mean `--flag=false`.

    It would also take the next flag for the value of one that lacks it.
    """
    switches = {f"--{name}" for name, field in fields.items() if field.type is bool}
    valued = {f"--{name}" for name in fields} - switches
    joined: list[str] = []
    for argument in arguments:
        if joined and joined[-1] in valued and argument.startswith("--"):
            raise UserError(f"{joined[-1]} needs a value; write {joined[-1]}=VALUE")
        if joined and joined[-1] in switches and argument.lower() in ("true", "false"):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined


def idle_settings(config: RunConfig) -> Reasons:
    reasons = {
        name: f"under `{other}={getattr(config, other)}`"
        for name, (other, *values) in _NEEDS.items()
        if getattr(config, other) not in values
    }
    return reasons | dict.fromkeys(_unused_by_method(config), f"under `method={config.method}`")


def idle_in_all(configs: Iterable[RunConfig]) -> Reasons:
    first, *others = map(idle_settings, configs)
    return {name: why for name, why in first.items() if all(name in other for other in others)}


def _unused_by_method(config: RunConfig) -> Iterator[str]:
    yield from known_settings().keys() - config.flat().keys()
    entry = METHODS.get(config.method)
    if entry is None:  # A user's own may read any general setting.
        return
    if not entry.meta_test:
        yield "meta_batch_size"
        if config.meta_train_domains or not entry.draws_some:
            yield "meta_test_domains"
        if not entry.draws_some:
            yield "meta_train_domains"
    if entry.fixed_features:
        yield from _OF_THE_NETWORK
    if config.method == "dica":
        yield from _OF_STEPS

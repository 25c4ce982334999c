"""The command line.

Each command is a module here. Its docstring is its summary, `Options` holds its own flags,
`RUN_GROUPS` the groups of run settings that it takes too, and `run(options, settings)` does it.
Given the same two, `idle` may name the flags that would do nothing, and `has_begun` may say whether
the command would go on with stored work.
"""

import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from fc_tf.cli import flags
from fc_tf.cli.terminal import FlagFormatter, as_flags, say
from fc_tf.migrations import RELEASES, release_begun_under
from fc_tf.training import presets
from fc_tf.utils.errors import RunFailed, UserError, unknown
from fc_tf.utils.files import watching_disk
from fc_tf.utils.isolation import interrupt_on_stop, isolated_state
from fc_tf.utils.settings import Settings

log = logging.getLogger(__name__)

COMMANDS = {
    "inspect": "list domains, classes, counts and unreadable files",
    "fit": "fit a classifier for a new source or for new classes",
    "adapt": "adapt a classifier to unlabelled images of a new source",
    "check": "say whether images have drifted, and measure the accuracy on a sample",
    "serve": "answer over HTTP, and label images in a page",
    "predict": "write each image's label to a CSV",
    "embed": "write the features of images to an .npz",
    "export": "write a model for TensorFlow, TensorFlow Serving, Keras, LiteRT or ONNX",
    "train": "train, evaluate on the targets and export; run it again to resume",
    "evaluate": "probe a model on target domains: SVM, KNN, data fractions, K-shot",
    "learn_loss": "learn an ITL loss on the source domains",
    "learn_critic": "meta-train the critic that adapt uses, on your own data sets",
    "sweep": "run methods x targets x seeds",
    "report": "compare the methods of a study",
    "analyse_losses": "draw the shapes and five analyses of a study's losses",
}


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names may not fit the terminal's code.
    interrupt_on_stop()
    sys.exit(execute(sys.argv[1:]))


def execute(arguments: Sequence[str]) -> int:
    """Runs one command and returns its exit status."""
    _log_to_terminal()
    try:
        with isolated_state(), watching_disk("free some space, and run the same command"):
            _dispatch(list(arguments))
    except UserError as error:
        return _fail(2, f"error: {error}")
    except RunFailed as error:
        return _fail(1, f"error: {error}")
    except KeyboardInterrupt as error:
        return _fail(130, f"interrupted: {error}".removesuffix(": "))
    except MemoryError:
        return _fail(1, "error: memory ran out; close other programs, or lower --image_size")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        return _fail(2 if error.filename else 1, f"error: {error}")
    return 0


def _dispatch(arguments: list[str]) -> None:
    named = bool(arguments) and not arguments[0].startswith("-")
    name = arguments.pop(0) if named else "train"
    if name not in COMMANDS:
        raise unknown("command", name, COMMANDS)
    command: ModuleType = importlib.import_module(f"fc_tf.cli.{name}")
    if {"-h", "--help", "--helpfull"} & set(arguments):
        say(flags.usage(command, {} if named else COMMANDS, full="--helpfull" in arguments))
    else:
        options, settings = _read(command, arguments)
        for warning in flags.idle_warnings(command, arguments, options, settings):
            log.warning("%s", warning)
        command.run(options, settings)


def _read(command: ModuleType, arguments: Sequence[str]) -> tuple[Any, Settings]:
    """A command's options and settings, under the defaults that its stored work began with."""

    def under(release: str) -> tuple[Any, Settings]:
        options, settings = flags.read(command, presets.expand(arguments, release))
        return options, {**settings, "defaults": release} if release != RELEASES[0] else settings

    options, settings = under(RELEASES[0])
    if "defaults" in settings:
        return under(settings["defaults"])
    if hasattr(command, "has_begun"):
        return under(release_begun_under(lambda release: command.has_begun(*under(release))))
    return options, settings


def _log_to_terminal() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(FlagFormatter())
    handler.addFilter(_WarningsOnce())
    logger = logging.getLogger("fc_tf")
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)
    logger.propagate = False


class _WarningsOnce:
    """Labels warnings, and drops a repeat: a run logs some at once, and lists all at its end."""

    def __init__(self) -> None:
        self.seen: set[str] = set()

    def __call__(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        is_new = record.getMessage() not in self.seen
        self.seen.add(record.getMessage())
        record.msg = f"warning: {record.msg}"
        return is_new


def _fail(status: int, message: str) -> int:
    print(as_flags(message), file=sys.stderr)
    return status

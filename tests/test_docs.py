"""Every command in the docs parses, with no idle flag, and every link leads somewhere."""

import importlib
import importlib.util
import re
import shlex
from contextlib import suppress
from pathlib import Path

import pytest

from fc_tf.cli import COMMANDS, flags
from fc_tf.training import presets

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "BUILD.md", *sorted(ROOT.glob("docs/*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def commands(page):
    """The words of each line of shell. A quote or a backslash may carry it on to the next."""
    for block in re.findall(r"^```(?:sh|bash)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M):
        begun = ""
        for line in block.replace("\\\n", " ").splitlines():
            begun += f"{line}\n"
            with suppress(ValueError):
                words, begun = shlex.split(begun, comments=True), ""
                yield words
        assert not begun


@every_page
def test_every_command_parses(page):
    for words in commands(page):
        if words[:2] == ["python", "-m"]:
            assert importlib.util.find_spec(words[2]), words
        words = ["fc-tf", *words[2:]] if words[:2] == ["python", "main.py"] else words
        # test_own_method.py runs the command that needs the reader's own package.
        if words[:1] != ["fc-tf"] or "--help" in words or page.name == "own-method.md":
            continue
        name, *arguments = (
            words[1:] if words[1:] and words[1] in COMMANDS else ["train", *words[1:]]
        )
        command = importlib.import_module(f"fc_tf.cli.{name}")
        options, settings = flags.read(command, presets.expand(arguments))
        assert flags.idle_warnings(command, arguments, options, settings) == [], words


@every_page
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in anchors, f"{path}#{anchor}"


def test_commands_are_found():
    assert sum(words[:1] == ["fc-tf"] for page in PAGES for words in commands(page)) > 20

"""The review page in Chromium, driven as a person would."""

import csv
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import fc_tf

MAIN = Path(__file__).parents[3] / "main.py"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
MARKUP = "<img src=x onerror=alert(1)>"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*OFFLINE, "--disable-gpu"])


@pytest.fixture
def visit(browser):
    """No page may fail, run a user's text, or ask another host for anything."""
    faults = []

    def opened(address, width=1280):
        page = stack.enter_context(browser.new_page(viewport={"width": width, "height": 760}))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda one: one.url.startswith(address) or faults.append(one.url))
        page.goto(address)
        expect(page.locator(".choice").first).to_be_visible()
        return page

    with ExitStack() as stack:
        yield opened
    assert faults == []


def labels_in(sheet):
    with sheet.open(encoding="utf-8") as file:
        return {row["path"]: row["label"] for row in csv.DictReader(file)}


def question(page):
    return page.text_content("#name"), page.locator(".choice .name").all_text_contents()


def press(page, key):
    """Waits for another image."""
    name = page.text_content("#name")
    page.keyboard.press(key)
    expect(page.locator("#name")).not_to_have_text(name)
    return name


def wait_for_pictures(page):
    """The page takes no key until those of the grid are shown."""
    script = "pictures => Promise.all(pictures.map(picture => picture.decode()))"
    page.locator("#groups img").evaluate_all(script)


def test_one_key_accepts_corrects_skips_or_undoes(orchard, listen, visit):
    page, wanted = visit(listen(orchard.app())), {}
    for key, rank in (("Enter", 0), ("3", 2), ("ArrowRight", 3)):
        name, likeliest = question(page)
        wanted[press(page, key)] = [*likeliest, "skip"][rank]
        assert labels_in(orchard.sheet) == wanted
    expect(page.locator("#recent .name")).to_have_text(list(wanted.values())[::-1])

    page.reload()
    expect(page.locator("#count")).to_have_text("2")
    expect(page.locator(".choice").first).to_be_visible()
    press(page, "ArrowLeft")
    assert question(page) == (name, likeliest)
    assert name not in labels_in(orchard.sheet)

    expect(page.locator("#reason")).to_have_text("Random check")
    page.keyboard.type("fig 2")
    assert labels_in(orchard.sheet).keys() == wanted.keys() - {name}
    press(page, "Enter")
    assert labels_in(orchard.sheet)[name] == "fig 2"
    expect(page.locator("#basis")).to_contain_text("0 of the last 1 random check")

    page.get_by_role("button", name="Save model").click()
    expect(page.get_by_role("alert")).to_contain_text("with 3 labels")
    assert "fig 2" in fc_tf.load(orchard.root / "out").classes


def test_the_grid_accepts_a_screen_but_what_is_crossed_out(orchard, listen, visit):
    page = visit(listen(orchard.app()))
    page.get_by_role("link", name="Sure answers").click()
    expect(page.locator("#groups .tile").first).to_be_visible()
    wait_for_pictures(page)
    shown = {
        picture.get_attribute("alt"): group.locator("h3").text_content()
        for group in page.locator("#groups section").all()
        for picture in group.locator("[aria-checked=true] img").all()
    }
    expect(page.locator("#groups .tile").last).to_be_in_viewport(ratio=1)
    crossed, _ = shown.popitem()
    page.get_by_alt_text(crossed, exact=True).last.click()
    page.keyboard.press("Enter")
    expect(page.locator("#count")).to_have_text(str(len(shown)))
    assert labels_in(orchard.sheet) == shown and len(shown) > 3
    expect(page.locator("#groups").get_by_alt_text(crossed, exact=True)).to_have_count(0)
    wait_for_pictures(page)

    page.get_by_role("link", name="Label", exact=True).click()
    expect(page.locator("#reason")).to_have_text("Set aside")
    page.keyboard.press("Control+z")
    expect(page.locator("#accept")).to_contain_text(f"Accept {len(shown)}")
    expect(page.locator("#count")).to_have_text("0")
    assert labels_in(orchard.sheet) == {}


def test_names_stay_text_among_200_classes_on_a_phone(plant, listen, visit):
    classes = sorted([MARKUP, *(f"{'very_long_' * 8}name {at}" for at in range(199))])
    orchard = plant(classes=tuple(classes), count=9)
    (orchard.folder / "0.png").rename(orchard.folder / f"{MARKUP * 4}.png")
    page = visit(listen(orchard.app()), width=360)
    page.keyboard.type("name 177")
    name = press(page, "Enter")
    assert labels_in(orchard.sheet) == {name: "very_long_" * 8 + "name 177"}

    page.get_by_role("link", name="Browse").click()
    page.get_by_role("searchbox").fill("onerror=alert(1)>.png")
    expect(page.locator("#found .tile")).to_have_count(1)
    page.locator("#found .tile").click()
    expect(page.locator("#reason")).to_have_text("Opened")
    page.keyboard.type("<img src")
    assert question(page) == (f"{MARKUP * 4}.png", [MARKUP, "<img src"])
    for view in ("Label", "Sure answers", "Browse"):
        page.get_by_role("link", name=view, exact=True).click()
        expect(page.locator("main > section:visible img:visible").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_digit_means_its_own_class_where_classes_are_digits(plant, listen, visit):
    orchard = plant(classes=(1, 2, 7), count=9)
    name = press(visit(listen(orchard.app())), "7")
    assert labels_in(orchard.sheet) == {name: "7"}


def test_the_command_shows_a_heat_map_and_a_kill_loses_no_label(orchard, tiny, visit):
    words = [f"--model={tiny('transformer')[1]}", "--engine=litert", "--images=new", "--port=0"]
    command = [sys.executable, MAIN, "serve", *words]
    with subprocess.Popen(command, cwd=orchard.root, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = ""
            while "http://" not in said:
                said += server.stderr.readline() or pytest.fail(said)
            page = visit(re.search(r"http://[\d.:]+", said)[0])
            page.keyboard.press("?")
            expect(page.locator("#heat")).to_be_visible()
            done = [press(page, "Enter") for _ in range(3)]
        finally:
            server.kill()
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    expect(page.locator("#count")).to_have_text("3")
    assert list(labels_in(orchard.root / "new_labels.csv")) == done

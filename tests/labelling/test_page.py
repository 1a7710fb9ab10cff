"""The page in Chromium, with a simulated user."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import unshift
from tests.adaptation import blobs
from tests.cli.helpers import succeed
from tests.labelling.sitting import BLANK, CLASSES, ODD_FILE, TRUTH, running, table, write_files


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def opened(browser, link):
    page = browser.new_page(viewport={"width": 1366, "height": 700})
    page.goto(link)
    expect(page.locator(".card")).to_have_count(12)
    return page


def answer_round(page):
    """Truly, by keyboard, and without waiting between keys."""
    for card in page.locator(".card").all():
        file, caption = card.locator("img").get_attribute("alt"), card.locator("button").text_content()
        key = "n" if file in BLANK else str(CLASSES.index(TRUTH[file]) + 1)
        page.keyboard.press("Enter" if caption == f"{TRUTH.get(file)}?" else key)
    expect(page.locator(".card.answered")).to_have_count(12)


def test_from_the_command_to_an_adapted_model(browser, tmp_path):
    labels = tmp_path / "labels.csv"
    line = [sys.executable, "-m", "unshift", *write_files(tmp_path), "-o", labels]
    labels.write_text(f'file,label\n"./{ODD_FILE}",{CLASSES[0]}\n001.png,\n')  # as from check --to-label
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(line, cwd=Path(__file__).parents[2], **pipes) as process:
        try:
            link = next(each.split()[-1] for each in process.stderr if "http://" in each)
            page, requests = opened(browser, link), []
            page.on("request", lambda request: requests.append(request.url))
            page.reload()
            expect(page.locator("#accuracy")).to_have_text("not known yet")
            expect(page.locator(".card.random")).to_have_count(3)
            assert page.locator(".class .name").all_text_contents() == [f"{at + 1}{CLASSES[at]}" for at in range(4)]
            for count in (13, 25, 37):
                answer_round(page)
                assert len(table(labels)) == count
                page.keyboard.press("Enter")
                expect(page.locator(".card.answered")).to_have_count(0)
            assert page.evaluate("document.documentElement.scrollHeight") <= 700
            shown = page.text_content("#accuracy")
            page.keyboard.press("f")
            expect(page.locator("#done")).to_be_visible()
            command = page.text_content("#command")
            assert command in process.communicate(timeout=60)[0]
            assert process.returncode == 0
        finally:
            process.kill()
    assert all(url.startswith(link) for url in requests)
    low, high = (int(each.strip("(%)")) / 100 for each in shown.split()[2::2])
    assert low <= blobs.accuracy(blobs.model()) <= high < 0.95
    assert not any(cell.startswith("=") for row in table(labels) for cell in row.values())
    assert [row["asked"] for row in table(labels)].count("random") == 9

    output = tmp_path / "adapted.safetensors"
    said = succeed(*shlex.split(command)[1:-1], output, "--target-epochs", 3).stdout
    assert f"Outliers: {len(BLANK)} of 108 images" in said
    assert blobs.accuracy(unshift.load(blobs.build(), weights=output)) > 0.9


def test_every_kind_of_answer_a_second_tab_and_a_file_that_vanishes(browser, tmp_path):
    labels, command = tmp_path / "labels.csv", write_files(tmp_path)
    with running(*command, "-o", labels) as link:
        page = opened(browser, link)
        files = [each.get_attribute("alt") for each in page.locator(".card img").all()]
        for key in ("c", "n", "2", "u", "/"):
            page.keyboard.press(key)
        page.keyboard.type("<i>fawn\n")
        page.keyboard.type("/DARK\n")
        expect(page.locator(".card.answered")).to_have_count(4)
        page.locator(".card img").nth(11).click()
        page.keyboard.press("Space")
        expect(page.locator("#large figcaption")).to_contain_text(files[11])
        page.click(".class >> text=<i>fawn")
        expect(page.locator(".card.answered")).to_have_count(5)
        assert [row["label"] for row in table(labels)] == ["", "(none)", "<i>fawn", "blue, dark", "<i>fawn"]

        for place in (2, 4):
            (tmp_path / "new" / files[place]).unlink()
        second = opened(browser, link)
        expect(second.locator(".missing")).to_have_count(2)
        page.keyboard.press("1")
        expect(page.locator("#error")).to_contain_text("open in another tab")
        second.locator(".card button").nth(5).click()
        expect(second.locator(".card.answered")).to_have_count(6)
        second.click("#finish")
        expect(second.locator("#command")).to_contain_text("--add-classes")
    page.keyboard.press("1")
    expect(page.locator("#error")).to_contain_text("The command has stopped")

    before = table(labels)
    with running(*command, "-o", labels) as link:
        page = opened(browser, link)
        expect(page.locator("#count")).to_have_text("4 labels in labels.csv, and 1 kept for files that are gone")
        assert files[0] not in [each.get_attribute("alt") for each in page.locator(".card img").all()]
        page.keyboard.press("1")
        expect(page.locator(".card.answered")).to_have_count(1)
    assert sorted(map(str, table(labels)[:-1])) == sorted(map(str, before))


def test_two_hundred_classes_with_examples(browser, tmp_path):
    command, names = write_files(tmp_path), [f"kind {at}" for at in range(200)]
    blobs.model(blobs.build(outputs=200).eval(), names).save(tmp_path / "model.safetensors")
    for name, picture in zip(names, blobs.pictures() * 2, strict=False):
        (tmp_path / "train" / name).mkdir(parents=True)
        picture.save(tmp_path / "train" / name / "0.png")
    with running(*command, "-o", tmp_path / "labels.csv", "--reference", tmp_path / "train") as link:
        page = opened(browser, link)
        expect(page.locator(".class img")).to_have_count(200)
        assert page.evaluate("document.documentElement.scrollHeight") <= 700
        page.keyboard.type("/d 18")
        page.keyboard.press("ArrowDown")
        expect(page.locator(".class.first img")).to_have_js_property("naturalWidth", 52)
        page.keyboard.press("Enter")
        expect(page.locator(".card.answered")).to_have_text("✓ kind 180")

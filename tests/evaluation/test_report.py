"""The report, as a browser shows it."""

import shutil
from dataclasses import replace

import pytest
import torch
from playwright.sync_api import sync_playwright
from torch import nn

import unshift
from tests.evaluation.helpers import MEAN, NAMES, STD, Answers, labelled, loaded, save_classes, trained

HOSTILE = "<script>document.title='run'</script><img src=x> $\\oops$"


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium") or shutil.which("google-chrome")) is None:
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a result's report. Afterwards, the page must have fetched nothing and logged no error."""
    page, events = browser.new_page(), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))

    def open_report(result):
        result.save(tmp_path / "report.html")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert [event for event in events if not event.startswith("data:")] == [(tmp_path / "report.html").as_uri()]


def evaluate(**options):
    return unshift.evaluate(trained(), labelled(30), mean=MEAN, std=STD, seed=77, **options)


def drawn_figures(page, selector="main > figure img"):
    return page.eval_on_selector_all(selector, "all => all.map(one => one.naturalWidth > 0 && one.alt.length > 0)")


def test_shows_the_figures_plots_and_provenance_also_on_a_phone(show):
    result = evaluate(corruptions=["fog", "contrast"])
    page = show(result)
    tent = result.corrupted["tent"]
    cells = page.locator("#other tbody tr", has_text="tent").locator("td").all_inner_texts()
    assert cells[1:3] == [f"{tent.top1:.1f}", f"{tent.gain:+.1f} ({tent.low:+.1f} to {tent.high:+.1f})"]
    assert page.locator("#corruptions tbody td:first-child").all_inner_texts() == ["fog", "contrast"]
    assert drawn_figures(page) == [True, True]
    assert "npc was left out" in page.inner_text("#remarks")
    assert "mCE" not in page.inner_text("body")

    provenance = page.inner_text("#provenance")
    stated = [
        result.provenance["weights"],
        f"unshift {unshift.__version__}",
        "330 for",
        "77",
        "tent: before",
        "not the official",
    ]
    assert [fact for fact in stated if fact not in provenance] == []

    assert not page.is_visible("#parts")
    page.click("text=Every corruption at every severity")
    assert page.is_visible("#parts >> text=fog/5")
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_a_folders_page_has_a_verdict_classes_confusions_and_thumbnails(show, tmp_path):
    folder = save_classes(tmp_path / "this week", 60, NAMES)
    methods = {"mended": Answers(0, 1, 2), "worse": Answers(2, 1, 1)}
    result = unshift.evaluate(loaded(Answers(0, 1, 1)), folder, methods=methods, corruptions="none")
    page = show(result)
    assert page.locator("main > p").first.inner_text() == result.verdict
    assert "clean" not in page.inner_text("body").lower()
    assert str(tmp_path) not in page.content()

    def cells(row):
        return row.locator("td").all_inner_texts()

    assert cells(page.locator("#classes tbody tr").last)[:4] == ["empty", "20", "0.0", "–"]  # noqa: RUF001
    assert cells(page.locator("#confusions table").first.locator("tbody tr").last) == ["", "20", ""]
    assert drawn_figures(page, ".fixed img") == drawn_figures(page, ".broke img") == [True] * 8
    assert page.locator(".fixed figcaption").first.inner_text().splitlines() == ["down → empty", "empty/002.png"]
    assert page.locator(".broke img").first.bounding_box()["width"] > 100
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_a_thousand_classes_make_a_small_page(show, tmp_path):
    wide = nn.Sequential(nn.Flatten(), nn.Linear(3 * 12 * 12, 1000))
    images = (labelled(1000)[0], torch.arange(1000))
    page = show(unshift.evaluate(wide, images, mean=MEAN, std=STD, methods={"same": wide}, corruptions="none"))
    assert page.locator("#classes tbody tr").count() == 1000
    assert page.locator("tbody tr:visible").count() == 2 + 15 + 2 * 20
    assert page.locator("#weakest tbody td:nth-child(3)").all_inner_texts() == ["0.0"] * 15
    assert (tmp_path / "report.html").stat().st_size < 500_000


def test_users_text_stays_text(show):
    model = loaded(classes=[HOSTILE, "b", "c"])
    result = unshift.evaluate(model, labelled(30), corruptions="fog", sample=1, methods={HOSTILE: Answers(1, 1, 1)})
    page = show(replace(result, skipped=[HOSTILE], provenance=result.provenance | {"data": HOSTILE}))
    assert page.title().endswith(HOSTILE)
    assert page.text_content("#skipped li") == page.text_content("#classes .name") == HOSTILE
    assert page.locator("script").count() == 0
    assert set(drawn_figures(page, "img")) == {True}


def test_shows_mce_where_it_applies(show):
    result = evaluate(corruptions="fog", methods=[])
    page = show(replace(result, methods={"plain": replace(result.methods["plain"], mce=76.74)}))
    assert page.locator("#other th").all_inner_texts()[-1] == "mCE (15)"
    assert page.locator("#other td").all_inner_texts()[-1] == "76.7"

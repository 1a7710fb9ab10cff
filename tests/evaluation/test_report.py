"""The report, as a browser shows it."""

import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

import unshift
from tests.evaluation.helpers import MEAN, STD, labelled, trained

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


def drawn_figures(page):
    return page.evaluate("[...document.images].map(image => image.naturalWidth > 0 && image.alt.length > 0)")


def test_shows_the_figures_plots_and_provenance_also_on_a_phone(show):
    result = evaluate(corruptions=["fog", "contrast"])
    page = show(result)
    tent = result.corrupted["tent"]
    cells = page.locator("#summary tbody tr", has_text="tent").locator("td").all_inner_texts()
    assert cells[1:3] == [f"{tent.top1:.1f}", f"{tent.gain:+.1f} ({tent.low:+.1f} to {tent.high:+.1f})"]
    assert page.locator("#corruptions tbody td:first-child").all_inner_texts() == ["fog", "contrast"]
    assert drawn_figures(page) == [True, True]
    assert "npc was left out" in page.inner_text("#findings")
    assert "mCE" not in page.inner_text("body")

    provenance = page.inner_text("#provenance")
    stated = [
        result.provenance["weights"],
        f"unshift {unshift.__version__}",
        "330 for",
        "77",
        "reset",
        "not the official",
    ]
    assert [fact for fact in stated if fact not in provenance] == []

    assert not page.is_visible("#parts")
    page.click("text=Every corruption at every severity")
    assert page.is_visible("#parts >> text=fog/5")
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_users_text_stays_text(show):
    result = evaluate(corruptions="none", methods={HOSTILE: trained()})
    page = show(replace(result, skipped=[HOSTILE], provenance=result.provenance | {"data": HOSTILE}))
    assert page.title().endswith(HOSTILE)
    assert page.text_content("#skipped li") == HOSTILE
    assert page.locator("script").count() == 0
    assert drawn_figures(page) == [True]


def test_shows_mce_where_it_applies(show):
    result = evaluate(corruptions="fog", methods=[])
    page = show(replace(result, methods={"plain": replace(result.methods["plain"], mce=76.74)}))
    assert page.locator("#summary th").all_inner_texts()[-2] == "mCE (15)"
    assert page.locator("#summary td").all_inner_texts()[-2] == "76.7"

"""The page, as a browser shows it."""

from datetime import date

from tests.drift.scenes import model, noisy, save, scenes
from tests.evaluation.test_report import HOSTILE, browser, drawn_figures, show  # noqa: F401
from unshift.drift import check

# ruff: noqa: F811


def test_opens_with_the_verdict_and_pairs_the_changed_images_also_on_a_phone(show, train, tmp_path, monkeypatch):
    monkeypatch.setattr("unshift.drift.findings.correction_helps", lambda *_: True)
    pixels = scenes().astype(float)
    pixels[:30] = noisy(pixels[:30])
    result = check(model(), save(tmp_path / "this week", pixels), reference=train, teacher=None)
    page = show(result)
    assert page.locator("main > p").first.inner_text() == result.to_dict()["verdict"]
    assert drawn_figures(page, "#changed img") == [True] * 16
    files = page.locator("#changed small").all_inner_texts()
    assert all(int(file[:3]) < 30 for file in files[::2])
    assert all((train / file).exists() for file in files[1::2])
    left, right = (page.locator("#changed img").nth(place).bounding_box() for place in (0, 1))
    assert (left["y"], left["x"] < right["x"]) == (right["y"], True)
    assert page.locator("#mix tbody tr").count() == 4
    assert "'this week'" in page.locator("pre").last.inner_text()
    assert str(tmp_path.parent) not in page.content()
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_shows_each_cameras_trend_and_the_images_of_the_one_that_drifted(show, saved, tmp_path):
    for day in range(1, 5):
        folder, pixels = tmp_path / f"day {day}", scenes(seed=day)[:60]
        save(folder / "north", pixels[:30])
        save(folder / "<b>", noisy(pixels[30:]) if day > 2 else pixels[30:])
        options = {"history": tmp_path / "history.jsonl", "date": date(2025, 3, day)}
        result = check(model(), folder, reference=saved, teacher=None, **options)
    page = show(result)
    rows = page.locator("#groups tbody tr")
    assert rows.locator(".name").all_text_contents() == ["All images", "<b>", "north"]
    assert "Drift since 2025-03-03" in rows.nth(1).inner_text()
    assert [rows.nth(row).locator("circle").count() for row in (1, 2)] == [2, 0]
    assert len(rows.nth(2).locator("polyline").get_attribute("points").split()) == 4
    assert all(file.startswith("<b>/") for file in page.locator("#changed small").all_text_contents()[::2])
    assert page.locator("b").count() == 0
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_users_text_stays_text_and_a_saved_reference_shows_no_pictures(show, saved, tmp_path):
    names = [f"{HOSTILE.replace('/', '')}{place}.png" for place in range(24)]
    folder = save(tmp_path / "<b>", scenes()[:24], names)
    page = show(check(model().replace(classes=[HOSTILE, "b", "c", "d"]), folder, reference=saved, teacher=None))
    assert page.title() == "Check of <b>"
    assert HOSTILE in page.locator("#mix .name").all_text_contents()
    assert page.locator("#changed small").first.text_content() in names
    assert page.locator("script, b").count() == 0
    assert drawn_figures(page, "img") == [True] * 8

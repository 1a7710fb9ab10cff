import numpy as np

from tests.drift.scenes import CLASSES, LABELS, model, noisy, pictures, save, scenes
from unshift.drift import check


def checked(images, reference):
    return check(model(), images, reference=reference, teacher=None)


def fleet(folder, count=8, **changes):
    for number in range(count):
        save(folder / f"cam{number}", changes.get(f"cam{number}", np.asarray)(scenes(LABELS[:24], seed=number + 1)))
    return folder


def other_line(pixels):
    """Other colours, so the model gets most of them wrong."""
    return np.roll(pixels, 1, -1)


def drifted(result):
    return [name for name, group in result.groups.items() if group.drifted]


def test_one_camera_in_eight_with_another_lines_images_is_named(saved, tmp_path):
    folder = fleet(tmp_path / "today/2025-03-01", cam5=other_line)
    result = checked(folder.parent, saved)
    assert (result.drifted, len(result.groups), drifted(result)) == (True, 8, ["cam5"])
    assert str(result).startswith("Drift in 1 of 8 subfolders: against train, the images of cam5 are")
    assert result.to_dict()["next_step"]["kind"] == "check-subfolder"
    assert str(tmp_path) not in str(result.to_dict())


def test_a_dead_camera_is_named_before_a_changed_one(saved, tmp_path):
    result = checked(fleet(tmp_path, 3, cam0=noisy, cam2=lambda pixels: pixels[:1].repeat(24, 0)), saved)
    assert drifted(result) == ["cam0", "cam2"]
    assert "the images of cam2 are copies of one picture, as from a frozen camera; the images of cam0" in str(result)
    assert "Repair the camera of cam2" in str(result)


def test_where_all_have_drifted_the_verdict_is_on_the_whole(saved, tmp_path):
    result = checked(fleet(tmp_path, 3, **dict.fromkeys(["cam0", "cam1", "cam2"], lambda pixels: 255 - pixels)), saved)
    assert "the images are inverted, like a negative. It shows in 3 of 3 subfolders" in str(result)


def test_class_folders_raise_no_alarm(train, tmp_path):
    names = [f"{CLASSES[label]}/{place}.png" for place, label in enumerate(LABELS)]
    result = checked(save(tmp_path, scenes(), names), train)
    assert (result.drifted, sorted(result.groups)) == (False, sorted(CLASSES))


def test_the_folder_of_a_class_that_the_reference_hardly_has_is_not_judged(tmp_path):
    names = [f"{CLASSES[label]}/{place}.png" for place, label in enumerate(LABELS)]
    result = checked(save(tmp_path, scenes(), names), pictures(scenes([0, 1, 2] * 30 + [3] * 6, seed=0)))
    assert (drifted(result), result.to_dict()["not_judged"]) == ([], ["yellow"])


def test_cameras_that_differ_as_they_did_in_the_reference_raise_no_alarm(tmp_path):
    looks = {"cam0": np.asarray, "cam1": lambda pixels: 0.6 * pixels}
    reference = np.concatenate(
        [look(scenes(np.arange(200) % 4, seed=20 + at)) for at, look in enumerate(looks.values())]
    )
    result = checked(fleet(tmp_path, 2, **looks), pictures(reference))
    assert (len(result.groups), result.drifted) == (2, False)


def test_subfolders_that_the_reference_is_too_coarse_for_are_not_judged(tmp_path):
    looks = {f"cam{at}": lambda pixels, at=at: 0.7 * pixels + 70 * np.eye(3)[at] for at in range(3)}
    reference = np.concatenate([look(scenes(LABELS[:24], seed=20 + at)) for at, look in enumerate(looks.values())])
    result = checked(fleet(tmp_path, 3, **looks), pictures(reference))
    assert (result.drifted, result.to_dict()["not_judged"]) == (False, list(looks))


def test_small_empty_and_unreadable_subfolders_are_counted_as_not_judged(saved, tmp_path):
    save(fleet(tmp_path, 3) / "few", scenes()[:5])
    (tmp_path / "silent").mkdir()
    for path in (tmp_path / "cam2").iterdir():
        path.write_bytes(path.read_bytes()[:60])
    skipped = []
    result = check(model(), tmp_path, reference=saved, teacher=None, on_skip=lambda index, _: skipped.append(index))
    assert (list(result.groups), len(skipped)) == (["cam0", "cam1"], 24)
    assert "3 subfolders were not judged" in str(result)
    assert result.to_dict()["not_judged"] == ["cam2", "few", "silent"]


def test_a_thousand_subfolders_give_a_short_verdict(saved, tmp_path):
    save(tmp_path, scenes(np.arange(1000) % 4), [f"{place}/0.png" for place in range(1000)])
    verdict = checked(tmp_path, saved).to_dict()["verdict"]
    assert "1,000 subfolders were not judged" in verdict
    assert len(verdict) < 300


def test_a_camera_that_the_sample_of_the_whole_misses_is_read_too(saved, tmp_path, monkeypatch):
    monkeypatch.setattr("unshift.drift.sample.MOST_IMAGES", 30)
    monkeypatch.setattr("unshift.drift.subfolders.MOST_IMAGES", 30)
    result = checked(fleet(tmp_path, 4, cam1=noisy), saved)
    assert (len(result.groups), drifted(result)) == (4, ["cam1"])


def test_folders_of_one_name_are_told_apart_and_the_page_has_no_more_of_their_paths(saved, tmp_path):
    folders = [tmp_path / "clients/acme/scans", tmp_path / "mine/scans"]
    result = checked([save(folders[0], noisy(scenes()[:30])), save(folders[1], scenes()[30:60])], saved)
    assert (list(result.groups), drifted(result)) == (["acme/scans", "mine/scans"], ["acme/scans"])
    result.save(tmp_path / "check.html")
    assert "clients" not in (tmp_path / "check.html").read_text()


def flat(change):
    pixels = scenes(np.arange(400) % 4).astype(float)
    pixels[:32] = change(pixels[:32])
    return checked(pictures(pixels), pictures(scenes(np.arange(300) % 4, seed=0)))


def test_a_minority_in_a_flat_folder_is_found_and_shown():
    result = flat(lambda pixels: 0.7 * other_line(pixels) + 30)
    assert result.findings.comparison.reasons == ["minority"]
    assert 0.06 < result.to_dict()["share"] < 0.11
    assert result.findings.whole.examples.indices.max() < 32


def test_a_flat_folder_without_one_has_not_drifted():
    assert flat(np.asarray).drifted is False

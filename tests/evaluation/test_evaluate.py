import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import unshift
from tests.evaluation.helpers import MEAN, STD, Answers, labelled, scores, stripes, trained, untrained
from unshift import UnshiftError
from unshift.corruptions import image_rng
from unshift.training import state

FEW = {"corruptions": ["contrast", "gaussian_noise"], "severities": [2, 5], "batch_size": 16}


def evaluate(images=None, model=None, **options):
    images = labelled(45) if images is None else images
    return unshift.evaluate(model or trained(), images, **{"mean": MEAN, "std": STD} | FEW | options)


@pytest.fixture(scope="module")
def calibration():
    return unshift.calibrate(trained(), labelled(128, seed=1)[0], mean=MEAN, std=STD)


@torch.no_grad()
def test_figures_are_those_of_scoring_by_hand(calibration, capsys):
    (pixels, labels), model = stripes(45), trained()
    result = unshift.evaluate(model, labelled(45), calibration, force=True, **FEW)

    def corrupted(index):
        rng = image_rng(0, "contrast", 5, index)
        return unshift.corrupt(pixels[index].numpy(), "contrast", 5, suite="cifar10", rng=rng)

    batch = (torch.tensor(np.stack([corrupted(index) for index in range(45)])).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25
    modules = {"plain": model, "npc": unshift.NPC(model, calibration), "bn-adapt": unshift.BNAdapt(model, 4)}
    for row, inputs in ((result.clean, labelled(45)[0]), (result.by_part["contrast/5"], batch)):
        top1 = {name: int((module(inputs).argmax(1) == labels).sum()) / 0.45 for name, module in modules.items()}
        assert {name: row[name].top1 for name in modules} == pytest.approx(top1)
        assert row["bn-adapt"].gain == pytest.approx(top1["bn-adapt"] - top1["plain"])
    assert result.clean["plain"].top1 > 90 > 60 > result.by_part["contrast/5"]["plain"].top1
    assert result.corrupted["plain"].top1 == pytest.approx(np.mean([r["plain"].top1 for r in result.by_part.values()]))
    assert result.corrupted.images == 2 * result.by_severity["5"].images == 180
    assert all(method.ms_per_image > 0 and method.mce is None for method in result.methods.values())
    assert capsys.readouterr() == ("", "")


def test_order_and_batch_size_matter_to_tent_alone(calibration):
    methods = ["npc", "paper-npc", "bn-adapt", "tent"]
    variants = [{}, {"order": "mixed"}, {"batch_size": 7}]
    first, *others = (
        evaluate(calibration=calibration, methods=methods, force=True, **variant).by_part for variant in variants
    )
    for other in others:
        differing = {method for part in first for method in methods if first[part][method] != other[part][method]}
        assert differing == {"tent"}


def test_tent_starts_afresh_on_each_corruption_when_sorted():
    tent = unshift.Tent(trained(), optimizer=lambda weights: torch.optim.Adam(weights, 0.3))
    together = evaluate(methods={"tent": tent})
    alone = evaluate(methods={"tent": tent}, corruptions="contrast", severities=[5])
    assert together.by_part["contrast/5"] == alone.by_part["contrast/5"]


def test_every_way_of_passing_images_gives_the_same_result():
    images, labels = labelled(45)
    dataset = TensorDataset(images, labels)
    forms = [
        dataset,
        DataLoader(dataset, batch_size=10),
        ((image, int(label)) for image, label in dataset),
        [{"pixel_values": images, "labels": labels}],
        (images.numpy(), labels.tolist()),
    ]
    expected = scores(evaluate())
    assert all(scores(evaluate(form)) == expected for form in forms)


def test_a_limit_reads_only_the_images_that_it_keeps():
    read = []

    class Watched(TensorDataset):
        def __getitem__(self, index):
            read.append(index)
            return super().__getitem__(index)

    assert scores(evaluate(Watched(*labelled(45)), limit=20)) == scores(evaluate(limit=20))
    assert len(read) == 20


def test_the_callers_model_and_generator_are_untouched():
    model, images = untrained().train(), labelled(45)
    weights, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    evaluate(images, model)
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)
    assert model.training
    assert torch.equal(generator, torch.get_rng_state())


def test_a_method_that_does_not_apply_is_said_so_and_the_rest_run():
    result = evaluate(model=untrained(lambda channels: nn.GroupNorm(2, channels)))
    assert list(result.methods) == ["plain", "tent"]
    assert "needs a calibration" in result.not_applicable["npc"]
    assert "bn-adapt was left out: BN-adapt needs BatchNorm" in str(result)


def test_says_when_tuning_saw_the_tested_corruptions(calibration):
    tuned = unshift.tune(trained(), calibration, labelled(256, seed=1)[0], shifts=["contrast", "spatter"], steps=2)
    assert "tuned on 1 of the 2 kinds" in str(evaluate(calibration=tuned, methods=["npc"]))
    assert evaluate(calibration=tuned, methods=["npc"], corruptions="fog").notes == []


def test_a_collapse_is_in_the_notes_and_a_stream_of_one_class_is_none(recwarn):
    def pushed(weights):
        optimizer = torch.optim.SGD(weights, 1e-3)
        optimizer.register_step_post_hook(lambda *_: weights[-1].data[0].add_(5))
        return optimizer

    methods = {"tent": unshift.Tent(trained(), optimizer=pushed), "lazy": Answers(0, 0, 0), "sound": trained()}
    images, labels = labelled(240)
    notes = evaluate((images, labels), methods=methods, corruptions="none").notes
    assert [note.partition(":")[0] for note in notes] == [
        f"{name} collapsed on the images as given" for name in ("tent", "lazy")
    ]
    methods = {"tent": unshift.Tent(trained()), "lazy": Answers(0, 0, 0)}
    assert evaluate((images[labels == 0], labels[labels == 0]), methods=methods, corruptions="none").notes == []
    assert not recwarn


def test_nan_scores_are_never_right():
    model = untrained()
    model[-1].bias.data[0] = torch.nan
    result = evaluate(methods={"damaged": model}, corruptions="none")
    assert result.clean["damaged"].top1 == 0
    assert result.confusion["damaged"] == [[label, -1, 15] for label in range(3)]


def test_real_counts_are_reported():
    assert evaluate(limit=1000).provenance["images"] == 45 * 5
    assert evaluate(limit=10).provenance["images"] == 10 * 5
    assert evaluate(sample=4).provenance["images"] == 45 + 4 * 4


class Killed(BaseException):
    pass


class Counting(nn.Module):
    def __init__(self, dies_at=None):
        super().__init__()
        self.calls, self.dies_at = 0, dies_at

    def forward(self, batch):
        self.calls += 1
        if self.calls == self.dies_at:
            raise Killed
        return trained()(batch)


@pytest.mark.parametrize(("order", "dies_at"), [("sorted", 8), ("sorted", 9), ("mixed", 10)])
def test_a_killed_run_resumes_to_the_same_result(tmp_path, monkeypatch, order, dies_at):
    monkeypatch.setattr(state, "SECONDS_BETWEEN_SAVES", 0)

    def run(counter, **options):
        tent = unshift.Tent(trained(), optimizer=lambda weights: torch.optim.Adam(weights, 0.3))
        return evaluate(methods={"tent": tent, "counter": counter}, order=order, **options)

    with pytest.raises(Killed):
        run(Counting(dies_at), resume=tmp_path / "state")
    with pytest.raises(UnshiftError, match="differs in seed"):
        run(Counting(), resume=tmp_path / "state", seed=1)
    resumed, unbroken = Counting(), Counting()
    assert scores(run(resumed, resume=tmp_path / "state")) == scores(run(unbroken))
    assert resumed.calls == unbroken.calls - (dies_at - 2)
    assert not list(tmp_path.iterdir())


class Tiring(Counting):
    """A stream method whose answers depend on how many batches it has seen since its reset."""

    def reset(self):
        self.seen = 0

    def forward(self, batch):
        self.seen += 1
        return super().forward(batch).roll(self.seen // 3, dims=1)


@pytest.mark.parametrize("wrap", [lambda module: module, nn.Sequential])
def test_anything_with_reset_is_a_stream_method_also_after_a_resume(tmp_path, monkeypatch, wrap):
    monkeypatch.setattr(state, "SECONDS_BETWEEN_SAVES", 0)
    together = evaluate(methods={"own": wrap(Tiring())})
    alone = evaluate(methods={"own": wrap(Tiring())}, corruptions="contrast", severities=[2])
    assert together.by_part["contrast/2"] == alone.by_part["contrast/2"]
    assert 50 < together.clean["own"].top1 < 80
    with pytest.raises(Killed):
        evaluate(methods={"own": wrap(Tiring(dies_at=7))}, resume=tmp_path / "state")
    assert scores(evaluate(methods={"own": wrap(Tiring())}, resume=tmp_path / "state")) == scores(together)


def test_a_resume_with_other_weights_or_from_another_release_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "SECONDS_BETWEEN_SAVES", 0)

    def run(model=None, own=None, dies_at=None):
        evaluate(
            model=model, methods={"own": own or trained(), "counter": Counting(dies_at)}, resume=tmp_path / "state"
        )

    with pytest.raises(Killed):
        run(dies_at=4)
    with pytest.raises(UnshiftError, match="differs in weights"):
        run(model=untrained().eval())
    with pytest.raises(UnshiftError, match="differs in the methods' weights"):
        run(own=untrained().eval())
    shutil.copy(Path(__file__).parents[1] / "stored/run-state-v1.safetensors", tmp_path / "state")
    with pytest.raises(UnshiftError, match=r"the release that wrote it.*delete the file"):
        run()


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA out of memory"), MemoryError()])
def test_out_of_memory_names_the_method_and_the_way_out(monkeypatch, error):
    def backward(*_):
        raise error

    trained()  # once, before training fails too
    monkeypatch.setattr(torch.Tensor, "backward", backward)
    with pytest.raises(UnshiftError, match="tent method ran out of memory on batches of 16; give a smaller --batch"):
        evaluate()


def test_tensors_that_are_finer_than_8_bits_reach_the_model_as_they_are():
    images, seen, model = torch.rand(6, 3, 12, 12) / 100, [], untrained()
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    evaluate((images, [0] * 6), model, methods=[], corruptions="none")
    torch.testing.assert_close(seen[-1].flatten().sort().values, images.flatten().sort().values, atol=1e-6, rtol=0)


def test_json_keeps_the_keys_of_version_1(tmp_path):
    evaluate().save(tmp_path / "result.json")
    saved = json.loads((tmp_path / "result.json").read_text())
    assert (saved["format"], saved["format_version"]) == ("unshift-evaluation", 2)
    assert {"methods", "clean", "corrupted", "by_corruption", "by_severity", "by_part", "notes"} < set(saved)
    assert set(saved["by_part"]["contrast/2"]["scores"]["tent"]) == {"top1", "gain", "low", "high", "balanced", "f1"}
    assert set(saved["methods"]["tent"]) == {"description", "ms_per_image", "mce", "mce_19"}
    assert {"weights", "versions", "images", "seed", "reset", "official", "origin"} < set(saved["provenance"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"images": labelled(6)[0]}, "class indices"),
        ({"images": TensorDataset(labelled(6)[0])}, "class indices"),
        ({"images": "photos/"}, "unshift.load"),
        ({"images": []}, "no images"),
        ({"images": (labelled(6)[0], [0, 1])}, "6 images and 2 labels"),
        ({"images": (labelled(2)[0], [0, 3])}, "labels go up to 3"),
        ({"images": (labelled(2)[0], [0.5, 1])}, "whole numbers"),
        ({"images": (labelled(2)[0] * torch.nan, [0, 1])}, "NaN"),
        ({"images": (torch.zeros(2, 1, 12, 12), [0, 1]), "mean": None, "std": None, "suite": "cifar10"}, "fails on"),
        ({"images": [(torch.zeros(3, 12, 12), 0), (torch.zeros(3, 9, 9), 0)]}, "one shape"),
        ({"mean": None, "std": None}, "pass the mean and std"),
        ({"std": [0, 1, 1]}, "do not suit"),
        ({"calibration": "file.safetensors"}, "Calibration.load"),
        ({"methods": ["tnet"]}, "did you mean 'tent'"),
        ({"corruptions": ["fgo"]}, "Unknown corruption"),
        ({"severities": [6]}, "severities 1 to 5"),
        ({"order": "random"}, "Unknown order"),
        ({"batch_size": 0}, "at least 1"),
        ({"limit": 0}, "at least 1"),
        ({"resume": "/no/such/folder/state"}, "Cannot write"),
    ],
)
def test_bad_input_gets_a_clear_error(options, cause):
    with pytest.raises(UnshiftError, match=cause):
        evaluate(**options)

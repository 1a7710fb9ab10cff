import copy
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.transforms import v2

import unshift
from tests.npc.helpers import MEAN, STD, Tokens, close, photos, pictures
from unshift import UnshiftError
from unshift.corruptions import SUITES
from unshift.corruptions.camera import CAMERA_SHIFTS
from unshift.corruptions.families import FAMILIES
from unshift.kernels import Correction, integrate, reference
from unshift.npc.bands import BandTransform
from unshift.npc.gate import shares_kept
from unshift.npc.shift_score import _score, fit_detector
from unshift.npc.tuning import budget, pruning
from unshift.npc.tuning.gradient import move
from unshift.npc.tuning.objective import Scores
from unshift.npc.tuning.preparation import new_student, plan, prepare, split_examples
from unshift.npc.tuning.shifts import resolve
from unshift.npc.tuning.student import Student
from unshift.npc.tuning.terms import Term


def agreement(logits, answers):
    return (logits.argmax(1) == answers.argmax(1)).float().mean().item()


def test_tuning_beats_the_default_on_new_images_and_spares_clean_ones(net, calibration, tuned):
    clean = pictures(400, seed=5)
    faded = 0.2 * (clean - clean.mean((2, 3), keepdim=True)) + clean.mean((2, 3), keepdim=True)
    answers, robust = net(clean), unshift.NPC(net, tuned)
    assert agreement(robust(faded), answers) > agreement(unshift.NPC(net, calibration)(faded), answers) + 0.05
    assert agreement(robust(clean), answers) > 0.93
    assert tuned.tuning.gain > 0
    assert tuned.tuning.harm <= budget.HARM_BUDGET
    assert "synthetic" in tuned.tuning.summary()
    assert "Real shifts were not measured" in tuned.tuning.summary()
    assert calibration.tuning is None


@pytest.mark.filterwarnings("ignore:Tuning cannot help")
def test_the_seed_fixes_the_result(net, calibration):
    def run(seed):
        shifts = ["contrast", lambda image: image * torch.rand(1)]
        with torch.inference_mode():
            found = unshift.tune(net, calibration, iter(pictures(200).split(30)), shifts=shifts, seed=seed, steps=20)
        return unshift.NPC(net, found)(0.3 * pictures(4))

    assert torch.equal(run(1), run(1))
    assert not torch.equal(run(1), run(2))


def test_a_tuned_calibration_can_be_tuned_again(net, tuned):
    assert unshift.tune(net, tuned, pictures(200), shifts=["contrast"], steps=20).tuning.shifts == ("contrast",)


def student_of(model, calibration, count=64, shifts="all"):
    training, held_out = split_examples(model, calibration, [pictures(count, seed=3)], shifts, seed=0)
    return new_student(Student, Scores(model, pictures(2)), calibration, training, plan(training, 1, 0)), held_out


def test_another_models_tuning_gives_a_head_start(tuned):
    model = Tokens().eval()
    calibration = unshift.calibrate(model, pictures(64), mean=MEAN, std=STD)
    student, _ = student_of(model, calibration, 400)
    student.warm_start(tuned)
    student.active = [term for term in student.active if term.site == "input"]
    assert close(student.fitted().mixes["input"], tuned.mixes["input"], 0.1)
    assert torch.equal(student.fitted().gate.hidden, tuned.gate.hidden)

    found = unshift.tune(model, calibration, pictures(400), shifts=["contrast"], steps=2, start=tuned)
    assert found.tuning.gain > 0
    assert found.tuning.shifts == ("contrast", "gaussian_noise")


def test_a_tuning_of_the_same_weights_is_continued(net, calibration, tuned):
    found = unshift.tune(net, calibration, pictures(400), shifts=["contrast"], steps=1, start=tuned)
    assert found.tuning.steps == tuned.tuning.steps + 1
    assert list(found.mixes) == list(tuned.mixes) != ["input"]
    for site, mix in tuned.mixes.items():
        assert found.kind(site) == tuned.kind(site)
        assert close(found.mixes[site], mix, 0.1)


@pytest.mark.filterwarnings("ignore:Tuning cannot help")
@pytest.mark.parametrize(
    ("options", "warm"),
    [({}, True), ({"shifts": "held-out"}, False), ({"shifts": ["fog"]}, False), ({"start": None}, False)],
)
def test_photos_start_from_the_shipped_gate_unless_shifts_are_left_out(net, options, warm):
    images = pictures(40, 72, 72)
    calibration = unshift.calibrate(net, images[:8], mean=MEAN, std=STD)
    with mock.patch.object(Student, "warm_start", autospec=True, side_effect=Student.warm_start) as warm_start:
        unshift.tune(net, calibration, images, steps=1, **options)
    assert warm_start.called == warm


def test_tuning_stops_when_the_held_out_loss_no_longer_falls(net, calibration):
    found = unshift.tune(net, calibration, pictures(100), shifts=["contrast"], steps=5000)
    assert found.tuning.helps
    assert found.tuning.steps < 1500


def test_a_start_must_be_tuned_on_like_images(net, calibration, tuned):
    with pytest.raises(UnshiftError, match="only from a tuned"):
        unshift.tune(net, calibration, pictures(40), start=calibration)
    large = unshift.calibrate(net, pictures(2, 80, 80), mean=MEAN, std=STD)
    with pytest.raises(UnshiftError, match="too unlike"):
        unshift.tune(net, large, pictures(40, 80, 80), start=tuned)


def test_a_transformer_is_tuned():
    model = Tokens().eval()
    calibration = unshift.calibrate(model, pictures(64), mean=MEAN, std=STD)
    assert unshift.tune(model, calibration, pictures(300), shifts=["brightness", "contrast"], steps=60).tuning.gain > 0


def test_a_correction_is_given_up_only_after_every_held_out_image_is_tried(net, calibration):
    with pytest.warns(UserWarning, match="on 150 held-out images no correction gained"):
        unshift.tune(net, calibration, pictures(750), shifts=[lambda image: image], steps=2)


def test_it_says_so_when_it_cannot_help(net, calibration):
    with pytest.warns(UserWarning, match="cannot help"):
        found = unshift.tune(net, calibration, pictures(64), shifts=[lambda image: image], steps=2)
    images = torch.randn(2, 3, 16, 16)
    assert torch.equal(unshift.NPC(net, found)(images), net(images))


def test_a_harmful_correction_is_restrained(net, calibration):
    student, held_out = student_of(net, calibration, 1000, ["contrast"])
    student.start[0, ::2, 1] -= 0.5
    clean = pictures(400, seed=4)
    before, verdict = agreement(student(clean), net(clean)), budget.restrain(student, held_out, 32)
    assert student.restraint.kept < 1
    assert verdict.harm <= budget.HARM_BUDGET
    assert agreement(student(clean), net(clean)) > before + 0.05


def test_one_odd_clean_image_does_not_hold_back_every_shifted_one():
    clean, shifted = torch.cat([torch.linspace(0.3, 0.9, 99), torch.tensor([3.0])]), torch.linspace(1.2, 2.5, 50)
    order = budget._mildest_first(clean, shifted)
    covers_it = [restraint.below == 3 for restraint in order]
    assert covers_it == sorted(covers_it)
    assert not shares_kept(clean, order[-1]).any()


def test_a_slower_model_affords_more_sites(net, calibration):
    student, _ = student_of(net, calibration)
    assert student.objective.operations == pytest.approx(2 * 9 * (3 * 8 * 256 + 8 * 16 * 64 + 16 * 12 * 64), rel=0.02)
    student(pictures(2))
    student.positions = dict.fromkeys(student.positions, 150_000)
    student.usefulness = torch.ones(len(student.widths))

    def sites(operations):
        student.active, student.objective.operations = list(student.widths), operations
        pruning.choose_terms(student)
        return {term.site for term in student.active} - {"input"}

    assert len(sites(1e9)) < len(sites(1e11)) == len(calibration.sites)


@pytest.mark.parametrize(("side", "kind"), [(16, "nothing"), (72, "moments")])
def test_on_photos_the_input_is_corrected_even_if_it_has_learnt_nothing_by_the_choice(net, side, kind):
    images = pictures(40, side, side)
    calibration = unshift.calibrate(net, images, mean=MEAN, std=STD)
    training, _ = split_examples(net, calibration, [images], ["contrast"], 0)
    student = new_student(Student, Scores(net, images[:2]), calibration, training, plan(training, 1, 0))
    student(images[:2])
    student.usefulness = torch.tensor([float(term.site != "input") for term in student.widths])
    pruning.choose_terms(student)
    assert student.fitted().kind("input") == kind


def test_on_photos_a_hopeless_image_pulls_no_harder_than_a_nearly_right_one(net):
    def ratio_of_pulls(side):
        clean = torch.zeros(2, 10)
        outputs = (torch.tensor([[1.0], [10.0]]) * torch.linspace(-1, 1, 10)).requires_grad_()
        Scores(net, pictures(2, side, side)).loss(outputs, clean, torch.tensor(1.0)).backward()
        return outputs.grad[1].norm() / outputs.grad[0].norm()

    assert ratio_of_pulls(72) < 1.2 < 5 < ratio_of_pulls(16)


@pytest.mark.parametrize("input_by_moments", [False, True])
def test_each_site_gets_the_kind_that_repays_its_cost_and_the_student_is_what_runs(net, calibration, input_by_moments):
    (student, _), images = student_of(net, calibration), torch.randn(4, 3, 16, 16)
    student.own.data.normal_(0, 0.05)
    student(images)
    useful = {Term("input", input_by_moments): 1000, Term("relu:1", False): 1, Term("relu:1", True): 0.5}
    useful |= {Term("silu:1", False): 1, Term("silu:1", True): 1}  # as useful, and cheaper
    student.usefulness = torch.tensor([useful.get(term, 0.0) for term in student.widths])
    pruning.choose_terms(student)
    fitted = student.fitted()
    assert [fitted.kind(site) for site in ("relu:1", "relu:2", "silu:1")] == ["distribution", "nothing", "moments"]
    assert close(unshift.NPC(net, fitted)(images), student(images), 1e-3)


@pytest.mark.parametrize("moments", [False, True])
def test_the_gradient_is_the_definitions(moments):
    table = torch.rand(8, 1) + 0.5 if moments else integrate(torch.randn(8, 16).sort().values)
    planes, upstream = torch.randn(2, 2, 8, 30)
    ours, exact = ([planes.clone().requires_grad_(), torch.full((2, 8, 4), 0.3, requires_grad=True)] for _ in range(2))
    move(ours[0], table, ours[1]).backward(upstream)
    reference.correct(exact[0], Correction(table, exact[1], table[:1])).backward(upstream)
    assert close(ours[1].grad, exact[1].grad)
    assert close(ours[0].grad, exact[0].grad, 1e-4 if moments else 0.5)  # a change of shape counts as constant


@pytest.mark.parametrize(("channels", "side"), [(1, 4), (3, 8)])
def test_bands_add_up_to_the_image(channels, side):
    zeros, images = torch.zeros(channels * side**2), torch.randn(2, channels, 19, 22)
    assert close(BandTransform(channels, zeros, zeros + 1e-6)(images, lambda sizes: 3 * sizes), 3 * images)


@pytest.mark.parametrize(("channels", "side", "size"), [(1, 8, (66, 65)), (3, 8, (97, 130))])
@pytest.mark.parametrize("moments", [False, True])
def test_the_input_sites_kernel_gives_the_definitions_result(channels, side, size, moments):
    count, images = channels * side**2, torch.randn(2, channels, *size)
    bands = BandTransform(channels, 10 * (torch.arange(count) % side**2 == 0), torch.rand(count) + 0.1)
    table = torch.rand(count, 1) + 0.5 if moments else integrate(torch.rand(count, 16).sort().values)
    correction = Correction(table, torch.tensor([0.7, 0.3, 0, 0]) + 0.1 * torch.randn(2, count, 4), table[:1])
    expected = bands(images, lambda sizes: reference.correct(sizes.flatten(2), correction).relu().view_as(sizes))
    assert close(bands.correct_directly(images, correction), expected)


@pytest.mark.parametrize(
    ("shape", "suite"), [((28, 28, 1), "mnist"), ((32, 32, 3), "cifar10"), ((224, 224, 3), "imagenet")]
)
def test_held_out_shifts_are_nothing_that_the_benchmark_tests(shape, suite):
    names = {shift.name for shift in resolve("held-out", *shape)}
    assert len(names) == {"mnist": 12, "cifar10": 4, "imagenet": 6}[suite]
    assert not names & {*SUITES[suite].test, *CAMERA_SHIFTS, "random_field"}


@pytest.mark.parametrize("shape", [(28, 28, 1), (9, 40, 3), (96, 80, 3)])
def test_every_shift_keeps_the_shape_and_changes_the_image(shape):
    rng = np.random.default_rng(0)
    image = rng.integers(256, size=shape, dtype=np.uint8)
    for shift in {shift.name: shift for shift in resolve(["all", *FAMILIES], *shape)}.values():
        results = [shift.apply(image, rng) for _ in range(6)]
        assert all(result.shape == shape and result.dtype == np.uint8 for result in results), shift.name
        assert shift.name == "saturate" or any((result != image).any() for result in results), shift.name


@pytest.mark.parametrize(
    ("images", "options", "cause"),
    [
        (pictures(8), {}, "at least 32 images"),
        (iter([pictures(8)]), {}, "at least 32 images"),
        (pictures(40) * 3, {}, "lie outside 0..1"),
        (pictures(40) * 255, {}, "not from 0 to 1"),
        (pictures(40), {"shifts": ["gausian_noise"]}, "did you mean 'gaussian_noise'"),
        (pictures(40), {"shifts": []}, "at least one shift"),
        (pictures(40), {"shifts": [lambda image: 1 / 0]}, "<lambda> failed.*division"),
        (pictures(40), {"shifts": [lambda image: image[..., 1:]]}, "changed the shape"),
        (pictures(40), {"shifts": [lambda image: image / 0]}, "finite"),
    ],
)
def test_bad_input_is_refused_before_any_step(net, calibration, images, options, cause):
    with pytest.raises(UnshiftError, match=cause):
        unshift.tune(net, calibration, images, steps=10**9, **options)


def test_missing_normalisation_is_refused(net):
    with pytest.raises(UnshiftError, match="pass mean and std to calibrate"):
        unshift.tune(net, unshift.calibrate(net, pictures(4)), pictures(40))


def test_tuning_sharpens_the_shift_score_for_a_shift_that_moves_one_statistic():
    generator = torch.Generator().manual_seed(0)
    clean, known, new_clean, new_shifted = torch.randn(4, 400, 100, generator=generator)
    known[:, 0] += 3
    new_shifted[:, 0] += 3

    def alarms(detector, statistics):
        deviations = (statistics - detector.centre) @ detector.whitening
        return (_score(deviations, detector.directions) > detector.threshold).float().mean()

    plain, sharpened = fit_detector(clean), fit_detector(clean, [known])
    assert alarms(plain, new_shifted) < 0.2
    assert alarms(sharpened, new_shifted) > 0.6
    assert alarms(sharpened, new_clean) < 0.1


def test_photos_shrunk_without_smoothing_do_not_score_as_noise(net):
    torch.manual_seed(0)
    crop = v2.RandomResizedCrop(272, scale=(0.1, 1), ratio=(1, 1))
    sharp = [v2.functional.to_image(photo.copy()).expand(3, -1, -1) for photo in photos()]
    large = v2.functional.normalize(torch.stack([crop(photo) for photo in 40 * sharp]) / 255, MEAN, STD)
    smooth, aliased = (v2.functional.resize(large, [136], antialias=smoothed) for smoothed in (True, False))

    calibration = unshift.calibrate(net, smooth[:8], mean=MEAN, std=STD)
    training, _ = split_examples(net, calibration, [smooth], ["speckle_noise"], seed=0)
    robust = unshift.NPC(net, prepare(calibration, training, plan(training, 20, seed=0)))
    assert (robust.shift_score(aliased) > 1).float().mean() < 0.2
    assert (robust.shift_score(torch.cat([*training.shifted(8)])) > 1).float().mean() > 0.7


def test_the_input_site_keeps_an_images_mean_colour(net, tuned):
    seen, images = [], 0.3 * pictures(8, seed=1) + torch.tensor([1.0, 0.0, -1.0])[:, None, None]
    model = copy.deepcopy(net)
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone()))
    unshift.NPC(model, tuned)(images)
    assert (seen[-1] - images).abs().mean() > 0.03
    assert (seen[-1] - images).mean((2, 3)).abs().max() < 0.04  # of a cast of 1, and owed to the edges


@pytest.mark.parametrize("task", ["probabilities", "binary", "multilabel"])
def test_every_task_is_tuned_from_a_folder(net, task, tmp_path):
    module = nn.Sequential(net, {"probabilities": nn.Softmax(1), "binary": nn.Linear(10, 1)}.get(task, nn.Identity()))
    if task == "binary":
        module[1].bias.data -= module(pictures(200)).median().detach()
    model = unshift.load(module, size=16, mean=MEAN, std=STD, task=None if task == "probabilities" else task)
    for place, image in enumerate(model.preprocessing.denormalise(pictures(200))):
        v2.functional.to_pil_image(image).save(tmp_path / f"{place}.png")
    found = unshift.tune(model, unshift.calibrate(model, tmp_path), tmp_path, shifts=["contrast"], steps=30)
    assert (found.task, found.sites[0]) == (model.task, "0.relu:1")

    clean = pictures(300, seed=5)
    faded = 0.3 * clean + 0.7 * clean.mean((2, 3), keepdim=True)
    robust, answers = unshift.load(model, calibration=found), model.task.decide(model.logits(clean))
    plain, corrected = ((model.task.decide(each.logits(faded)) == answers).float().mean() for each in (model, robust))
    assert corrected > plain + 0.02

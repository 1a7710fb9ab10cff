"""What models and their callers do, through every method of correcting."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import unshift
from tests.npc.helpers import MEAN, STD, Functional, Net, Tokens, close, ignored_result, pictures
from unshift import UnshiftError


@pytest.fixture(params=["default", "one strength", "tuned", "paper"])
def robust(request, net, calibration, tuned):
    if request.param == "paper":
        return unshift.PaperNPC(net, calibration)
    strength = 0.2 if request.param == "one strength" else None
    return unshift.NPC(net, tuned if request.param == "tuned" else calibration, strength=strength)


def shifted(count=6, height=16, width=16):
    return 0.4 * pictures(count, height, width, seed=1) + 0.1 * torch.randn(count, 3, height, width)


def test_each_image_is_treated_alone(robust, net):
    images = shifted()
    together = robust(images)
    assert not close(together, net(images), 1e-2)
    assert close(torch.cat([robust(image[None]) for image in images.flip(0)]).flip(0), together)


def test_a_nan_pixel_affects_only_its_image_now_and_later(robust):
    images = shifted()
    expected, poisoned = robust(images), images.clone()
    poisoned[2, 0, 3, 3] = float("nan")
    others = [0, 1, 3, 4, 5]
    assert torch.equal(robust(poisoned)[others], expected[others])
    assert torch.equal(robust(images), expected)


def test_blank_images_and_empty_batches(robust):
    assert robust(torch.zeros(1, 3, 16, 16)).isfinite().all()
    assert robust(torch.zeros(0, 3, 16, 16)).shape == (0, 10)


@pytest.mark.parametrize("size", [(24, 24), (11, 30), (4, 4)])
def test_other_image_sizes(robust, net, size):
    images = shifted(2, *size)
    assert robust(images).isfinite().all()
    assert not torch.equal(robust(images), net(images))


def test_grad_modes_and_memory_formats_agree(robust):
    images = shifted()
    expected = robust(images)
    with torch.no_grad():
        assert close(robust(images), expected)
    with torch.inference_mode():
        assert close(robust(images.clone()), expected)
    assert close(robust(images.contiguous(memory_format=torch.channels_last)), expected, 1e-3)
    tracked = images.clone().requires_grad_()
    output = robust(tracked)
    output.sum().backward()
    assert close(output, expected, 1e-3)
    assert tracked.grad.isfinite().all()
    assert tracked.grad.abs().sum() > 0


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 0.02), (torch.bfloat16, 0.08)])
def test_low_precision_is_close_to_float32(robust, dtype, tolerance):
    images = shifted()
    expected = robust(images)
    with torch.autocast("cpu", dtype):
        assert close(robust(images), expected, tolerance)
    assert close(copy.deepcopy(robust).to(dtype)(images.to(dtype)), expected, tolerance)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_cast_model_still_fits_its_calibration(net, calibration, dtype):
    images = shifted()
    cast = unshift.NPC(copy.deepcopy(net).to(dtype), calibration)
    assert close(cast(images.to(dtype)), unshift.NPC(net, calibration)(images), 0.08)


def test_threads_give_the_results_of_one_after_another(robust):
    batches = [shifted(3) for _ in range(24)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(robust, batches))
    assert all(close(result, robust(batch), 1e-5) for result, batch in zip(results, batches, strict=True))


def test_copies_and_pickles_keep_the_correction(robust):
    images = shifted()
    for twin in (copy.deepcopy(robust), pickle.loads(pickle.dumps(robust))):
        assert torch.equal(twin(images), robust(images))


def test_the_callers_model_and_images_are_left_as_they_were():
    model, images = Net().train(), pictures(40)
    model.first.weight.requires_grad_(False)
    model.relu.register_forward_hook(lambda *_: None)

    def state():
        modules = [
            (m.training, len(m._forward_hooks), len(m._forward_pre_hooks), set(vars(m))) for m in model.modules()
        ]
        weights = [(weight.requires_grad, weight.grad) for weight in model.parameters()]
        return (
            modules,
            weights,
            [tensor.tolist() for tensor in model.state_dict().values()],
            torch.get_rng_state().tolist(),
        )

    before, pixels = state(), images.clone()
    calibration = unshift.calibrate(model, images, mean=MEAN, std=STD)
    unshift.tune(model, calibration, images, shifts=["contrast", lambda x: x * torch.rand(1)], steps=2)
    for method in (unshift.NPC, unshift.PaperNPC):
        robust = method(model, calibration).train()
        robust(images)
        with pytest.raises(RuntimeError):
            robust(torch.zeros(1, 5, 16, 16))
        robust.half()
    with pytest.raises(RuntimeError):
        unshift.calibrate(model, [images, torch.zeros(1, 5, 16, 16)])
    assert state() == before
    assert torch.equal(images, pixels)


@pytest.mark.parametrize(
    "call",
    [F.relu, torch.relu, torch.relu_, torch.Tensor.relu, ignored_result, lambda x: torch.relu(input=x)],
)
def test_every_spelling_of_relu_is_corrected_alike(call):
    by_module, by_function = Functional(nn.ReLU()), Functional(call)
    by_function.load_state_dict(by_module.state_dict())
    images = shifted()
    for method in (unshift.NPC, unshift.PaperNPC):
        results = [method(model, unshift.calibrate(model, pictures(8)))(images) for model in (by_module, by_function)]
        assert close(*results)
        assert not close(results[1], by_function(images), 1e-3)


@pytest.mark.parametrize("activation", [nn.ReLU, nn.SiLU, nn.Hardswish, nn.LeakyReLU])
def test_an_in_place_module_whose_result_is_ignored_is_corrected(activation):
    class Ignoring(nn.Sequential):
        def forward(self, x):
            self[0](x)
            return x

    usual, ignoring = Functional(activation()), Functional(Ignoring(activation(inplace=True)))
    ignoring.load_state_dict(usual.state_dict())
    images = shifted()
    results = [unshift.NPC(m, unshift.calibrate(m, pictures(8)), strength=0.3)(images) for m in (usual, ignoring)]
    assert close(*results)


def test_an_activation_that_is_not_in_place_keeps_its_input():
    model = Functional(lambda x: x - F.relu(x))
    negative_part = Functional(lambda x: x.clone() - F.relu(x.clone()))
    negative_part.load_state_dict(model.state_dict())
    images = shifted()
    assert close(*(unshift.NPC(m, unshift.calibrate(m, pictures(8)))(images) for m in (model, negative_part)))


@pytest.mark.parametrize(("activation", "batch_first"), [("gelu", True), (nn.GELU(), True), ("relu", False)])
def test_tokens_in_either_order(activation, batch_first):
    model, images = Tokens(activation, batch_first).eval(), shifted(16)  # as many images as tokens
    calibration = unshift.calibrate(model, pictures(16))
    assert [len(targets.channel) for targets in calibration.targets.values()] == [24]
    robust = unshift.NPC(model, calibration, strength=0.5)
    with torch.no_grad():
        assert not close(robust(images), model(images), 1e-3)
        assert close(robust(images[:1]), robust(images)[:1])


class Branching(nn.Module):
    def __init__(self, rare):
        super().__init__()
        self.conv, self.usual, self.rare = nn.Conv2d(3, 8, 3), nn.ReLU(), rare

    def forward(self, x):
        y = self.usual(self.conv(x))
        if x.mean() > 5:
            y = self.rare(y) if self.rare else F.gelu(y)
        return y.mean((2, 3))


@pytest.mark.parametrize(("rare", "site"), [(nn.GELU(), "rare:1"), (None, r"gelu\(\):1")])
@pytest.mark.parametrize("method", [unshift.NPC, unshift.PaperNPC])
def test_a_branch_that_calibration_never_took_is_named(method, rare, site):
    model, dark, bright = Branching(rare), pictures(4), pictures(4) + 10
    with pytest.raises(UnshiftError, match=site):
        method(model, unshift.calibrate(model, dark))(bright)
    both = unshift.calibrate(model, [dark, bright])
    assert len(both.sites) == 2
    assert all(method(model, both)(images).isfinite().all() for images in (dark, bright))


@pytest.mark.parametrize(
    ("convert", "kind"),
    [
        (torch.jit.script, "TorchScript"),
        (lambda model: torch.jit.trace(model, pictures(1)), "TorchScript"),
        (lambda model: torch.compile(model, backend="eager"), "compiled"),
        (lambda model: torch.export.export(model, (pictures(1),)).module(), "exported"),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_model_that_is_not_eager_is_refused(net, calibration, convert, kind):
    converted = convert(net)
    with pytest.raises(UnshiftError, match=kind):
        unshift.calibrate(converted, pictures(2))
    with pytest.raises(UnshiftError, match=kind):
        unshift.NPC(converted, calibration)


@pytest.mark.parametrize("method", [unshift.NPC, unshift.PaperNPC])
def test_a_calibration_for_another_model_says_what_differs(method, net, calibration):
    retrained, widened = copy.deepcopy(net), copy.deepcopy(net)
    retrained.second.weight.data[0, 0, 0, 0] += 0.01
    widened.head[3] = nn.Linear(32, 11)
    for model, difference in [
        (retrained, "other weights: the values differ in second.weight;"),
        (widened, r"head.3.weight has shape \(11, 32\), not \(10, 32\)"),
        (Tokens(), "another architecture: the model lacks first.weight"),
    ]:
        with pytest.raises(UnshiftError, match=difference):
            method(model, calibration)

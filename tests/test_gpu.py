"""What only a CUDA GPU can show. With one, the commands' own tests run on it too, as it is their default device."""

import copy
import json

import pytest
import torch

import unshift
from tests.cli.helpers import succeed
from tests.cli.tiny import MODEL, PREPROCESSING, rows
from tests.data.pictures import save_pictures
from tests.npc.conftest import calibration, net, tuned  # noqa: F401
from tests.npc.helpers import MEAN, STD, close, pictures

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(params=["default", "one strength", "tuned"])
def robust(request, net, calibration, tuned):  # noqa: F811
    chosen = tuned if request.param == "tuned" else calibration
    return unshift.NPC(copy.deepcopy(net), chosen, strength=0.2 if request.param == "one strength" else None)


def shifted(count):
    return 0.3 * pictures(count, seed=2) + 0.1 * torch.randn(count, 3, 16, 16)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 3e-3), (torch.float16, 5e-3), (torch.bfloat16, 4e-2)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.filterwarnings("error:Triton cannot run")
@torch.no_grad()
def test_the_corrected_model_gives_the_cpus_result(robust, dtype, tolerance, layout):
    images = shifted(5)
    expected, scores = robust.with_shift_score(images)
    robust.to("cuda", dtype, memory_format=layout)
    result, scored = robust.with_shift_score(images.to("cuda", dtype, memory_format=layout))
    assert close(result.cpu(), expected, tolerance)
    assert close(scored.cpu(), scores, 5 * tolerance)


@torch.no_grad()
def test_a_cuda_graph_corrects_each_new_image(robust):
    robust, batch, graph = robust.cuda(), pictures(1).cuda(), torch.cuda.CUDAGraph()
    robust(batch)
    with torch.cuda.graph(graph):
        result = robust(batch)
    batch.copy_(shifted(1))
    graph.replay()
    assert close(result, robust(batch))


@torch.no_grad()
def test_inductor_gives_the_eager_result(robust):
    torch.compiler.reset()
    robust, images = robust.cuda(), shifted(2).cuda()
    assert close(torch.compile(robust, fullgraph=True)(images), robust(images), 3e-3)


def test_tuning_gains_what_it_does_on_the_cpu(net, tuned):  # noqa: F811
    model = copy.deepcopy(net).cuda()
    untuned = unshift.calibrate(model, pictures(128), mean=MEAN, std=STD)
    report = unshift.tune(model, untuned, pictures(400), shifts=["contrast", "gaussian_noise"], steps=60).tuning
    assert report.helps
    assert report.corrected_agreement == pytest.approx(tuned.tuning.corrected_agreement, abs=0.08)


def test_files_made_on_the_gpu_give_the_same_answers_on_either_device(tmp_path):
    folder = save_pictures(tmp_path / "images", [f"{place % 4}/{place:03}.png" for place in range(64)])
    made, weights, cuda = tmp_path / "tuned.safetensors", tmp_path / "adapted.safetensors", ("--device", "cuda")
    succeed("calibrate", folder, *MODEL, *PREPROCESSING, "--tune", "--steps", 6, *cuda, "-o", made)
    succeed("adapt", folder, *MODEL, *PREPROCESSING, "--method", "self-training", *cuda, "-o", weights)
    for model in ((*MODEL, "--calibration", made), (*MODEL, "--weights", weights)):
        on_gpu, on_cpu = (rows(succeed("predict", folder, *model, "--device", each).stdout) for each in ("cuda", "cpu"))
        confidences = [[float(row["confidence"]) for row in table] for table in (on_gpu, on_cpu)]
        assert confidences[0] == pytest.approx(confidences[1], abs=0.01)
    checked = succeed(
        "check", folder, *MODEL, *PREPROCESSING, "--reference", folder, "--teacher", "none", *cuda, "--json"
    )
    assert json.loads(checked.stdout)["drifted"] is False

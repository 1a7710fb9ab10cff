"""Time of the corrected models as a ratio to the plain one, side by side. Needs no download and no data.

Weights are random, as the time does not depend on them. A tuned column uses the sites and strengths of the
architecture's ready calibration.

    python -m benchmarks.speed                    # on the CPU: batch 1 and 16
    python -m benchmarks.speed --device cuda      # batch 64 in fp16 and fp32, batch 1 eager and as a CUDA graph
    python -m benchmarks.speed --onnx             # in ONNX Runtime on the CPU
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import timm
import torch
import torchvision
from torch import Tensor, nn

import unshift
from benchmarks.common import describe_machine, time_side_by_side
from unshift.models.resnet20 import ResNet20
from unshift.modules import shadow
from unshift.npc.ready import ready_calibration

MODELS: dict[str, tuple[Callable[[], nn.Module], int]] = {
    "resnet50": (partial(timm.create_model, "resnet50"), 224),
    "resnet18": (partial(timm.create_model, "resnet18"), 224),
    "densenet121": (torchvision.models.densenet121, 224),
    "efficientnet_b0": (torchvision.models.efficientnet_b0, 224),
    "inception_v3": (partial(torchvision.models.inception_v3, init_weights=False), 299),
    "mobilenet_v3_large": (torchvision.models.mobilenet_v3_large, 224),
    "resnet20": (ResNet20, 32),
}


class Setting(NamedTuple):
    batch: int
    dtype: torch.dtype = torch.float32
    layout: torch.memory_format = torch.contiguous_format
    graph: bool = False

    def __str__(self) -> str:
        notes = [", channels-last"] * (self.layout == torch.channels_last) + [", CUDA graph"] * self.graph
        return f"batch {self.batch}, {str(self.dtype).removeprefix('torch.')}{''.join(notes)}"


SETTINGS = {
    "cpu": [Setting(1), Setting(16)],
    "cuda": [
        Setting(64, torch.float16),
        Setting(1, torch.float16, graph=True),
        Setting(64),
        Setting(1, graph=True),
        Setting(64, torch.float16, torch.channels_last),
        Setting(1, torch.float16),
    ],
}


def contenders(name: str, device: torch.device) -> tuple[dict[str, nn.Module], int]:
    factory, side = MODELS[name]
    model, images = factory().to(device), torch.randn(2, 3, side, side, device=device)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.ones_(layer.weight)
            layer.momentum = 1.0
    model(images)  # real statistics keep the activations from vanishing or overflowing
    calibration = unshift.calibrate(model.eval(), images)
    found = {
        "plain": shadow(model),
        "default": unshift.NPC(model, calibration),
        "one strength": unshift.NPC(model, calibration, strength=0.04),
    }
    if ready := ready_calibration(f"timm/{name}.a1_in1k"):
        found["tuned"] = unshift.NPC(model, replace(ready, origin=calibration.origin))
    return found | {"paper": unshift.PaperNPC(model, calibration, lambda1=0.2)}, side


def eager_or_graph(module: nn.Module, batch: Tensor, setting: Setting) -> Callable[[], object]:
    module = shadow(module).to(setting.dtype, memory_format=setting.layout)
    if not setting.graph:
        return partial(module, batch)
    module(batch)  # compiles, which cannot be captured
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        module(batch)
    return lambda alive=module: graph.replay()


def onnx_session(module: nn.Module, side: int) -> Callable[[Tensor], object]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or an idle session holds a core
    with tempfile.TemporaryDirectory() as folder:
        unshift.export_onnx(module, torch.randn(1, 3, side, side), Path(folder, "model.onnx"))
        session = onnxruntime.InferenceSession(Path(folder, "model.onnx"), options)
    return lambda batch: session.run(None, {"images": batch.numpy()})


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS), metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--onnx", action="store_true")
    parser.add_argument("--skip", nargs="+", default=[], metavar="COLUMN", help="such as paper")
    parser.add_argument("--settings", type=int, default=None, metavar="N", help="only the first N")
    parser.add_argument("--seconds", type=float, default=5, help="for each row")
    arguments = parser.parse_args()
    device = arguments.device
    torch.manual_seed(0)

    print(describe_machine(device))
    for name in arguments.models:
        modules, side = contenders(name, device)
        modules = {column: module for column, module in modules.items() if column not in arguments.skip}
        if arguments.onnx:
            sessions = {column: onnx_session(module, side) for column, module in modules.items() if column != "paper"}
        for setting in SETTINGS[device.type][: arguments.settings]:
            batch = torch.randn(setting.batch, 3, side, side).to(device, setting.dtype, memory_format=setting.layout)
            if arguments.onnx:
                runs = {column: partial(session, batch) for column, session in sessions.items()}
            else:
                runs = {column: eager_or_graph(module, batch, setting) for column, module in modules.items()}
            paper = runs.pop("paper", None)
            times = time_side_by_side(runs, arguments.seconds, device)
            ratios = {column: seconds / times["plain"] for column, seconds in times.items() if column != "plain"}
            if paper:  # in turns of its own, or the others would get too few
                slow = time_side_by_side({"plain": runs["plain"], "paper": paper}, 0, device)
                ratios["paper"] = slow["paper"] / slow["plain"]
            cells = " | ".join(f"{column} {ratio:.2f}x" for column, ratio in ratios.items())
            print(f"{name} | {setting} | plain {1000 * times['plain']:.2f} ms | {cells}", flush=True)


if __name__ == "__main__":
    main()

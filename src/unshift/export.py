"""Export a model, corrected or not, to ONNX."""

import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from unshift.data.preprocessing import Preprocessing
from unshift.errors import UnshiftError, first_line, import_extra
from unshift.files import PathLike, atomic_output, check_writable
from unshift.models.task import scores_of
from unshift.modules import shadow

OPSET = 18
_TOLERANCE = 2e-3  # of the logits' norm


def export_onnx(
    model: nn.Module,
    example: Tensor,
    path: PathLike,
    *,
    preprocessing: Preprocessing | None = None,
    labels: Sequence[str] | None = None,
) -> None:
    """Write the model as one float32 ONNX file with standard operators, from `images` of any batch size to `logits`.

    The file takes its name only after ONNX Runtime has given the model's own results with it, on the `example` batch
    and on a shifted one. Its metadata holds the `labels` and the `preprocessing`, by default the calibration's.
    """
    check_writable(path)
    for module in ("onnx", "onnxscript", "onnxruntime"):
        import_extra(module, "onnx")
    if not isinstance(example, Tensor) or example.ndim != 4 or not len(example) or not example.is_floating_point():
        raise UnshiftError("The example must be a float tensor of (batch, channels, height, width).")
    exported = _Logits(shadow(model)).to("cpu", torch.float32).eval()
    example = example.detach().to("cpu", torch.float32)

    graph = _convert(exported, example)
    graph.model.metadata_props.clear()
    preprocessing = preprocessing or getattr(model, "preprocessing", None)
    if isinstance(preprocessing, Preprocessing):
        graph.model.metadata_props["preprocessing"] = preprocessing.model_dump_json()
    if labels is not None:
        graph.model.metadata_props["labels"] = json.dumps(list(labels))
    with atomic_output(path) as partial:
        partial.write_bytes(graph.model_proto.SerializeToString())
        _check(partial, exported, example)


class _Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return scores_of(self.model(images))


def _convert(model: nn.Module, example: Tensor) -> Any:
    pair = example[:1].repeat(2, 1, 1, 1)  # tracing would take a batch of one for a constant size
    try:
        with _quietly(), torch.no_grad():
            program = torch.export.export(model, (pair,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},), strict=False)
            graph = torch.onnx.export(
                program, input_names=["images"], output_names=["logits"], opset_version=OPSET, verbose=False
            )
    except UnshiftError:
        raise
    except Exception as error:  # the exporters raise many kinds
        raise UnshiftError(f"The model cannot be exported: {first_line(error.__cause__ or error)}.") from error
    assert graph is not None
    for node in graph.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
        if node.domain:
            raise UnshiftError(f"The model cannot be exported: {node.domain}::{node.op_type} is not standard ONNX.")
    return graph


def _check(path: Path, model: nn.Module, example: Tensor) -> None:
    import onnxruntime

    # Noise too, because a tuned correction hardly acts on clean images: its loss would not show on them.
    first = example[:1]
    noise = torch.randn(first.shape, generator=torch.Generator().manual_seed(0)) * (0.3 * first.std() + 0.1)
    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        batches = (first + noise, torch.cat([example[:4], 0.5 * first, first - noise]))
        results = [torch.from_numpy(session.run(None, {"images": batch.numpy()})[0]) for batch in batches]
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise UnshiftError(f"ONNX Runtime cannot run the exported model: {first_line(error)}.") from error
    for batch, result in zip(batches, results, strict=True):
        with torch.no_grad():
            expected = model(batch.clone())
        if result.shape != expected.shape or not (result - expected).norm() <= _TOLERANCE * expected.norm():
            raise UnshiftError("The exported model gives other results in ONNX Runtime, so it was not written.")


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters log and warn about their own internals."""
    earlier = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(earlier)

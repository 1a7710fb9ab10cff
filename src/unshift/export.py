"""Export a model, corrected or not, to ONNX."""

import json
import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from unshift import __version__, kernels
from unshift.data.preprocessing import Preprocessing
from unshift.errors import UnshiftError, first_line, import_extra
from unshift.files import OutputKind, PathLike, atomic_output, check_writable
from unshift.models.loading import count_outputs, noise_images
from unshift.models.model import Model, module_of
from unshift.models.outputs import place_of_scores
from unshift.models.sealed import require_weights
from unshift.models.task import Task
from unshift.models.task_detection import probe_task
from unshift.modules import shadow
from unshift.npc import NPC
from unshift.npc.calibrated import calibration_of

OPSET = 18
# One of our metadata keys; or, as the first release could leave those out, the name of a corrected model's weight.
ONNX_FILE = OutputKind(
    "an ONNX file", rb'(?s)\A\x08.*?(\n\x07unshift\x12|\n\rpreprocessing\x12.{1,2}\{"size":|model\._interceptor\.)'
)
_TOLERANCE = 2e-3  # of the logits' norm


@kernels.uncompiled()  # it runs the model on only a few images
def export_onnx(
    model: nn.Module,
    example: Tensor | PathLike | None = None,
    path: PathLike | None = None,
    *,
    preprocessing: Preprocessing | None = None,
    labels: Sequence[str] | None = None,
    strength: float | None = None,
    share: float | None = None,
) -> None:
    """Write the model as one float32 ONNX file with standard operators, from `images` of any batch size to `logits`.

    A model with a calibration has a second output, `shift_score`.

    The file takes its name only after ONNX Runtime has given the model's own results with it, on the example and on
    shifted copies of it. Its metadata holds the preprocessing, the class names and the task.

    Args:
        model: A `Model`, with its correction if it has a calibration; an `NPC`; or any module.
        example: A batch. A `Model` needs none, and takes the path in this place.
        path: The file to write.
        preprocessing: In place of the model's own.
        labels: Class names, in place of the model's own.
        strength: For a `Model`, one strength for every site, in place of its calibration's. 0 is the plain model.
        share: For a `Model`, how much of its correction to apply, from 0 to 1, as `predict` chose it for live images.

    Example:
        >>> unshift.export_onnx(unshift.load("timm/resnet50.a1_in1k", calibration="ready"), "resnet50.onnx")
    """
    if path is None and isinstance(example, str | os.PathLike):
        example, path = None, example
    if path is None:
        raise UnshiftError("export_onnx needs the path of the file to write.")
    check_writable(path, ONNX_FILE)
    require_weights(model.module if isinstance(model, Model) else model, "Exporting")
    for library in ("onnx", "onnxscript", "onnxruntime"):
        import_extra(library, "onnx")
    if example is None and isinstance(model, Model):
        example = noise_images(model.preprocessing)
    if not isinstance(example, Tensor) or example.ndim != 4 or not len(example) or not example.is_floating_point():
        raise UnshiftError("The example must be a float tensor of (batch, channels, height, width).")
    example = example.detach().to("cpu", torch.float32)
    module = shadow(_module(model, strength, share)).to("cpu", torch.float32)
    as_rows = isinstance(model, Model) and model.task != "none"
    exported = _Outputs(module, example.shape[2:], _reader(model, module, example, labels), as_rows).eval()
    metadata = _metadata(model, exported, example, preprocessing, labels)

    graph = _convert(exported, example)
    graph.model.metadata_props.clear()
    graph.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    with atomic_output(path, ONNX_FILE) as partial:
        partial.write_bytes(graph.model_proto.SerializeToString())
        _check(partial, exported, example)


class _Outputs(nn.Module):
    """Returns a tensor for each of its `names`."""

    def __init__(self, model: nn.Module, size: Sequence[int], task: Task | None = None, as_rows: bool = False) -> None:
        super().__init__()
        self.model = model
        self.task, self.as_rows = task or Task(), as_rows
        self.scored = isinstance(model, NPC) and not model.size_mismatch(size)
        self.names = ["logits", "shift_score"] if self.scored else ["logits"]

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        model: Any = self.model
        output, *shift_score = model.with_shift_score(images) if self.scored else [model(images)]
        scores = self.task.scores(output)
        return scores.reshape(images.shape[0], -1) if self.as_rows else scores, *shift_score


def _module(model: nn.Module, strength: float | None, share: float | None) -> nn.Module:
    if strength is None and share is None:
        return model.module if isinstance(model, Model) else model
    if calibration := calibration_of(model):
        return NPC(module_of(model), calibration, strength=strength, share=1.0 if share is None else share)
    if strength or share or not isinstance(model, Model):
        raise UnshiftError("A strength or a share needs a Model with a calibration; make one with `calibrate`.")
    return model.module


@torch.no_grad()
def _reader(model: nn.Module, module: nn.Module, example: Tensor, labels: Sequence[str] | None) -> Task:
    """A task that finds the scores in the module's output."""
    if isinstance(task := getattr(model, "task", None), Task):
        return task
    pair = example[[0, -1]]
    try:
        output = module(pair.clone())
    except RuntimeError:  # the exporter says why
        return Task()
    names = labels or (model.classes if isinstance(model, NPC) else None)
    return Task(place=place_of_scores(module, pair, output, [len(names)] if names else []))


def _metadata(
    model: nn.Module,
    exported: _Outputs,
    example: Tensor,
    preprocessing: Preprocessing | None,
    labels: Sequence[str] | None,
) -> dict[str, Any]:
    """A Model or an NPC says what it knows of itself. A module that is no classifier has no task."""
    metadata: dict[str, Any] = {"unshift": __version__}
    preprocessing = preprocessing or getattr(model, "preprocessing", None)
    if isinstance(preprocessing, Preprocessing):
        metadata["preprocessing"] = preprocessing.model_dump(mode="json")
    if exported.scored:
        metadata["shift_threshold"] = exported.model.shift_threshold
    described = isinstance(model, Model | NPC)
    labels = getattr(model, "classes", None) if labels is None and described else labels
    if labels is not None:
        metadata["labels"] = list(labels)
    if isinstance(model, Model):
        if model.task == "none":
            return metadata
        task, count = model.task, count_outputs(model)
    else:
        try:
            kind = getattr(model, "task", None) if described else None
            task, count = probe_task(exported.model, example, kind, counts=[len(labels)] if labels else [])
        except (UnshiftError, RuntimeError):  # if it cannot run at all, the exporter says why
            return metadata
    if labels is not None and len(labels) != count:
        raise UnshiftError(f"The model has {count:,} classes, and {len(labels):,} names were given.")
    return metadata | {"task": str(task), "activated": task.activated}


def _convert(model: _Outputs, example: Tensor) -> Any:
    from onnxscript.optimizer import remove_unused_nodes

    pair = example[:1].repeat(2, 1, 1, 1)  # tracing would take a batch of one for a constant size
    try:
        with _quietly(), torch.no_grad():
            program = torch.export.export(model, (pair,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},), strict=False)
            names: dict[str, Any] = {"input_names": ["images"], "output_names": model.names}
            graph = torch.onnx.export(program, **names, opset_version=OPSET, optimize=False, verbose=False)
            assert graph is not None
            _simplify(graph.model)
    except UnshiftError:
        raise
    except Exception as error:  # the exporters raise many kinds
        raise UnshiftError(f"The model cannot be exported: {first_line(error.__cause__ or error)}.") from error
    for node in graph.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
        if node.domain:
            raise UnshiftError(f"The model cannot be exported: {node.domain}::{node.op_type} is not standard ONNX.")
        _as_pooling(node)
    remove_unused_nodes(graph.model)  # or ONNX Runtime warns of the means' axes
    return graph


def _simplify(graph: Any) -> None:
    """The exporter's own optimiser searches the whole graph at each node, which takes minutes with many sites."""
    from onnx_ir.passes import common as passes
    from onnxscript import optimizer, rewriter
    from onnxscript.rewriter.rules import common as rules

    optimizer.inline(graph)
    optimizer.fold_constants(graph, onnx_shape_inference=True)
    rewriter.rewrite(graph, [rules.fuse_batchnorm_into_conv_rule, rules.remove_optional_bias_from_conv_rule])
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(graph)
    for each in (passes.DeduplicateInitializersPass, passes.CommonSubexpressionEliminationPass, passes.NameFixPass):
        each()(graph)


def _as_pooling(node: Any) -> None:
    """ONNX Runtime pools a map in its fast layout for convolutions, and leaves that layout for a mean."""
    if node.op_type != "ReduceMean" or len(node.inputs) != 2 or node.attributes.get_int("keepdims", 1) != 1:
        return
    maps, axes = node.inputs
    if maps.shape and len(maps.shape) == 4 and axes.const_value and sorted(axes.const_value.numpy() % 4) == [2, 3]:
        node.op_type = "GlobalAveragePool"
        node.attributes.clear()
        node.resize_inputs(1)


def _check(path: Path, model: nn.Module, example: Tensor) -> None:
    import onnxruntime

    # Noise too, because a tuned correction hardly acts on clean images: its loss would not show on them.
    first = example[:1]
    noise = torch.randn(first.shape, generator=torch.Generator().manual_seed(0)) * (0.3 * first.std() + 0.1)
    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        batches = (first + noise, torch.cat([example[:4], 0.5 * first, first - noise]))
        results = [map(torch.from_numpy, session.run(None, {"images": batch.numpy()})) for batch in batches]
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise UnshiftError(f"ONNX Runtime cannot run the exported model: {first_line(error)}.") from error
    with torch.no_grad():
        eager = [output for batch in batches for output in model(batch.clone())]
    for result, expected in zip(chain(*results), eager, strict=True):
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

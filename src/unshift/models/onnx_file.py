"""ONNX files, run by ONNX Runtime on the CPU. Their graphs gain outputs, so that a check sees their features."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from unshift.data.preprocessing import Preprocessing
from unshift.errors import UnshiftError, first_line, import_extra, is_out_of_memory
from unshift.models.architectures import Built
from unshift.models.classes import names_in
from unshift.models.sealed import Sealed, Taps

_TYPES = {"tensor(float)": torch.float32, "tensor(float16)": torch.float16}
_LINEAR = ("Gemm", "MatMul")
_WEIGHTED = (*_LINEAR, "Conv", "MatMulInteger", "ConvInteger", "QLinearConv", "QLinearMatMul", "QGemm")
_CHANNELS = (1, 3)


class _Input(NamedTuple):
    name: str
    dtype: torch.dtype
    batch: int | None  # if the graph fixes it, as it may the others
    channels: int
    size: tuple[int, int] | None
    channels_last: bool


class Onnx(Sealed):
    def __init__(self, name: str, proto: Any, runtime: Any) -> None:
        graph = proto.graph
        self._names = [each.name for each in graph.output]
        self._head, self._sigmoid = _ending(graph, "logits" if "logits" in self._names else self._names[0])
        self._deepest = _widest_map(graph)
        for tap in dict.fromkeys(each for each in (self._head, self._deepest) if each and each not in self._names):
            graph.output.add(name=tap)
        options, content = runtime.SessionOptions(), proto.SerializeToString()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        self.input = _input_of(name, session.get_inputs())
        super().__init__("an ONNX file", content, self.input.channels)
        # In a function, which copies of this module share.
        self._session: Callable[[list[str], Tensor], list[Any]] = lambda names, batch: session.run(
            names, {self.input.name: batch.numpy()}
        )
        self._names = [
            each.name for each in session.get_outputs()[: len(self._names)] if each.type.startswith("tensor")
        ]

    def forward(self, images: Tensor) -> Any:
        return self._output(self._run(self._names, images))

    def tapped(self, images: Tensor) -> tuple[Any, Taps]:
        values = self._run(list(dict.fromkeys(filter(None, [*self._names, self._head, self._deepest]))), images)
        head, deepest = values.get(self._head or ""), values.get(self._deepest or "")
        head = head if head is not None and head.shape[:-1] == images.shape[:1] else None
        deepest = deepest.flatten(2).mean(2) if deepest is not None and len(deepest) == len(images) else None
        return self._output(values), Taps(head, deepest, self._sigmoid)

    def _output(self, values: dict[str, Tensor]) -> Any:
        return values[self._names[0]] if len(self._names) == 1 else {name: values[name] for name in self._names}

    def _run(self, names: list[str], images: Tensor) -> dict[str, Tensor]:
        size, parts = self.input.batch or len(images), []
        inputs = images.detach().to("cpu", self.input.dtype)
        for batch in (inputs.permute(0, 2, 3, 1) if self.input.channels_last else inputs).split(size):
            filled = batch[torch.arange(size) % len(batch)].contiguous()
            results = (torch.atleast_1d(torch.from_numpy(each)) for each in self._session(names, filled))
            # A batch of one may have been squeezed away.
            results = (each[None] if self.input.batch == 1 and len(each) != 1 else each for each in results)
            parts.append([each[: len(batch)] if len(each) == size else each for each in results])
        return {name: torch.cat(each).to(images.device) for name, *each in zip(names, *parts, strict=True)}


def is_onnx(name: str) -> bool:
    return name.lower().endswith(".onnx") and not Path(name).is_dir()


def from_onnx(path: Path) -> Built:
    """With the preprocessing, class names and task that `export_onnx` wrote, if it was that."""
    if not path.is_file():
        raise UnshiftError(f"There is no ONNX file at {path}.")
    onnx, runtime = (import_extra(library, "onnx") for library in ("onnx", "onnxruntime"))
    try:
        proto = onnx.load(path, format="protobuf")
        stored = {entry.key: entry.value for entry in proto.metadata_props}
        is_ours = "unshift" in stored or stored.get("preprocessing", "").startswith('{"size":')
        keys = ("preprocessing", "labels", "task") if is_ours else ()
        metadata = {key: json.loads(stored[key]) for key in keys if key in stored}
        preprocessing = Preprocessing(**metadata["preprocessing"]) if "preprocessing" in metadata else None
        module = Onnx(str(path), proto, runtime)
    except UnshiftError:
        raise
    except Exception as error:  # the errors of protobuf and ONNX Runtime share no base class
        if is_out_of_memory(error):
            raise
        raise UnshiftError(
            f"{path} is damaged, or not a model that ONNX Runtime runs ({first_line(error)})."
        ) from error
    names, task = names_in(metadata.get("labels")), metadata.get("task", "none" if "unshift" in stored else None)
    return Built(
        path.name, module, preprocessing, [names or []], task, assumed=not preprocessing, size=module.input.size
    )


def _input_of(name: str, inputs: list[Any]) -> _Input:
    if len(inputs) == 1 and inputs[0].type in _TYPES and len(inputs[0].shape) == 4:
        batch, *sides = (side if isinstance(side, int) and side > 0 else None for side in inputs[0].shape)
        last = sides[0] not in _CHANNELS and sides[2] in _CHANNELS
        channels, height, width = [sides[2], *sides[:2]] if last else sides
        if channels is None or channels in _CHANNELS:
            size = (height, width) if height and width else None
            return _Input(inputs[0].name, _TYPES[inputs[0].type], batch, channels or 3, size, last)
    listed = " and ".join(f"{each.name}, a {each.type} of shape {each.shape}" for each in inputs) or "nothing"
    raise UnshiftError(f"{name} takes {listed}; export it with one input, a float batch of grey or RGB images.")


def _ending(graph: Any, output: str) -> tuple[str | None, bool]:
    """The input of the linear layer that gives this output, if one does, and whether a sigmoid follows the layer."""
    places = {name: place for place, node in enumerate(graph.node) for name in node.output}
    computed, sigmoid = {each.name for each in graph.input} - {each.name for each in graph.initializer}, False
    for node in graph.node:
        if node.op_type != "Shape" and computed.intersection(node.input):
            computed.update(node.output)
    while output in places:
        node = graph.node[places[output]]
        sources = [name for name in node.input if name in computed]
        if node.op_type in _WEIGHTED or not sources:
            return sources[0] if node.op_type in _LINEAR and sources else None, sigmoid
        output, sigmoid = max(sources, key=lambda name: places.get(name, -1)), sigmoid or node.op_type == "Sigmoid"
    return None, sigmoid


def _widest_map(graph: Any) -> str | None:
    shapes, name, widest = {each.name: each.dims for each in graph.initializer}, None, max(_CHANNELS) + 1
    for node in (node for node in graph.node if node.op_type == "Conv" and node.input[1] in shapes):
        groups = next((each.i for each in node.attribute if each.name == "group"), 1)
        if (channels := groups * shapes[node.input[1]][1]) >= widest:
            name, widest = node.input[0], channels
    return name

"""A calibration, and its file."""

from dataclasses import dataclass, field
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from unshift.data.preprocessing import Preprocessing
from unshift.files import PathLike
from unshift.npc.detector import Detector, Textures
from unshift.npc.record import Origin, Record, TuningReport
from unshift.npc.targets import Targets
from unshift.sites import Layout
from unshift.tensorfile import FileFormat

FORMAT = FileFormat("calibration", version=1, max_bytes=2**30)


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """What one model's activations look like on clean images, and how strongly to correct them.

    Made by `calibrate`, `tune` or `Calibration.load`.
    """

    origin: Origin
    targets: dict[str, Targets]
    detector: Detector
    mixes: dict[str, Tensor] = field(default_factory=dict)  # (experts, channels, 4) for each site that is corrected
    tuning: TuningReport | None = None

    @property
    def sites(self) -> list[str]:
        """The sites' names, in the order that the model reaches them."""
        return list(self.targets)

    @property
    def preprocessing(self) -> Preprocessing | None:
        return self.origin.preprocessing

    def __repr__(self) -> str:
        return f"<Calibration of {len(self.targets)} sites from {self.origin.images} images>"

    def describe(self) -> dict[str, Any]:
        """A summary that JSON can hold."""
        return {
            "format_version": FORMAT.version,
            **self.origin.model_dump(mode="json", exclude={"weights", "other_calls"}),
            "shift_threshold": self.detector.threshold,
            "tuning": self.tuning and self.tuning.model_dump(mode="json"),
            "sites": [
                {
                    "name": name,
                    "channels": targets.channel.shape[0],
                    "quantiles": targets.channel.shape[1],
                    "corrected": name in self.mixes,
                    "strength": self.mixes[name][0, :, 1].mean().item() if name in self.mixes else 0.0,
                }
                for name, targets in self.targets.items()
            ],
        }

    def save(self, path: PathLike) -> None:
        """Write one safetensors file, atomically."""
        tensors = {"detector/centre": self.detector.centre, "detector/whitening": self.detector.whitening}
        for name, targets in self.targets.items():
            tensors |= {f"channel/{name}": targets.channel, f"layer/{name}": targets.layer}
        tensors |= {f"mix/{name}": mix for name, mix in self.mixes.items()}
        layouts = {name: tuple(targets.layout) for name, targets in self.targets.items()}
        record = Record(origin=self.origin, layouts=layouts, threshold=self.detector.threshold, tuning=self.tuning)
        FORMAT.write(path, {name: _smallest_exact(value) for name, value in tensors.items()}, record.model_dump())

    @classmethod
    def load(cls, path: PathLike) -> "Calibration":
        tensors, fields = FORMAT.read(path)
        try:
            record = Record.model_validate(fields)
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
            raise FORMAT.damaged(path, f"its metadata has no valid {where}") from error

        def take(name: str, *shape: int | None) -> Tensor:
            tensor = tensors.pop(name, None)
            if tensor is None or tensor.dtype not in (torch.float32, torch.float16) or not _has_shape(tensor, shape):
                raise FORMAT.damaged(path, f"{name} is missing, or has the wrong shape or type")
            if not tensor.isfinite().all():
                raise FORMAT.damaged(path, f"{name} holds NaN or infinity")
            return tensor.float()

        targets = {
            name: Targets(Layout(*layout), take(f"channel/{name}", None, None), take(f"layer/{name}", 1, None))
            for name, layout in record.layouts.items()
        }
        mixes = {
            name: take(f"mix/{name}", 1, len(site.channel), 4)
            for name, site in targets.items()
            if f"mix/{name}" in tensors
        }
        count = Textures(record.origin.image_shape[0]).count
        detector = Detector(take("detector/centre", count), take("detector/whitening", count, count), record.threshold)
        if tensors:
            raise FORMAT.damaged(path, f"{next(iter(tensors))} belongs to no site")
        return cls(record.origin, targets, detector, mixes, record.tuning)


def _has_shape(tensor: Tensor, shape: tuple[int | None, ...]) -> bool:
    sizes = zip(tensor.shape, shape, strict=False)
    return tensor.ndim == len(shape) and all(size > 0 and wanted in (size, None) for size, wanted in sizes)


def _smallest_exact(tensor: Tensor) -> Tensor:
    return tensor.half() if torch.equal(tensor.half().float(), tensor) else tensor

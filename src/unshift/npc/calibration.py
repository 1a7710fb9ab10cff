"""A calibration, and its file."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from unshift.data.preprocessing import Preprocessing
from unshift.files import PathLike
from unshift.npc.bands import INPUT, Bands
from unshift.npc.gate import Gate
from unshift.npc.record import Origin, Record, TuningReport
from unshift.npc.shift_score import Detector, ImageStatistics
from unshift.npc.targets import Targets
from unshift.sites import Layout
from unshift.tensorfile import FileFormat

FORMAT = FileFormat("calibration", version=2, max_bytes=2**30)

_PATCH_SIDES = (4, 8)


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """What one model's activations look like on clean images, and how strongly to correct them.

    Made by `calibrate`, `tune` or `Calibration.load`, and used by `NPC` and `load`.

    Example:
        >>> calibration.save("calibration.safetensors")
        >>> robust = unshift.NPC(model, unshift.Calibration.load("calibration.safetensors"))
    """

    origin: Origin
    targets: dict[str, Targets]
    detector: Detector
    mixes: dict[str, Tensor] = field(default_factory=dict)  # (experts, channels, 4) for each site that is corrected
    gate: Gate | None = None
    bands: Bands | None = None
    tuning: TuningReport | None = None
    # (channels,) target standard deviations of the sites that match moments. They act before their activation.
    deviations: dict[str, Tensor] = field(default_factory=dict)

    @property
    def sites(self) -> list[str]:
        """The sites' names, in the order that the model reaches them."""
        return list(self.targets)

    @property
    def preprocessing(self) -> Preprocessing | None:
        return self.origin.preprocessing

    @property
    def classes(self) -> list[str] | None:
        """The class names of the Model that was calibrated, if it had any."""
        return None if self.origin.classes is None else list(self.origin.classes)

    @property
    def task(self) -> str | None:
        return self.origin.task

    def __repr__(self) -> str:
        return f"<{'Tuned ' * bool(self.tuning)}Calibration of {len(self.sites)} sites, {self.origin.images} images>"

    def channel_targets(self, name: str) -> Tensor:
        return self.bands.targets if self.bands and name == INPUT else self.targets[name].channel

    def kind(self, name: str) -> str:
        """What the site matches: "distribution", "moments" or "nothing"."""
        return "moments" if name in self.deviations else "distribution" if name in self.mixes else "nothing"

    def compact(self) -> "Calibration":
        """Targets and mixes rounded to float16 where that loses next to nothing, which halves the file."""
        targets = {
            name: replace(site, channel=_rounded(site.channel), layer=_rounded(site.layer))
            for name, site in self.targets.items()
        }
        return replace(self, targets=targets, mixes={name: _rounded(mix) for name, mix in self.mixes.items()})

    def describe(self) -> dict[str, Any]:
        """A summary that JSON can hold."""
        return {
            "format_version": FORMAT.version,
            **self.origin.model_dump(mode="json", exclude={"weights", "other_calls"}),
            "shift_threshold": self.detector.threshold,
            "tuning": self.tuning and self.tuning.model_dump(mode="json"),
            "input_corrected": INPUT in self.mixes,
            "input_matches": self.kind(INPUT),
            "sites": [
                {
                    "name": name,
                    "channels": targets.channel.shape[0],
                    "quantiles": targets.channel.shape[1],
                    "strength": self._strength(name),
                    "matches": self.kind(name),
                }
                for name, targets in self.targets.items()
            ],
        }

    def _strength(self, name: str) -> float | str:
        if name not in self.mixes:
            return "dropped"
        return "tuned" if self.gate else self.mixes[name][0, :, 1].mean().item()

    def save(self, path: PathLike) -> None:
        """Write one safetensors file, atomically."""
        tensors = {f"mix/{name}": mix for name, mix in self.mixes.items()}
        tensors |= {f"deviation/{name}": deviation for name, deviation in self.deviations.items()}
        for name, targets in self.targets.items():
            tensors |= {f"channel/{name}": targets.channel, f"layer/{name}": targets.layer}
        for name, part in (("detector", self.detector), ("gate", self.gate), ("bands", self.bands)):
            fields = vars(part) if part else {}
            tensors |= {f"{name}/{key}": value for key, value in fields.items() if isinstance(value, Tensor)}
        record = Record(
            origin=self.origin,
            layouts={name: targets.layout for name, targets in self.targets.items()},
            threshold=self.detector.threshold,
            restraint=self.gate.restraint if self.gate else None,
            tuning=self.tuning,
        )
        FORMAT.write(path, {name: _smallest_exact(value) for name, value in tensors.items()}, record.model_dump())

    @classmethod
    def load(cls, path: PathLike) -> "Calibration":
        """Read a file that `save` wrote. A damaged one raises `UnshiftError`."""
        file = _Contents(path)
        record, channels = file.record, file.record.origin.image_shape[0]
        statistics = ImageStatistics(channels).count
        centre, whitening = (
            file.take("detector/centre", statistics),
            file.take("detector/whitening", statistics, statistics),
        )
        detector = Detector(centre, whitening, file.take("detector/directions", statistics, None), record.threshold)
        targets = {
            name: Targets(
                Layout(*layout), file.take(f"channel/{name}", None, None), file.take(f"layer/{name}", 1, None)
            )
            for name, layout in record.layouts.items()
        }
        gate = bands = None
        if record.restraint is not None:
            hidden = file.take("gate/hidden", statistics + 2, None)
            gate = Gate(hidden, file.take("gate/output", hidden.shape[1] + 1, None), record.restraint)
        if gate and f"mix/{INPUT}" in file.tensors:
            sizes = file.take("bands/targets", None, None)
            bands = Bands(sizes, file.take("bands/pedestal", len(sizes)), file.take("bands/floor", len(sizes)))
            if (
                channels > 3
                or len(sizes) not in [channels * side**2 for side in _PATCH_SIDES]
                or bands.floor.min() <= 0
            ):
                raise FORMAT.damaged(path, "its bands do not fit its images")

        loaded = cls(record.origin, targets, detector, {}, gate, bands, record.tuning)
        experts = 1 + gate.output.shape[1] if gate else 1
        for name in [INPUT] * bool(bands) + loaded.sites:
            if f"mix/{name}" in file.tensors:
                loaded.mixes[name] = file.take(f"mix/{name}", experts, len(loaded.channel_targets(name)), 4)
                if gate and f"deviation/{name}" in file.tensors:
                    loaded.deviations[name] = file.take(f"deviation/{name}", len(loaded.channel_targets(name)))
        if file.tensors:
            raise FORMAT.damaged(path, f"{next(iter(file.tensors))} belongs to no site")
        return loaded


class _Contents:
    """A file's record, and its tensors, each checked as it is taken."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        self.tensors, fields = FORMAT.read(path)
        try:
            self.record = Record.model_validate(fields)
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
            raise FORMAT.damaged(path, f"its metadata has no valid {where}") from error

    def take(self, name: str, *shape: int | None) -> Tensor:
        tensor = self.tensors.pop(name, None)
        if tensor is None or tensor.dtype not in (torch.float32, torch.float16) or tensor.ndim != len(shape):
            raise FORMAT.damaged(self.path, f"{name} is missing, or of the wrong type")
        if not all(size > 0 and wanted in (size, None) for size, wanted in zip(tensor.shape, shape, strict=True)):
            raise FORMAT.damaged(self.path, f"{name} cannot have shape {tuple(tensor.shape)}")
        if not tensor.isfinite().all():
            raise FORMAT.damaged(self.path, f"{name} holds NaN or infinity")
        return tensor.float()


def _rounded(tensor: Tensor) -> Tensor:
    rounded = tensor.half().float()
    return rounded if (rounded - tensor).norm() <= 1e-3 * tensor.norm() else tensor


def _smallest_exact(tensor: Tensor) -> Tensor:
    return tensor.half() if torch.equal(tensor.half().float(), tensor) else tensor

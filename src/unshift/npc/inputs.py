"""The batches that calibration and tuning read, from tensors or from files."""

from collections.abc import Iterator

from torch import Tensor, nn

from unshift import distributed
from unshift.data.batches import Images, count_images, image_batches
from unshift.data.loading import OnSkip, load_batches, require_readable
from unshift.data.sources import ImageSources, is_image_source, open_images
from unshift.errors import UnshiftError, warn_of_skip
from unshift.models.model import Model


def input_batches(
    model: nn.Module,
    images: Images | ImageSources,
    batch_size: int,
    *,
    workers: int | None,
    on_skip: OnSkip | None,
    shared: bool = False,
) -> tuple[int | None, Iterator[Tensor]]:
    """How many images there are, if that is known, and their batches. `shared` files are split over a job."""
    if not is_image_source(images):
        return count_images(images), image_batches(images, batch_size)  # type: ignore[arg-type]
    if not isinstance(model, Model):
        raise UnshiftError("A bare module takes tensors, not image files; unshift.load gives a Model that takes both.")
    opened = open_images(images, split="train").unlabelled()  # type: ignore[arg-type]
    own = distributed.own_shard(opened, batch_size) if shared else range(len(opened))

    def batches() -> Iterator[Tensor]:
        read: list[int] = []
        part, skip = opened.subset(own), on_skip or warn_of_skip
        for batch in load_batches(part, model.preprocessing, batch_size, workers=workers, on_skip=skip):
            read.extend(own.start + batch.indices)
            yield batch.inputs
        require_readable(opened, [at for each in distributed.all_gather(read) for at in each] if shared else read)

    return len(own), batches()

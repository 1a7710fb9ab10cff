"""A folder's sample, which is read only as far as the verdict needs."""

from collections.abc import Sequence

import torch

from unshift.data.imageset import ImageSet
from unshift.data.loading import require_readable
from unshift.data.previews import keeping_previews
from unshift.data.sampling import evenly_spaced
from unshift.evidence.scan import MOST_IMAGES, Scan, Scanner, require_enough

FIRST_LOOK = 128  # images


class Sample:
    """At most `MOST_IMAGES`, in a random order that depends on their content alone. None is scanned twice."""

    def __init__(self, scanner: Scanner, images: ImageSet) -> None:
        require_enough(images.name, len(images))
        self.scanner, self.images = scanner, keeping_previews(images, 2 * FIRST_LOOK)  # for the teacher
        self.order = images.sample(MOST_IMAGES).tolist()
        self.tried: set[int] = set()
        self._scan: Scan | None = None

    @property
    def is_whole(self) -> bool:
        return self.tried.issuperset(self.order)

    def holds_all(self, scan: Scan) -> bool:
        """Whether it has every image of the folder that can be read."""
        return len(self.tried) == len(self.images) and self._scan is not None and len(scan) == len(self._scan)

    def whole(self) -> Scan:
        scan = self.read(self.order)
        readable = torch.isin(torch.tensor(self.order), scan.indices).nonzero().flatten()
        require_readable(self.images.unlabelled().subset(self.order), readable.tolist())
        require_enough(self.images.name, len(scan))
        return scan

    def first_look(self, count: int = FIRST_LOOK) -> Scan:
        """That many, or the whole if this would save little, or many cannot be read."""
        rows = first_rows(len(self.order), count)
        scan = self.read([self.order[row] for row in rows])
        return scan if len(self.order) > len(rows) and 10 * len(scan) >= 9 * len(rows) else self.whole()

    def read(self, indices: Sequence[int], *, quiet: bool = False) -> Scan:
        """Those that can be read, in this order. They need not be of the sample."""
        new = [index for index in indices if index not in self.tried]
        if new or self._scan is None:
            scan = (self.scanner.quiet() if quiet else self.scanner).read(self.images, new, lenient=True)
            self._scan = scan if self._scan is None else Scan.joined([self._scan, scan])
            self.tried.update(new)
        rows = {index: row for row, index in enumerate(self._scan.indices.tolist())}
        return self._scan[torch.tensor([rows[index] for index in indices if index in rows], dtype=torch.int64)]


def first_rows(length: int, count: int) -> list[int]:
    """Evenly spaced, as copies of one picture lie side by side in a sample. All, unless a third would be saved."""
    return evenly_spaced(length, length if 2 * length <= 3 * count else count)

"""The images that are refused by their header, before they are decoded."""

MAX_PIXELS = 120_000_000
MAX_ASPECT_RATIO = 250  # scaling the short side of a thinner strip up to a model's size would exhaust memory

TOO_LARGE = f"it is past the limit of {MAX_PIXELS:,} pixels"


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(TOO_LARGE)
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise ValueError(f"its shape, {width}x{height}, is past the limit of {MAX_ASPECT_RATIO} to 1")


def check_single(count: int, unit: str) -> None:
    if count > 1:
        raise ValueError(f"it is a stack of {count:,} {unit}, not one image; save each as a file of its own")

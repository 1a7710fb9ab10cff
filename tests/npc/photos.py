"""Every sharp photo in scikit-image, scikit-learn and matplotlib whose subject ImageNet has a class for."""

from dataclasses import dataclass
from importlib.resources import files

from unshift.data.images import read_image
from unshift.data.pixels import Bytes, to_bytes


@dataclass(frozen=True)
class Photo:
    subject: str
    package: str
    path: str
    classes: tuple[int, ...]  # the ImageNet classes that count as right

    def read(self) -> Bytes:
        return to_bytes(read_image(str(files(self.package) / self.path)))


PHOTOS = (
    Photo("cat", "skimage", "data/chelsea.png", (281, 282, 283, 284, 285)),  # the five house cats
    Photo("coffee", "skimage", "data/coffee.png", (504, 967, 968)),  # coffee mug, espresso, cup
    Photo("motorcycle", "skimage", "data/motorcycle_left.png", (665, 670)),  # moped, motor scooter
    Photo("rocket", "skimage", "data/rocket.jpg", (657, 744, 812)),  # missile, projectile, space shuttle
    Photo("tripod", "skimage", "data/camera.png", (872,)),
    Photo("palace", "sklearn", "datasets/images/china.jpg", (663, 698, 832)),  # monastery, palace, stupa
    Photo("uniform", "matplotlib", "mpl-data/sample_data/grace_hopper.jpg", (652,)),  # military uniform
)

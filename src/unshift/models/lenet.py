"""The LeNet of ADDA (Tzeng et al. 2017), for 28x28 images."""

from torch import Tensor, nn

FEATURES = 500


class LeNet(nn.Module):
    """An `encoder` to 500 features, then a linear `classifier`. `regularised` adds BatchNorm and dropout."""

    def __init__(self, channels: int = 1, classes: int = 10, regularised: bool = False) -> None:
        super().__init__()

        def extra(layer: nn.Module) -> nn.Module:
            return layer if regularised else nn.Identity()

        self.encoder = nn.Sequential(
            nn.Conv2d(channels, 20, 5),
            extra(nn.BatchNorm2d(20)),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Conv2d(20, 50, 5),
            extra(nn.BatchNorm2d(50)),
            extra(nn.Dropout2d(0.25)),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(50 * 4 * 4, FEATURES),
            extra(nn.BatchNorm1d(FEATURES)),
            nn.ReLU(),
            extra(nn.Dropout(0.5)),
        )
        self.classifier = nn.Linear(FEATURES, classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.encoder(images))

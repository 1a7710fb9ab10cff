"""The usual CIFAR augmentation (He et al. 2016), for a whole batch at once on its own device."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def crop_and_flip(batch: Tensor, *, flip: bool) -> Tensor:
    """Pad by an eighth of the side with zeros, crop each image at random, and mirror half of them if `flip`."""
    count, _, height, width = batch.shape
    margin, device = min(height, width) // 8, batch.device
    top, left = torch.randint(2 * margin + 1, (2, count, 1), device=device)
    rows, columns = top + torch.arange(height, device=device), left + torch.arange(width, device=device)
    if flip:
        columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
    padded = pad(batch, [margin] * 4).permute(0, 2, 3, 1)
    images = torch.arange(count, device=device)[:, None, None]
    return padded[images, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)

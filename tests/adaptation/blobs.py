"""Photos in miniature: a blob of one of four colours. In the target a red light fools the model."""

import copy
from functools import cache

import torch
from PIL import Image
from torch import nn
from torch.nn.functional import cross_entropy

from unshift.loading import load

CLASSES = ["red", "green", "blue", "yellow"]
PREPROCESSING = {"size": 52, "mean": 0.5, "std": 0.25}
LABELS = torch.arange(160) % 4

_COLOURS = torch.tensor([[0.8, 0.2, 0.2], [0.2, 0.8, 0.2], [0.2, 0.2, 0.8], [0.8, 0.8, 0.2]])


def blobs(labels, seed, shifted=False):
    generator = torch.Generator().manual_seed(seed)
    images = 0.2 + 0.4 * torch.rand(len(labels), 1, 13, 13, generator=generator).repeat(1, 3, 1, 1)
    for image, label in zip(images, labels, strict=True):
        top, left = torch.randint(10, (2,), generator=generator)
        image[:, top : top + 4, left : left + 4] = (_COLOURS[label] + 0.03 * torch.randn(3, generator=generator))[
            :, None, None
        ]
    images = images * 0.6 + torch.tensor([0.3, 0.1, 0.1])[:, None, None] if shifted else images
    return images.clamp(0, 1).repeat_interleave(4, 2).repeat_interleave(4, 3)


def pictures(labels=LABELS, seed=1, shifted=True):
    pixels = (255 * blobs(labels, seed, shifted)).byte().permute(0, 2, 3, 1).numpy()
    return [Image.fromarray(each) for each in pixels]


def build(norm=nn.BatchNorm2d, outputs=4):
    layers = nn.Conv2d(3, 12, 4, stride=4), norm(12), nn.ReLU(), nn.AdaptiveMaxPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(12, outputs))


@cache
def _trained(norm, outputs):
    torch.manual_seed(0)
    module, labels = build(norm, outputs), LABELS % max(2, outputs)
    images, optimizer = (blobs(labels, 0) - 0.5) / 0.25, torch.optim.Adam(module.parameters(), 2e-2)
    for _ in range(40):
        logits = module(images)
        optimizer.zero_grad()
        cross_entropy(
            logits if outputs > 1 else torch.cat([0 * logits, logits], 1), labels, label_smoothing=0.1
        ).backward()
        optimizer.step()
    return module.eval()


def trained(norm=nn.BatchNorm2d, outputs=4):
    return copy.deepcopy(_trained(norm, outputs))


def model(module=None, classes=CLASSES):
    return load(module or trained(), classes=classes, **PREPROCESSING)


@torch.no_grad()
def accuracy(model, labels=LABELS, shifted=True):
    """On fresh images."""
    return (model.logits(model.preprocess(pictures(labels, 9, shifted))).argmax(1) == labels).float().mean().item()


def save_teacher(folder):
    """A SigLIP of a few thousand weights that knows the colours' names under either light."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast, SiglipConfig, SiglipImageProcessor, SiglipModel

    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(["?", *CLASSES])}, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="?")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {"vocab_size": 5, "max_position_embeddings": 8, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    torch.manual_seed(0)
    teacher = SiglipModel(
        SiglipConfig(text_config=sizes | text, vision_config=sizes | {"image_size": 13, "patch_size": 2})
    )
    teacher.logit_scale.data.fill_(2.0)

    prompts = [wording.format(name) for wording in ("a photo of a {}.", "{}, a type of it.") for name in CLASSES]
    tokens = tokenizer(prompts, padding="max_length", max_length=8, return_tensors="pt").input_ids
    optimizer, labels = torch.optim.Adam(teacher.parameters(), 3e-3), LABELS[:32]
    for step in range(60):
        images = torch.cat([blobs(labels, 100 + step, shifted) for shifted in (False, True)])[..., ::4, ::4]
        logits = teacher(input_ids=tokens, pixel_values=2 * images - 1).logits_per_image
        optimizer.zero_grad()
        cross_entropy(logits.reshape(-1, 4), labels.repeat(2).repeat_interleave(2)).backward()
        optimizer.step()
    for part in (teacher, tokenizer, SiglipImageProcessor(size={"height": 13, "width": 13})):
        part.save_pretrained(folder)
    return folder

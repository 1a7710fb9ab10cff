import pytest
import timm
import torch
import transformers
from PIL import Image

from tests.adaptation.blobs import CLASSES, LABELS, pictures
from unshift.data.sources import open_images
from unshift.teacher import DEFAULT_TEACHER, cache, load_teacher
from unshift.teacher.encoder import Encoder
from unshift.teacher.names import describe_classes

CPU = torch.device("cpu")


def test_the_default_teacher_reads_colours_from_their_names():
    teacher = load_teacher(DEFAULT_TEACHER, CPU)
    images = open_images([Image.new("RGB", (64, 64), colour) for colour in CLASSES])
    siglip, dino = teacher.embed(images, side=64)
    assert (siglip.shape, dino.shape) == ((4, 768), (4, 384))
    assert (siglip @ teacher.encoders[0].embed_text(CLASSES).T).argmax(1).tolist() == [0, 1, 2, 3]


def test_each_picture_is_embedded_once(teacher, monkeypatch):
    loaded, seen = load_teacher(teacher, CPU), []
    (first,) = loaded.embed(open_images(pictures()[:20]), side=52)
    monkeypatch.setattr(
        Encoder, "_embed", lambda self, inputs, embed=Encoder._embed: seen.extend(inputs) or embed(self, inputs)
    )
    (second,) = loaded.embed(open_images(pictures()[:23][::-1]), side=52)
    assert len(seen) == 3
    assert torch.equal(second.flip(0)[:20], first)


def test_a_damaged_cache_only_costs_time(teacher):
    cache.cache_file().write_bytes(b"not a database" * 100)
    loaded = load_teacher(teacher, CPU)
    embeddings = loaded.embed(open_images(pictures()[:20]), side=52)
    assert torch.equal(loaded.zero_shot(embeddings, CLASSES).argmax(1), LABELS[:20])


def save_vit(folder):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.ViTForImageClassification(transformers.ViTConfig(**sizes)).save_pretrained(folder)
    transformers.ViTImageProcessor().save_pretrained(folder)


def save_resnet(folder):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1])
    transformers.ResNetForImageClassification(config).save_pretrained(folder)
    transformers.ConvNextImageProcessor(size={"shortest_edge": 32}).save_pretrained(folder)


def save_timm(folder):
    timm.models._hub.save_for_hf(timm.create_model("test_resnet"), folder, safe_serialization=True)


@pytest.mark.parametrize(("save", "width"), [(save_vit, 8), (save_resnet, 8), (save_timm, 96)])
def test_any_image_model_can_teach_without_names(save, width, tmp_path):
    save(tmp_path)
    teacher = load_teacher(tmp_path, CPU)
    assert teacher.embed(open_images(pictures()[:4]), side=52)[0].shape == (4, width)
    assert teacher.only(reads_text=True) is None


def test_names_become_words_and_codes_are_known():
    names = ["Apple_rust", "goldenRetriever", "猫", "no entry", "tv", "ox", "c07", "LABEL_3", "class 2", "Other"]
    assert describe_classes(names) == ["apple rust", "golden retriever", "猫", "no entry", "tv", "ox", *[None] * 4]


def test_a_name_is_not_cut_at_its_comma():
    texts = describe_classes(["Pepper,_bell___healthy", "Pepper,_bell___Bacterial_spot"])
    assert texts == ["pepper, bell healthy", "pepper, bell bacterial spot"]


def test_a_description_always_counts_and_goes_to_its_own_class():
    assert describe_classes(["a", "A", "c3"], {"A": "none", "c3": "x 1"}) == [None, "none", "x 1"]

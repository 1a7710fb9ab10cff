"""Each kind of teacher gives its library's own embeddings, or one sentence."""

import json
import shutil
from unittest.mock import Mock

import huggingface_hub
import pytest
import torch
import transformers as library
from huggingface_hub import errors
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch.nn.functional import normalize

from tests.data.pictures import picture
from unshift import UnshiftError
from unshift.data.loading import load_batches
from unshift.data.sources import open_images
from unshift.teacher.encoder import Encoder

CPU = torch.device("cpu")
PHOTOS = [picture(height=70, width=84), picture(1, 93, 60)]
TEXTS = ["a photo of a red car", "blue"]
SMALL = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = SMALL | {"image_size": 32, "patch_size": 8}
TEXT = SMALL | {
    "vocab_size": 12,
    "max_position_embeddings": 16,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 11,
}
SQUARE, CROP = {"size": {"height": 32, "width": 32}}, {"crop_size": {"height": 32, "width": 32}}
EFFICIENT = {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128, "num_block_repeats": [1] * 7}

IMAGE_MODELS = {
    "ViT": lambda: (
        library.ViTForImageClassification(library.ViTConfig(**VISION)),
        library.ViTImageProcessor(**SQUARE),
    ),
    "ViT-MAE": lambda: (library.ViTMAEModel(library.ViTMAEConfig(**VISION)), library.ViTImageProcessor(**SQUARE)),
    "BEiT": lambda: (library.BeitModel(library.BeitConfig(**VISION)), library.BeitImageProcessor(**SQUARE)),
    "Swin": lambda: (
        library.SwinModel(library.SwinConfig(embed_dim=4, depths=[1, 1], num_heads=[1, 1])),
        library.ViTImageProcessor(),
    ),
    "ConvNeXt": lambda: (
        library.ConvNextModel(library.ConvNextConfig(hidden_sizes=[4] * 4, depths=[1] * 4)),
        library.ConvNextImageProcessor(size={"shortest_edge": 32}),
    ),
    "EfficientNet": lambda: (
        library.EfficientNetModel(library.EfficientNetConfig(**EFFICIENT)),
        library.EfficientNetImageProcessor(**SQUARE),
    ),
    "MobileViT": lambda: (
        library.MobileViTModel(library.MobileViTConfig(hidden_sizes=[4] * 3, neck_hidden_sizes=[8] * 7)),
        library.MobileViTImageProcessor(size={"shortest_edge": 36}, **CROP),
    ),
}
TEXT_MODELS = {
    "CLIP": lambda: (
        library.CLIPModel(library.CLIPConfig(text_config=TEXT, vision_config=VISION, projection_dim=8)),
        library.CLIPImageProcessor(size={"shortest_edge": 32}, **CROP),
    ),
    "Chinese-CLIP": lambda: (
        library.ChineseCLIPModel(library.ChineseCLIPConfig(text_config=TEXT, vision_config=VISION, projection_dim=8)),
        library.ChineseCLIPImageProcessor(size={"shortest_edge": 32}, **CROP),
    ),
    "ALIGN": lambda: (
        library.AlignModel(library.AlignConfig(text_config=TEXT, vision_config=EFFICIENT, projection_dim=32)),
        library.EfficientNetImageProcessor(**SQUARE),
    ),
}


def saved(parts, folder):
    """With weights large enough, and statistics fit enough, for the input to matter."""
    model, processor = parts
    for weight in model.parameters():
        torch.nn.init.normal_(weight, 0.0 if weight.ndim > 1 else 0.5, 0.3)
    with torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
        getattr(model, "vision_model", model).train()(
            processor(list(map(picture, range(8))), return_tensors="pt").pixel_values
        )
    if hasattr(model, "text_model"):
        vocabulary = ["?", "[", *["a", "photo", "of", "red", "car", "blue", ".", "green", "cat"], "]"]
        words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(vocabulary)}, unk_token="?"))
        words.pre_tokenizer = pre_tokenizers.Whitespace()
        words.post_processor = processors.TemplateProcessing(single="[ $A ]", special_tokens=[("[", 1), ("]", 11)])
        library.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="?").save_pretrained(folder)
    for part in (model.eval(), processor):
        part.save_pretrained(folder)
    return model, processor(PHOTOS, return_tensors="pt")


def embedded(encoder):
    return encoder.embed(next(load_batches(open_images(PHOTOS), encoder.preprocessing(70), 2)).inputs)


def assert_near(own, theirs):
    """Resampling libraries round differently, which is little beside what tells two images apart."""
    assert (own - theirs).norm() < 0.1 * (theirs[0] - theirs[1]).norm()


@pytest.mark.parametrize("kind", IMAGE_MODELS)
@torch.no_grad()
def test_an_image_model(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    model, inputs = saved(IMAGE_MODELS[kind](), tmp_path)
    model.config.mask_ratio = 0.0
    output, random = model.base_model(**inputs), torch.get_rng_state()
    theirs = output.last_hidden_state[:, 0] if kind.startswith("ViT") else output.pooler_output
    assert_near(embedded(Encoder(str(tmp_path), CPU)), theirs)
    assert torch.equal(torch.get_rng_state(), random)


@pytest.mark.parametrize("kind", TEXT_MODELS)
@torch.no_grad()
def test_an_image_text_model(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    model, inputs = saved(TEXT_MODELS[kind](), tmp_path)
    encoder, tokenizer = Encoder(str(tmp_path), CPU), library.AutoTokenizer.from_pretrained(tmp_path)
    for text, vector in zip(TEXTS, encoder.embed_text(TEXTS), strict=True):
        output = model(**inputs, **tokenizer([text], return_tensors="pt"))
        assert_near(normalize(embedded(encoder)), output.image_embeds)
        torch.testing.assert_close(output.image_embeds @ vector, output.logits_per_image[:, 0], atol=1e-4, rtol=1e-4)


def test_siglip_2_of_any_aspect_ratio_gets_one_sentence(tmp_path):
    saved(TEXT_MODELS["CLIP"](), tmp_path)  # for its tokenizer
    library.Siglip2Model(library.Siglip2Config(text_config=TEXT, vision_config=SMALL)).save_pretrained(tmp_path)
    library.Siglip2ImageProcessor().save_pretrained(tmp_path)
    with pytest.raises(UnshiftError, match="cannot match its image processor"):
        Encoder(str(tmp_path), CPU)


def test_a_model_that_its_library_runs_otherwise_is_refused(tmp_path, monkeypatch):
    saved(TEXT_MODELS["ALIGN"](), tmp_path)
    own = library.AlignModel.get_text_features
    monkeypatch.setattr(library.AlignModel, "get_text_features", lambda self, input_ids, **_: own(self, input_ids))
    with pytest.raises(UnshiftError, match="differ from its library's own"):
        Encoder(str(tmp_path), CPU)


@pytest.mark.parametrize(
    ("kind", "lost"),
    [("CLIP", "text_projection"), ("CLIP", "logit_scale"), ("ViT", "layernorm_after"), ("EfficientNet", "running_var")],
)
def test_a_file_that_lacks_weights_is_refused(kind, lost, tmp_path):
    saved((IMAGE_MODELS | TEXT_MODELS)[kind](), tmp_path)
    state = {name: tensor.clone() for name, tensor in load_file(tmp_path / "model.safetensors").items()}
    save_file({name: tensor for name, tensor in state.items() if lost not in name}, tmp_path / "model.safetensors")
    with pytest.raises(UnshiftError, match=f"lacks weights, such as .*{lost}"):
        Encoder(str(tmp_path), CPU)


@pytest.mark.parametrize("lost", ["tokenizer*", "tokenizer.json"])
def test_a_folder_without_tokenizer_files_is_refused(lost, tmp_path):
    saved(TEXT_MODELS["CLIP"](), tmp_path)
    for file in tmp_path.glob(lost):
        file.unlink()
    with pytest.raises(UnshiftError, match="lacks its tokenizer's files"):
        Encoder(str(tmp_path), CPU)


def test_teachers_that_differ_in_a_buffer_or_a_setting_share_no_embeddings(tmp_path):
    model, _ = saved(IMAGE_MODELS["EfficientNet"](), tmp_path)
    found = [embedded(Encoder(str(tmp_path), CPU))]
    model.encoder.top_bn.running_mean += 1
    model.save_pretrained(tmp_path)
    found.append(embedded(Encoder(str(tmp_path), CPU)))
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"hidden_act": "gelu_new"}))
    found.append(embedded(Encoder(str(tmp_path), CPU)))
    assert len(torch.stack(found).unique(dim=0)) == 3


OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A mock of the hub, with a teacher of two commits. Gives its download."""
    cache = tmp_path / "cache/models--some--teacher"
    for commit in (OLD, NEW):
        saved(TEXT_MODELS["CLIP"](), tmp_path / commit)
    (cache / "refs").mkdir(parents=True)
    (cache / "refs/main").write_text(NEW)

    def download(name, file, revision=None):
        commit = {None: NEW, "v1": OLD}.get(revision, revision)
        if not (tmp_path / commit / file).exists():
            raise errors.RemoteEntryNotFoundError("404", response=Mock(headers={}))
        (cache / "snapshots" / commit).mkdir(parents=True, exist_ok=True)
        return shutil.copy(tmp_path / commit / file, cache / "snapshots" / commit)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", Mock(return_value=Mock(size=5e6)))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", mock := Mock(side_effect=download))
    return mock


def test_a_pinned_revision(hub, tmp_path, capsys):
    for name, commit in {"some/teacher": NEW, "some/teacher@v1": OLD}.items():
        assert Encoder(name, CPU).fingerprint == Encoder(str(tmp_path / commit), CPU).fingerprint
        assert f"Downloading the teacher {name} (5 MB)" in capsys.readouterr().err


@pytest.mark.parametrize("lost", ["tokenizer*", "tokenizer.json", "model.safetensors", "preprocessor*"])
def test_a_half_filled_cache_is_completed_and_a_whole_one_needs_no_network(lost, hub, tmp_path):
    whole = Encoder("some/teacher", CPU).embed_text(TEXTS)
    for file in tmp_path.glob(f"cache/*/snapshots/*/{lost}"):
        file.unlink()
    assert torch.equal(Encoder("some/teacher", CPU).embed_text(TEXTS), whole)
    hub.side_effect = huggingface_hub.get_hf_file_metadata.side_effect = OSError("no network")
    assert torch.equal(Encoder("some/teacher", CPU).embed_text(TEXTS), whole)


@pytest.mark.parametrize("status", [404, 503])
def test_a_mirrors_bare_404_is_an_absent_file_and_its_failure_is_not(status, hub, tmp_path):
    download = hub.side_effect

    def mirrored(*arguments, **options):
        try:
            return download(*arguments, **options)
        except errors.RemoteEntryNotFoundError:
            cause = errors.HfHubHTTPError(str(status), response=Mock(headers={}, status_code=status))
            raise errors.LocalEntryNotFoundError("no connection") from cause

    hub.side_effect = mirrored
    if status == 404:
        assert Encoder("some/teacher", CPU).fingerprint == Encoder(str(tmp_path / NEW), CPU).fingerprint
    else:
        with pytest.raises(UnshiftError, match=r"Cannot download.*503"):
            Encoder("some/teacher", CPU)


def test_a_gated_teacher_says_to_log_in(hub):
    hub.side_effect = errors.GatedRepoError("401", response=Mock(headers={}))
    huggingface_hub.get_hf_file_metadata.side_effect = hub.side_effect
    with pytest.raises(UnshiftError, match=r"gated.*log in"):
        Encoder("some/teacher", CPU)

"""A teacher's model, image processor and tokenizer, from a folder or the Hugging Face hub. Its code is never run."""

import sys
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub
import torch
from huggingface_hub import errors

from unshift.errors import UnshiftError, first_line
from unshift.models.hub_files import HubFiles
from unshift.models.quiet import quiet_transformers
from unshift.models.weights import HUB_WEIGHTS

_TOKENIZER_FILES = (
    *("tokenizer.json", "special_tokens_map.json", "added_tokens.json", "vocab.json", "merges.txt", "vocab.txt"),
    *("spiece.model", "tokenizer.model", "sentencepiece.bpe.model"),
)


class Pretrained(NamedTuple):
    model: Any
    processor: Any
    tokenizer: Any  # None for a model of images alone
    config: bytes
    missing: list[str]  # the weights that its file lacks. They are NaN, so any use of them shows.


def load_pretrained(name: str) -> Pretrained:
    """Only the files that the hub's cache lacks are downloaded."""
    import transformers  # slow to import

    if not Path(name).is_dir():
        _announce_download(name)
    files = HubFiles(name)
    folder, options = files.config.parent, {"trust_remote_code": False}
    with quiet_transformers():
        config = transformers.AutoConfig.from_pretrained(folder, **options)
        if config.model_type != "timm_wrapper" and not files.find("preprocessor_config.json", "processor_config.json"):
            raise UnshiftError(f"The teacher {name} has no preprocessor_config.json to say how it takes images.")
        processor = transformers.AutoImageProcessor.from_pretrained(folder, **options)
        (getattr(config, "model_args", None) or {}).pop("num_classes", None)  # timm saves it; transformers sets it too
        if config.model_type == "vit_mae":
            config.mask_ratio = 0.0  # it would hide three quarters of each image, at random
        model, report = transformers.AutoModel.from_pretrained(
            files.weights().parent,
            config=config,
            dtype=torch.float32,
            weights_only=True,
            output_loading_info=True,
            **options,
        )
        tokenizer = _tokenizer(files) if hasattr(model, "get_text_features") else None
    for key, tensor in chain(model.named_parameters(), model.named_buffers()):
        if key in report["missing_keys"] and tensor.is_floating_point():
            tensor.detach().fill_(torch.nan)
    return Pretrained(model, processor, tokenizer, files.config.read_bytes(), sorted(report["missing_keys"]))


def _tokenizer(files: HubFiles) -> Any:
    import transformers

    def load() -> Any:
        tokenizer = transformers.AutoTokenizer.from_pretrained(files.config.parent, trust_remote_code=False)
        # Without its files, transformers makes one that reads every word as unknown.
        if len(set(tokenizer.get_vocab()) - set(tokenizer.all_special_tokens)) < 2:
            raise ValueError("it knows no words")
        return tokenizer

    files.find("tokenizer_config.json")
    with suppress(Exception):  # whichever of the others is not in the cache
        return load()
    for file in _TOKENIZER_FILES:
        files.find(file)
    try:
        return load()
    except Exception as error:  # each kind of tokenizer misses its files in its own way
        raise UnshiftError(
            f"The teacher {files.name} lacks its tokenizer's files ({first_line(error)}); save them beside its weights."
        ) from error


def _announce_download(name: str) -> None:
    """Also the first contact with the hub. It fails at once without a network, where a download would try again."""
    repository, _, revision = name.partition("@")
    try:
        for file in HUB_WEIGHTS:
            if isinstance(huggingface_hub.try_to_load_from_cache(repository, file, revision=revision or None), str):
                return
        url = huggingface_hub.hf_hub_url(repository, HUB_WEIGHTS[0], revision=revision or None)
        size = huggingface_hub.get_hf_file_metadata(url).size
    except errors.RemoteEntryNotFoundError:  # in shards, or pickled
        size = None
    except (errors.HfHubHTTPError, errors.HFValidationError):  # HubFiles explains these
        return
    megabytes = f" ({size / 1e6:,.0f} MB)" if size else ""
    print(f"Downloading the teacher {name}{megabytes}, once. Your images stay on this machine.", file=sys.stderr)

"""The files of a model on the Hugging Face hub, or in a folder with its layout."""

from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from unshift.errors import UnshiftError, first_line
from unshift.models.pickles import is_pickle, require_whole
from unshift.models.weights import HUB_WEIGHTS, WEIGHTS, require_within_limit, shard_names


class HubFiles:
    """`name` is a folder, a Hugging Face id, or `ID@REVISION`. All files come from one revision."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_local = Path(name).is_dir()
        self._id, _, revision = name.partition("@")
        self._revision = revision or None
        config = self.find("config.json")
        if config is None:
            raise UnshiftError(f"The model {name} has no config.json.")
        self.config = config
        # A cached config would otherwise be paired with whatever weights the hub has by now.
        self._revision = config.parent.name

    def find(self, *files: str) -> Path | None:
        """The first of these files that the model has. A cached one comes first, and needs no network."""
        if self.is_local:
            return next((path for file in files if (path := Path(self.name, file)).is_file()), None)
        try:
            cached = {
                file: huggingface_hub.try_to_load_from_cache(self._id, file, revision=self._revision) for file in files
            }
            if held := [path for path in cached.values() if isinstance(path, str)]:
                return Path(held[0])
            unknown = (file for file, path in cached.items() if path is None)  # the cache also notes absent files
            return next(filter(None, map(self._download, unknown)), None)
        except Exception as error:  # the hub's client passes on its HTTP library's errors
            raise UnshiftError(self._explained(error)) from error

    def weights(self) -> Path:
        """The file of weights, or the index that its shards lie beside."""
        if (found := self.find(*HUB_WEIGHTS)) is None:
            raise UnshiftError(f"The model {self.name} has no model.safetensors or pytorch_model.bin.")
        names = shard_names(found) if found.suffix == ".json" else []
        files = [found, *(self.find(name) or found.with_name(name) for name in names)]
        require_within_limit(files, self.name)
        for file in filter(is_pickle, files):
            require_whole(file, WEIGHTS.max_bytes)
        return found

    def _download(self, file: str) -> Path | None:
        try:
            return Path(huggingface_hub.hf_hub_download(self._id, file, revision=self._revision))
        except errors.LocalEntryNotFoundError as error:
            # A mirror's 404 lacks the header by which the client knows an absent file from an absent network.
            if isinstance(cause := error.__cause__, errors.HfHubHTTPError) and cause.response.status_code == 404:
                return None
            raise
        except errors.EntryNotFoundError:
            return None

    def _explained(self, error: Exception) -> str:
        if isinstance(error, errors.HFValidationError):
            return f"The model {self.name} is neither a folder nor a Hugging Face id."
        if isinstance(error, errors.GatedRepoError):
            return (
                f"The model {self._id} is gated: accept its terms on its Hugging Face page, and log in with "
                "`hf auth login`, or set HF_TOKEN."
            )
        if isinstance(error, errors.RevisionNotFoundError):
            return f"The model {self._id} has no revision {self._revision}."
        if isinstance(error, errors.RepositoryNotFoundError):
            return (
                f"There is no folder or Hugging Face model {self._id}; if it is private, log in with `hf auth login`."
            )
        cause = first_line(error.__cause__ or error)
        return f"Cannot download {self.name} from the Hugging Face hub; check the name and the network ({cause})."

"""The table that an earlier run left at the output's name: whether to replace it, and which pictures it lacks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from unshift.errors import UnshiftError
from unshift.prediction.journal import differences
from unshift.prediction.keys import RowKey, StoredKeys
from unshift.prediction.predictor import Predictor, file_of
from unshift.prediction.rows import Row
from unshift.prediction.tables import Format, no_longer_ours, read_rows, stored_rows

_CONFIDENCE_TOLERANCE = 0.01  # another device rounds differently


class Addition(NamedTuple):
    due: Sequence[int]  # the images without a row
    kept: Sequence[RowKey] = ()  # one for each earlier row
    namesakes: frozenset[int] = frozenset()  # the due images whose name an earlier row has, for another picture


def require_replaceable(path: Path, names: Sequence[str]) -> None:
    """Refuse to replace a table that holds someone's work."""
    stored = StoredKeys(path)
    for row in stored_rows(path, names):
        key = stored.take(row)
        if stored.settings is not None and (key is None or key.cells != RowKey.of(row, None).cells):
            raise no_longer_ours(path, f"its row for {row['file']} was edited")


def plan_addition(predictor: Predictor, path: Path, form: Format, settings: Mapping[str, Any]) -> Addition:
    """A row stands for an image only if it has its name and its content, and is of this model."""
    images, stored = predictor.images, StoredKeys(path)
    changed = differences(stored.settings or settings, settings)
    files, kept, unknown = [], list[RowKey](), defaultdict[str, dict[int, Row]](dict)
    for place, row in enumerate(read_rows(path, form, predictor.columns.names)):
        if (key := stored.take(row)) is None:
            unknown[row["file"]][place] = {name: row[name] for name in ("label", "confidence")}
        elif changed:
            raise UnshiftError(
                f"{path} was written with another model or other options: it differs in {changed}. Write a new output."
            )
        files.append(row["file"])
        kept.append(key or RowKey.of(row, None))

    written = [form.cells({"file": file_of(images, index)})["file"] for index in range(len(images))]
    doubtful = {index: unknown[file] for index, file in enumerate(written) if file in unknown}
    for index, place in _confirmed(predictor, path, form, doubtful).items():
        kept[place] = kept[place]._replace(picture=images.key(index))
    known, used = {(file, key.picture) for file, key in zip(files, kept, strict=True)}, set(files)
    due = [index for index, file in enumerate(written) if (file, images.key(index)) not in known]
    return Addition(due, kept, frozenset(index for index in due if written[index] in used))


def _confirmed(
    predictor: Predictor, path: Path, form: Format, doubtful: Mapping[int, Mapping[int, Row]]
) -> dict[int, int]:
    """For rows without a key, as of an earlier release: each image's row, found by predicting the image again."""
    found, differing = dict[int, int](), set[int]()
    for module in predictor.possible_modules():
        rest = [index for index in doubtful if index not in found]
        for index, values in predictor.compute(module, rest, lambda *_: None):
            now = form.cells(dict(zip(predictor.columns.names[1:], values, strict=True)))
            if places := [place for place, row in doubtful[index].items() if _agree(row, now)]:
                found[index] = places[-1]
            differing.add(index)
        if not (differing := differing - set(found)):
            return found
    raise UnshiftError(
        f"The row of {path} for {file_of(predictor.images, min(differing))} is not what this model gives for that "
        "file, and nothing records its origin: it is of another model, other options or another picture. "
        "Write a new output."
    )


def _agree(earlier: Row, now: Row) -> bool:
    try:
        gap = abs(float(earlier["confidence"]) - float(now["confidence"]))
    except (TypeError, ValueError):
        return False
    return earlier["label"] == now["label"] and gap <= _CONFIDENCE_TOLERANCE

"""A folder to label, and the command running on it in a thread."""

import csv
from contextlib import contextmanager
from queue import Queue
from threading import Thread
from unittest.mock import patch

from PIL import Image

from tests.adaptation import blobs
from unshift.cli.main import app
from unshift.labelling import server

CLASSES = ["<b>red</b>", "=green", "blue, dark", "yellow"]
ODD_FILE = "=<img src=x onerror=alert(1)>, 'a'.png"
TRUTH = {ODD_FILE if at == 0 else f"{at:03}.png": CLASSES[label] for at, label in enumerate(blobs.LABELS[:100])}
BLANK = [f"blank-{at}.png" for at in range(8)]


def write_files(root):
    """The command line for them, without its output."""
    (root / "new").mkdir()
    for file, picture in zip(TRUTH, blobs.pictures(), strict=False):
        picture.save(root / "new" / file)
    for at, file in enumerate(BLANK):
        Image.new("L", (52, 52), 30 * at).save(root / "new" / file)
    blobs.model(classes=CLASSES).save(root / "model.safetensors")
    model = ["--model", "tests.adaptation.blobs:build", "--weights", root / "model.safetensors"]
    return ["label", root / "new", *model, "--teacher", "none", "--no-browser"]


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


@contextmanager
def running(*arguments):
    """Yields the link."""
    events, serve, make_server, servers = Queue(), server.serve, server.make_server, []

    def noting(*given, **options):
        servers.append(make_server(*given, **options))
        return servers[0]

    def command():
        try:
            app([str(each) for each in arguments], standalone_mode=False)
        finally:
            events.put(None)

    with (
        patch.object(server, "serve", lambda session, listener, _: serve(session, listener, events.put)),
        patch.object(server, "make_server", noting),
    ):
        (thread := Thread(target=command, daemon=True)).start()
        link = events.get(timeout=120)
    assert link
    try:
        yield link
    finally:
        servers[0].shutdown()
        thread.join()

import base64
import io
import re

import jinja2
import numpy as np
import pytest
import timm
import torch
from PIL import Image

from unshift import UnshiftError
from unshift.reporting import (
    ADAPTATION_REPORT,
    EVALUATION_REPORT,
    confusion_table,
    figure_style,
    new_figure,
    thumbnail,
    write_page,
)
from unshift.reporting.environment import versions

TEMPLATE = """{% extends "base.html" %}{% import "parts.html" as parts %}
{% block title %}Evaluation of {{ name }}{% endblock %}
{% block content %}{{ parts.figure(drawn, name) }}{{ parts.facts({name: name}) }}{{ parts.notes([name]) }}
{{ parts.thumbnails([picture]) }}{{ parts.confusion(table, name) }}{% endblock %}
"""
FIRST_RELEASES_HEAD = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
"""


@pytest.fixture
def template(tmp_path):
    (tmp_path / "template.html").write_text(TEMPLATE)
    return tmp_path / "template.html"


def content(name):
    with figure_style():
        drawn = new_figure(2, 1)
        drawn.subplots().set_title(name)
    picture = thumbnail(np.zeros((9, 9, 1), np.uint8), name, name)
    return {"name": name, "drawn": drawn, "picture": picture, "table": confusion_table([0], [0], [name])}


def test_text_stays_text_and_figures_are_inside_the_page(template, tmp_path):
    write_page(tmp_path / "page.html", template, EVALUATION_REPORT, **content(r'"><script>é $\unknown$'))
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<script>" not in page
    assert page.count("&#34;&gt;&lt;script&gt;é") == 16
    assert b"<svg" in base64.b64decode(re.search('base64,([^"]+)', page)[1])


def test_a_failed_page_leaves_the_earlier_one(template, tmp_path):
    write_page(tmp_path / "page.html", template, EVALUATION_REPORT, **content("earlier"))
    with pytest.raises(jinja2.UndefinedError):
        write_page(tmp_path / "page.html", template, EVALUATION_REPORT)
    assert "earlier" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_page_replaces_only_its_own_kind(template, tmp_path, newline):
    page, own = tmp_path / "page.html", content("a model")
    adaptation = f"{FIRST_RELEASES_HEAD}<title>Adaptation from a to b</title>"
    for other in ("<!doctype html><title>Evaluation of my staff</title>", adaptation):
        page.write_text(other, newline=newline)
        with pytest.raises(UnshiftError, match="not an evaluation report"):
            write_page(page, template, EVALUATION_REPORT, **own)
    assert ADAPTATION_REPORT.recognises(page)
    page.write_text(f"{FIRST_RELEASES_HEAD}<title>Evaluation of lenet on usps</title>", newline=newline)
    write_page(page, template, EVALUATION_REPORT, **own)
    assert "a model" in page.read_text()
    assert EVALUATION_REPORT.recognises(page)


def test_a_confusion_table_of_many_classes_keeps_the_most_confused():
    labels = np.repeat(np.arange(1000), 3)
    predicted = labels.copy()
    predicted[labels == 700], predicted[labels == 5] = 900, -1
    table = confusion_table(labels, predicted, [str(index) for index in range(1000)])
    rows = dict(zip(table.names, table.counts, strict=True))
    assert (len(rows), table.hidden) == (20, 980)
    assert rows["700"][table.names.index("900")] == rows["5"][-1] == 3
    assert all(sum(row) == 3 for row in table.counts)


def test_a_thumbnail_is_small_and_keeps_the_shape():
    uri = thumbnail(np.zeros((1000, 2000, 3), np.uint8), "wide").uri
    assert Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))).size == (144, 72)


@pytest.mark.filterwarnings("error")
def test_chinese_names_in_a_figure_are_text_for_the_browser_to_draw(template, tmp_path):
    write_page(tmp_path / "page.html", template, EVALUATION_REPORT, **content("叶斑病"))
    svg = base64.b64decode(re.search('base64,([^"]+)', (tmp_path / "page.html").read_text(encoding="utf-8"))[1])
    assert ">叶斑病</text>" in svg.decode()


def test_a_report_names_the_library_that_built_the_model():
    assert versions(timm.create_model("test_resnet"))["timm"] == timm.__version__
    assert "timm" not in versions(torch.nn.Linear(1, 1))

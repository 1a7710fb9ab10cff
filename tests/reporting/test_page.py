import base64
import re

import jinja2
import pytest

from unshift.reporting import figure_style, new_figure, write_page

TEMPLATE = """{% extends "base.html" %}{% import "parts.html" as parts %}
{% block title %}{{ name }}{% endblock %}
{% block content %}{{ parts.figure(drawn, name) }}{{ parts.facts({name: name}) }}{{ parts.notes([name]) }}{% endblock %}
"""


@pytest.fixture
def template(tmp_path):
    (tmp_path / "template.html").write_text(TEMPLATE)
    return tmp_path / "template.html"


def test_text_stays_text_and_figures_are_inside_the_page(template, tmp_path):
    name = r'"><script>é $\unknown$'
    with figure_style():
        drawn = new_figure(2, 1)
        drawn.subplots().set_title(name)
    write_page(tmp_path / "page.html", template, name=name, drawn=drawn)

    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<script>" not in page
    assert page.count("&#34;&gt;&lt;script&gt;é") == 7
    assert b"<svg" in base64.b64decode(re.search('base64,([^"]+)', page)[1])


def test_a_failed_page_leaves_the_earlier_one(template, tmp_path):
    (tmp_path / "page.html").write_text("earlier")
    with pytest.raises(jinja2.UndefinedError):
        write_page(tmp_path / "page.html", template)
    assert (tmp_path / "page.html").read_text() == "earlier"

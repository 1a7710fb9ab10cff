"""One voice across all commands."""

import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict

import pytest
from typer.main import get_command

import unshift
from tests.cli.helpers import run, succeed
from unshift.cli.main import COMMANDS, app

PARSERS = get_command(app).commands
OPTIONS = {
    name: {parameter.opts[0]: parameter for parameter in parser.params if parameter.opts[0].startswith("-")}
    for name, parser in PARSERS.items()
}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_that_parses(name):
    examples = re.findall(rf"^ +unshift {name}\b(.*)", succeed(name, "--help").stdout, re.MULTILINE)
    assert examples
    for example in examples:
        assert PARSERS[name].make_context(name, shlex.split(example)).args == []


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_explained_and_the_usual_ones_are_there(name):
    assert all(parameter.help for parameter in PARSERS[name].params)
    assert "--json" in OPTIONS[name] or name == "export"  # its only result is the file
    if "--weights" in OPTIONS[name]:
        assert {"--model", "--mean", "--std", "--size"} <= OPTIONS[name].keys()
    if "--model" in OPTIONS[name] and name != "export":
        assert {"--device", "--batch-size"} <= OPTIONS[name].keys()


def test_one_thing_has_one_flag():
    spellings = defaultdict(set)
    for options in OPTIONS.values():
        for flag, option in options.items():
            spellings[re.sub(r"[-_]|s$", "", flag)].add(tuple(option.opts))
    assert {thing: flags for thing, flags in spellings.items() if len(flags) > 1} == {}
    assert not {"out", "gpu", "batch", "job", "thread", "checkpoint"} & spellings.keys()


@pytest.mark.parametrize("name", [name for name in COMMANDS if "--model" in OPTIONS[name] and name != "evaluate"])
def test_a_second_model_is_refused_and_never_takes_the_place_of_the_first(name):
    result = run(name, "images", "--model", "old.safetensors", "--model=new.safetensors", "-o", "output")
    assert result.exit_code == 2
    assert f"{name} takes only one; `unshift evaluate` compares" in result.stderr


def test_no_summary_is_cut_short():
    assert not [line for line in succeed("--help").stdout.splitlines()[1:] if line.endswith("...")]


def test_version():
    assert succeed("--version").stdout == f"unshift {unshift.__version__}\n"


@pytest.mark.parametrize(("line", "suggestion"), [("predcit", "predict"), ("predict x --modle y", "--model")])
def test_a_misspelt_name_gets_a_suggestion(line, suggestion):
    result = run(*line.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert suggestion in result.stderr.splitlines()[-1]


def test_help_imports_nothing_slow():
    command = [sys.executable, "-m", "unshift", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "Exit codes" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "PIL", "matplotlib", "numba"}

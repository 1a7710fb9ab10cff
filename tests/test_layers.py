import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src/unshift"
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("__*.py"))
}


def imports(module):
    """The project's modules that this one imports, inside functions and for type checking too."""
    nodes = [node for node in ast.walk(ast.parse(MODULES[module].read_text())) if isinstance(node, ast.ImportFrom)]
    named = [(node.module, alias.name) for node in nodes for alias in node.names if node.module.startswith("unshift")]
    paths = [f"{home}.{name}".removeprefix("unshift.") for home, name in named if name != "__version__"]
    return {path if path in MODULES else path.rpartition(".")[0] for path in paths}


def test_imports_point_the_way_that_the_manual_says():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/extending.md").read_text(), re.MULTILINE)
    order = re.findall(r"`(\w+)`", " ".join(rows))
    for module in MODULES:
        allowed = order[: order.index(module.partition(".")[0]) + 1]
        assert {used.partition(".")[0] for used in imports(module)} <= set(allowed), module


def test_no_modules_import_each_other_in_a_circle():
    assert set(TopologicalSorter({module: imports(module) for module in MODULES}).static_order()) == set(MODULES)


def test_adda_imports_nothing_of_the_package_that_calls_it():
    used = {used for module in MODULES if module.startswith("adaptation.adda") for used in imports(module)}
    assert {each for each in used if each.startswith("adaptation") and not each.startswith("adaptation.adda")} == set()


def test_only_the_task_turns_outputs_into_probabilities():
    exempt = {"models.task", "models.network", "npc.gate"}  # the gate is a network of our own
    calls = re.compile(r"\.(log_)?softmax\(|\.sigmoid\(")
    others = [
        module for module in MODULES if module not in exempt and not module.startswith(("adaptation", "evidence"))
    ]
    assert [module for module in others if calls.search(MODULES[module].read_text())] == []

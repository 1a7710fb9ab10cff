import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src/unshift"


def test_imports_point_the_way_that_the_manual_says():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/extending.md").read_text(), re.MULTILINE)
    order = re.findall(r"`(\w+)`", " ".join(rows))
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("__*.py")):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        imports = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        names = [f"{node.module}.{alias.name}".split(".") for node in imports for alias in node.names]
        used = {name[1] for name in names if name[0] == "unshift"} - {"__version__"}
        assert used <= set(order[: order.index(own) + 1]), path

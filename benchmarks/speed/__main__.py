"""`hatch run speed NAME [OPTIONS]` runs one of the benchmarks in this folder."""

import ast
import sys
from importlib import import_module
from pathlib import Path

trees = {file.stem: ast.parse(file.read_bytes()) for file in Path(__file__).parent.glob("*.py")}
benchmarks = {
    name: (ast.get_docstring(tree) or "").partition("\n")[0]
    for name, tree in sorted(trees.items())
    if any(isinstance(node, ast.FunctionDef) and node.name == "main" for node in tree.body)
}
if __name__ == "__main__":
    if sys.argv[1:2] and sys.argv[1] in benchmarks:
        import_module(sys.argv[1]).main(sys.argv[2:])
    else:
        print("Usage: hatch run speed NAME [--help]\n")
        for name, summary in benchmarks.items():
            print(f"  {name:14}{summary}")
        sys.exit(2 if sys.argv[1:] not in ([], ["--help"]) else 0)

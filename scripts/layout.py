"""Fails if modules import each other in a circle, or a folder is too large to take in."""

import sys
from collections import Counter
from graphlib import CycleError, TopologicalSorter

import grimp

MOST_MODULES = 20

graph = grimp.build_graph("broker", "station_protocol")
folders = Counter(
    each.rpartition(".")[0] for each in graph.modules if not graph.find_children(each)
)
if crowded := [name for name, count in folders.items() if count > MOST_MODULES]:
    sys.exit(f"more than {MOST_MODULES} modules in: {', '.join(crowded)}")
imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
for module, imported in imports.items():
    # Importing a module first runs each package that it is in.
    packages = {each.rsplit(".", up)[0] for each in imported for up in range(1, each.count("."))}
    imported |= {package for package in packages if not f"{module}.".startswith(f"{package}.")}
try:
    TopologicalSorter(imports).prepare()
except CycleError as error:
    sys.exit(f"an import circle: {' <- '.join(error.args[1])}")

"""Enforces the shape annotations of chosen modules. jaxtyping's own import hook fails on Python 3.15."""

import ast
import sys
from importlib.machinery import PathFinder, SourceFileLoader

from beartype import beartype
from jaxtyping import jaxtyped


class _CheckedLoader(SourceFileLoader):
    def exec_module(self, module):
        tree = ast.parse(self.get_source(self.name))
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):  # Innermost, since other decorators may drop the annotations.
                node.decorator_list.append(ast.copy_location(ast.Name("_checked", ast.Load()), node))
        module._checked = jaxtyped(typechecker=beartype)
        exec(compile(tree, self.path, "exec"), vars(module))


class _Finder:
    def __init__(self, names):
        self.names = names

    def find_spec(self, name, path, target=None):
        if name not in self.names:
            return None
        spec = PathFinder.find_spec(name, path)
        spec.loader = _CheckedLoader(name, spec.origin)
        return spec


def check_shapes_in(names):
    """Call it before any of these modules is imported."""
    sys.meta_path.insert(0, _Finder(set(names)))

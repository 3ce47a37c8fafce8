"""`-o a.b=value`: the value is YAML, and a number in the path indexes a list."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from speedstats.errors import ConfigError
from speedstats.suite.tree import MOST_DEPTH, Node, parse_tree

# The keys under these are the user's own, so their letter case matters.
_VERBATIM = ("args", "env")


def apply_overrides(tree: Node, overrides: Iterable[str]) -> Node:
    for override in overrides:
        where = f"-o {override}"
        path, equals, text = override.partition("=")
        keys = [key.strip() for key in path.split(".")]
        if not equals or not all(keys) or len(keys) > MOST_DEPTH:
            raise ConfigError(f"{where}: expected KEY=VALUE, such as -o 'matrix.batch_size=[2, 4]'")
        tree = _set(tree, keys, parse_tree(text, where, Path.cwd()), verbatim=False)
    return tree


def _set(node: Node, keys: list[str], value: Node, *, verbatim: bool) -> Node:
    if not keys:
        return value
    key, *rest = keys
    if isinstance(node.value, list):
        items = list(node.value)
        if key not in map(str, range(len(items))):
            raise ConfigError(f"{value.where}: `{key}` is not a position in a list of {len(items)}; count from 0")
        items[int(key)] = _set(items[int(key)], rest, value, verbatim=verbatim)
        return replace(node, value=items)
    if not isinstance(node.value, dict | None):
        raise ConfigError(f"{value.where}: cannot set `{key}` inside the plain value `{node.text}` ({node.where})")
    entries = dict(node.value or {})
    if not verbatim:
        key = next((known for known in entries if known.lower() == key.lower()), key)
    inner = entries.get(key, value.holding(None))
    entries[key] = _set(inner, rest, value, verbatim=verbatim or key.lower() in _VERBATIM)
    return replace(node, value=entries)

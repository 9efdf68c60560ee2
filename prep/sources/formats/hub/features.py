"""The `ClassLabel`s of a Hugging Face dataset, from a Parquet file's features or from its card."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from prep.errors import PrepError
from prep.sources.discover.source import Source
from prep.sources.paths import child
from prep.sources.text import class_name
from prep.text import load_yaml

Field = tuple[str, ...]  # a column, and the field within it if it holds records
ClassLabels = dict[Field, tuple[str, ...]]

_DEEPEST = 12
# Keys that wrap a field's type, and are no fields themselves.
_WRAPPERS = {
    *("info", "dataset_info", "features", "feature"),
    *("sequence", "list", "large_list", "struct", "dtype", "class_label"),
}


def class_labels(features: Any) -> ClassLabels:
    """Each `ClassLabel`'s names, by its field. A card's first configuration comes first."""
    return dict(reversed(list(_class_labels(features, (), 0))))


def card_class_labels(source: Source) -> ClassLabels:
    """From the YAML at the top of the dataset's README.md."""
    card = source.tree.file_at(child(source.home, "README.md"))
    if not card or not (
        front := re.match(r"---\s(.*?)[\r\n]---", source.tree.head(card), re.DOTALL)
    ):
        return {}
    source.tree.use(card)
    try:
        return class_labels(load_yaml(front[1], "Its YAML", yaml.BaseLoader)[0])
    except PrepError as error:
        source.report("class-names", f"its class names are not read. {error.cause}", card)
        return {}


def _class_labels(node: Any, field: Field, depth: int) -> Iterator[tuple[Field, tuple[str, ...]]]:
    if depth > _DEEPEST:
        return
    if isinstance(node, list):
        for item in node:
            yield from _class_labels(item, field, depth + 1)
    elif isinstance(node, dict):
        if isinstance(name := node.get("name"), str):  # a card names a field so, and JSON by a key
            field = (*field, name)
        names = node.get("names")
        if isinstance(names, dict):  # by their numbers, as text
            names = [names.get(str(n), n) for n in range(len(names))]
        if isinstance(names, list) and names:
            yield field, tuple(class_name(str(name)) for name in names)
        for key, value in node.items():
            yield from _class_labels(value, field if key in _WRAPPERS else (*field, key), depth + 1)

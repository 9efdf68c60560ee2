"""Reads the values of a dataset YAML: its class names, keypoints and paths."""

import math
import re
from collections import Counter
from dataclasses import replace
from typing import Any

import yaml

from prep.errors import PrepError
from prep.sources.annotations import Subset, class_name
from prep.sources.discover.names import read_names
from prep.sources.discover.source import Source
from prep.sources.limits import MAX_CLASSES, MAX_SETTINGS_BYTES
from prep.sources.options import checked_kpt_shape
from prep.text import load_yaml

_NOTHING: tuple[object, ...] = ("", "~", "null", "Null", "NULL", "None", [])
_LIKE_NAMES = re.compile(r"classes|class_?names?|label_?names?|categories")


class DatasetYaml:
    """A dataset YAML's keys, in lower case, without those that have no value."""

    def __init__(self, source: Source, file: str) -> None:
        self.source, self.file, self.place = source, file, source.tree.locate(file)
        text = source.tree.text(file, MAX_SETTINGS_BYTES)
        # This loader obeys no tag, and leaves class names such as `no` and `007` as they are.
        document, root = load_yaml(text, self.place, yaml.BaseLoader)
        pairs = document.items() if isinstance(document, dict) else ()
        self.values = {key.lower(): value for key, value in pairs if value not in _NOTHING}
        if isinstance(root, yaml.MappingNode):
            self._check_repeats(root)

    def texts(self, key: str) -> list[str]:
        """Returns a key's value or values; none if it is absent."""
        return self._as_texts(key, self.values.get(key, []))

    def kpt_shape(self) -> tuple[int, int] | None:
        shape = self._integers("kpt_shape", self.texts("kpt_shape"))
        return checked_kpt_shape(shape, f"kpt_shape in {self.place}") if shape else None

    def flip_idx(self) -> tuple[int, ...] | None:
        return self._integers("flip_idx", self.texts("flip_idx")) or None

    def with_keypoint_scoring(self, subsets: list[Subset]) -> list[Subset]:
        """Adds `kpt_oks_sigmas` and `kpt_names` to the subsets that this YAML describes."""
        if not (shape := self.kpt_shape()):
            return subsets
        try:
            sigmas = tuple(map(float, self.texts("kpt_oks_sigmas")))
        except ValueError:
            sigmas = (0,)
        if sigmas and (len(sigmas) != shape[0] or not all(0 < s < math.inf for s in sigmas)):
            raise PrepError(
                f"`kpt_oks_sigmas` in {self.place} must hold {shape[0]} positive numbers.",
                "Give one for each keypoint, or remove the key.",
            )
        given, names = self.values.get("kpt_names"), None
        if isinstance(given, dict):
            numbers = self._integers("kpt_names", list(given))
            texts = (self._as_texts("kpt_names", value) for value in given.values())
            names = dict(zip(numbers, texts, strict=False))
        return [replace(each, kpt_oks_sigmas=sigmas or None, kpt_names=names) for each in subsets]

    def names(self) -> tuple[str, ...] | None:
        """Returns the class names, from a list, a map or a file, or else the numbers below `nc`."""
        source = self.source
        value, count = (
            self.values.get("names"),
            next(iter(self._integers("nc", self.texts("nc"))), None),
        )
        if isinstance(value, dict):
            numbers = self._integers("names", list(value))
            texts = self._as_texts("names", list(value.values()))
            given, count = dict(zip(numbers, texts, strict=False)), count or 0
            size = max(numbers, default=-1) + 1
        elif isinstance(value, str):
            file = source.resolver.file(value, [source.home])
            if not file:
                raise PrepError(
                    f"`names` in {self.place} is {value!r}, and there is no such file.",
                    "Give a list, as in `names: [cat, dog]`, or a file of one name on each line.",
                )
            given = dict(enumerate(read_names(source, file)))
            size = len(given)
        else:
            given = dict(enumerate(self.texts("names") if value else ()))
            size = len(given) or count or 0
            if not value and (key := next(filter(_LIKE_NAMES.fullmatch, self.values), None)):
                message = f"`{key}` is not read; a YAML names its classes under `names`"
                source.report("class-names", message, self.file)
        if size > MAX_CLASSES:
            raise PrepError(
                f"{self.place} is past the limit of {MAX_CLASSES:,} classes.", "Correct it."
            )
        if count and count != size and len(given) == count:
            raise PrepError(
                f"{self.place} says `nc: {count}`, but numbers its `names` up to {size - 1}.",
                "Classes count from 0. If the labels use these numbers too, remove `nc`.",
            )
        if count and count != size:
            raise PrepError(
                f"{self.place} says `nc: {count}`, but names {size} classes.", "Make them agree."
            )
        return (
            tuple(class_name(given.get(number, "")) or str(number) for number in range(size))
            or None
        )

    def _as_texts(self, key: str, value: Any) -> list[str]:
        values = value if isinstance(value, list) else [value]
        if not all(isinstance(text, str) for text in values):
            raise PrepError(
                f"`{key}` in {self.place} is neither a value nor a list of values.", "Correct it."
            )
        return values

    def _integers(self, key: str, texts: list[str]) -> tuple[int, ...]:
        words = re.findall(r"[^\s,()]+", " ".join(texts))
        if not all(re.fullmatch(r"[0-9]{1,9}(\.0*)?", word) for word in words):
            raise PrepError(f"`{key}` in {self.place} must hold whole numbers.", "Correct it.")
        return tuple(int(float(word)) for word in words)

    def _check_repeats(self, root: yaml.MappingNode) -> None:
        """Reports repeated keys, of which PyYAML silently keeps the last."""
        keys: Counter[str] = Counter()
        for key, value in root.value:
            keys[name := str(key.value).lower()] += 1
            if keys[name] == 2:
                message = f"`{key.value}` is given twice, and the last one counts"
                self.source.report("repeated-key", message, self.file, key.start_mark.line + 1)
            if name == "names" and isinstance(value, yaml.MappingNode):
                self._refuse_repeated_numbers([number for number, _ in value.value])

    def _refuse_repeated_numbers(self, keys: list[yaml.Node]) -> None:
        seen = set()
        for key in keys:
            if (number := self._integers("names", [str(key.value)])) in seen:
                raise PrepError(
                    f"{self.place}:{key.start_mark.line + 1} repeats the class number "
                    f"{key.value} in `names`.",
                    "Give each class a number of its own.",
                )
            seen.add(number)

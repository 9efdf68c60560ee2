"""Functions on paths as text. Paths in a source are absolute and `/`-separated everywhere."""

import re
import unicodedata

IMAGE_ENDINGS = "jpg|jpeg|jfif|mpo|png|webp|bmp|tif|tiff|avif|gif|ppm|pfm|dng|heic|heif|jp2"
IMAGE_FOLDERS = ("images", "jpegimages")

_IMAGE_ENDINGS = frozenset(IMAGE_ENDINGS.split("|"))
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(?:(?P<train>train(?:ing|(?P<both>[_-]?val(?:id|idation)?))?)"
    r"|(?P<val>val(?:id|idate|idation)?|eval)|(?P<test>test(?:ing)?))"
    r"(?:set|data(?:set)?|images?|imgs?)?(?![a-z])"
)


def is_image(name: str) -> bool:
    stem, _, ending = name.rpartition(".")
    return bool(stem) and ending.lower() in _IMAGE_ENDINGS


def stem_of(name: str) -> str:
    return name.rpartition(".")[0] or name


def folded(name: str) -> str:
    """Returns the name in one case and Unicode form, to compare as Windows or macOS would."""
    return unicodedata.normalize("NFC", name).casefold()


def child(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}"


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(child(folder, ""))


def below(path: str, folder: str) -> str:
    """Returns the part of a path that follows a folder which holds it."""
    return path[len(folder) :].lstrip("/")


def split_named(path: str) -> str | None:
    """Returns the last of "train", "val" and "test" that a relative path names, as in `val2017`."""
    words = [match.lastgroup for match in _SPLIT_WORD.finditer(path.lower())]
    return words[-1] if words else None


def names_trainval(path: str) -> bool:
    """Returns whether the split that a relative path names is train and val together."""
    words = list(_SPLIT_WORD.finditer(path.lower()))
    return bool(words and words[-1]["both"])


def portable(path: str) -> str:
    """Converts a path to its name in samples: NFC, with bytes that are not UTF-8 escaped."""
    if path.isascii():
        return path
    text = path.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text)

"""Gives the Python programs that prep starts the modules that this process has."""

import os
import sys
from pathlib import Path


def child_environment(**variables: str) -> dict[str, str]:
    """Returns an environment in which a child finds those modules, and the same copy of prep."""
    # Python passes over an entry that is not text, such as a `Path`.
    entries = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
    home = str(Path(__file__).parents[1])  # an import hook may have found prep
    search_path = os.pathsep.join(entries if home in entries else [home, *entries])
    return os.environ | variables | {"PYTHONPATH": search_path}

"""Names the extra to install where an integration's framework is missing."""

from importlib.util import find_spec


def require_extra(extra: str, *modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            raise ModuleNotFoundError(
                f"{module} is not installed. Add it with: pip install 'mosaic-prep[{extra}]'",
                name=module,
            )

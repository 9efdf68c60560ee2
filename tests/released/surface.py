"""Lists the public surface as lines of text, to be compared with `surface.json`."""

import dataclasses
import importlib
import inspect
import json
import tarfile
from pathlib import Path

import typer

import prep
from prep import cli
from prep.loader import ShardLoader
from prep.store import open_store
from service.app import create_app
from tests.support import prep_command

MODULES = ["prep", "prep.loader"]
MODULES += [f"prep.integrations.{name}" for name in ("ultralytics", "lightning", "transformers")]
FORMAT_1 = Path(__file__).parent / "format-1"


def names():
    """Each public name, its own members, and each argument with its place and need."""
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, label = getattr(module, name), f"{module.__name__}.{name}"
            yield label
            if inspect.isfunction(value):
                yield from _arguments(label, value)
            elif inspect.isclass(value):
                yield from _members(label, value)
    dataset = prep.open(FORMAT_1 / "dataset")
    with ShardLoader(dataset.url, 1) as loader:
        objects = {"loader": loader, "manifest": dataset.manifest, "status": dataset.status()}
        for label, value in objects.items():
            yield from (f"{label}.{name}" for name in vars(value) if name[0] != "_")


def _members(label, kind):
    if dataclasses.is_dataclass(kind):
        yield from (f"{label}.{field.name}" for field in dataclasses.fields(kind))
    own = [base for base in kind.__mro__ if base.__module__.startswith("prep.")]
    for name in {name for base in own for name in vars(base)}:
        if name[0] != "_" or name in ("__init__", "__iter__", "__len__", "__enter__"):
            yield f"{label}.{name}"
            if inspect.isfunction(member := getattr(kind, name)):
                yield from _arguments(f"{label}.{name}", member)


def _arguments(label, function):
    for place, argument in enumerate(inspect.signature(function).parameters.values()):
        if argument.name[0] != "_":
            yield f"{label}({argument.name})"
            if argument.kind is argument.POSITIONAL_OR_KEYWORD:
                yield f"{label}({argument.name} at {place})"
            if argument.default is not argument.empty:
                yield f"{label}({argument.name} optional)"


def flags():
    for name, command in typer.main.get_command(cli._build_app([])).commands.items():
        yield f"prep {name}"
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        yield from (f"prep {name} ARGUMENT{place}" for place in range(len(arguments)))
        for option in command.params:
            if option not in arguments:
                yield from (f"prep {name} {flag}" for flag in option.opts + option.secondary_opts)


def routes():
    """Each route, with its parameters, its statuses and the fields of its answer."""
    api = create_app(open_store(FORMAT_1)).openapi()

    def fields(label, schema):
        if "$ref" in schema:
            schema = api["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
        for inner in [*schema.get("anyOf", []), *filter(None, [schema.get("items")])]:
            yield from fields(label, inner)
        for name, inner in schema.get("properties", {}).items():
            yield f"{label}.{name}"
            yield from fields(f"{label}.{name}", inner)

    for path, methods in api["paths"].items():
        for method, operation in methods.items():
            label = f"{method.upper()} {path}"
            yield from (f"{label}?{each['name']}" for each in operation.get("parameters", []))
            for status, answer in operation["responses"].items():
                yield f"{label} {status}"
                body = answer.get("content", {}).get("application/json", {})
                yield from fields(f"{label} {status} ", body.get("schema", {}))


def json_fields(scratch):
    """Of what the commands print, and of what a run stores."""
    source = FORMAT_1 / "source"
    prep.run(source, scratch, epochs=1, imgsz=64, workers=0)
    for command, place in (("status", scratch), ("check", source)):
        yield from _fields(command, json.loads(prep_command(command, place, "--json").stdout))
    for pattern in ("manifest.json", "catalog/*/*.json", "val/*.json"):
        for path in scratch.glob(pattern):
            yield from _fields(path.name, json.loads(path.read_text()))
    with tarfile.open(scratch / "val/shard-00000.tar") as tar:
        yield from _fields("sample", json.load(tar.extractfile("val-00000000.json")))


def _fields(label, value):
    if isinstance(value, list):
        for item in value:
            yield from _fields(label, item)
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield f"{label}: {name}"
            yield from _fields(f"{label}: {name}", inner)

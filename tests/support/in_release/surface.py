"""Run with any release: prints what its package and its command offer, as JSON."""

import dataclasses
import inspect
import json

import typer

import everwas
from everwas.cli import app


def parameters(function):
    """How each can be passed. Only a plain default is told, since another's text may hold an address."""
    listed = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return {
        each.name: {
            "position": position if each.kind <= each.POSITIONAL_OR_KEYWORD else None,
            "is_required": each.default is each.empty,
            "default": each.default if isinstance(each.default, str | int) else None,
        }
        for position, each in enumerate(listed)
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }


def python_names():
    for name in everwas.__all__:
        exported = getattr(everwas, name)
        yield name, parameters(exported) if inspect.isfunction(exported) else {}
        for member_name, member in inspect.getmembers(exported) if inspect.isclass(exported) else []:
            if not member_name.startswith("_"):
                yield f"{name}.{member_name}", parameters(member) if inspect.isfunction(member) else {}
        for field in dataclasses.fields(exported) if dataclasses.is_dataclass(exported) else []:
            yield f"{name}.{field.name}", {}


def commands(command, words):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    options = [each for each in command.params if each not in arguments]
    flags = {flag: each for each in options for flag in each.opts + each.secondary_opts}
    given = {f"argument {position}": each for position, each in enumerate(arguments)} | flags
    yield words, {name: {"is_required": each.required} for name, each in given.items()}
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{words} {name}")


print(json.dumps(dict([*python_names(), *commands(typer.main.get_command(app), "everwas")])))

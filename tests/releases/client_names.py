"""Prints the public names of the restock_client in the folder given, as names.py writes facts."""

import importlib
import inspect
import sys


def signature(name, function):
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name not in ("self", "cls")]
    named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    yield " ".join([f"{name}() requires:", *(one.name for one in named if one.default is one.empty)])
    if inspect.iscoroutinefunction(function):
        yield f"{name}() is awaited"
    for position, one in enumerate(parameters, 1):
        if one not in named:
            yield f"{name}() takes {'*' if one.kind is one.VAR_POSITIONAL else '**'}"
            continue
        if one.kind is not one.KEYWORD_ONLY:
            yield f"{name}() takes {one.name} as argument {position}"
        if one.kind is not one.POSITIONAL_ONLY:
            yield f"{name}() takes {one.name} by keyword"
        if one.default is not one.empty:
            yield f"{name}() defaults {one.name} to {one.default!r}"


def members(name, class_):
    yield from (f"{name} is a {base.__name__}" for base in class_.__mro__[1:-1] if not base.__name__.startswith("_"))
    own = [base for base in class_.__mro__ if base.__module__.startswith("restock_client")]
    if any("__init__" in vars(base) or "__new__" in vars(base) for base in own):
        yield from signature(name, class_)
    for member in sorted({member for base in own for member in (*vars(base), *inspect.get_annotations(base))}):
        if not member.startswith("_") or member in ("__enter__", "__exit__", "__aenter__", "__aexit__"):
            value = getattr(class_, member, None)
            is_method = inspect.isfunction(value) or inspect.ismethod(value)
            yield from signature(f"{name}.{member}", value) if is_method else [f"{name}.{member}"]


if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])
    package = importlib.import_module("restock_client")
    for public in package.__all__:
        found = getattr(package, public)
        describe = members if inspect.isclass(found) else signature
        for fact in [public, *(describe(public, found) if callable(found) else ())]:
            print("client", fact)

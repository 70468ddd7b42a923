"""What `-h`, `--help` and Python's `help()` say."""

import inspect
import os
import re
import typing

import pytest

import zarrsmith as zs

FUNCTIONS = sorted(name for name in zs.__all__ if inspect.isfunction(getattr(zs, name)))
# These only say what is printed.
PRINTING = {"attributes", "help", "json", "quiet"}


def flags(text):
    return set(re.findall(r"^ {2}(?:-\w,| {3}) --([\w-]+)", text, re.MULTILINE))


def parameters(function):
    """The names of its parameters, and of the keywords that it takes besides."""
    for name, it in inspect.signature(function).parameters.items():
        yield from typing.get_type_hints(*typing.get_args(it.annotation)) if it.kind is it.VAR_KEYWORD else [name]


def test_every_command_is_a_function(zarrsmith):
    listed = zarrsmith.run("--help").stdout.partition("Commands:")[2].partition("\n\n")[0]
    assert set(re.findall(r"^ {2}(\w+)", listed, re.MULTILINE)) - {"completions", "help"} == set(FUNCTIONS)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_short_help_fits_a_screen_and_leads_to_the_rest(zarrsmith, name):
    short, long = (zarrsmith.run(name, flag, env=os.environ | {"COLUMNS": "80"}).stdout for flag in ("-h", "--help"))
    assert len(short.splitlines()) <= 30, short
    assert f"zarrsmith {name} " in short.partition("Example")[2]
    assert flags(short) and flags(short) <= flags(long)
    assert flags(short) == flags(long) or f"zarrsmith {name} --help" in short


def test_the_short_help_of_convert_has_the_layout_and_leaves_out_tuning(zarrsmith):
    shown = flags(zarrsmith.run("convert", "-h").stdout)
    assert {"chunks", "shards", "memory", "verify"} <= shown and not {"retries", "chunk-cache"} & shown


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_keywords_are_the_options_of_the_command(zarrsmith, name):
    function = getattr(zs, name)
    signature = inspect.signature(function).parameters
    taken = {it.replace("_", "-") for it in parameters(function)}
    offered = flags(zarrsmith.run(name, "--help").stdout) - PRINTING
    assert offered <= taken
    assert taken - offered <= {it.replace("_", "-") for it in signature}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_docstring_explains_every_parameter(name):
    function = getattr(zs, name)
    summary, _, listed = inspect.getdoc(function).partition("Parameters\n----------\n")
    meanings = dict(re.findall(r"^(\w+)\n((?: {4}.+\n?)+)", listed, re.MULTILINE))
    assert summary.strip() and sorted(meanings) == sorted(parameters(function))
    assert [it for it, meaning in meanings.items() if len(meaning.split()) < 3 or meaning.strip()[-1] != "."] == []

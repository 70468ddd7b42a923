"""Reads the code blocks of the manual's pages."""

import re
import shlex


def blocks(text):
    """The language and the text of each."""
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def commands(script):
    """The words of each line of a shell script."""
    return [shlex.split(line, comments=True) for line in script.replace("\\\n", " ").splitlines()]

"""Find and run compilers, simulators and synthesis tools."""

import os
import shlex
import shutil
import subprocess
import sysconfig
from collections.abc import Callable, Sequence
from pathlib import Path

from convloom.errors import ConvloomError, MissingToolError

_LINES_SHOWN = 12


def find_tool(*programs: str, advice: str) -> str:
    """The first of `programs` on the PATH, or beside this Python, whose venv need not be active."""
    for program in programs:
        if path := shutil.which(program, path=sysconfig.get_path("scripts")) or shutil.which(
            program
        ):
            return path
    raise MissingToolError(f"{programs[-1]} is not installed", advice)


def command_words(text: str, *, windows: bool = os.name == "nt") -> list[str]:
    """A variable such as CC as a program and its arguments.

    On Windows a backslash is part of a path, and only double quotes group words.
    """
    if shutil.which(text):  # a path with spaces, and no quotes
        return [text]
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if windows:
        words.escape, words.quotes = "", '"'
    try:
        return list(words)
    except ValueError as error:
        raise ConvloomError(f"cannot read {text!r} as a command", "close its quotes") from error


def run_tool(
    command: Sequence[str | Path],
    folder: Path,
    failure: str,
    remedy: str = "",
    watch: Callable[[], None] = lambda: None,
) -> str:
    """Run `command` in `folder`, and return what it printed. `failure` starts the error message.

    `watch` is called each second, and ends the tool if it raises.
    """
    with subprocess.Popen(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as tool:
        try:
            while True:
                try:
                    printed: str = tool.communicate(timeout=1)[0]
                    break
                except subprocess.TimeoutExpired:
                    watch()
        finally:
            tool.kill()
    if tool.returncode:
        lines = printed.splitlines()
        errors = [line for line in lines if "error" in line.lower()][:_LINES_SHOWN]
        problem = "\n".join([f"{failure}:", *(errors or lines[-_LINES_SHOWN:])])
        raise ConvloomError(problem, remedy)
    return printed

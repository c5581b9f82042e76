"""Runs the SQL of a Markdown page as a reader would, and holds it to the output that the page shows."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Given a script and psql's options, returns what psql prints.
Psql = Callable[..., str]
# Given a script, returns what it prints.
Shell = Callable[[str], str]

BROKER_IN_THE_MANUAL = "localhost:9092"
_PART = re.compile(r"^## (?P<section>[^\n]*)|^```(?P<language>\w*)\n(?P<text>.*?)^```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    section: str = ""


def blocks(page: Path) -> list[Block]:
    found, section = [], ""
    for part in _PART.finditer(page.read_text()):
        if part["section"]:
            section = part["section"]
        else:
            found.append(Block(part["language"], part["text"], section))
    return found


def json_values(text: str) -> Iterator[Any]:
    while text := text.strip():
        value, end = json.JSONDecoder().raw_decode(text)
        yield value
        text = text[end:]


def _lines(text: str) -> list[str]:
    return [line.rstrip() for line in text.strip("\n").splitlines()]


def run_page(page: Path, psql: Psql, restart: Callable[[], object], broker: str, shell: Shell | None = None) -> int:
    """As run_blocks, but blocks with ALTER SYSTEM are run first, and then the server is restarted."""
    found = blocks(page)
    for block in [block for block in found if "ALTER SYSTEM" in block.text]:
        psql(block.text)
        restart()
        found.remove(block)
    return run_blocks(found, psql, broker, shell)


def run_blocks(found: Sequence[Block], psql: Psql, broker: str, shell: Shell | None = None) -> int:
    """Returns how many outputs it has compared.

    A json or text block is the output of the sh block before it, or of the last query of the sql block before it.
    sh blocks are run only if there is a `shell`.
    """
    compared = 0
    for block, following in zip(found, [*found[1:], Block("", "")], strict=True):
        script = block.text.replace(BROKER_IN_THE_MANUAL, broker)
        shows_output = following.language in ("json", "text")
        if block.language == "sql":
            output = _last_output(psql, script, following.language) if shows_output else psql(script)
        elif block.language == "sh" and shell:
            output = shell(script)
        else:
            continue
        if shows_output:
            parse = json_values if following.language == "json" else _lines
            if list(parse(output)) != list(parse(following.text)):
                raise AssertionError(f"{script}gives\n{output}\nbut the page shows\n{following.text}")
            compared += 1
    return compared


def _last_output(psql: Psql, script: str, language: str) -> str:
    earlier, end, last = script.rstrip().rpartition(";\n")
    options = ["--tuples-only", "--no-align"] if language == "json" else ["--pset=footer=off"]
    return psql(f"\\o /dev/null\n{earlier}{end}\\o\n{last}\n", *options)

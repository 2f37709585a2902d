"""Redraw the README's picture from what the demo prints on a terminal."""

import os
import pty
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from rich.console import Console
from rich.text import Text

SVG = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg" xml:space="preserve">
<style>
.{unique_id}-matrix {{ font-family: "DejaVu Sans Mono", Menlo, monospace; font-size: {char_height}px; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})" class="{unique_id}-matrix">{backgrounds}{matrix}</g>
</svg>
"""
ARGUMENTS = "resolve demo --quiet"


def terminal_output(arguments: str, folder: str) -> str:
    ours, theirs = pty.openpty()
    output = b""
    command = [sys.executable, "-m", "cudalock", *arguments.split()]
    with subprocess.Popen(command, cwd=folder, stdout=theirs, stderr=theirs):
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                output += chunk
    return output.decode().replace("\r\n", "\n").strip()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        console = Console(record=True, width=84, force_terminal=True)
        console.print(Text.from_ansi(f"$ cudalock {ARGUMENTS}\n{terminal_output(ARGUMENTS, folder)}"))
        svg = console.export_svg(title="", code_format=SVG, unique_id="demo")
        Path(__file__).with_name("resolve-demo.svg").write_text(svg, encoding="utf-8")

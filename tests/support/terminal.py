"""Runs a command with a real pseudo-terminal as its standard output."""

import os
import pty
import termios
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout, suppress


def shown_by(command, width, monkeypatch):
    """Call ``command`` on a terminal of this width, and return its result and the lines shown."""
    screen, device = pty.openpty()
    termios.tcsetwinsize(device, (24, width))
    with ThreadPoolExecutor(1) as reader, monkeypatch.context() as patch:
        shown = reader.submit(_read_all, screen)
        with open(device, "w", encoding="utf-8") as output, redirect_stdout(output):
            patch.setattr("sys.__stdout__", output)
            patch.delenv("COLUMNS", raising=False)
            result = command()
        return result, shown.result().decode().splitlines()


def _read_all(screen):
    chunks = []
    with suppress(OSError):  # Linux ends a terminal's output with an error.
        while chunk := os.read(screen, 65536):
            chunks.append(chunk)
    os.close(screen)
    return b"".join(chunks)

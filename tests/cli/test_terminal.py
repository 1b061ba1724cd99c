"""What a person at a terminal sees."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress


@contextmanager
def on_terminal(folder, *arguments, **variables):
    """A Python process, and a function that reads its terminal up to some text or to the end."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"} | variables
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=theirs, stderr=theirs)
    os.close(theirs)

    def read(until=None):
        shown = b""
        with suppress(OSError):  # Linux's way to say that the other end has closed.
            while not (until and until.encode() in shown) and (more := os.read(ours, 4096)):
                shown += more
        return shown.decode(errors="replace")

    try:
        yield process, read
    finally:
        process.kill()
        process.wait()
        os.close(ours)


def test_fit_shows_progress_rounds_and_protection(data, model, tmp_path):
    with on_terminal(tmp_path, "-m", "arfsynth", "fit", data, "-o", "m.arf") as (process, read):
        shown = read()
        assert process.wait() == 0
    for expected in (
        "FORDE",
        "Round 0: out-of-bag accuracy",
        "row (row_number)",
        r"capped: [bold]\x1b[2Jsize",
    ):
        assert expected in shown
    assert "\x1b[2J" not in shown and "Compiling" not in shown


def test_ctrl_c_mid_fit_gives_the_terminal_back(data, tmp_path):
    words = ["fit", data, "-o", "m.arf", "--trees", 10_000]
    with on_terminal(tmp_path, "-m", "arfsynth", *words) as (process, read):
        read("ARF round")
        process.send_signal(signal.SIGINT)
        rest = read()
        assert process.wait() == -signal.SIGINT
    assert "\x1b[?25h" in rest and "Traceback" not in rest and not list(tmp_path.iterdir())


def test_compiling_is_announced_and_can_be_interrupted(data, tmp_path):
    words, cold = ["fit", data, "-o", "m.arf"], str(tmp_path / "cache")
    with on_terminal(tmp_path, "-m", "arfsynth", *words, NUMBA_CACHE_DIR=cold) as (process, read):
        assert "Compiling kernels" in read("Compiling kernels")
        process.send_signal(signal.SIGINT)
        rest = read()
        assert process.wait() == -signal.SIGINT
    assert "Traceback" not in rest and not (tmp_path / "m.arf").exists()


def test_long_lines_break_between_words(tmp_path):
    script = "from arfsynth.cli.terminal import print_lines; print_lines(['seventeen ' * 9])"
    with on_terminal(tmp_path, "-c", script, COLUMNS="25") as (_, read):
        assert [line.split() for line in read().splitlines()] == [["seventeen"] * 2] * 4 + [["seventeen"]]

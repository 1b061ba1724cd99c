"""What the benchmark scripts share: timing whole processes, and printing Markdown."""

import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

# A child inherits its parent's peak memory, so a small go-between starts the command.
_GO_BETWEEN = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


class Cost(NamedTuple):
    seconds: float
    mebibytes: float


def run(*words: object) -> Cost:
    """Run a command to its end."""
    command = [sys.executable, "-c", _GO_BETWEEN, *map(str, words)]
    return Cost(*map(float, subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()))


def arfsynth(*words: object) -> Cost:
    return run(sys.executable, "-m", "arfsynth", *words)


def splits(folder: Path) -> dict[str, tuple[Path, Path]]:
    """The training and the test file of each table in a folder."""
    names = sorted(path.name.removesuffix(".train.csv.gz") for path in folder.glob("*.train.csv.gz"))
    return {name: (folder / f"{name}.train.csv.gz", folder / f"{name}.test.csv.gz") for name in names}


def print_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Print each row as soon as it has been measured."""
    print("\n| " + " | ".join(map(str, header)) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)

"""Outputs that appear whole or not at all, and what the writers of all formats share."""

import errno
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import pyarrow as pa

from arfsynth.core.errors import DataError, UsageError
from arfsynth.core.settings import WriteSettings, split_compression
from arfsynth.io.files import compress, is_part
from arfsynth.io.folders import TABLE_FILE, files_in
from arfsynth.io.layout import Layout

PathLike: TypeAlias = str | os.PathLike[str]
Encoded: TypeAlias = pa.Table | bytes

_PART = re.compile(r"part-\d+\.parquet")
_CANNOT_RENAME = (errno.EBUSY, errno.EXDEV, errno.EACCES, errno.EPERM, errno.EROFS)
_DESCRIPTOR = re.compile(r"/dev/(stdout|stderr|fd/\d+)|/proc/self/fd/\d+")


def check_output(path: PathLike, inputs: Iterable[object] = (), *, folder: bool = False) -> None:
    """Refuse, before the work starts, an output that cannot be written or that is also an input."""
    if not os.fspath(path):  # As from a shell's unset variable. It would stand for the working folder.
        raise UsageError("the name of the output is empty.")
    with writing(path):
        if os.fspath(path) == "-" or is_stream(path):
            _check_stream(path, inputs)
            return
        refuse_input(path, inputs)
        target = Path(os.path.realpath(path))
        if target.exists():
            _require_writable(target)
            if folder:
                _require_only_parts(target)
            elif target.is_dir():
                raise OSError(errno.EISDIR, "It is a folder")
        if folder or not target.exists():  # An existing file can be overwritten even if its folder is closed.
            tempfile.TemporaryFile(prefix=".", dir=target.parent).close()


def refuse_input(path: PathLike, inputs: Iterable[object]) -> None:
    """Refuse to replace a file or a folder if that would change one of the inputs."""
    if any(_overlaps(Path(os.path.realpath(path)), given) for given in inputs):
        raise UsageError(f"{path} is also an input, or part of one. Choose another output.")


@contextmanager
def replace_file(path: PathLike, *, private: bool = False) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` if all goes well. Pipes and devices are written directly."""
    with writing(path):
        if os.fspath(path) == "-":
            sys.stdout.flush()
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        elif is_stream(path):
            with Path(path).open("ab") as file:  # Appending respects a shell's `>> log`.
                try:
                    yield file
                except BaseException:
                    file.raw.close()  # Flushing could wait for ever on a reader that has stalled.
                    raise
        else:
            yield from _replace_regular_file(Path(os.path.realpath(path)), private)


@contextmanager
def replace_folder(path: PathLike) -> Iterator[Path]:
    """Make a folder to fill with files named by `part_name`, which replaces `path` if all goes well."""
    check_output(path, folder=True)
    target = Path(os.path.realpath(path))
    fresh, old = _temporary_beside(target), _temporary_beside(target)
    with writing(path):
        try:
            fresh.mkdir()
            if target.exists():
                _copy_owner(target, fresh)
                shutil.copymode(target, fresh)
            yield fresh
            for leftover in fresh.glob(".*.tmp"):  # Of a worker that was killed.
                leftover.unlink()
            if target.exists():
                _require_only_parts(target)
                target.rename(old)
            fresh.rename(target)
        finally:
            if old.exists() and not target.exists():
                old.rename(target)
            shutil.rmtree(old, ignore_errors=True)
            with suppress(OSError):  # Under another name, it gets no more parts from tasks that still run.
                shutil.rmtree(fresh.rename(old), ignore_errors=True)


def part_name(index: int) -> str:
    """Name a folder's part, so that names sort in the order of the rows."""
    return f"part-{index:06d}.parquet"


def draft_folder(parent: Path) -> tempfile.TemporaryDirectory[str]:
    """Make a hidden folder, from which finished files can be renamed into `parent`."""
    return tempfile.TemporaryDirectory(".tmp", ".arfsynth-", parent)


def _check_stream(path: PathLike, inputs: Iterable[object]) -> None:
    """Refuse a stream that cannot be written, or that a shell has pointed at an input with `>>`."""
    if os.fspath(path) != "-":
        _require_writable(Path(path))
    behind = Path("/dev/stdout" if os.fspath(path) == "-" else path)
    if behind.is_file() and any(_overlaps(behind.resolve(), given) for given in inputs):
        name = "standard output" if os.fspath(path) == "-" else path
        raise UsageError(f"{name} leads to an input. Redirect it to another file.")


def _replace_regular_file(target: Path, private: bool) -> Iterator[BinaryIO]:
    existed = target.exists()
    temporary = _temporary_beside(target)
    if existed and not os.access(target.parent, os.W_OK):
        temporary = _temporary_beside(Path(tempfile.gettempdir(), "arfsynth"))
    mode = 0o600 if private or existed else 0o666
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if existed and temporary.parent == target.parent:
            _copy_owner(target, temporary)
            with suppress(OSError):
                temporary.chmod(mode if private else target.stat().st_mode)
        _move(temporary, target, private)
    finally:
        with suppress(OSError):
            temporary.unlink()


def _move(temporary: Path, target: Path, private: bool) -> None:
    """Rename, or else copy: a file that is mounted by itself, as in a container, cannot be replaced."""
    try:
        temporary.replace(target)
    except OSError as error:
        if error.errno not in _CANNOT_RENAME or not target.is_file():
            raise
        if private:
            target.chmod(0o600)
        with temporary.open("rb") as source, target.open("r+b") as file:
            _reserve(file, temporary.stat().st_size)
            shutil.copyfileobj(source, file)
            file.truncate()
            file.flush()
            os.fsync(file.fileno())


def _reserve(file: BinaryIO, size: int) -> None:
    """Claim the room first, so that a full disk leaves the earlier content whole."""
    earlier = os.fstat(file.fileno()).st_size
    try:
        if size and hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
    except OSError as error:
        file.truncate(earlier)
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise


def _copy_owner(original: Path, copy: Path) -> None:
    """Copy the owner and group where that is allowed: only root may give a file away."""
    with suppress(OSError):
        shutil.chown(copy, group=original.stat().st_gid)
    with suppress(OSError):
        shutil.chown(copy, user=original.stat().st_uid)


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Report a failure of the system as an error that names the output."""
    try:
        yield
    except BrokenPipeError:
        raise  # The reader has had enough, as `head` does: not an error to report.
    except OSError as error:
        name = "standard output" if os.fspath(path) == "-" else path
        raise DataError(f"cannot write {name}: {error.strerror or error}.") from None


def is_stream(path: PathLike) -> bool:
    """Whether a path names a descriptor, a pipe or a device."""
    if _DESCRIPTOR.fullmatch(os.fspath(path)):
        return True
    return Path(path).exists() and stat.S_IFMT(Path(path).stat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR)


def _overlaps(target: Path, given: object) -> bool:
    """Whether writing `target` would change the input `given`."""
    if isinstance(given, Mapping):
        return any(_overlaps(target, table) for table in given.values())
    if not isinstance(given, str | os.PathLike):
        return False
    source = Path(os.path.realpath("/dev/stdin" if given == "-" else given))
    if source in target.parents and target.suffix.lower() in (".parquet", ".pq"):
        return True  # It would be read as a part.
    if not (source.exists() and target.exists()):
        return False
    if source.is_dir():
        replaced = (file for file in files_in(source) if file.is_file() and _covers(target, file))
        has_rows = (is_part(f) or (f.parent == source and TABLE_FILE.fullmatch(f.name)) for f in replaced)
        return _covers(target, source) or any(has_rows)
    log = Path(f"{source}-wal")  # It holds an SQLite file's latest rows.
    return _covers(target, source) or (log.exists() and _covers(target, log))


def _covers(target: Path, path: Path) -> bool:
    return target.samefile(path) or (target.is_dir() and target in path.resolve().parents)


def _require_writable(path: Path) -> None:
    if not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))


def _require_only_parts(folder: Path) -> None:
    if not folder.is_dir():
        raise OSError(errno.ENOTDIR, "It is a file, and this output is a folder of parts")
    if not all(_PART.fullmatch(entry.name) for entry in folder.iterdir()):
        raise OSError(errno.ENOTEMPTY, "The folder holds other files than parts, which would be lost")


def _temporary_beside(target: Path) -> Path:
    return target.parent / f".{target.name[:40]}.{os.urandom(6).hex()}.tmp"


@dataclass(frozen=True)
class WriteContext:
    """An open output, and what a format needs to write a table to it."""

    file: BinaryIO
    name: str
    schema: pa.Schema
    layout: Layout | None
    settings: WriteSettings

    @property
    def format(self) -> str:
        return self.settings.format_of(self.name)


@dataclass(frozen=True)
class Writer:
    """Appends batches to an output. Text may be dictionary-encoded, and CSV writes text as it is given."""

    write: Callable[[Any], None]  # Takes a table, or what `encode` made of one.
    encode: Callable[[pa.Table], Encoded] = lambda table: table  # Optional, and safe on any thread.
    can_encode_remotely: bool = False  # Whether `encode` can be sent to another process.


@contextmanager
def text_writer(context: WriteContext, header: bytes, lines: Callable[[pa.Table], bytes]) -> Iterator[Writer]:
    """Write a header and then batches of lines, compressed as the file's name says."""
    suffix = split_compression(context.name)[1]
    pending = [compress(header, suffix)]  # Held back, so that an early error prints nothing.
    encode = partial(_compressed, lines, suffix)

    def write(batch: Encoded) -> None:
        context.file.writelines([*pending, batch if isinstance(batch, bytes) else encode(batch)])
        context.file.flush()
        pending.clear()

    yield Writer(write, encode, can_encode_remotely=True)
    write(b"")  # Even a table without rows has a header.


def _compressed(lines: Callable[[pa.Table], bytes], suffix: str, table: pa.Table) -> bytes:
    return compress(lines(table), suffix)


@contextmanager
def collecting(schema: pa.Schema, save: Callable[[pa.Table], None], most_rows: int = 0) -> Iterator[Writer]:
    """Keep the batches and `save` them at the end, for a library that needs all rows at once."""
    tables = [pa.Table.from_batches([], schema)]

    def keep(table: pa.Table) -> None:
        tables.append(table.cast(schema))
        if most_rows and sum(map(len, tables)) > most_rows:
            raise DataError(f"this format holds at most {most_rows:,} rows. Write CSV or Parquet.")

    yield Writer(keep)
    save(pa.concat_tables(tables))


class Sink:
    """A file for Arrow that need not be seekable. As a context, it lets no footer follow a failure."""

    closed = _has_failed = False

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def __enter__(self) -> None:
        pass

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._has_failed = failure is not None

    def write(self, data: bytes) -> None:
        if not self._has_failed:
            self._file.write(data)

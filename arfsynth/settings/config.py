"""Read a TOML config file."""

import os
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from arfsynth.errors import UsageError
from arfsynth.settings.declare import build, values_of
from arfsynth.settings.synthesis import Settings

T = TypeVar("T")


def read_config(path: str | os.PathLike[str]) -> Settings:
    """The settings in a config file, with defaults for the rest."""
    try:
        return build(Settings, tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, UsageError) as error:
        raise UsageError(f"{path}: {error}") from None
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.") from None


def combine(cls: type[T], config: Path | None, flags: dict[str, Any]) -> T:
    """The settings that `cls` declares, from a config file and from flags, which win."""
    from_file = values_of(read_config(config), cls) if config else {}
    return build(cls, from_file | flags)

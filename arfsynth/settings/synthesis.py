"""Settings for learning a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from arfsynth.settings.declare import setting
from arfsynth.settings.files import ReadSettings


@dataclass(kw_only=True)
class Settings(ReadSettings):
    """Everything that a config file can hold. None means "derive it from the table"."""

    leaves: Literal["linked", "gaussian", "kernel"] = setting("linked", "What FORDE fits in a leaf.")
    rules: Sequence[str] = setting((), "A rule that every row must keep.", metavar="RULE", flag="--rule")

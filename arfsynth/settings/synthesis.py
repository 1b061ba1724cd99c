"""Settings for learning a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from arfsynth.settings.databases import TableSettings
from arfsynth.settings.declare import setting
from arfsynth.settings.files import ReadSettings
from arfsynth.settings.hints import values_of
from arfsynth.settings.privacy import PrivacySettings
from arfsynth.settings.running import RunSettings

LeafKind = Literal["linked", "gaussian", "kernel"]


@dataclass(kw_only=True)
class UnitSettings(ReadSettings):
    """Whose rows a table holds. A `unit` of "" says that they are independent."""

    unit: str | None = setting(
        None,
        "The key of the person, where one has several rows.",
        metavar="COLUMN",
        off="Each row is a different person, even if a key repeats.",
    )
    order: str | None = setting(None, "With --unit, what puts a person's rows in order.", metavar="COLUMN")
    tables: Mapping[str, TableSettings] | None = setting(
        None, "Related tables by name.", flag=False, panel="related"
    )


@dataclass(kw_only=True)
class ModelSettings(PrivacySettings, UnitSettings):
    """What a model stores. None means "derive it from the table"."""

    stored_as: ClassVar[str] = "Settings"

    leaves: LeafKind = setting("linked", "What FORDE fits in a leaf.", panel="model")
    trees: int | None = setting(
        None,
        "Trees in the forest: more raise the likelihood, the time and the size. "
        "Default: 8 for linked leaves, or fewer above 3 million cells or 187 columns; else 30.",
        metavar="N",
        least=1,
        most=10_000,
        panel="model",
    )
    min_rows: int | None = setting(
        None,
        "The least real rows behind any distribution: more is more private, fewer more faithful. "
        "Default: 20 for linked leaves, else 5; more on large tables.",
        metavar="N",
        least=1,
        most=10**9,
        panel="protection",
    )
    min_leaf: int | None = setting(
        None,
        "The least real rows in an ARF leaf. Default: from the table.",
        metavar="N",
        least=1,
        most=10**9,
        panel="model",
    )
    rules: Sequence[str] = setting(
        (), "A rule that every row must keep. May be repeated.", metavar="RULE", flag="--rule", panel="laws"
    )

    laws: bool = setting(True, "Find the laws that the real rows keep, and keep them too.", panel="laws")
    veto: Sequence[str] = setting(
        (),
        "A law not to keep, or a column that none may be about. May be repeated.",
        metavar="LAW",
        panel="laws",
    )
    protect: bool = setting(
        True, "Keep identifiers, rare levels and extremes out of the model.", panel="protection"
    )
    k: int = setting(
        5, "A value is rare below this many rows.", metavar="N", least=1, most=10**9, panel="protection"
    )
    locale: str = setting(
        "en_US", "Faker's locale for fresh names and addresses.", metavar="NAME", panel="protection"
    )

    delta: float = setting(
        0.0, "ARF stops at an accuracy of 0.5 + delta.", metavar="X", least=0, most=0.5, panel="adversary"
    )
    max_rounds: int = setting(
        10,
        "The most rounds after the first forest, and the most corrections of linked leaves.",
        metavar="N",
        least=0,
        panel="adversary",
    )
    early_stop: bool = setting(True, "Stop when the accuracy no longer falls.", panel="adversary")
    bootstrap: bool = setting(True, "Draw each tree's sample with replacement.", panel="adversary")
    subsample: float | None = setting(
        None,
        "The size of that sample, as a share of the rows. Default: 1, or 0.632 without replacement.",
        metavar="X",
        least=0.0001,
        most=1,
        panel="adversary",
    )
    honest: bool = setting(
        False,
        "Choose a tree's splits with half of its sample, and keep those rows out of its leaves.",
        panel="adversary",
    )
    gamma: float = setting(
        0.0, "The least share of a node in each child.", metavar="X", least=0, most=0.5, panel="adversary"
    )
    mtry: int | None = setting(
        None,
        "Columns tried per split. Default: the square root of their number.",
        metavar="N",
        least=1,
        panel="adversary",
    )
    tree_rows: int | None = setting(
        None,
        "The most rows that fill one tree, sampled uniformly. Default: 250,000, fewer if wide.",
        metavar="N",
        least=100,
        panel="model",
    )

    smoothing: float = setting(
        0.2,
        "Gaussian and kernel leaves: the Dirichlet prior's weight in rows.",
        metavar="X",
        least=1e-6,
        most=1e6,
        panel="model",
    )
    bandwidth: float | None = setting(
        None,
        "Kernel leaves: the kernel's half-width, as a share of the rows. Default: by leave-one-out.",
        metavar="X",
        least=0,
        most=1,
        panel="model",
    )
    percentiles: bool = setting(
        True, "Score held-out rows, for density's percentiles and explanations.", panel="model"
    )

    def protects(self, name: str) -> bool:
        """Tell whether a column is protected, by its own setting or else by the table's."""
        own = self.column(name).protect
        return self.protect if own is None else own

    def k_for(self, *names: str) -> int:
        """Return k if any of these columns is protected or, without names, if the table is; otherwise 1."""
        return self.k if (any(map(self.protects, names)) if names else self.protect) else 1


@dataclass(kw_only=True)
class Settings(RunSettings, ModelSettings):
    """Everything that a config file can hold."""

    def for_model(self) -> ModelSettings:
        """With the seed, whoever has a model could tell which rows each tree saw."""
        return ModelSettings(**values_of(self, ModelSettings))

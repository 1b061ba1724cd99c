"""File formats, one module each, loaded when a file needs them.

A module has `open_file(path, context)`, which returns a `Source`, and `open_writer(context)`, a context
manager that gives a `Writer`.
"""

import importlib
from types import ModuleType

from arfsynth.core.errors import DataError

# Each format's module, and the extra that installs its library.
_MODULES = {"jsonl": "json", "xlsx": "excel", "dta": "readstat", "sav": "readstat", "sas": "readstat"}
_EXTRAS = {"xlsx": "excel", "dta": "stata", "sav": "spss", "sas": "sas"}


def load_format(format: str) -> ModuleType:
    try:
        return importlib.import_module(f"{__name__}.{_MODULES.get(format, format)}")
    except ModuleNotFoundError:
        if not (extra := _EXTRAS.get(format)):
            raise
        raise missing_extra("this format", extra) from None


def missing_extra(what: str, extra: str) -> DataError:
    return DataError(f"{what} needs the extra {extra!r}: pip install 'arfsynth[{extra}]'.")

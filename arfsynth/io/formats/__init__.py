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
    return load_optional(f"{__name__}.{_MODULES.get(format, format)}", "this format", _EXTRAS.get(format))


def load_optional(module: str, what: str, extra: str | None) -> ModuleType:
    """Import a module whose library an extra may have to install."""
    try:
        return importlib.import_module(module)
    except ImportError:
        if not extra:
            raise
        raise DataError(f"{what} needs the extra {extra!r}: pip install 'arfsynth[{extra}]'.") from None

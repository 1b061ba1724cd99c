"""Find latitudes and longitudes, and bin them so that a point keeps its area and loses its address."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from arfsynth.columns.binning import FINITE_BINS
from arfsynth.columns.bins import Bins
from arfsynth.columns.column import Column
from arfsynth.columns.identifiers import headers
from arfsynth.columns.numbers import DecimalScale, FloatScale


def find_coordinates(columns: Sequence[Column]) -> dict[str, Bins]:
    """Give each latitude and longitude new bins, by name. There are none unless the table has both."""
    latitudes = [column for column in columns if _is_coordinate(column, headers.LATITUDE, 90)]
    longitudes = [column for column in columns if _is_coordinate(column, headers.LONGITUDE, 360)]
    found = latitudes + longitudes if latitudes and longitudes else []
    return {c.name: replace(_finer(_without_addresses(c.bins)), role="coordinate") for c in found}


def points_in(schema: pa.Schema) -> list[tuple[str, str]]:
    """Pair the columns of fractions that are named as a latitude and a longitude."""
    names = [each.name for each in schema if FloatScale.suits(each.type) or DecimalScale.suits(each.type)]
    latitudes = [name for name in names if headers.Header.read(name).says(headers.LATITUDE)]
    longitudes = [name for name in names if headers.Header.read(name).says(headers.LONGITUDE)]
    return list(zip(latitudes, longitudes, strict=False))


def _is_coordinate(column: Column, words: frozenset[str], degrees: int) -> bool:
    if not (isinstance(column.scale, FloatScale | DecimalScale) and len(column.bins.low) > 1):
        return False
    furthest = np.abs(np.append(column.bins.low, column.bins.high) * column.scale.unit).max()
    return bool(furthest <= degrees) and headers.Header.read(column.name).says(words)


def _without_addresses(bins: Bins) -> Bins:
    """Blur the few points that repeat, such as a block of flats. Where most repeat, they are towns."""
    if not bins.protected or bins.atom_rows.sum() >= bins.span_rows.sum():
        return bins
    span = np.searchsorted(bins.span_low, bins.atoms, "right") - 1
    blurred = (span >= 0) & (bins.atoms <= bins.span_high[span])
    blurred &= bins.code_of(bins.atoms) == bins.code_of(bins.span_low[span])
    rows = bins.span_rows.copy()
    np.add.at(rows, span[blurred], bins.atom_rows[blurred])
    kept = {name: getattr(bins, name)[~blurred] for name in ("atoms", "atom_rows", "atom_is_mass")}
    return replace(bins, span_rows=rows, **kept)


def _finer(bins: Bins) -> Bins:
    """Give each span a bin, since a bin on the outskirts would reach across several areas."""
    codes = bins.code_of(bins.span_low)
    low = np.union1d(bins.low, bins.span_low[1:][codes[1:] == codes[:-1]])
    if len(low) > FINITE_BINS:
        return bins
    return replace(bins, low=low, high=np.append(low[1:] - bins.gridded, bins.high[-1]))

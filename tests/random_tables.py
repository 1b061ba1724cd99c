"""Tables with random schemas and awkward values."""

from decimal import Decimal

import numpy as np
import pyarrow as pa

from tests.pipeline import with_gaps


def _pick(rng, *options):
    return options[rng.integers(len(options))]


def _shape(rng, rows):
    """Numbers in [0, 1]."""
    uniform = rng.random(rows)
    return _pick(
        rng,
        uniform,
        uniform**12,
        uniform * (rng.random(rows) < 0.1),
        rng.random(rng.integers(1, 6)).take((uniform * 5).astype(int), mode="wrap"),
        np.round(uniform) * 0.999 + rng.random(rows) / 1000,
        np.round(uniform),
        np.round(uniform, 2),
    )


def _ticks(rng, rows, low, high):
    step, span = _pick(rng, 1, 1, 100), min(high - low, _pick(rng, 3, 500, 10**6, 10**12, 2**64))
    start = _pick(rng, low, high - span, min(max(low, -span // 2), high - span))
    ticks = [start + min(int(share * span), span) for share in _shape(rng, rows).tolist()]
    return [max(tick // step * step, low) for tick in ticks]


def integers(rng, rows):
    name = _pick(rng, "int8", "uint8", "int16", "int32", "uint32", "int64", "int64", "uint64")
    return pa.array(_ticks(rng, rows, int(np.iinfo(name).min), int(np.iinfo(name).max)), name)


def floats(rng, rows):
    dtype = _pick(rng, "f2", "f4", "f8", "f8", "f8")
    limits = np.finfo(dtype)
    size = _pick(rng, 1, 1000, float(limits.max), float(limits.tiny) * 1000, float(limits.tiny))
    centre = _pick(rng, 0, 0.5, 1)
    numbers = (_shape(rng, rows) - centre) * (2 if centre == 0.5 else 1) * size
    if size in (1, 1000):
        numbers = np.round(numbers, _pick(rng, 0, 2, 6, 17))
    for odd in (np.inf, -np.inf, np.nan, -0.0):
        numbers[rng.random(rows) < _pick(rng, 0, 0, 0, 0, 0, 0.02, 0.3, 0.99)] = odd
    return pa.array(numbers.astype(dtype))


def decimals(rng, rows):
    type = _pick(rng, pa.decimal128(9, 2), pa.decimal128(38, 0), pa.decimal128(38, 20), pa.decimal256(70, 5))
    most, spread = 10**type.precision - 1, 10 ** _pick(rng, 0, type.precision // 2)
    ticks = _ticks(rng, rows, -(most // spread), most // spread)
    return pa.array([Decimal(f"{tick * spread}e-{type.scale}") for tick in ticks], type)


def times(rng, rows):
    unit, per_second = _pick(rng, ("ms", 10**3), ("us", 10**6), ("ns", 10**9))
    per_day, zone = 86400 * per_second, _pick(rng, None, "UTC", "America/Sao_Paulo", "+05:30")
    grain = _pick(rng, 1, per_second, 3600 * per_second, per_day, 7 * per_day)
    reach = 36_000 * per_day // grain
    type, low, high, grain = _pick(
        rng,
        (pa.date32(), -700_000, 2_900_000, 1),
        (pa.time32("ms"), 0, 86_399_999, 1),
        (pa.time64("ns"), 0, 86_399, 10**9),
        (pa.duration(unit), -reach, reach, grain),
        (pa.timestamp(unit, zone), -reach // 2, reach // 2, grain),
        (pa.timestamp(unit, zone), -reach // 2, reach // 2, grain),
    )
    return pa.array([tick * grain for tick in _ticks(rng, rows, low, high)], f"int{type.bit_width}").view(
        type
    )


def levels(rng, rows):
    numbers = (_shape(rng, rows) * _pick(rng, 1, 10, 1000)).astype(int)
    words = [_pick(rng, "é", "값 ") + str(number) if number != 3 else "(rare)" for number in numbers]
    type = _pick(rng, pa.string(), pa.string(), pa.large_string(), pa.binary(), pa.binary(2))
    return pa.array([int(n).to_bytes(2) for n in numbers] if type == pa.binary(2) else words, type)


def flags(rng, rows):
    return _pick(rng, pa.array(_shape(rng, rows) > 0.5), pa.array(_shape(rng, rows) > 0.5), pa.nulls(rows))


def dictionaries(rng, rows):
    encoded = _pick(rng, levels, levels, integers, times)(rng, rows).dictionary_encode()
    if pa.types.is_duration(encoded.type.value_type):  # Parquet would read it back as integers.
        return encoded.dictionary_decode()
    indices = encoded.indices.cast(pa.int8() if len(encoded.dictionary) < 128 else pa.int16())
    return pa.DictionaryArray.from_arrays(indices, encoded.dictionary, ordered=_pick(rng, False, True))


def random_table(rng):
    rows, columns = _pick(rng, 1, 2, 5, 6, 11, 40, 200, 700), {}
    for index in range(rng.integers(1, 7)):
        values = _pick(rng, integers, floats, floats, decimals, times, levels, flags, dictionaries)(rng, rows)
        columns[f"c{index}"] = with_gaps(values, _pick(rng, 0, 0, 0, 0.1, 0.95, 1), rng)
    return pa.table(columns)


def random_settings(rng, rows):
    return {
        "leaves": _pick(rng, "linked", "gaussian", "kernel"),
        "protect": rows >= 5 and _pick(rng, False, True),
        "trees": _pick(rng, 1, 2),
        "min_leaf": _pick(rng, None, 1, 30),
        "min_rows": _pick(rng, None, 1),
        "honest": _pick(rng, False, False, True),
        "bootstrap": _pick(rng, False, True),
        "gamma": _pick(rng, 0, 0, 0.3),
        "percentiles": _pick(rng, False, False, False, False, True),
    }

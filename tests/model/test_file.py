"""A damaged or hostile file gives a ModelError or a model that works, and nothing else."""

import copy
import pickle
import pickletools
import warnings
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from arfsynth import ArfsynthError, ModelError, Synthesizer
from arfsynth.model.file import FORMAT_VERSION, checksum, is_model
from arfsynth.model.plain import to_plain
from tests.pipeline import (
    KINDS,
    density_of,
    learn,
    log_density,
    model_of,
    sample,
    scores,
    with_gaps,
    write_sample,
)


def example_table():
    rng = np.random.default_rng(0)
    count = rng.integers(30, size=120)
    return pa.table(
        {
            "count": count,
            "size": with_gaps(rng.normal(count), 0.1, rng),
            "price": pa.array(count.astype(np.int8) // 3).cast(pa.decimal128(9, 2)),
            "band": (count // 7).astype(str),
            "odd": count % 2 == 1,
            "day": np.busday_offset("2024-01-01", count),
            "email": [f"p{n}@mail.org" for n in range(120)],
        }
    )


TABLE = example_table()


def example_model(leaves):
    with warnings.catch_warnings(action="ignore"):  # The first test to ask for it may make them errors.
        return learn(TABLE, leaves=leaves, trees=2, min_leaf=30, min_rows=5, protect=True, percentiles=True)


@pytest.fixture(scope="module", params=KINDS)
def model(request):
    return example_model(request.param)


@pytest.fixture(scope="module")
def linked():
    return example_model("linked")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def plain_of(model):
    return to_plain(model_of(model))


def root_in(plain):
    return plain["tables"]["rows"]["density"]


def forge_file(path, plain, **header):
    """A file with any content under a right checksum."""
    content = {"format": "arfsynth", "version": FORMAT_VERSION, "checksum": checksum(plain), "model": plain}
    with path.open("wb") as file:
        pickler = pickle.Pickler(file, 3)
        pickler.fast = True
        pickler.dump(content | header)
    return path


def test_a_saved_model_is_private_plain_and_whole(model, path):
    model.save(path)
    assert path.stat().st_mode & 0o777 == 0o600 and is_model(path)
    assert not any("GLOBAL" in opcode.name for opcode, _, _ in pickletools.genops(path.read_bytes()))
    assert plain_of(Synthesizer.load(path)) == plain_of(model)
    assert not {"seed", "jobs", "cluster"} & plain_of(model)["settings"].keys()


def test_every_truncation_and_flipped_bit_is_noticed(linked, path):
    linked.save(path)
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for place in [0, 1, 2, len(whole) - 1, *rng.integers(len(whole), size=40)]:
        flipped = bytearray(whole)
        flipped[place] ^= 1 << rng.integers(8)
        for damaged in (whole[:place], flipped):
            path.write_bytes(damaged)
            with pytest.raises(ModelError):
                Synthesizer.load(path)


@pytest.mark.parametrize("fault", [EOFError, pickle.UnpicklingError, PermissionError, RuntimeError])
def test_a_fault_of_the_machine_is_not_blamed_on_the_file(linked, path, monkeypatch, fault):
    def broken_kernel(*_):
        raise fault

    linked.save(path)
    monkeypatch.setattr("arfsynth.forest.trees._are_trees", broken_kernel)
    with pytest.raises(fault):
        Synthesizer.load(path)


def test_a_newer_file_asks_for_an_upgrade(path):
    with pytest.raises(ModelError, match=r"newer than this arfsynth reads .* Upgrade"):
        Synthesizer.load(forge_file(path, {"class": "Unheard of"}, version=FORMAT_VERSION + 1))


def test_a_field_with_a_default_may_be_absent(linked, path):
    plain = plain_of(linked)
    del plain["settings"]["gamma"]
    assert plain_of(Synthesizer.load(forge_file(path, plain))) == plain_of(linked)


@pytest.mark.parametrize("protocol", range(6))
def test_no_code_runs(path, protocol):
    class Trap:
        def __reduce__(self):
            return Path.touch, (path.with_name("sprung"),)

    path.write_bytes(pickle.dumps({"format": "arfsynth", "version": 1, "model": Trap()}, protocol))
    with pytest.raises(ModelError):
        Synthesizer.load(path)
    assert not path.with_name("sprung").exists()


def doubling(depth):
    return [doubling(depth - 1)] * 2 if depth else []


HEADER = b"\x80\x03}(X\x06\0\0\0formatX\x08\0\0\0arfsynthX\x07\0\0\0versionK\x01X\x08\0\0\0checksumK\x00"


@pytest.mark.parametrize(
    "data",
    [
        b"a,b\n1,2\n",
        pickle.dumps([1, 2], 3),
        pickle.dumps({"format": "arfsynth", "version": 1, "checksum": 0, "model": doubling(80)}, 3),
        HEADER + b"X\x05\0\0\0model" + b"]" * 20_000 + b"a" * 19_999 + b"u.",
        b"\x80\x03}N" + b"\x85" * 20_000 + b"Ns.",
        b"\x80\x03Nr\xff\xff\xff\x7f.",
        b"\x80\x03B\xff\xff\xff\xff.",
    ],
    ids=["a table", "a list", "2^80 lists", "deep lists", "deep tuples", "a huge memo", "4 GB of bytes"],
)
def test_other_files_are_refused(path, data):
    path.write_bytes(data)
    with pytest.raises(ModelError, match="not an arfsynth model"):
        Synthesizer.load(path)


def test_a_file_cannot_name_a_cluster(linked, path):
    plain = plain_of(linked)
    plain["settings"]["cluster"] = "an address"
    with pytest.raises(ModelError, match="unknown setting 'cluster'"):
        Synthesizer.load(forge_file(path, plain))


@pytest.fixture(scope="module")
def ruled():
    table = TABLE.append_column("nothing", pa.nulls(120)).append_column(
        "twice", pc.multiply(TABLE["count"], 2)
    )
    table = table.set_column(3, "band", TABLE["band"].dictionary_encode())
    return learn(
        table, trees=1, protect=True, rules=["together(band, odd)", "twice = count * 2", "count >= 0"]
    )


@pytest.mark.parametrize(
    "rule",
    ["nothing < (" * 24 + "nothing" + ") < nothing" * 24, "count = twice", "together(band, day)", "x > 0"],
    ids=["2^24 comparisons", "a cycle", "another group", "no such column"],
)
def test_a_hostile_rule_is_refused(ruled, path, rule):
    plain = plain_of(ruled)
    root_in(plain)["settings"]["rules"][-1] = rule
    with pytest.raises(ModelError):
        Synthesizer.load(forge_file(path, plain))


@pytest.mark.parametrize("compression", [None, "zstd", "lz4"])
def test_combinations_may_not_be_compressed(ruled, path, compression):
    plain, table, sink = plain_of(ruled), density_of(ruled).encoding.groups[0].table, pa.BufferOutputStream()
    with pa.ipc.new_stream(
        sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)
    ) as stream:
        stream.write_table(table)
    root_in(plain)["rulebook"]["groups"][0]["arrow_table"] = bytes(sink.getvalue())
    with pytest.raises(ModelError, match="bad compression") if compression else nullcontext():
        assert density_of(Synthesizer.load(forge_file(path, plain))).encoding.groups[0].table == table


def slots(node):
    """Each container in a plain tree, with each of its keys. An array is one item."""
    for key, item in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(item, list) or (isinstance(item, dict) and "dtype" not in item):
            yield from slots(item)


def edited_array(plain, rng):
    array = np.frombuffer(plain["data"], plain["stored"]).astype(plain["dtype"]).reshape(plain["shape"])
    if not array.size or rng.random() < 0.2:
        shapes = [array[:-1], array[:0], np.concatenate([array, array]), array[None], array[::-1], array.T]
        return to_plain(shapes[rng.integers(len(shapes))])
    place = rng.choice([0, -1, rng.integers(array.size)]) if rng.random() < 0.85 else slice(None)
    old = array.flat[place if isinstance(place, np.integer) else 0].item()
    values = [0, 1, -1, old + 1, old - 1, old * 2, 254, 255, 2**31 - 1, -(2**31), 2**63 - 1]
    values += [np.nan, np.inf, -np.inf, 1e308, -1e308, 1e-320] * (array.dtype.kind == "f")
    with np.errstate(all="ignore"):
        array.flat[place] = np.array(values[rng.integers(len(values))]).astype(array.dtype)
    return to_plain(array)


def edit(plain, rng):
    """Change one item, most often an array."""
    places = list(slots(plain))
    arrays = [(node, key) for node, key in places if isinstance(node[key], dict) and "dtype" in node[key]]
    learned = [(node, key) for node, key in arrays if node["class"] != "Bins"]
    choices = [places, arrays, learned][rng.integers(3)]
    node, key = choices[rng.integers(len(choices))]
    old = node[key]
    if isinstance(old, dict) and "dtype" in old:
        node[key] = edited_array(old, rng)
    elif isinstance(old, bytes) and old:
        place = rng.integers(len(old))
        node[key] = old[:place] + rng.bytes(1) + old[place + 1 :]
    else:
        alike = [other[name] for other, name in places if type(other[name]) is type(old)]
        values = [
            None,
            0,
            -1,
            2**62,
            10**30,
            np.nan,
            "",
            "\ud800",
            [],
            *[alike[rng.integers(len(alike))]] * 9,
        ]
        node[key] = copy.deepcopy(values[rng.integers(len(values))])
    return key


def is_refused_or_works(path):
    """Whether it was refused."""
    try:
        model = Synthesizer.load(path)
        fake = sample(model, 200)
        write_sample(model, path.with_name("fake.csv"), 20)
        if density_of(model).calibration:
            scores(model, fake, percentile=True, explain=True)
        assert not np.isnan(log_density(model, TABLE)).any()
    except ArfsynthError:
        return True
    return False


@pytest.mark.filterwarnings("error")
def test_edited_files_with_a_right_checksum(model, path):
    refused = []
    for seed in range(25):
        plain = plain_of(model)
        edit(plain, np.random.default_rng(seed))
        refused.append(is_refused_or_works(forge_file(path, plain)))
    assert 5 < sum(refused) < 25

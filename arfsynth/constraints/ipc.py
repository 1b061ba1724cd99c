"""A small table as bytes in Arrow's IPC format, which a model file of any origin may hold."""

import struct

import pyarrow as pa

from arfsynth.core.arrays import require

# The numbers of fields in the format's Message.fbs.
_HEADER, _DICTIONARY_DATA, _COMPRESSION = 2, 1, 3


def to_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    return bytes(sink.getvalue())


def from_bytes(data: bytes) -> pa.Table:
    """Read a table. Raises ValueError if it is compressed, since a megabyte could unpack to gigabytes."""
    try:
        require(not any(map(_may_be_compressed, pa.ipc.MessageReader.open_stream(data))), "compression")
        table = pa.ipc.open_stream(data).read_all()
    except (OSError, struct.error):
        raise ValueError("bad Arrow data") from None
    table.validate(full=True)
    return table


def _may_be_compressed(message: pa.ipc.Message) -> bool:
    """Read a message's header, since pyarrow can neither report compression nor refuse it."""
    if message.metadata_version != pa.ipc.MetadataVersion.V5:
        return True
    if message.type == "schema":
        return False
    metadata = bytes(message.metadata)
    batch = _child(metadata, struct.unpack_from("<I", metadata)[0], _HEADER)
    if message.type == "dictionary":
        batch = _child(metadata, batch, _DICTIONARY_DATA)
    return _child(metadata, batch, _COMPRESSION) > 0


def _child(flatbuffer: bytes, table: int, field: int) -> int:
    """Find where the flatbuffer table in a field of another one starts, or 0 if there is none."""
    vtable = table - struct.unpack_from("<i", flatbuffer, table)[0]
    size = struct.unpack_from("<H", flatbuffer, vtable)[0]
    offset = struct.unpack_from("<H", flatbuffer, vtable + 4 + 2 * field)[0] if 4 + 2 * field < size else 0
    return int(table + offset + struct.unpack_from("<I", flatbuffer, table + offset)[0]) if offset else 0

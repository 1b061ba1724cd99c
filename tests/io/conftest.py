import pytest

from arfsynth.core.hints import build
from arfsynth.core.settings import ReadSettings, WriteSettings
from arfsynth.io import open_table, open_writer, read_table


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read(save):
    """Read text or bytes as a CSV file, and anything else as it is."""

    def read(content, like=None, **settings):
        table = save(content) if isinstance(content, str | bytes) else content
        return read_table(table, build(ReadSettings, settings), like=like)

    return read


@pytest.fixture
def layout_of(save):
    def layout_of(content, **settings):
        table = save(content) if isinstance(content, str | bytes) else content
        with open_table(table, build(ReadSettings, settings)) as source:
            return source.layout

    return layout_of


@pytest.fixture
def rewrite(save, tmp_path):
    """Read a table and write it again in its own layout."""

    def rewrite(content, name="out.csv", safe=True, **settings):
        table = save(content) if isinstance(content, str | bytes) else content
        with (
            open_table(table, build(ReadSettings, settings)) as source,
            open_writer(
                tmp_path / name, source.schema, source.layout, WriteSettings(spreadsheet_safe=safe)
            ) as out,
        ):
            for part in source.parts():
                out.write(part.read())
        return tmp_path / name

    return rewrite

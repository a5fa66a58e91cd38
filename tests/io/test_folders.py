from pathlib import Path

import pytest

from evostream.io.errors import InputError
from evostream.io.paths import find_files


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tables = ["d/p10.csv", "d/p2.CSV.gz", "d/z/p1.parquet", "a[1].csv", "a1.csv"]
    for name in [*tables, "d/notes.txt", "d/.p3.csv", "d/_tmp/p4.csv", "d/~$p2.csv", "e/model.evo"]:
        Path(name).parent.mkdir(exist_ok=True, parents=True)
        Path(name).touch()


@pytest.mark.parametrize(
    ("given", "found"),
    [
        (["d"], ["d/p2.CSV.gz", "d/p10.csv", "d/z/p1.parquet"]),
        (["d/p*"], ["d/p2.CSV.gz", "d/p10.csv"]),
        (["d/*.txt"], ["d/notes.txt"]),
        (["**/*.parquet"], ["d/z/p1.parquet"]),
        (["a[1].csv"], ["a[1].csv"]),
        (["d/p10.csv", "d/../d/p*"], ["d/p10.csv", "d/../d/p2.CSV.gz"]),
    ],
)
def test_each_table_is_found_once_and_in_order(given, found):
    assert find_files(map(Path, given)) == list(map(Path, found))


@pytest.mark.parametrize(("given", "message"), [("e", "e holds no file"), ("*.tsv", "No file matches")])
def test_finding_nothing_is_an_error(given, message):
    with pytest.raises(InputError, match=message):
        find_files([Path(given)])

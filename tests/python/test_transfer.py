"""export and restore."""

import json
from decimal import Decimal

import pytest

import everwas
from tests.support.cluster import connect
from tests.support.data import at, everwas_command, rows, thing, varied_store


@pytest.fixture
def lines(store):
    varied_store(store)
    thing(store, any=[10**400, Decimal("0." + "123456789" * 9), "\u2028\x85"])
    return list(store.export())


@pytest.fixture
def empty(new_database):
    return new_database()


def assert_same(db, dsn):
    with connect(dsn) as copy:
        assert rows(copy) == rows(db)
        assert list(everwas.Store(copy).changes()) == list(everwas.Store(db).changes())
        assert list(everwas.Store(copy).export()) == list(everwas.Store(db).export())


@pytest.mark.parametrize("name", ["store.jsonl", "store.jsonl.gz"])
def test_the_commands_carry_everything(dsn, db, lines, empty, tmp_path, name):
    everwas_command(dsn, "export", tmp_path / name)
    assert [(file.name, file.stat().st_mode & 0o777) for file in tmp_path.iterdir()] == [(name, 0o600)]
    assert "17 versions, 2 deletions and 1 retirements" in everwas_command(empty, "restore", tmp_path / name).stdout
    assert_same(db, empty)
    assert "not empty" in everwas_command(empty, "restore", tmp_path / name, status=1).stderr


@pytest.mark.parametrize("name", ["store.jsonl", "store.jsonl.gz"])
def test_an_export_replaces_only_an_earlier_one(dsn, lines, empty, tmp_path, name):
    file = tmp_path / name

    def assert_refused(target, cause):
        before = file.read_bytes()
        assert cause in everwas_command(target, "export", file, status=1).stderr
        assert file.read_bytes() == before

    file.write_text('{"buckets": {}}')
    assert_refused(dsn, "everwas import")
    everwas_command(dsn, "export", file, "--force")
    everwas_command(dsn, "export", file)
    assert_refused(empty, "everwas restore")
    file.chmod(0o400)
    assert_refused(dsn, "read-only")


def test_a_pipe_as_windows_would_write_it(dsn, db, lines, empty):
    exported = everwas_command(dsn, "export").stdout
    everwas_command(empty, "restore", "-", input="\ufeff" + exported.replace("\n", "\r\n\r\n"))
    assert_same(db, empty)


def test_a_write_during_an_abandoned_export_stays(store, db):
    for writer, reader in [(store, everwas.Store(db)), (everwas.Store(db), store)]:
        lines = writer.export()
        next(lines)
        saved = thing(writer)
        lines.close()
        assert reader.get_entity(saved.entity_id) == saved


def test_an_empty_store(store, empty):
    with everwas.connect(empty) as other:
        assert other.restore(store.export()) == {"version": 0, "deletion": 0, "retirement": 0}


def edited(lines, text, **members):
    place = next(n for n, line in enumerate(lines) if text in line)
    return [*lines[:place], json.dumps(json.loads(lines[place]) | members), *lines[place + 1 :]]


def test_a_cut_or_unsound_file_leaves_the_store_empty(lines, empty):
    with connect(empty) as db:
        for bad, cause in [
            ([], "header"),
            (lines[1:], "header"),
            (lines[:-1], "closing record"),
            ([*lines[:5], lines[5][:40]], "cut short"),
            (lines[:5] + lines[6:], "counts"),
            ([*lines, "[]"], "counts"),
            (lines + lines, "header"),
            (edited(lines, "everwasExport", everwasExport=5), "format"),
            (edited(lines, '"second"', content={"name": 987654321}), "must be of the type string"),
            (edited(lines, '"second"', ordinal=3), "does not follow"),
            (edited(lines, '"second"', seq="987654321 x"), "malformed"),
            (edited(lines, '"second"', recordedAt="now"), "malformed"),
            (
                edited(lines, '"second"', entityId="0190abcd-0000-7000-8000-000000000001"),
                "fk_versions_entities_entity_id",
            ),
            (edited(lines, '"record": "deletion"', versionIds=[]), "unsound"),
            (edited(lines, '"record": "retirement"', path="/text"), "retired field"),
            (edited(lines, '"record": "retirement"', path=""), "malformed"),
            (edited(lines, '"record": "retirement"', entityId=json.loads(lines[2])["entityId"]), "malformed"),
            (edited(lines, '"record": "deletion"', seq=0), "seq is missing or malformed"),
            (edited(lines, '"kept"', seq=2**63 - 1), "ahead of this server's clock"),
            (edited(lines, '"kept"', versionId="00000000-0000-0000-0000-000000000000"), "UUIDv7"),
        ]:
            with pytest.raises(everwas.Invalid, match=cause) as refused:
                everwas.Store(db).restore(bad)
            assert "987654321" not in refused.value.detail
            assert not any(rows(db, [*rows(db), "staged_records"]).values())


@pytest.mark.parametrize(
    "text, members, cause",
    [
        ('"kept"', {"recordedAt": "9999-01-01T00:00:00Z"}, "a day ahead"),
        ('"kept"', {"seq": 10**18}, "a day ahead"),
        ('"record": "retirement"', {"seq": 10**18}, "a day ahead"),
        ('"record": "deletion"', {"recordedAt": "9999-01-01T00:00:00Z"}, "a day ahead"),
        ("contentSchemaId", {"contentSchemaId": "0190abcd-0000-7000-8000-000000000001"}, "contentSchemaId"),
        ("contentSchemaId", {"contentSchemaId": None}, "contentSchemaId"),
        ("contentSchemaId", {"contentSchemaId": "x"}, "contentSchemaId is missing or malformed"),
        ('"kept"', {"contentSchemaId": "00000000-0000-0000-0000-000000000000"}, "contentSchemaId"),
        ('"kept"', {"ordinal": "first"}, "ordinal is missing or malformed"),
        ('"second"', {"previousVersionId": "0190abcd-0000-7000-8000-000000000001"}, "fk_versions_versions"),
        ('"second"', {"content": {"name": 1}}, "must be of the type string"),
        ('"second"', {"content": {"name": "\0"}}, "not JSON that PostgreSQL can store"),
        ("Asia/Shanghai", {"content": {"timeZone": "FOO3"}}, "IANA name"),
    ],
)
def test_a_refusal_names_its_line(lines, empty, text, members, cause):
    place = next(n for n, line in enumerate(lines) if text in line)
    if "timeZone" in members.get("content", {}):
        members = {"content": json.loads(lines[place])["content"] | members["content"]}
    with everwas.connect(empty) as other, pytest.raises(everwas.Invalid, match=rf"line {place + 2}\. .*{cause}"):
        other.restore(["", *edited(lines, text, **members)])


def test_a_zone_that_the_new_server_lacks(lines, empty):
    with everwas.connect(empty) as other:
        other.restore(line.replace("Asia/Shanghai", "Asia/Formerly") for line in lines)
        [seen] = other.list_entities(containing={"timeZone": "Asia/Formerly"})
        assert (other.update_entity(seen.version_id, seen.content).content, other.verify()) == (seen.content, [])
        with pytest.raises(everwas.Invalid, match="time_zone"):
            other.summarize(at(0), at(1), "things", bucket="day", time_zone="Asia/Formerly")


def test_a_cut_gzip_file_leaves_the_store_empty(dsn, lines, empty, tmp_path):
    file = tmp_path / "store.gz"
    everwas_command(dsn, "export", file)
    file.write_bytes(file.read_bytes()[:-4])
    assert "cut short" in everwas_command(empty, "restore", file, status=1).stderr
    assert everwas_command(empty, "list", "--json").stdout == ""

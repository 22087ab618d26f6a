-- Step 4: tracked tables get a log of their own. 0004_table_log_convert.sql moves their history into it.

INSERT INTO everwas.format_steps (step, breaking, converts_data)
VALUES (4, false, EXISTS (SELECT FROM everwas.table_types));

-- One row for each table that is tracked, or once was. Only its triggers say which table that is.
CREATE TABLE everwas.table_histories (
    table_no integer CONSTRAINT pk_table_histories PRIMARY KEY,
    resource_name text NOT NULL CONSTRAINT ux_table_histories_resource_name UNIQUE,
    -- Its columns, past and present, as the store last took them in.
    shape jsonb NOT NULL,
    -- The tick at which the last whole comparison with the table began.
    caught_up bigint,
    -- The history has every row from then on, or from the time of the transaction that found them, if that is later.
    known_since timestamptz,
    found_xid bigint,
    found_began timestamptz,
    -- How many microseconds a dated entry's tick can be past its time.
    slack bigint NOT NULL DEFAULT 0,
    pruned_before timestamptz,
    -- The last changes that were pruned, by which a follower learns that it has missed some.
    pruned jsonb,
    -- The paths whose retirement is unfinished.
    retiring text[] NOT NULL DEFAULT '{}',
    -- What format 3 kept of the table, until its history has left the entity store.
    unmoved jsonb
);

-- A writer only appends here, and reads nothing. So it has no foreign key, no check and no partial index, and its only
-- unique key holds the writer's own transaction.
CREATE TABLE everwas.table_log (
    -- The table's number and the row's key.
    row_id uuid NOT NULL,
    -- Microseconds since 1970, which never go back. They order a row's entries, and a transaction's.
    tick bigint NOT NULL,
    -- The tick's sixteenth of a second. An index on it has one entry for all that a transaction does in that time.
    beat bigint NOT NULL,
    -- The transaction. Its number alone comes again after a restore.
    xid bigint NOT NULL,
    began timestamptz NOT NULL,
    -- Whether `began` is the entry's time, as for one from a trail. Otherwise that is its transaction's last tick.
    is_dated boolean NOT NULL DEFAULT false,
    operation "char" NOT NULL,
    saved_by text,
    context jsonb,
    -- These four have values by column number. An integer key is only in row_id. `seen` has values that did not change.
    key jsonb,
    before jsonb,
    after jsonb,
    seen jsonb,
    CONSTRAINT pk_table_log PRIMARY KEY (xid, began, tick)
);
CREATE INDEX ix_table_log_row_id_tick ON everwas.table_log (row_id, tick) WITH (deduplicate_items = off);
CREATE INDEX ix_table_log_beat_xid_began ON everwas.table_log (beat, xid, began);

-- The last tick. After a crash the clock takes over, so it needs no WAL.
CREATE UNLOGGED SEQUENCE everwas.table_clock;

-- What writers have noticed since a table's shape was last taken in: other columns, or a copy of a secret.
-- The two kinds share no index page, because a SERIALIZABLE writer reads the second kind.
CREATE TABLE everwas.table_notes (
    xid bigint,
    tick bigint,
    table_no integer NOT NULL,
    mark text NOT NULL,
    shape jsonb,
    copy_no integer,
    CONSTRAINT pk_table_notes PRIMARY KEY (xid, tick)
);
CREATE INDEX ix_table_notes_table_no_mark ON everwas.table_notes (table_no, mark) WHERE shape IS NOT NULL;
CREATE INDEX ix_table_notes_table_no_copy_no ON everwas.table_notes (table_no, copy_no) WHERE copy_no IS NOT NULL;

-- The rows of format 3 that also stay in the entity store, because something there refers to them.
CREATE TABLE everwas.kept_rows (row_id uuid, entity_id uuid, CONSTRAINT pk_kept_rows PRIMARY KEY (row_id, entity_id));
CREATE INDEX ix_kept_rows_entity_id ON everwas.kept_rows (entity_id);

-- ANALYZE would keep samples of these columns after their rows are deleted.
ALTER TABLE everwas.table_log
    ALTER row_id SET STATISTICS 0, ALTER context SET STATISTICS 0, ALTER key SET STATISTICS 0,
    ALTER before SET STATISTICS 0, ALTER after SET STATISTICS 0, ALTER seen SET STATISTICS 0;
ALTER TABLE everwas.table_histories ALTER shape SET STATISTICS 0, ALTER unmoved SET STATISTICS 0;
ALTER TABLE everwas.table_notes ALTER shape SET STATISTICS 0;
ALTER TABLE everwas.kept_rows ALTER row_id SET STATISTICS 0;

CREATE TYPE everwas.table_change AS (
    resource_name text, table_name text, key jsonb, entity_id uuid, version_id uuid, operation text, before jsonb,
    after jsonb, transaction_id text, recorded_at timestamptz, saved_by text, context jsonb, next text
);
CREATE TYPE everwas.listed_column AS (
    resource_name text, table_name text, column_name text, field text, type text, list text, is_key boolean,
    is_dropped boolean, former_names text[]
);
CREATE TYPE everwas.tracking_outcome AS (table_name text, outcome text, reason text);
CREATE TYPE everwas.finding AS (check_name text, subject text, detail text);

GRANT USAGE ON SCHEMA everwas TO pg_monitor;

-- A deleted business entity's type, so that the audit log of that type can list the deletion.
ALTER TABLE everwas.removals ADD schema_id uuid;
CREATE INDEX ix_removals_schema_id ON everwas.removals (schema_id) WHERE schema_id IS NOT NULL;

-- Building this index would hold up the writers of tracked tables, so where there are any, the conversion does it.
DO $$
BEGIN
    IF EXISTS (SELECT FROM everwas.table_types) THEN
        RETURN;
    END IF;

    -- With it, a SERIALIZABLE writer looks for a type on no index page where other writers insert.
    CREATE INDEX ix_versions_version_id ON everwas.versions ((CASE WHEN category = 'entity_schema' THEN version_id END))
        WHERE (CASE WHEN category = 'entity_schema' THEN version_id END) IS NOT NULL;
END
$$;

-- With these, a SERIALIZABLE writer of the entity store reads no index page on which other writers insert.
CREATE SEQUENCE everwas.last_key_giver;
ALTER TABLE everwas.last_jobs ADD row_place tid;
ALTER TABLE everwas.versions ALTER CONSTRAINT fk_versions_entities_entity_id DEFERRABLE,
    ALTER CONSTRAINT fk_versions_versions_previous_version_id DEFERRABLE,
    ALTER CONSTRAINT fk_versions_versions_schema_version_id DEFERRABLE;
ALTER TABLE everwas.version_tombstones ALTER CONSTRAINT fk_version_tombstones_entities_entity_id DEFERRABLE;
ALTER TABLE everwas.version_references ALTER CONSTRAINT fk_version_references_versions_version_id DEFERRABLE,
    ALTER CONSTRAINT fk_version_references_entities_target_entity_id DEFERRABLE;
ALTER TABLE everwas.current_observations ALTER CONSTRAINT fk_current_observations_entities_entity_id DEFERRABLE,
    ALTER CONSTRAINT fk_current_observations_versions_version_id DEFERRABLE;

-- Removing a privacy rule now takes the role that adding one does. A right that a DBA has revoked stays so.
DO $$
BEGIN
    IF has_function_privilege('everwas_writer', to_regproc('everwas.remove_privacy_rule'), 'EXECUTE') THEN
        REVOKE EXECUTE ON FUNCTION everwas.remove_privacy_rule FROM everwas_writer CASCADE;
        GRANT EXECUTE ON FUNCTION everwas.remove_privacy_rule TO everwas_admin;
    END IF;
END
$$;

-- The routines give each of these its number and its shape, and switch its triggers, in this same transaction.
INSERT INTO everwas.table_histories (table_no, resource_name, shape, unmoved)
SELECT -row_number() OVER (), e.resource_name, '{}',
       jsonb_build_object('entityId', t.schema_id, 'keyColumns', t.key_columns, 'excluded', t.excluded,
                          'renamed', t.renamed)
FROM everwas.table_types t JOIN everwas.entities e ON e.entity_id = t.schema_id;

-- Format 3's routines hold on to its tables. A user's view on one stops the upgrade, and is not dropped.
SET LOCAL client_min_messages = warning;
DROP SCHEMA IF EXISTS everwas_internal CASCADE;
DROP TABLE everwas.table_types;
DROP TABLE everwas.row_keys;

-- Step 3: what a service needs in its second year. It rewrites no table, and adds no column to a public one.

INSERT INTO everwas.format_steps (step, breaking, converts_data) VALUES (3, false, false);

ALTER TABLE everwas.writer_turn ADD notifies boolean NOT NULL DEFAULT true;

-- Claims now last until their transaction commits. An extra row lists those that one call has made.
ALTER TABLE everwas.claims ADD claimed_rows tid[];

-- The calls of which an open transaction has deleted rows. No row outlives that transaction.
SET LOCAL client_min_messages = warning;
ALTER TABLE everwas.calls DROP thinned_calls CASCADE;
CREATE UNLOGGED TABLE everwas.thinned_calls (
    first_seq bigint,
    transaction_id xid8,
    CONSTRAINT pk_thinned_calls PRIMARY KEY (transaction_id, first_seq)
) WITH (vacuum_truncate = off);

-- What a committing transaction does last. No row outlives that commit.
CREATE UNLOGGED TABLE everwas.last_jobs (job text NOT NULL, first_seq bigint NOT NULL) WITH (vacuum_truncate = off);

-- The versions that end an entity, until its next one. This table is public.
CREATE TABLE everwas.archived_versions (
    version_id uuid CONSTRAINT pk_archived_versions PRIMARY KEY
        CONSTRAINT fk_archived_versions_versions_version_id REFERENCES everwas.versions
);
GRANT SELECT ON everwas.archived_versions TO everwas_reader;

-- While an entity is archived, its private column current_ordinal is negative. So this index has only the others,
-- and a page of them never steps over an archived one.
CREATE INDEX ix_entities_live_schema_id_entity_id
    ON everwas.entities ((CASE WHEN current_ordinal > 0 THEN schema_id END), entity_id)
    WHERE (CASE WHEN current_ordinal > 0 THEN schema_id END) IS NOT NULL;

-- The transaction that last committed a restraint, as in last_committer.
CREATE SEQUENCE everwas.last_restrainer;

-- The Schema versions under which no new version may be saved.
CREATE TABLE everwas.closed_versions (
    version_id uuid CONSTRAINT pk_closed_versions PRIMARY KEY
        CONSTRAINT fk_closed_versions_versions_version_id REFERENCES everwas.versions
);

-- The trial of a migration notes here which entity would have a key.
ALTER TABLE everwas.claims ADD holder_id uuid;

-- A removal with the empty path is a redaction, of which an entity can have several.
ALTER TABLE everwas.removals DROP CONSTRAINT ux_removals_entity_id_path;
CREATE UNIQUE INDEX ux_removals_entity_id_path
    ON everwas.removals (entity_id, path, (CASE path WHEN '' THEN seq END)) NULLS NOT DISTINCT;

-- It holds only hashes. Without fastupdate, no search has to read a list of pending entries.
CREATE INDEX ix_calls_context ON everwas.calls USING gin (context jsonb_path_ops) WITH (fastupdate = off)
    WHERE context IS NOT NULL;

CREATE TYPE everwas.undone_entity AS (entity_id uuid, outcome text);

-- What a type keeps of the table that it tracks, or has tracked. Only the table's triggers say which table that is.
CREATE TABLE everwas.table_types (
    schema_id uuid CONSTRAINT pk_table_types PRIMARY KEY
        CONSTRAINT fk_table_types_entities_schema_id REFERENCES everwas.entities,
    key_columns text[] NOT NULL,
    excluded text[] NOT NULL,
    -- By the ordinal of a Schema version: its fields that have another name today, with that name.
    renamed jsonb NOT NULL
);

-- The entity of each primary key that a tracked table has had. The key is the text of a JSON array, or its hash.
CREATE TABLE everwas.row_keys (
    entity_id uuid NOT NULL,
    schema_id uuid,
    key text COLLATE "C",
    CONSTRAINT pk_row_keys PRIMARY KEY (schema_id, key)
);
CREATE INDEX ix_row_keys_entity_id ON everwas.row_keys (entity_id);
ALTER TABLE everwas.table_types
    ALTER key_columns SET STATISTICS 0, ALTER excluded SET STATISTICS 0, ALTER renamed SET STATISTICS 0;
ALTER TABLE everwas.row_keys ALTER key SET STATISTICS 0;

CREATE TYPE everwas.listed_table AS (
    resource_name text, tracked text, key_columns text[], excluded text[], former_names jsonb
);

CREATE TYPE everwas.imported_rule AS (name text, entity_id uuid, problem text);
CREATE TYPE everwas.moved_time AS (category text, moved interval);
CREATE TYPE everwas.activity_entry AS (
    entry_id uuid, short_id text, kind text, device text, start_at timestamptz, end_at timestamptz, label text,
    category text, note text, overlap interval
);

-- Summaries, which only make reports faster. Each stands for whole UTC days, and no two overlap.
CREATE TABLE everwas.summaries (
    summary_id bigint CONSTRAINT pk_summaries PRIMARY KEY,
    start_at timestamptz NOT NULL,
    end_at timestamptz NOT NULL,
    -- A hash of what all summaries rest on, such as the rules. One with another hash than today's is not used.
    fingerprint uuid NOT NULL,
    -- Whether some time is in two rows of one dimension and key, so that their lengths cannot be added.
    has_overlaps boolean NOT NULL
);
CREATE INDEX ix_summaries_end_at ON everwas.summaries (end_at);

CREATE TABLE everwas.summary_totals (
    summary_id bigint,
    row_no integer,
    covered interval NOT NULL,
    dimension text COLLATE "C",
    device text COLLATE "C" NOT NULL,
    category text COLLATE "C",
    key text COLLATE "C",
    periods tstzmultirange NOT NULL,
    CONSTRAINT pk_summary_totals PRIMARY KEY (summary_id, dimension, row_no)
);
ALTER TABLE everwas.summary_totals
    ALTER device SET STATISTICS 0, ALTER category SET STATISTICS 0, ALTER key SET STATISTICS 0,
    ALTER periods SET STATISTICS 0, ALTER periods SET STORAGE EXTERNAL;

-- The types that summaries are made from. An observed type bears on the days of its observations, any other on all.
CREATE TABLE everwas.summary_sources (
    resource_name text CONSTRAINT pk_summary_sources PRIMARY KEY,
    is_observed boolean NOT NULL
);

-- The summaries that an open transaction has made wrong. They go when it commits, and no row here outlives that.
CREATE UNLOGGED TABLE everwas.outdated_summaries (
    summary_id bigint,
    transaction_id xid8,
    CONSTRAINT pk_outdated_summaries PRIMARY KEY (transaction_id, summary_id)
) WITH (vacuum_truncate = off);

-- An application's notes about its own work, such as when it last reached a server.
CREATE TABLE everwas.notes (name text COLLATE "C" CONSTRAINT pk_notes PRIMARY KEY, members jsonb NOT NULL);
ALTER TABLE everwas.notes ALTER name SET STATISTICS 0, ALTER members SET STATISTICS 0;

-- Generated from sql/steps/ by `make generate`; do not edit.
--
-- Today's tables, indexes and sequences, for reading. No installer runs this file.

-- The ledger, which both installers share. A step adds its row when it begins, and the row gets
-- its applied_at when the whole upgrade is done.
CREATE TABLE everwas.format_steps (
    step integer CONSTRAINT pk_format_steps PRIMARY KEY,
    breaking boolean NOT NULL,
    converts_data boolean NOT NULL,
    applied_at timestamptz
);

CREATE TABLE everwas.entities (
    entity_id uuid CONSTRAINT pk_entities PRIMARY KEY,
    category text,
    schema_id uuid,
    resource_name text,
    current_version_id uuid,
    deleted_at timestamptz,
    current_ordinal integer,
    CONSTRAINT ck_entities_live_or_deleted CHECK (
        CASE WHEN deleted_at IS NULL THEN category IS NOT NULL AND current_version_id IS NOT NULL
        ELSE num_nonnulls(category, schema_id, resource_name, current_version_id, current_ordinal) = 0 END
    )
);
CREATE UNIQUE INDEX ux_entities_resource_name ON everwas.entities (resource_name)
    WHERE resource_name IS NOT NULL;
CREATE INDEX ix_entities_schema_id_entity_id ON everwas.entities (schema_id, entity_id)
    WHERE schema_id IS NOT NULL;
-- Observations are listed from current_observations.
CREATE INDEX ix_entities_category_entity_id ON everwas.entities (category, entity_id)
    WHERE category <> 'observation';
-- While an entity is archived, its private column current_ordinal is negative. So this index has only the others,
-- and a page of them never steps over an archived one.
CREATE INDEX ix_entities_live_schema_id_entity_id
    ON everwas.entities ((CASE WHEN current_ordinal > 0 THEN schema_id END), entity_id)
    WHERE (CASE WHEN current_ordinal > 0 THEN schema_id END) IS NOT NULL;

CREATE TABLE everwas.versions (
    version_id uuid CONSTRAINT pk_versions PRIMARY KEY,
    entity_id uuid NOT NULL CONSTRAINT fk_versions_entities_entity_id REFERENCES everwas.entities DEFERRABLE,
    ordinal integer NOT NULL,
    previous_version_id uuid CONSTRAINT fk_versions_versions_previous_version_id REFERENCES everwas.versions DEFERRABLE,
    schema_version_id uuid CONSTRAINT fk_versions_versions_schema_version_id REFERENCES everwas.versions DEFERRABLE,
    category text NOT NULL,
    recorded_at timestamptz NOT NULL,
    content jsonb NOT NULL,
    seq bigint NOT NULL,
    CONSTRAINT ux_versions_entity_id_ordinal UNIQUE (entity_id, ordinal),
    CONSTRAINT ux_versions_seq UNIQUE (seq)
);
-- For reads of the past. A first version is found by its ordinal, and so costs nothing here.
CREATE INDEX ix_versions_entity_id_recorded_at_ordinal ON everwas.versions (entity_id, recorded_at, ordinal)
    WHERE ordinal > 1;
-- Without these two, deleting a version would scan the table for its foreign keys.
CREATE INDEX ix_versions_previous_version_id ON everwas.versions (previous_version_id)
    WHERE previous_version_id IS NOT NULL;
CREATE INDEX ix_versions_schema_version_id_version_id ON everwas.versions (schema_version_id, version_id)
    WHERE schema_version_id IS NOT NULL;
-- With it, a SERIALIZABLE writer looks for a type on no index page where other writers insert.
CREATE INDEX ix_versions_version_id ON everwas.versions ((CASE WHEN category = 'entity_schema' THEN version_id END))
    WHERE (CASE WHEN category = 'entity_schema' THEN version_id END) IS NOT NULL;

CREATE TABLE everwas.version_tombstones (
    version_id uuid CONSTRAINT pk_version_tombstones PRIMARY KEY,
    entity_id uuid NOT NULL CONSTRAINT fk_version_tombstones_entities_entity_id REFERENCES everwas.entities DEFERRABLE
);
CREATE INDEX ix_version_tombstones_entity_id ON everwas.version_tombstones (entity_id);

CREATE TABLE everwas.current_observations (
    entity_id uuid CONSTRAINT pk_current_observations PRIMARY KEY
        CONSTRAINT fk_current_observations_entities_entity_id REFERENCES everwas.entities DEFERRABLE,
    version_id uuid NOT NULL CONSTRAINT fk_current_observations_versions_version_id REFERENCES everwas.versions DEFERRABLE,
    content_schema_id uuid NOT NULL,
    fact_range tstzrange,
    content_version_id uuid
);
CREATE INDEX ix_current_observations_version_id ON everwas.current_observations (version_id);
CREATE INDEX ix_current_observations_content_schema_id_fact_range
    ON everwas.current_observations USING gist (content_schema_id, fact_range)
    WHERE fact_range IS NOT NULL;
CREATE INDEX ix_current_observations_content_schema_id_start_entity_id
    ON everwas.current_observations (content_schema_id, lower(fact_range), entity_id)
    WHERE lower(fact_range) IS NOT NULL;
-- Observations in the order of their pages: without a type, and of the past. Only a query without a type
-- mentions the upper bound, which keeps one with a type off the index that has every type.
CREATE INDEX ix_current_observations_start_entity_id ON everwas.current_observations (lower(fact_range), entity_id)
    WHERE upper(fact_range) IS NOT NULL;

CREATE TABLE everwas.version_references (
    version_id uuid CONSTRAINT fk_version_references_versions_version_id
        REFERENCES everwas.versions ON DELETE CASCADE DEFERRABLE,
    path text COLLATE "C",
    target_version_id uuid NOT NULL,
    target_entity_id uuid NOT NULL
        CONSTRAINT fk_version_references_entities_target_entity_id REFERENCES everwas.entities DEFERRABLE,
    CONSTRAINT pk_version_references PRIMARY KEY (version_id, path)
);
CREATE INDEX ix_version_references_target_entity_id_version_id
    ON everwas.version_references (target_entity_id, version_id)
    WHERE target_entity_id IS NOT NULL;

-- What current_observations held for a version until its successor came, for reads of the past.
CREATE TABLE everwas.superseded_observations (
    entity_id uuid NOT NULL,
    version_id uuid CONSTRAINT pk_superseded_observations PRIMARY KEY
        CONSTRAINT fk_superseded_observations_versions_version_id REFERENCES everwas.versions ON DELETE CASCADE,
    content_schema_id uuid NOT NULL,
    fact_range tstzrange,
    content_version_id uuid,
    superseded_at timestamptz NOT NULL
);
CREATE INDEX ix_superseded_observations_content_schema_id_fact_range
    ON everwas.superseded_observations USING gist (content_schema_id, fact_range)
    WHERE fact_range IS NOT NULL;
CREATE INDEX ix_superseded_observations_start_entity_id
    ON everwas.superseded_observations (lower(fact_range), entity_id)
    WHERE upper(fact_range) IS NOT NULL;
CREATE INDEX ix_superseded_observations_content_schema_id_start_entity_id
    ON everwas.superseded_observations (content_schema_id, lower(fact_range), entity_id)
    WHERE lower(fact_range) IS NOT NULL;

CREATE TABLE everwas.retired_fields (
    schema_id uuid CONSTRAINT fk_retired_fields_entities_schema_id REFERENCES everwas.entities,
    path text COLLATE "C",
    names text[] NOT NULL,
    CONSTRAINT pk_retired_fields PRIMARY KEY (schema_id, path)
);

-- The rows of the change feed that are not versions: a deleted entity, or with a path, a finished retirement.
CREATE TABLE everwas.removals (
    seq bigint CONSTRAINT pk_removals PRIMARY KEY,
    entity_id uuid NOT NULL,
    recorded_at timestamptz NOT NULL,
    path text COLLATE "C",
    -- A deleted business entity's type, so that the audit log of that type can list the deletion.
    schema_id uuid,
    CONSTRAINT ck_removals_seq CHECK (seq <> 0 AND seq <= 1000000000000000000)
);
CREATE UNIQUE INDEX ux_removals_entity_id_path
    ON everwas.removals (entity_id, path, (CASE path WHEN '' THEN seq END)) NULLS NOT DISTINCT;
CREATE INDEX ix_removals_schema_id ON everwas.removals (schema_id) WHERE schema_id IS NOT NULL;

-- One row, which every writer changes, so that a writer with an old snapshot fails with 40001.
-- The key finds the live row at once, however many dead ones a long transaction holds back.
CREATE TABLE everwas.writer_turn (
    turn bigint CONSTRAINT pk_writer_turn PRIMARY KEY,
    is_parallel boolean NOT NULL DEFAULT false,
    notifies boolean NOT NULL DEFAULT true
);

-- A copy of the server's zone names, because listing them reads hundreds of files.
CREATE TABLE everwas.time_zones (
    name text COLLATE "C" CONSTRAINT pk_time_zones PRIMARY KEY
);

-- Holds an export while it is being restored.
CREATE UNLOGGED TABLE everwas.staged_records (
    record jsonb NOT NULL,
    -- So that a refusal can name its line.
    line_no bigint
);

-- Who made each call that changed something, and why. Its rows in versions and removals have a seq in its range.
CREATE TABLE everwas.calls (
    first_seq bigint CONSTRAINT pk_calls PRIMARY KEY,
    last_seq bigint NOT NULL,
    saved_by text NOT NULL,
    context jsonb,
    -- A parallel writer's seqs are negative, and provisional. Its commit sets feed_seq, which first_seq stands for.
    feed_seq bigint,
    CONSTRAINT ck_calls_range CHECK (first_seq <= last_seq),
    CONSTRAINT ck_calls_context CHECK (jsonb_typeof(context) = 'object')
);
CREATE UNIQUE INDEX ux_calls_feed_seq ON everwas.calls (feed_seq) WHERE feed_seq IS NOT NULL;
-- It holds only hashes. Without fastupdate, no search has to read a list of pending entries.
CREATE INDEX ix_calls_context ON everwas.calls USING gin (context jsonb_path_ops) WITH (fastupdate = off)
    WHERE context IS NOT NULL;

-- Locks on what may not exist yet. No row outlives the call that inserts it.
CREATE UNLOGGED TABLE everwas.claims (
    id uuid CONSTRAINT pk_claims PRIMARY KEY,
    -- Claims now last until their transaction commits. An extra row lists those that one call has made.
    claimed_rows tid[],
    -- The trial of a migration notes here which entity would have a key.
    holder_id uuid
) WITH (vacuum_truncate = off);

CREATE TABLE everwas.type_indexes (
    index_id bigint CONSTRAINT pk_type_indexes PRIMARY KEY,
    schema_id uuid NOT NULL CONSTRAINT fk_type_indexes_entities_schema_id REFERENCES everwas.entities,
    paths text[] NOT NULL,
    is_unique boolean NOT NULL
);
CREATE INDEX ix_type_indexes_schema_id ON everwas.type_indexes (schema_id);

-- The keys of current versions, as JSON arrays, whose own order is the one that lists need. An index has a row
-- for each of its leading parts too, so that ties in any of them come in the order of entity ids.
-- tie_break is that id, or the nil UUID in a key that must be unique: one B-tree then both sorts and refuses.
CREATE TABLE everwas.index_keys (
    index_id bigint NOT NULL,
    version_id uuid NOT NULL,
    entity_id uuid NOT NULL,
    tie_break uuid NOT NULL,
    width integer NOT NULL,
    key jsonb,
    CONSTRAINT pk_index_keys PRIMARY KEY (version_id, index_id, width),
    -- Not NOT NULL: since PostgreSQL 17 the planner then drops that test from a query, and with it the index below.
    CONSTRAINT ck_index_keys_key CHECK (key IS NOT NULL)
);
CREATE UNIQUE INDEX ux_index_keys_index_id_key_tie_break ON everwas.index_keys (index_id, key, tie_break)
    WHERE key IS NOT NULL;

-- The references of current versions that keep another entity from being deleted.
CREATE TABLE everwas.restraints (
    version_id uuid,
    path text COLLATE "C",
    target_version_id uuid NOT NULL CONSTRAINT fk_restraints_versions_target_version_id REFERENCES everwas.versions,
    CONSTRAINT pk_restraints PRIMARY KEY (version_id, path)
);
CREATE INDEX ix_restraints_target_version_id ON everwas.restraints (target_version_id);

CREATE UNLOGGED TABLE everwas.thinned_calls (
    first_seq bigint,
    transaction_id xid8,
    CONSTRAINT pk_thinned_calls PRIMARY KEY (transaction_id, first_seq)
) WITH (vacuum_truncate = off);

-- What a committing transaction does last. No row outlives that commit.
CREATE UNLOGGED TABLE everwas.last_jobs (
    job text NOT NULL,
    first_seq bigint NOT NULL,
    row_place tid
) WITH (vacuum_truncate = off);

-- The versions that end an entity, until its next one. This table is public.
CREATE TABLE everwas.archived_versions (
    version_id uuid CONSTRAINT pk_archived_versions PRIMARY KEY
        CONSTRAINT fk_archived_versions_versions_version_id REFERENCES everwas.versions
);

-- The Schema versions under which no new version may be saved.
CREATE TABLE everwas.closed_versions (
    version_id uuid CONSTRAINT pk_closed_versions PRIMARY KEY
        CONSTRAINT fk_closed_versions_versions_version_id REFERENCES everwas.versions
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
CREATE TABLE everwas.notes (
    name text COLLATE "C" CONSTRAINT pk_notes PRIMARY KEY,
    members jsonb NOT NULL
);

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
CREATE TABLE everwas.kept_rows (
    row_id uuid,
    entity_id uuid,
    CONSTRAINT pk_kept_rows PRIMARY KEY (row_id, entity_id)
);
CREATE INDEX ix_kept_rows_entity_id ON everwas.kept_rows (entity_id);

-- What parallel writers tell each other. These are sequences, because every snapshot sees a sequence's newest value.
CREATE SEQUENCE everwas.provisional_blocks MAXVALUE 68719476735;
CREATE SEQUENCE everwas.last_feed_seq;
CREATE SEQUENCE everwas.last_recorded_microsecond;
CREATE SEQUENCE everwas.last_committer;
CREATE SEQUENCE everwas.earlier_committer;
-- The transaction that last committed a restraint, as in last_committer.
CREATE SEQUENCE everwas.last_restrainer;
-- The last tick. After a crash the clock takes over, so it needs no WAL.
CREATE UNLOGGED SEQUENCE everwas.table_clock;
-- With these, a SERIALIZABLE writer of the entity store reads no index page on which other writers insert.
CREATE SEQUENCE everwas.last_key_giver;

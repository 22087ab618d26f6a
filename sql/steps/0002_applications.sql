-- Step 2: what applications need. It rewrites no table.
--
-- It adds no column to a public table either: a user's BEGIN ATOMIC function that returns the rows of one would break.

INSERT INTO everwas.format_steps (step, breaking, converts_data) VALUES (2, false, false);

-- Observations in the order of their pages: without a type, and of the past. Only a query without a type
-- mentions the upper bound, which keeps one with a type off the index that has every type.
CREATE INDEX ix_current_observations_start_entity_id ON everwas.current_observations (lower(fact_range), entity_id)
    WHERE upper(fact_range) IS NOT NULL;
CREATE INDEX ix_superseded_observations_start_entity_id
    ON everwas.superseded_observations (lower(fact_range), entity_id)
    WHERE upper(fact_range) IS NOT NULL;
CREATE INDEX ix_superseded_observations_content_schema_id_start_entity_id
    ON everwas.superseded_observations (content_schema_id, lower(fact_range), entity_id)
    WHERE lower(fact_range) IS NOT NULL;
ALTER INDEX everwas.ix_current_observations_start_entity_id ALTER 1 SET STATISTICS 0;
ALTER INDEX everwas.ix_superseded_observations_start_entity_id ALTER 1 SET STATISTICS 0;
ALTER INDEX everwas.ix_superseded_observations_content_schema_id_start_entity_id ALTER 2 SET STATISTICS 0;

-- So that a refusal can name its line.
ALTER TABLE everwas.staged_records ADD line_no bigint;

-- Who made each call that changed something, and why. Its rows in versions and removals have a seq in its range.
CREATE TABLE everwas.calls (
    first_seq bigint CONSTRAINT pk_calls PRIMARY KEY,
    last_seq bigint NOT NULL,
    saved_by text NOT NULL,
    context jsonb,
    -- A parallel writer's seqs are negative, and provisional. Its commit sets feed_seq, which first_seq stands for.
    feed_seq bigint,
    -- Until then, the calls whose rows it has deleted.
    thinned_calls bigint[],
    CONSTRAINT ck_calls_range CHECK (first_seq <= last_seq),
    CONSTRAINT ck_calls_context CHECK (jsonb_typeof(context) = 'object')
);
CREATE UNIQUE INDEX ux_calls_feed_seq ON everwas.calls (feed_seq) WHERE feed_seq IS NOT NULL;
ALTER TABLE everwas.removals DROP CONSTRAINT ck_removals_seq,
    ADD CONSTRAINT ck_removals_seq CHECK (seq <> 0 AND seq <= 1000000000000000000);

ALTER TABLE everwas.writer_turn ADD is_parallel boolean NOT NULL DEFAULT false;

-- Locks on what may not exist yet. No row outlives the call that inserts it.
CREATE UNLOGGED TABLE everwas.claims (id uuid CONSTRAINT pk_claims PRIMARY KEY) WITH (vacuum_truncate = off);

-- What parallel writers tell each other. These are sequences, because every snapshot sees a sequence's newest value.
CREATE SEQUENCE everwas.provisional_blocks MAXVALUE 68719476735;
CREATE SEQUENCE everwas.last_feed_seq;
CREATE SEQUENCE everwas.last_recorded_microsecond;
CREATE SEQUENCE everwas.last_committer;
CREATE SEQUENCE everwas.earlier_committer;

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

-- ANALYZE would keep samples of these columns after their rows are deleted.
ALTER TABLE everwas.calls ALTER context SET STATISTICS 0;
ALTER TABLE everwas.type_indexes ALTER paths SET STATISTICS 0;
ALTER TABLE everwas.index_keys ALTER key SET STATISTICS 0;
ALTER TABLE everwas.restraints ALTER path SET STATISTICS 0;

-- Result types. Once released they never change: a user's function may return them.
CREATE TYPE everwas.writer AS (
    pid integer, role text, application text, state text, is_waiting boolean, since timestamptz, blocked_by integer[]
);
CREATE TYPE everwas.put_entity AS (
    entity_id uuid, version_id uuid, previous_version_id uuid, category text, schema_version_id uuid,
    recorded_at timestamptz, content jsonb, outcome text
);
CREATE TYPE everwas.listed_index AS (resource_name text, paths text[], is_unique boolean);
CREATE TYPE everwas.difference AS (path text, before jsonb, after jsonb);
CREATE TYPE everwas.history_entry AS (
    ordinal integer, version_id uuid, recorded_at timestamptz, saved_by text, context jsonb, changes jsonb
);
CREATE TYPE everwas.audit_entry AS (
    seq bigint, kind text, path text,
    entity_id uuid, version_id uuid, previous_version_id uuid, category text, schema_version_id uuid,
    recorded_at timestamptz, content jsonb, saved_by text, context jsonb
);
CREATE TYPE everwas.listed_reference AS (
    path text, target_entity_id uuid, target_version_id uuid, content jsonb,
    current_version_id uuid, current_content jsonb
);

-- Those of the application for personal activity, which has no table of its own.
CREATE TYPE everwas.recorded_event AS (index integer, outcome text, is_hidden boolean);
CREATE TYPE everwas.bucket_name AS (bucket text, host text);
CREATE TYPE everwas.activity_observer AS (
    observer_id uuid, device text, bucket text, host text, resource_name text, first_at timestamptz, last_at timestamptz
);
CREATE TYPE everwas.activity_period AS (
    device text, start_at timestamptz, end_at timestamptz, app text, title text, url text, domain text, category text,
    observation_id uuid
);
CREATE TYPE everwas.activity_total AS (bucket_start timestamptz, key text, covered interval);
CREATE TYPE everwas.unwatched_day AS (device text, day_start timestamptz);
CREATE TYPE everwas.found_activity AS (
    device text, start_at timestamptz, duration interval, resource_name text, content jsonb, observation_id uuid,
    next text
);

-- Step 1: the roles, the tables and the result types.

DO $$
DECLARE
    v_roles constant text[] := ARRAY['everwas_reader', 'everwas_writer', 'everwas_admin'];
BEGIN
    FOR v_no IN 1..3 LOOP
        -- Roles belong to the cluster, so an installer in another database may get there first.
        BEGIN
            IF to_regrole(v_roles[v_no]) IS NULL THEN
                EXECUTE format('CREATE ROLE %I NOLOGIN', v_roles[v_no]);
            END IF;
            IF v_no > 1 AND NOT pg_has_role(v_roles[v_no], v_roles[v_no - 1], 'MEMBER') THEN
                EXECUTE format('GRANT %I TO %I', v_roles[v_no - 1], v_roles[v_no]);
            END IF;
        EXCEPTION WHEN duplicate_object OR unique_violation THEN
            NULL;
        END;
    END LOOP;
EXCEPTION WHEN insufficient_privilege THEN
    RAISE insufficient_privilege USING MESSAGE =
        'Everwas needs three roles that you may not create. Ask an administrator to run: '
        'CREATE ROLE everwas_reader NOLOGIN; CREATE ROLE everwas_writer NOLOGIN; CREATE ROLE everwas_admin NOLOGIN; '
        'GRANT everwas_reader TO everwas_writer; GRANT everwas_writer TO everwas_admin;';
END
$$;

DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'btree_gist') THEN
        CREATE SCHEMA IF NOT EXISTS everwas_btree_gist;
        CREATE EXTENSION btree_gist SCHEMA everwas_btree_gist;
    END IF;
END
$$;

CREATE SCHEMA everwas;
COMMENT ON SCHEMA everwas IS 'Everwas: facts that change over time.';

-- The ledger, which both installers share. A step adds its row when it begins, and the row gets
-- its applied_at when the whole upgrade is done.
CREATE TABLE everwas.format_steps (
    step integer CONSTRAINT pk_format_steps PRIMARY KEY,
    breaking boolean NOT NULL,
    converts_data boolean NOT NULL,
    applied_at timestamptz
);
INSERT INTO everwas.format_steps (step, breaking, converts_data) VALUES (1, true, false);

-- The five public tables.
--
-- Several indexes are partial on a condition that every query meant for them implies. That keeps
-- other queries off them: on small tables all indexes cost the same, and a cached plan would stay.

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

CREATE TABLE everwas.versions (
    version_id uuid CONSTRAINT pk_versions PRIMARY KEY,
    entity_id uuid NOT NULL CONSTRAINT fk_versions_entities_entity_id REFERENCES everwas.entities,
    ordinal integer NOT NULL,
    previous_version_id uuid CONSTRAINT fk_versions_versions_previous_version_id REFERENCES everwas.versions,
    schema_version_id uuid CONSTRAINT fk_versions_versions_schema_version_id REFERENCES everwas.versions,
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

CREATE TABLE everwas.version_tombstones (
    version_id uuid CONSTRAINT pk_version_tombstones PRIMARY KEY,
    entity_id uuid NOT NULL CONSTRAINT fk_version_tombstones_entities_entity_id REFERENCES everwas.entities
);
CREATE INDEX ix_version_tombstones_entity_id ON everwas.version_tombstones (entity_id);

CREATE TABLE everwas.current_observations (
    entity_id uuid CONSTRAINT pk_current_observations PRIMARY KEY
        CONSTRAINT fk_current_observations_entities_entity_id REFERENCES everwas.entities,
    version_id uuid NOT NULL CONSTRAINT fk_current_observations_versions_version_id REFERENCES everwas.versions,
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

CREATE TABLE everwas.version_references (
    version_id uuid CONSTRAINT fk_version_references_versions_version_id
        REFERENCES everwas.versions ON DELETE CASCADE,
    path text COLLATE "C",
    target_version_id uuid NOT NULL,
    target_entity_id uuid NOT NULL
        CONSTRAINT fk_version_references_entities_target_entity_id REFERENCES everwas.entities,
    CONSTRAINT pk_version_references PRIMARY KEY (version_id, path)
);
CREATE INDEX ix_version_references_target_entity_id_version_id
    ON everwas.version_references (target_entity_id, version_id)
    WHERE target_entity_id IS NOT NULL;

-- The private tables.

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
    CONSTRAINT ck_removals_seq CHECK (seq BETWEEN 1 AND 1000000000000000000),
    CONSTRAINT ux_removals_entity_id_path UNIQUE NULLS NOT DISTINCT (entity_id, path)
);

-- One row, which every writer changes, so that a writer with an old snapshot fails with 40001.
-- The key finds the live row at once, however many dead ones a long transaction holds back.
CREATE TABLE everwas.writer_turn (turn bigint CONSTRAINT pk_writer_turn PRIMARY KEY);
INSERT INTO everwas.writer_turn VALUES (0);

-- A copy of the server's zone names, because listing them reads hundreds of files.
CREATE TABLE everwas.time_zones (name text COLLATE "C" CONSTRAINT pk_time_zones PRIMARY KEY);

-- Holds an export while it is being restored.
CREATE UNLOGGED TABLE everwas.staged_records (record jsonb NOT NULL);

-- ANALYZE would keep samples of these columns after their rows are deleted.
ALTER TABLE everwas.versions ALTER content SET STATISTICS 0;
ALTER TABLE everwas.entities ALTER resource_name SET STATISTICS 0;
ALTER TABLE everwas.version_references ALTER path SET STATISTICS 0;
ALTER TABLE everwas.current_observations ALTER fact_range SET STATISTICS 0;
ALTER INDEX everwas.ix_current_observations_content_schema_id_start_entity_id ALTER 2 SET STATISTICS 0;
ALTER TABLE everwas.superseded_observations ALTER fact_range SET STATISTICS 0;
ALTER TABLE everwas.retired_fields ALTER path SET STATISTICS 0, ALTER names SET STATISTICS 0;
ALTER TABLE everwas.removals ALTER path SET STATISTICS 0;
ALTER TABLE everwas.staged_records ALTER record SET STATISTICS 0;

GRANT USAGE ON SCHEMA everwas TO everwas_reader;
GRANT SELECT ON everwas.versions, everwas.entities, everwas.version_tombstones, everwas.current_observations,
    everwas.version_references TO everwas_reader;

-- Results have named types, so that a later step can append a column without dropping a function.

CREATE TYPE everwas.version AS (
    entity_id uuid, version_id uuid, previous_version_id uuid, category text, schema_version_id uuid,
    recorded_at timestamptz, content jsonb
);
CREATE TYPE everwas.listed_entity AS (
    entity_id uuid, version_id uuid, previous_version_id uuid, category text, schema_version_id uuid,
    recorded_at timestamptz, content jsonb, next text
);
CREATE TYPE everwas.listed_observation AS (
    entity_id uuid, version_id uuid, previous_version_id uuid, category text, schema_version_id uuid,
    recorded_at timestamptz, content jsonb, fact_range tstzrange, observed jsonb, next text
);
CREATE TYPE everwas.listed_referrer AS (
    entity_id uuid, version_id uuid, previous_version_id uuid, category text, schema_version_id uuid,
    recorded_at timestamptz, content jsonb, refs jsonb, next text
);
CREATE TYPE everwas.change AS (
    seq bigint, kind text, path text,
    entity_id uuid, version_id uuid, previous_version_id uuid, category text, schema_version_id uuid,
    recorded_at timestamptz, content jsonb
);
CREATE TYPE everwas.trace_step AS (
    depth integer, version_id uuid, path text, target_version_id uuid, target_entity_id uuid, deleted boolean
);
CREATE TYPE everwas.summary_row AS (bucket_start timestamptz, key text, observations bigint, covered interval);
CREATE TYPE everwas.fault AS (check_name text, entity_id uuid, version_id uuid, detail text);

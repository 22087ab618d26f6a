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

-- Result types. Once released they never change: a user's function may return them.
CREATE TYPE everwas.writer AS (
    pid integer, role text, application text, state text, is_waiting boolean, since timestamptz, blocked_by integer[]
);

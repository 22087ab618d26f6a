-- Generated from procedures/ by `make generate`; do not edit.
--
-- All of the store's logic. The installers run this in the transaction of the steps.
--
-- Public routines are replaced in place, so that grants and views on them last. The schema
-- everwas_internal holds no data, and is made anew.
--
-- The map. Each part uses only those above it. To find a part, search for "==== " and its name.
--
-- internal/values   problems, ids, times, JSON, pointers and patterns
-- internal/gate     the checks at the start of a public routine, and the guards on the tables
-- store/lookups     reading rows, and checking arguments, filters and cursors
-- store/rules       the rules for versions, which saving, auditing and restoring all use
-- store/locks       keeping writers apart, and numbering their changes; nothing else knows the writers' mode
-- store/summaries   keeping an application's summaries, and dropping those that a change makes wrong
-- store/notes       an application's notes about its own work
-- tables/log        the log of tracked tables: its ids, its transactions, and what a row was
-- tables/columns    following a table's columns, and how their values are kept
-- store/save        saving versions
--                     create_entity, new_id, observe, submit, update_entity
-- store/types       declaring types
--                     close_schema_versions, define_type, fields_of
-- store/delete      deleting for good
--                     forget
-- store/keys        indexes and unique keys
--                     define_index, drop_index, find_entity, list_indexes, put_entities
-- store/read        reading versions, and listing them
--                     entity_id_of, get_entity, get_version, list_entities, list_observations, list_references,
--                     list_referrers, list_versions
-- store/history     what changed, by whom and why
--                     audit_log, changes, diff, history
-- store/questions   summaries, provenance and views
--                     observed_range, summarize, trace, view_sql
-- store/retire      removing a field from a type's history
-- store/undo        archiving an entity, and taking changes back
--                     archive_entity
-- store/redact      erasing personal data from the past
--                     redact_context
-- store/migrate     bringing entities to their type's current Schema version
--                     migrate_entities, migrate_type, try_migration
-- store/writers     choosing and watching the writers
--                     notifies, set_writers, writers
-- tables/capture    the triggers that save a table's changes
-- tables/tracking   starting to track a table, and catching up with it
-- tables/reading    reading a table's past
-- tables/undoing    taking a table's changes back
-- tables/upkeep     erasing, pruning and checking the log
--                     prune
-- joint/format      which format the store has
--                     format_version, last_breaking_step
-- joint/rights      who was granted what
-- store/audit       finding damage, and mending it
--                     rebuild
-- joint/undoing     taking back a job, or bringing back a version, of entities and rows
--                     revert_entity, undo
-- joint/erasing     removing an entity or a row, its values, a field or a context
--                     delete_entity, redact, redact_contexts, retire_field
-- joint/checking    checking and counting the entity store and the log
--                     health, stats, verify
-- store/transfer    exporting and restoring
--                     export, restore
-- joint/upgrade     going from one format to the next
-- activity          personal activity
--                     activity_entries, activity_observers, activity_periods, activity_report, activity_status,
--                     activity_timesheet, activity_unwatched_days, add_category, add_presence_rule,
--                     add_privacy_rule, assign_category, export_categories, export_events, matching_buckets,
--                     note_pull, preview_assignment, preview_category, pull_start, record_events,
--                     refresh_activity, remove_category, remove_entry, remove_presence_rule,
--                     remove_privacy_rule, rename_device, search_activity, set_categories

SET LOCAL check_function_bodies = off;
SET LOCAL client_min_messages = warning;
LOCK TABLE everwas.format_steps;

DO $$
BEGIN
    IF NOT '"Ä"'::jsonb @@ '$ like_regex "ä" flag "i"' THEN
        RAISE WARNING 'This database''s locale knows only the letters A to Z, so flag "i" in a matching filter '
            'takes Ä and ä for different letters. A database with a locale such as C.UTF-8 has no such gap.';
    END IF;
END
$$;

-- A dump holds no roles, and one of the schema everwas alone has neither btree_gist nor the indexes that need it.
-- These statements are those of step 1.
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
CREATE INDEX IF NOT EXISTS ix_current_observations_content_schema_id_fact_range
    ON everwas.current_observations USING gist (content_schema_id, fact_range)
    WHERE fact_range IS NOT NULL;
CREATE INDEX IF NOT EXISTS ix_superseded_observations_content_schema_id_fact_range
    ON everwas.superseded_observations USING gist (content_schema_id, fact_range)
    WHERE fact_range IS NOT NULL;

DROP SCHEMA IF EXISTS everwas_internal CASCADE;
CREATE SCHEMA everwas_internal;
COMMENT ON SCHEMA everwas_internal IS
    'The workings of Everwas. Nothing here is public, and an upgrade replaces all of it.';
SET LOCAL search_path = everwas_internal, pg_catalog, pg_temp;

-- ==== internal/values/contexts
-- The context in which a transaction writes.

CREATE OR REPLACE FUNCTION everwas_internal.read_context(
    setting text
) RETURNS jsonb
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_context jsonb;
BEGIN
    BEGIN
        v_context := CASE WHEN octet_length(setting) <= 4096 THEN setting END::jsonb;
    EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
        NULL;
    END;
    -- Spaces can double its length when it is read back, but only a number such as 1e99999 does more.
    IF jsonb_typeof(v_context) IS DISTINCT FROM 'object'
        OR octet_length(v_context::text) > 2 * 4096 THEN
        PERFORM raise_problem(problem('bad_context', NULL::text));
    END IF;
    RETURN v_context;
END
$body$;

CREATE FUNCTION everwas_internal.current_context() RETURNS jsonb
LANGUAGE sql STABLE AS $body$
SELECT read_context(nullif(current_setting('everwas.context', true), ''))
$body$;

-- A context with new values for those of the members that it has.
CREATE OR REPLACE FUNCTION everwas_internal.redacted_context(
    context jsonb,
    replacements jsonb
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN read_context((context || (SELECT coalesce(jsonb_object_agg(r.key, r.value), '{}')
                                     FROM jsonb_each(replacements) r WHERE context ? r.key))::text);
END
$body$;

-- ==== internal/values/differences
-- Where two contents differ. NULL counts as no content, which differs at the empty path.

CREATE FUNCTION everwas_internal.differences(
    earlier jsonb,
    later jsonb
) RETURNS SETOF everwas.difference
LANGUAGE sql STABLE AS $body$
WITH RECURSIVE places (path, before, after, are_objects) AS (
    SELECT '', earlier, later, earlier IS NOT NULL AND later IS NOT NULL WHERE earlier IS DISTINCT FROM later
    UNION ALL
    SELECT child_path(p.path, m.key), m.before, m.after,
           (jsonb_typeof(m.before) = 'object' AND jsonb_typeof(m.after) = 'object') IS TRUE
    FROM (SELECT * FROM places p WHERE p.are_objects OFFSET 0) p,
         LATERAL (SELECT key, b.value, a.value FROM jsonb_each(p.before) b FULL JOIN jsonb_each(p.after) a USING (key)
                  OFFSET 0) m (key, before, after)
    WHERE m.before IS DISTINCT FROM m.after
)
SELECT p.path, p.before, p.after FROM places p WHERE NOT p.are_objects ORDER BY p.path COLLATE "C"
$body$;

-- ==== internal/values/ids
-- Recognising ids, and making UUIDv7s.

-- Three cheap tests take a fifth of the time of one counting regular expression.
CREATE FUNCTION everwas_internal.is_id(
    value text
) RETURNS boolean
LANGUAGE sql STABLE AS $body$
SELECT value LIKE '________-____-____-____-____________' AND value NOT LIKE '%-%-%-%-%-%'
   AND value COLLATE "C" !~ '[^0-9a-fA-F-]'
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.is_id_array(
    value jsonb
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN CASE jsonb_typeof(value)
        WHEN 'array' THEN NOT EXISTS (SELECT FROM jsonb_array_elements_text(value) m (id) WHERE is_id(m.id) IS NOT TRUE)
        ELSE false END;
END
$body$;

CREATE FUNCTION everwas_internal.is_v7(
    id uuid
) RETURNS boolean
LANGUAGE sql STABLE AS $body$
SELECT get_byte(uuid_send(id), 6) >> 4 = 7 AND get_byte(uuid_send(id), 8) >> 6 = 2
$body$;

CREATE FUNCTION everwas_internal.micros_of(
    at timestamptz
) RETURNS bigint
LANGUAGE sql STABLE AS $body$
SELECT (greatest(date_part('epoch', at), 0) * 1000000)::bigint
$body$;

-- Milliseconds, the version digit, and 12 bits of the millisecond's fraction. A random UUID gives the rest, with its
-- variant.
CREATE FUNCTION everwas_internal.id_from(
    micros bigint,
    random_id uuid
) RETURNS uuid
LANGUAGE sql STABLE AS $body$
SELECT encode(int8send((micros / 1000) << 16 | x'7000'::integer | (micros % 1000) * 4096 / 1000)
              || substr(uuid_send(random_id), 9), 'hex')::uuid
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.make_id(
    at timestamptz DEFAULT NULL
) RETURNS uuid
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_micros constant bigint := micros_of(coalesce(at, clock_timestamp()));
BEGIN
    RETURN id_from(v_micros, gen_random_uuid());
END
$body$;

-- The ids of a tracked table's rows, and of their versions, are UUIDs of version 8.
CREATE FUNCTION everwas_internal.is_of_log(
    id uuid
) RETURNS boolean
LANGUAGE sql STABLE AS $body$
SELECT get_byte(uuid_send(id), 6) >> 4 = 8
$body$;

-- ==== internal/values/json
-- Small tests of JSON values, and the JSON form of a version.

CREATE FUNCTION everwas_internal.has_exactly(
    object jsonb,
    names text[]
) RETURNS boolean
LANGUAGE sql STABLE AS $body$
SELECT object ?& names AND object - names = '{}'
$body$;

-- For the types string, boolean, integer and number.
CREATE FUNCTION everwas_internal.is_of_type(
    value jsonb,
    type text
) RETURNS boolean
LANGUAGE sql STABLE AS $body$
SELECT CASE WHEN type = 'integer' AND jsonb_typeof(value) = 'number' THEN min_scale(value::numeric) = 0
            ELSE jsonb_typeof(value) = type END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.is_list_of(
    list jsonb,
    type text
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF jsonb_typeof(list) <> 'array' THEN
        RETURN false;
    END IF;
    RETURN (SELECT every(is_of_type(e, type)) IS TRUE FROM jsonb_array_elements(list) e);
END
$body$;

CREATE FUNCTION everwas_internal.is_count(
    value jsonb
) RETURNS boolean
LANGUAGE sql STABLE AS $body$
SELECT CASE jsonb_typeof(value) WHEN 'number' THEN value::numeric >= 0 AND min_scale(value::numeric) = 0 ELSE false END
$body$;

-- A version as it is submitted.
CREATE FUNCTION everwas_internal.version_json(
    entity_id uuid,
    version_id uuid,
    previous_version_id uuid,
    category text,
    schema_version_id uuid,
    content jsonb
) RETURNS jsonb
LANGUAGE sql STABLE AS $body$
SELECT jsonb_build_object(
    'entityId', entity_id, 'versionId', version_id, 'previousVersionId', previous_version_id,
    'category', category, 'schemaVersionId', schema_version_id, 'content', content)
$body$;

-- ==== internal/values/patterns
-- Users' regular expressions, which are not written in PostgreSQL's dialect.

-- A pattern as JavaScript and Python write it, in PostgreSQL's dialect; NULL if it cannot be used. The dialects
-- look alike but differ: here \b is a backspace, . takes a newline, and \x41b is one character.
CREATE OR REPLACE FUNCTION everwas_internal.as_regex(
    pattern text,
    may_look_around boolean DEFAULT false,
    longest integer DEFAULT 1000
) RETURNS text
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_token text;
    v_in_class boolean := false;
    v_previous text := '';
    -- With this in front, no pattern can start with one of PostgreSQL's own options.
    v_regex text := '(?:)';
BEGIN
    IF length(pattern) > longest THEN
        RETURN NULL;
    END IF;
    FOR v_token IN
        SELECT (regexp_matches(pattern COLLATE "C",
                               '\\u[0-9a-fA-F]{4}|\\x[0-9a-fA-F]{2}|\\.|\(\?P?<\w+>|\(\?(?::|<?[=!])?|.'
                               || CASE WHEN may_look_around THEN '|\[(?::[^]]*:|=[^]]+=|\.[^]]+\.)\]' ELSE '' END,
                               'g'))[1]
    LOOP
        v_regex := v_regex || CASE
            WHEN v_token = '\s' THEN CASE WHEN v_in_class THEN '\t-\r \u0085\u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000' ELSE '[\t-\r \u0085\u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]' END
            WHEN v_token = '\S' AND NOT v_in_class THEN '[^\t-\r \u0085\u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]'
            WHEN v_token LIKE '\\x__' THEN '\u00' || right(v_token, 2)
            WHEN v_token COLLATE "C" ~* '^\\ud[89a-f]' THEN NULL
            WHEN v_token LIKE '\\u____' OR v_token COLLATE "C" ~ '^\\([dDwWSnrtfv]|[^0-9A-Za-z])$' THEN v_token
            -- An application's rule may have a class such as [[:digit:]], but none of PostgreSQL's rarer brackets.
            WHEN v_token LIKE '[_%' AND v_in_class THEN
                CASE WHEN v_token COLLATE "C" ~ '^\[:[a-z]+:\]$' THEN v_token END
            WHEN v_token LIKE '[_%' THEN substr(as_regex(v_token), 5)
            WHEN v_in_class THEN CASE
                WHEN v_token = '[' THEN '\['
                WHEN v_token = '-' AND v_previous IN ('\d', '\w', '\s') THEN '\-'
                -- JavaScript and Python disagree about a class that starts with its end.
                WHEN v_token = ']' AND v_regex ~ '(^|[^\\])\[\^?$' THEN NULL
                WHEN v_token NOT LIKE '\\%' OR v_token = '\b' THEN v_token END
            WHEN v_token = '.' THEN '[^\n]'
            WHEN v_token = '\b' THEN '\y'
            WHEN v_token = '\B' THEN '\Y'
            WHEN v_token IN ('\A', '\Z') THEN v_token
            WHEN v_token IN ('(', '(?:') OR v_token LIKE '(?%>' THEN '(?:'
            WHEN v_token LIKE '(?_%' AND may_look_around THEN v_token
            WHEN v_token NOT LIKE '\\%' AND v_token NOT LIKE '(?%' THEN v_token
        END;
        v_in_class := CASE v_token WHEN '[' THEN true WHEN ']' THEN false ELSE v_in_class END;
        v_previous := v_token;
    END LOOP;
    PERFORM '' COLLATE "C" ~ v_regex;
    RETURN v_regex;
EXCEPTION WHEN invalid_regular_expression THEN
    RETURN NULL;
END
$body$;

-- ==== internal/values/pointers
-- JSON pointers (RFC 6901), such as /page/title, which name a place in content.

-- Both are cut past the limit on paths: a huge name above many small values must not multiply.
CREATE FUNCTION everwas_internal.child_path(
    parent text,
    name text
) RETURNS text
LANGUAGE sql STABLE AS $body$
SELECT left(parent, 2000) || '/'
    || replace(replace(left(name, 2000), '~', '~0'), '/', '~1')
$body$;

-- A top-level field may be given by its name.
CREATE FUNCTION everwas_internal.as_pointer(
    field text
) RETURNS text
LANGUAGE sql STABLE AS $body$
SELECT CASE WHEN starts_with(field, '/') THEN field ELSE child_path('', field) END
$body$;

-- The names in an RFC 6901 pointer, which came in the argument called `argument`.
CREATE OR REPLACE FUNCTION everwas_internal.parse_pointer(
    pointer text,
    argument text
) RETURNS text[]
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF octet_length(pointer) > 2000 OR pointer COLLATE "C" ~ '^[^/]|~([^01]|$)' THEN
        PERFORM raise_problem(problem('bad_pointer', argument::text));
    END IF;
    RETURN ARRAY(SELECT replace(replace(t.token, '~1', '/'), '~0', '~')
                 FROM unnest((string_to_array(pointer, '/'))[2:]) t (token));
END
$body$;

-- Content without the member that the names lead to. In an array, * stands for every element.
CREATE OR REPLACE FUNCTION everwas_internal.without_field(
    value jsonb,
    names text[]
) RETURNS jsonb
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF jsonb_typeof(value) = 'object' AND value ? names[1] THEN
        RETURN CASE cardinality(names) WHEN 1 THEN value - names[1]
               ELSE jsonb_set(value, names[:1], without_field(value -> names[1], names[2:])) END;
    ELSIF jsonb_typeof(value) = 'array' AND names[1] = '*' AND cardinality(names) > 1 THEN
        RETURN to_jsonb(ARRAY(SELECT without_field(e.element, names[2:]) FROM jsonb_array_elements(value) e (element)));
    END IF;
    RETURN value;
END
$body$;

-- ==== internal/values/problems
-- Making a problem from its entry in problems.toml, and raising it or warning of it.

CREATE OR REPLACE FUNCTION everwas_internal.problem(
    kind text,
    subject text DEFAULT NULL,
    path text DEFAULT NULL
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_problem constant jsonb := CASE kind
        WHEN 'too_large' THEN '{"status": 413, "rule": null, "constraint": null, "subject": null, "detail": "The submission is over 10 MiB as JSON text; send it in smaller parts."}'
        WHEN 'not_an_array' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The submission must be a JSON array of one or more versions."}'
        WHEN 'not_an_object' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "Each item of a submission must be a JSON object."}'
        WHEN 'too_deep' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The content nests more than 64 levels deep; flatten it."}'
        WHEN 'missing_member' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The member %2$s is missing; give it, as null where that is allowed."}'
        WHEN 'extra_member' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The member %2$s does not belong there; remove it."}'
        WHEN 'unknown_category' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The category must be entity_schema, business, observation or input_set."}'
        WHEN 'member_not_id' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "%2$s must be an id: a UUID string of 36 characters with hyphens."}'
        WHEN 'member_not_ids' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "%2$s must be an array of ids: UUID strings of 36 characters with hyphens."}'
        WHEN 'member_not_string' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "%2$s must be a string."}'
        WHEN 'member_not_object' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "%2$s must be a JSON object."}'
        WHEN 'member_not_time' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "%2$s must be a real time with an offset, such as 2026-10-06T09:00:00Z, in the years 0001 to 9999."}'
        WHEN 'entity_deleted' THEN '{"status": 409, "rule": "HISTORY-7", "constraint": null, "subject": null, "detail": "The entity was deleted and takes no more versions; use a new entity id."}'
        WHEN 'version_deleted' THEN '{"status": 409, "rule": "VERSION-9", "constraint": null, "subject": null, "detail": "The version id was deleted and cannot be used again; use a new one."}'
        WHEN 'version_differs' THEN '{"status": 409, "rule": "VERSION-7", "constraint": null, "subject": null, "detail": "The version id is saved already with another value; save a change as a next version with a new id."}'
        WHEN 'table_owns' THEN '{"status": 409, "rule": "TABLE-1", "constraint": null, "subject": null, "detail": "The type %1$s tracks a table, and only that table changes it; write to the table, or call untrack_table first."}'
        WHEN 'entity_not_v7' THEN '{"status": 400, "rule": "ENTITY-2", "constraint": null, "subject": null, "detail": "The entityId must be a UUIDv7; everwas.new_id() makes one."}'
        WHEN 'version_not_v7' THEN '{"status": 400, "rule": "VERSION-12", "constraint": null, "subject": null, "detail": "%2$s must be a UUIDv7; everwas.new_id() makes one."}'
        WHEN 'schema_misplaced' THEN '{"status": 400, "rule": "VERSION-3", "constraint": null, "subject": null, "detail": "A business version must have a schemaVersionId, and any other must have null there."}'
        WHEN 'blank_label' THEN '{"status": 400, "rule": "SCHEMA-4", "constraint": null, "subject": null, "detail": "%2$s is empty or white space; give it some text."}'
        WHEN 'bad_resource_name' THEN '{"status": 400, "rule": "SCHEMA-6", "constraint": null, "subject": null, "detail": "The resourceName must start with a letter from a to z, go on with those, digits or hyphens, and have at most 200 characters."}'
        WHEN 'field_named_id' THEN '{"status": 400, "rule": "SCHEMA-7", "constraint": null, "subject": null, "detail": "A top-level field may not be named id; choose another name."}'
        WHEN 'definition_not_object' THEN '{"status": 400, "rule": "SCHEMA-12", "constraint": null, "subject": null, "detail": "The definition at %2$s must be a JSON object."}'
        WHEN 'definition_incomplete' THEN '{"status": 400, "rule": "SCHEMA-10", "constraint": null, "subject": null, "detail": "The definition at %2$s needs type (a string), nullable (a boolean) and required (a boolean, but never in items)."}'
        WHEN 'definition_unknown' THEN '{"status": 400, "rule": "SCHEMA-12", "constraint": null, "subject": null, "detail": "The definition at %2$s has an unknown type or key, or a description that is no string; the types are string, boolean, integer, number, reference, object, array and json."}'
        WHEN 'unusable_constraint' THEN '{"status": 400, "rule": "SCHEMA-12", "constraint": null, "subject": null, "detail": "%2$s must be %1$s."}'
        WHEN 'definition_nesting' THEN '{"status": 400, "rule": "SCHEMA-14", "constraint": null, "subject": null, "detail": "The definition at %2$s must have fields (an object) exactly when its type is object, and items exactly when its type is array."}'
        WHEN 'unknown_schema' THEN '{"status": 400, "rule": "SCHEMA-3", "constraint": null, "subject": null, "detail": "The schemaVersionId is not a saved, undeleted Schema version; name one of a type that exists."}'
        WHEN 'closed_schema' THEN '{"status": 409, "rule": "SCHEMA-16", "constraint": null, "subject": null, "detail": "The Schema version is closed, because the type has moved on; save under its current one."}'
        WHEN 'undeclared_field' THEN '{"status": 400, "rule": "SCHEMA-12", "constraint": null, "subject": null, "detail": "The Schema version does not declare %2$s; remove it, or declare it in a next Schema version."}'
        WHEN 'omitted_field' THEN '{"status": 400, "rule": "SCHEMA-11", "constraint": null, "subject": null, "detail": "The required field %2$s is omitted; give it a value."}'
        WHEN 'null_field' THEN '{"status": 400, "rule": "SCHEMA-11", "constraint": null, "subject": null, "detail": "%2$s is null but not nullable; give it a value."}'
        WHEN 'bad_reference' THEN '{"status": 400, "rule": "SCHEMA-9", "constraint": null, "subject": null, "detail": "%2$s is a reference, so it must be the UUIDv7 of a version."}'
        WHEN 'wrong_type' THEN '{"status": 400, "rule": "SCHEMA-2", "constraint": null, "subject": null, "detail": "%2$s must be of the type %1$s, as its Schema version declares."}'
        WHEN 'breaks_enum' THEN '{"status": 400, "rule": "FIELD-1", "constraint": "enum", "subject": null, "detail": "%2$s must be one of %1$s."}'
        WHEN 'breaks_minLength' THEN '{"status": 400, "rule": "FIELD-1", "constraint": "minLength", "subject": null, "detail": "%2$s must have at least %1$s characters."}'
        WHEN 'breaks_maxLength' THEN '{"status": 400, "rule": "FIELD-1", "constraint": "maxLength", "subject": null, "detail": "%2$s must have at most %1$s characters."}'
        WHEN 'breaks_pattern' THEN '{"status": 400, "rule": "FIELD-1", "constraint": "pattern", "subject": null, "detail": "%2$s must match the pattern %1$s, in at most 10000 characters."}'
        WHEN 'breaks_format' THEN '{"status": 400, "rule": "FIELD-1", "constraint": "format", "subject": null, "detail": "%2$s must have the format %1$s; a date is like 2026-10-06, and a date-time like 2026-10-06T09:00:00Z."}'
        WHEN 'breaks_minimum' THEN '{"status": 400, "rule": "FIELD-1", "constraint": "minimum", "subject": null, "detail": "%2$s must be at least %1$s."}'
        WHEN 'breaks_maximum' THEN '{"status": 400, "rule": "FIELD-1", "constraint": "maximum", "subject": null, "detail": "%2$s must be at most %1$s."}'
        WHEN 'breaks_exclusiveMinimum' THEN '{"status": 400, "rule": "FIELD-1", "constraint": "exclusiveMinimum", "subject": null, "detail": "%2$s must be more than %1$s."}'
        WHEN 'breaks_exclusiveMaximum' THEN '{"status": 400, "rule": "FIELD-1", "constraint": "exclusiveMaximum", "subject": null, "detail": "%2$s must be less than %1$s."}'
        WHEN 'breaks_multipleOf' THEN '{"status": 400, "rule": "FIELD-1", "constraint": "multipleOf", "subject": null, "detail": "%2$s must be a multiple of %1$s."}'
        WHEN 'breaks_minItems' THEN '{"status": 400, "rule": "FIELD-1", "constraint": "minItems", "subject": null, "detail": "%2$s must have at least %1$s elements."}'
        WHEN 'breaks_maxItems' THEN '{"status": 400, "rule": "FIELD-1", "constraint": "maxItems", "subject": null, "detail": "%2$s must have at most %1$s elements."}'
        WHEN 'breaks_uniqueItems' THEN '{"status": 400, "rule": "FIELD-1", "constraint": "uniqueItems", "subject": null, "detail": "%2$s must not have the same element twice."}'
        WHEN 'path_too_long' THEN '{"status": 400, "rule": "LIMIT-1", "constraint": null, "subject": null, "detail": "The path of a reference is over 2000 bytes; use shorter field names."}'
        WHEN 'observed_not_v7' THEN '{"status": 400, "rule": "VERSION-12", "constraint": null, "subject": null, "detail": "%2$s must be the UUIDv7 of a version."}'
        WHEN 'start_after_end' THEN '{"status": 400, "rule": "OBSERVATION-6", "constraint": null, "subject": null, "detail": "The startAt is after the endAt; swap or correct them."}'
        WHEN 'bad_time_zone' THEN '{"status": 400, "rule": "OBSERVATION-9", "constraint": null, "subject": null, "detail": "The timeZone must be an IANA name, spelt exactly, such as Asia/Shanghai or UTC."}'
        WHEN 'no_members' THEN '{"status": 400, "rule": "INPUTSET-2", "constraint": null, "subject": null, "detail": "An input set needs at least one member."}'
        WHEN 'member_not_v7' THEN '{"status": 400, "rule": "VERSION-12", "constraint": null, "subject": null, "detail": "%2$s must be the UUIDv7 of a version."}'
        WHEN 'member_twice' THEN '{"status": 400, "rule": "INPUTSET-3", "constraint": null, "subject": null, "detail": "%2$s repeats an earlier member; list each once."}'
        WHEN 'stale_previous' THEN '{"status": 409, "rule": "VERSION-6", "constraint": null, "subject": "currentVersionId", "detail": "The entity''s current version is %1$s; read it, and name it as previousVersionId."}'
        WHEN 'wrong_previous' THEN '{"status": 400, "rule": "VERSION-4", "constraint": null, "subject": null, "detail": "The previousVersionId must be the entity''s current version, or null for a new entity."}'
        WHEN 'kind_changed' THEN '{"status": 400, "rule": "ENTITY-3", "constraint": null, "subject": null, "detail": "An entity keeps its category and its type; make a new entity for another."}'
        WHEN 'deleted_target' THEN '{"status": 400, "rule": "ENTITY-6", "constraint": null, "subject": null, "detail": "%2$s refers to %1$s, which was deleted for good; refer to another version, or leave the reference out."}'
        WHEN 'unknown_target' THEN '{"status": 400, "rule": "ENTITY-6", "constraint": null, "subject": null, "detail": "%2$s refers to %1$s, which is not a saved version; save the target first."}'
        WHEN 'target_of_other_type' THEN '{"status": 400, "rule": "REFERENCE-1", "constraint": null, "subject": null, "detail": "%2$s must refer to a version of an entity of the type %1$s."}'
        WHEN 'archived_target' THEN '{"status": 409, "rule": "REFERENCE-2", "constraint": null, "subject": null, "detail": "%2$s has onDelete restrict, and its target, the entity %1$s, is archived; bring that back first, or refer to another."}'
        WHEN 'archived_but_restricted' THEN '{"status": 409, "rule": "REFERENCE-2", "constraint": null, "subject": "versionId", "detail": "The current version %1$s refers to the entity through a field with onDelete restrict; change or archive that one first."}'
        WHEN 'resource_name_changed' THEN '{"status": 409, "rule": "SCHEMA-5", "constraint": null, "subject": null, "detail": "A type keeps its resourceName; make a new type for another."}'
        WHEN 'resource_name_taken' THEN '{"status": 409, "rule": "SCHEMA-5", "constraint": null, "subject": null, "detail": "Another type has the resourceName %1$s; choose another, or delete that type."}'
        WHEN 'resource_name_tracked' THEN '{"status": 409, "rule": "SCHEMA-5", "constraint": null, "subject": null, "detail": "The history of a tracked table has the resourceName %1$s; choose another."}'
        WHEN 'retired_declared' THEN '{"status": 409, "rule": "RETIRE-1", "constraint": null, "subject": null, "detail": "The field %1$s is retired from this type and cannot be declared again; choose another name."}'
        WHEN 'wrong_target' THEN '{"status": 400, "rule": "OBSERVATION-1", "constraint": null, "subject": null, "detail": "%2$s must refer to a version of the category %1$s."}'
        WHEN 'observer_changed' THEN '{"status": 400, "rule": "OBSERVATION-10", "constraint": null, "subject": null, "detail": "An observation keeps its observer; make a new observation for another."}'
        WHEN 'key_too_long' THEN '{"status": 400, "rule": "LIMIT-2", "constraint": null, "subject": null, "detail": "The key of the index on %1$s is over 1000 bytes; shorten it, or index another field."}'
        WHEN 'key_taken' THEN '{"status": 409, "rule": "UNIQUE-1", "constraint": null, "subject": "holderId", "detail": "The entity %1$s has that unique key already, at %2$s; change that entity, or choose another key."}'
        WHEN 'null_argument' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The argument %1$s must not be NULL."}'
        WHEN 'not_positive' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The argument %1$s must be 1 or more."}'
        WHEN 'empty_range' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The range is empty; from_at must be before to_at."}'
        WHEN 'bad_page_size' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The page_size must be from 1 to 1000, or NULL for every row."}'
        WHEN 'bad_cursor' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The cursor is malformed or from another list; pass the next value of this list''s last page."}'
        WHEN 'bad_referrer_versions' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The argument versions must be current or all."}'
        WHEN 'bad_matching' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The matching filter cannot be evaluated; simplify it, and compare only times that all have an offset or all have none."}'
        WHEN 'bad_pointer' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The argument %1$s must be a JSON pointer of at most 2000 bytes, such as /app, with ~0 for ~ and ~1 for / in a name."}'
        WHEN 'bad_bucket' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The bucket must be hour, day, week or month."}'
        WHEN 'bad_step' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The step must be a positive length of time without months, and takes the place of bucket."}'
        WHEN 'bad_day_start' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The day_start must be before 24:00."}'
        WHEN 'bad_zone_argument' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The time_zone must be an IANA name, spelt exactly, such as Asia/Shanghai or UTC."}'
        WHEN 'too_many_buckets' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The range holds more than 100000 buckets, or reaches far outside the years 0001 to 9999; give it two ends that are nearer, or choose a larger bucket."}'
        WHEN 'during_missing' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "during_containing and during_observer_id filter the type that during names; give during too."}'
        WHEN 'too_many_columns' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The type has more than 1597 top-level fields, which is more than a view can hold; select from everwas.list_entities instead."}'
        WHEN 'path_not_held' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "No Schema version of the type can hold %1$s; give a pointer that ends at an object member, with * for the elements of an array."}'
        WHEN 'bad_context' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The context must be a JSON object of at most 4096 bytes; correct the setting everwas.context, or make it empty."}'
        WHEN 'schema_of_other_type' THEN '{"status": 400, "rule": "SCHEMA-3", "constraint": null, "subject": null, "detail": "The schema_version_id is not a Schema version of %1$s; give one that define_type returned."}'
        WHEN 'bad_index_paths' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "An index needs from 1 to 4 different paths, none of them NULL."}'
        WHEN 'not_a_key_field' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "No Schema version of the type has a field %1$s that is neither an object, an array nor inside an array."}'
        WHEN 'unfit_value' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "No Schema version of the type can hold the value that was given for %2$s; give %1$s."}'
        WHEN 'bad_key' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The key must be a JSON object with the values of one or more fields."}'
        WHEN 'sorting_needs_type' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "order_by and descending need a resource_name, and at_least and below need order_by."}'
        WHEN 'no_unique_index' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The type has no unique index on %1$s; make it with define_index first."}'
        WHEN 'contents_not_array' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The contents must be a JSON array of objects."}'
        WHEN 'content_without_key' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "Each content must be an object with a value at %1$s, which is how its entity is found."}'
        WHEN 'bad_json_schema' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "A type cannot keep %1$s at %2$s of the JSON Schema; change or remove it."}'
        WHEN 'bad_writer_mode' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The mode must be serial or parallel."}'
        WHEN 'not_business' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The entity %1$s is not a business entity, and only those can be archived or redacted."}'
        WHEN 'bad_context_filter' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "context_containing must be a JSON object, and for undo one with at least one member."}'
        WHEN 'bad_replacements' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The replacements must be a JSON object of one or more names with their new values; redact also takes an array of such objects."}'
        WHEN 'field_not_held' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "No version of the entity has the field %1$s, so nothing was redacted; check its name in the entity''s history."}'
        WHEN 'field_refers' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The field %1$s holds a reference, which cannot be redacted; redact or delete its target instead."}'
        WHEN 'member_not_held' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The context of that change has no member %1$s, so nothing was redacted; check it in audit_log."}'
        WHEN 'bad_transform' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The transform must be a function that takes jsonb, and optionally an integer, and returns jsonb."}'
        WHEN 'bad_migrated' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The contents must be a JSON array of objects, each with a versionId and a content."}'
        WHEN 'transform_failed' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The transform failed: %1$s"}'
        WHEN 'no_such_entity' THEN '{"status": 404, "rule": null, "constraint": null, "subject": null, "detail": "No entity has the id %1$s."}'
        WHEN 'version_for_entity' THEN '{"status": 404, "rule": null, "constraint": null, "subject": "entityId", "detail": "That id is a version''s, as every reference is, and no entity''s; its entity has the id %1$s."}'
        WHEN 'no_such_change' THEN '{"status": 404, "rule": null, "constraint": null, "subject": null, "detail": "No change has the seq %1$s; take one from audit_log."}'
        WHEN 'no_such_version' THEN '{"status": 404, "rule": null, "constraint": null, "subject": null, "detail": "No version has the id %1$s; check that it is a version id and not an entity id."}'
        WHEN 'no_such_id' THEN '{"status": 404, "rule": null, "constraint": null, "subject": null, "detail": "No entity or version has the id %1$s."}'
        WHEN 'no_such_type' THEN '{"status": 404, "rule": null, "constraint": null, "subject": null, "detail": "No type has the resource name %1$s; list the entity_schema entities to see those that exist."}'
        WHEN 'of_other_type' THEN '{"status": 404, "rule": null, "constraint": null, "subject": null, "detail": "The entity %1$s is not of that type."}'
        WHEN 'not_yet_saved' THEN '{"status": 404, "rule": null, "constraint": null, "subject": null, "detail": "The entity %1$s was not yet saved at that time; ask for a later one."}'
        WHEN 'entity_archived' THEN '{"status": 410, "rule": "ARCHIVE-1", "constraint": null, "subject": null, "detail": "The entity %1$s is archived; pass include_archived to read it, or save a next version to bring it back."}'
        WHEN 'entity_gone' THEN '{"status": 410, "rule": null, "constraint": null, "subject": null, "detail": "The entity %1$s was deleted for good."}'
        WHEN 'version_gone' THEN '{"status": 410, "rule": null, "constraint": null, "subject": null, "detail": "The version %1$s was deleted for good."}'
        WHEN 'type_in_use' THEN '{"status": 409, "rule": "HISTORY-9", "constraint": null, "subject": null, "detail": "The type still has business versions; delete those entities first."}'
        WHEN 'restricted' THEN '{"status": 409, "rule": "REFERENCE-2", "constraint": null, "subject": "versionId", "detail": "The current version %1$s refers to the entity through a field with onDelete restrict; change or delete that one first."}'
        WHEN 'left_restricted' THEN '{"status": 409, "rule": "REFERENCE-2", "constraint": null, "subject": null, "detail": "%1$s of the observations stay, because a field with onDelete restrict refers to them."}'
        WHEN 'newer_does_not_fit' THEN '{"status": 409, "rule": "SCHEMA-15", "constraint": null, "subject": null, "detail": "The entity was last saved under a later Schema version, which this change does not fit; make it with a program that knows that one. %1$s"}'
        WHEN 'newer_member_lost' THEN '{"status": 409, "rule": "SCHEMA-15", "constraint": null, "subject": null, "detail": "The entity was last saved under a later Schema version, and this change would lose %2$s; make it with a program that knows that one."}'
        WHEN 'key_changes' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The field %1$s of a unique index leaves the type or changes its type, so old and new values are different keys until migrate_type has run."}'
        WHEN 'not_current_schema' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The Schema version %1$s is not its type''s current one; migrate with a program that has the current one."}'
        WHEN 'current_not_redacted' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The current version still has another value in %1$s; update or archive the entity first, and then redact its past."}'
        WHEN 'several_found' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "Several entities have that key; give more fields, or use list_entities."}'
        WHEN 'damaged_version' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The stored version %1$s breaks its Schema version; mend or delete it, then call again."}'
        WHEN 'store_not_empty' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The store is not empty, and even deleted entities leave tombstones; restore into a new database or folder, such as with everwas --db NEW_FOLDER restore FILE."}'
        WHEN 'rows_hidden' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "Row-level security is forced on everwas.%1$s, so this job could miss rows; run ALTER TABLE everwas.%1$s NO FORCE ROW LEVEL SECURITY first."}'
        WHEN 'no_longer_unique' THEN '{"status": 409, "rule": "UNIQUE-1", "constraint": null, "subject": null, "detail": "The index on %1$s is no longer unique, because some keys differed only in a retired field; change those entities, and call define_index again."}'
        WHEN 'bad_export' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The export cannot be restored, and nothing was loaded: %1$s"}'
        WHEN 'upgrading' THEN '{"status": 503, "rule": null, "constraint": null, "subject": null, "detail": "The store is being upgraded; try again shortly, or run everwas migrate if the upgrade was interrupted."}'
        WHEN 'not_stored_form' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "An id or a time in the content is not in the form that the store writes."}'
        WHEN 'retired_stored' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The content still has a retired field; call retire_field again to remove it."}'
        WHEN 'broken_chain' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The version does not follow its previous version: that is missing, later, or of another entity, or the ordinal is wrong."}'
        WHEN 'stored_and_deleted' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The version is stored, though it or its entity has a tombstone."}'
        WHEN 'out_of_order' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The seq or recorded_at of the version is unusable, or is before that of its previous version or its Schema version."}'
        WHEN 'refers_forward' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "%2$s refers to a version that was not saved before this one."}'
        WHEN 'restricted_target_gone' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "%2$s has onDelete restrict, and its target was deleted or archived."}'
        WHEN 'wrongly_marked' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The version is marked as archived or closed, which such a version cannot be."}'
        WHEN 'versions_lost' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The entity had versions that are neither stored nor tombstoned; put them back from a backup, or delete the entity."}'
        WHEN 'bad_source' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The source must be an object with the strings bucket and host, a type as define_type would store it, and optionally ids."}'
        WHEN 'bad_event' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "An event must be an object with the times startAt and endAt, in that order, an object as content, and optionally four ids and otherIds."}'
        WHEN 'name_in_use' THEN '{"status": 409, "rule": "ACTIVITY-1", "constraint": null, "subject": null, "detail": "The import needs the resource name %1$s, which a type of your own has; import into another store, or delete that type."}'
        WHEN 'bad_pattern' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The pattern %1$s cannot be used; write a regular expression of at most 20000 characters without back-references, with a backslash before a bracket that is meant as it stands."}'
        WHEN 'bad_action' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The action must be hide or skip."}'
        WHEN 'bad_category_name' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "A category''s name must be like Work or Work/Acme, with no empty part."}'
        WHEN 'unusable_privacy_rule' THEN '{"status": 409, "rule": "ACTIVITY-2", "constraint": null, "subject": null, "detail": "Nothing is recorded while the privacy rule %1$s is unusable; correct or delete it."}'
        WHEN 'private_text' THEN '{"status": 409, "rule": "ACTIVITY-3", "constraint": null, "subject": null, "detail": "A privacy rule matches this content, so the type %1$s cannot take it; leave the text out, or use record_events, which hides it."}'
        WHEN 'no_such_privacy_rule' THEN '{"status": 404, "rule": null, "constraint": null, "subject": null, "detail": "No privacy rule has the pattern %1$s; everwas private list shows those that there are."}'
        WHEN 'unusable_category' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The category %1$s is ignored, because its pattern is unusable; correct or delete it."}'
        WHEN 'private_but_restricted' THEN '{"status": 409, "rule": "REFERENCE-2", "constraint": null, "subject": null, "detail": "%1$s of the contents that match stay, because a field with onDelete restrict refers to them."}'
        WHEN 'bad_group_by' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "A report can be grouped by app, title, domain, category or device."}'
        WHEN 'bad_exactly_in' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The argument exactly_in must be app, title or domain."}'
        WHEN 'no_such_device' THEN '{"status": 404, "rule": null, "constraint": null, "subject": null, "detail": "No observer has the device %1$s; activity_observers(), or everwas devices, lists those that do."}'
        WHEN 'blank_argument' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The argument %1$s must not be empty."}'
        WHEN 'bad_rank' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "A rule''s priority and position must be whole numbers."}'
        WHEN 'bad_rule_fields' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "A rule must be tried on at least one of app, title, url, tab and domain, and on nothing else."}'
        WHEN 'bad_categories' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "This is neither an export of ActivityWatch''s categories, which its settings page makes, nor its settings with classes, nor an array of rules."}'
        WHEN 'bad_category_entry' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "Category %1$s needs a list of names and a rule of the type regex or none; or else a name and a pattern, as add_category stores them."}'
        WHEN 'too_many_categories' THEN '{"status": 413, "rule": null, "constraint": null, "subject": null, "detail": "At most 2000 categories can be set at once."}'
        WHEN 'no_such_category' THEN '{"status": 404, "rule": null, "constraint": null, "subject": null, "detail": "No rule has the category %1$s; everwas category list shows those that there are."}'
        WHEN 'no_such_presence_rule' THEN '{"status": 404, "rule": null, "constraint": null, "subject": null, "detail": "No presence rule has the pattern %1$s; everwas active list shows those that there are."}'
        WHEN 'unusable_presence_rule' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The presence rule %1$s is ignored, because its pattern is unusable; correct or delete it."}'
        WHEN 'endless_assignment' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "An assignment needs a start and an end, within the years 0001 to 9999."}'
        WHEN 'no_such_entry' THEN '{"status": 404, "rule": null, "constraint": null, "subject": null, "detail": "No entry by hand or assignment has the id %1$s; activity_entries(), or everwas entries, lists them."}'
        WHEN 'ambiguous_entry' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "Several entries have that short id; give a whole one: %1$s."}'
        WHEN 'bad_rounding' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "A report can be rounded to between 1 second and 24 hours."}'
        WHEN 'not_a_table' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "%1$s is not an ordinary, lasting table of yours; track a table that CREATE TABLE made, outside the schemas of Everwas."}'
        WHEN 'table_is_unlogged' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The table %1$s is unlogged, so a crash would empty it behind its history''s back; run ALTER TABLE %1$s SET LOGGED."}'
        WHEN 'table_is_partition' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The table %1$s is a partition; track its partitioned table, which takes in every partition."}'
        WHEN 'table_of_other_owner' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The table %1$s must belong to the store''s owner; run ALTER TABLE %1$s OWNER TO that role, and grant the rights that others need."}'
        WHEN 'table_inherits' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The table %1$s takes part in inheritance, so its triggers would miss rows; use NO INHERIT."}'
        WHEN 'table_hides_rows' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "Row-level security is forced on %1$s, so the store could miss rows; run ALTER TABLE %1$s NO FORCE ROW LEVEL SECURITY, or give its owner BYPASSRLS."}'
        WHEN 'no_primary_key' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The table %1$s has nothing that tells its rows apart; add a primary key, or a unique index on NOT NULL columns."}'
        WHEN 'deferrable_key' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The primary key of %1$s is deferrable or has WITHOUT OVERLAPS; give the table a plain primary key that is NOT DEFERRABLE."}'
        WHEN 'key_excluded' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The column %1$s is part of the key, and cannot be excluded, masked or ignored; take it out of that list."}'
        WHEN 'not_a_column' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The name %1$s is no column of the table %2$s; correct it, and mind its case."}'
        WHEN 'in_two_lists' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The column %1$s is in two of excluded, masked, ignored and unmasked; leave it in one."}'
        WHEN 'bad_table_name' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "%1$s cannot be a history''s name; pass a resource_name that starts with a letter from a to z, and goes on with those, digits or hyphens."}'
        WHEN 'name_is_declared' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "A declared type has the name %1$s; pass another resource_name."}'
        WHEN 'name_is_tracked' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The table %1$s is tracked under that name; pass another resource_name, or call untrack_table on that table."}'
        WHEN 'table_was_swapped' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The table %1$s had this table''s name, and is still tracked; call untrack_table on it to continue its history here, or pass a new resource_name."}'
        WHEN 'tracked_as_other' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The table is tracked as %1$s already; call untrack_table first to give it another history."}'
        WHEN 'name_is_retired' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The column %1$s has the name of a retired field, so it is excluded; to track it, give it another name."}'
        WHEN 'bad_renamed' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "renamed must be a JSON object that has a dropped column''s name as each key, and the name of the column that took its place as the value; this does not hold for %1$s."}'
        WHEN 'late_trail' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The history %1$s exists already, and a trail is taken only by the call that starts one; leave it out, or pass a new resource_name."}'
        WHEN 'bad_trail' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The history cannot be used, and nothing was changed: %1$s"}'
        WHEN 'no_such_schema' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "There is no schema %1$s; correct its name, and mind its case."}'
        WHEN 'not_in_schema' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "except_tables names %1$s, which is no table of that schema; correct it, and mind its case."}'
        WHEN 'not_tracked' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "%1$s is not a tracked table; call track_table on it first."}'
        WHEN 'no_such_history' THEN '{"status": 404, "rule": null, "constraint": null, "subject": null, "detail": "No tracked table has the name %1$s; list_tables shows those that there are."}'
        WHEN 'bad_row_key' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The key must be the primary key''s value, or an object that has its columns: %1$s."}'
        WHEN 'bad_transaction_id' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "transaction_id is none that table_changes has given; copy it whole."}'
        WHEN 'no_single_job' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "undo needs either context_containing or transaction_id; pass one of them."}'
        WHEN 'bad_fill' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "fill must be a JSON object that has, for each table''s name, an object of values by column."}'
        WHEN 'fill_without_table' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "fill names %1$s, which is no table; correct it, and mind its case."}'
        WHEN 'value_is_missing' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "A deleted row of %1$s needs a value for the column %2$s, which its history lacks, so nothing was changed; give one in fill, by table and column."}'
        WHEN 'row_was_skipped' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "A statement on %1$s did not reach every row, so nothing was changed; a trigger skipped a row, or changed it first."}'
        WHEN 'version_without_table' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The table %1$s is gone or no longer tracked, so its rows cannot be reverted; call track_table on it first."}'
        WHEN 'version_of_other_key' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The key of %1$s has changed since that version, so nothing was changed; write its values with SQL."}'
        WHEN 'version_of_other_type' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The column %2$s of %1$s has changed its type since that version, so nothing was changed; write its values with SQL."}'
        WHEN 'left_changed' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The row %1$s is left, because someone else has changed its column %2$s."}'
        WHEN 'left_gone' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The row %1$s is left, because someone else has deleted it."}'
        WHEN 'left_back' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The row %1$s is left, because someone else has inserted a row with its key."}'
        WHEN 'left_between' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The row %1$s is left, because someone else deleted or inserted it between two of the job''s changes."}'
        WHEN 'left_retyped' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The row %1$s is left, because its column %2$s has changed its type."}'
        WHEN 'left_dropped' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The row %1$s is left, because its column %2$s was dropped."}'
        WHEN 'left_secret' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The row %1$s is left, because the history does not have the values of its column %2$s."}'
        WHEN 'left_identity' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The row %1$s is left, because its column %2$s is GENERATED ALWAYS."}'
        WHEN 'left_unknown' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The row %1$s is left, because its history is incomplete, or was just erased or pruned."}'
        WHEN 'left_untracked' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The row %1$s is left, because its table is gone or no longer tracked."}'
        WHEN 'left_other_key' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The row %1$s is left, because its table has another key now."}'
        WHEN 'left_key_secret' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The row %1$s is left, because taking back its change of key would lose a secret''s value."}'
        WHEN 'left_other_half' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The row %1$s is left, because the other row of its change of key is left."}'
        WHEN 'left_referred_to' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The row %1$s is left, because a row of %2$s that must stay refers to it."}'
        WHEN 'left_unreadable' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The row %1$s is left, because you cannot read all of %2$s, whose foreign key would act on rows that refer to it."}'
        WHEN 'left_parent' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The row %1$s is left, because it would refer to a row of %2$s that is left."}'
        WHEN 'left_to_trigger' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The row %1$s is left, because a trigger sets its column %2$s."}'
        WHEN 'key_is_kept' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The column %1$s is part of the primary key, which cannot be redacted or retired; delete the row, and then its entity."}'
        WHEN 'column_remains' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The table %1$s still has the values of %2$s, which are now left out of its history; drop or clear them there."}'
        WHEN 'column_not_held' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The table has never had a column for %1$s; give a pointer to a column, or to a member of a jsonb column."}'
        WHEN 'writers_remain' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "Retiring %2$s from %1$s is unfinished, because a transaction that wrote the table earlier is still open; call retire_field again once it has ended."}'
        WHEN 'row_is_live' THEN '{"status": 409, "rule": "TABLE-1", "constraint": null, "subject": null, "detail": "The row is still in %1$s; delete it there first, and then erase its past."}'
        WHEN 'row_not_redacted' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The row''s current version still has another value in %1$s; update or delete the row first, and then redact its past."}'
        WHEN 'unfit_replacement' THEN '{"status": 400, "rule": null, "constraint": null, "subject": null, "detail": "The column %1$s cannot hold its replacement, so nothing was redacted; give null, or a value of the type %2$s."}'
        WHEN 'table_gone' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The table %1$s is gone, so nothing is saved; track the table that has replaced it with resource_name => ''%2$s'', or call untrack_table(resource_name => ''%2$s'')."}'
        WHEN 'table_swapped' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The table %1$s has taken a tracked table''s name, and is not tracked; call untrack_table(resource_name => ''%2$s''), and then track_table on it."}'
        WHEN 'triggers_off' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "A trigger of %1$s is missing or disabled, so changes are not saved; call track_table."}'
        WHEN 'not_caught_up' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The history of %1$s lacks the rows from before tracking began; call catch_up."}'
        WHEN 'behind' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The rows of %1$s may have changed without a write, as by an ALTER TABLE; call catch_up."}'
        WHEN 'key_lost' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The table %1$s has lost its key, so its rows cannot be told apart; add a primary key, and call track_table."}'
        WHEN 'columns_unmatched' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "A secret column of %1$s cannot be found since a restore, so all but the key is masked; call track_table with its lists."}'
        WHEN 'slow_trigger' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The columns of %1$s have changed, so its writes are saved more slowly; call track_table."}'
        WHEN 'not_replicated' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "Nothing saves the changes that a subscription makes to %1$s; call track_table with replicated => true."}'
        WHEN 'unknown_trigger' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The table %1$s has triggers of Everwas, but no history of its own; call track_table, or untrack_table."}'
        WHEN 'inherited' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The table %1$s now takes part in inheritance or is a partition, so its triggers can miss rows; detach it, or call untrack_table."}'
        WHEN 'unreadable' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The store cannot compare %1$s with its history; give the table to the store''s owner, and do not force row-level security on it."}'
        WHEN 'retirement' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "Retiring %2$s from %1$s is unfinished; call retire_field again."}'
        WHEN 'upgrade' THEN '{"status": 503, "rule": null, "constraint": null, "subject": null, "detail": "An upgrade is unfinished; if none is running, run everwas migrate."}'
        WHEN 'rights' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "%2$s; installing Everwas again mends it."}'
        WHEN 'entries_without_history' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "The log has changes of a table that has no row in table_histories; put that back from a backup."}'
        WHEN 'malformed_entry' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "A change of %1$s is not in the form that the store writes; put it back from a backup."}'
        WHEN 'unknown_column_logged' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "A change of %1$s has a value for a column that the table never had; put it back from a backup."}'
        WHEN 'entry_of_other_row' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "A change of %1$s is filed under another row than its key''s; put it back from a backup."}'
        WHEN 'retired_logged' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "A change of %1$s still has a retired value; call retire_field again."}'
        WHEN 'row_differs' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "A row of %1$s differs from its history; catch_up saves that."}'
        WHEN 'row_not_logged' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "A row of %1$s is not in its history; catch_up saves that."}'
        WHEN 'row_not_in_table' THEN '{"status": 409, "rule": null, "constraint": null, "subject": null, "detail": "A row is gone from %1$s, but not from its history; catch_up saves that."}'
    END;
BEGIN
    RETURN jsonb_strip_nulls(v_problem || jsonb_build_object(
        'detail', format(v_problem ->> 'detail', left(subject, 2000),
                         left(path, 2000)),
        'path', path,
        coalesce(v_problem ->> 'subject', 'subject'), subject)) - 'subject';
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.raise_problem(
    problem jsonb
) RETURNS void
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RAISE EXCEPTION USING ERRCODE = 'PT' || (problem ->> 'status'), MESSAGE = problem ->> 'detail', DETAIL = problem;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.warn_of_problem(
    problem jsonb
) RETURNS void
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RAISE WARNING USING ERRCODE = 'PT' || (problem ->> 'status'), MESSAGE = problem ->> 'detail', DETAIL = problem;
END
$body$;

-- ==== internal/values/time_zones
-- Time zones, and the local hours, days, weeks and months that a range falls into.

-- The server lists every file in its folder of zones. Those that are none, such as posix/UTC, start in lower case.
CREATE FUNCTION everwas_internal.server_time_zones() RETURNS SETOF text
LANGUAGE sql STABLE AS $body$
SELECT z.name FROM pg_timezone_names z
WHERE z.name COLLATE "C" ~ '^[A-Z]' AND z.name <> 'Factory'
$body$;

-- The server is asked only about a name that the copy lacks: it may have learnt a zone since the install.
CREATE OR REPLACE FUNCTION everwas_internal.is_time_zone(
    name text,
    ask_server boolean DEFAULT true
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF (SELECT true FROM everwas.time_zones z WHERE z.name = name) THEN
        RETURN true;
    END IF;
    RETURN ask_server AND name IN (SELECT * FROM server_time_zones());
END
$body$;

-- The start of every bucket that overlaps the range, and of the next one.
--
-- It works by setting the zone, which ends with the function. AT TIME ZONE would read a name such
-- as CET as an abbreviation, without summer time.
CREATE OR REPLACE FUNCTION everwas_internal.bucket_starts(
    from_at timestamptz,
    to_at timestamptz,
    bucket text,
    time_zone text,
    day_start time,
    step interval DEFAULT NULL
) RETURNS timestamptz[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET timezone = 'UTC'
AS $body$
#variable_conflict use_variable
DECLARE
    v_step interval;
    v_steps numeric;
    v_starts timestamptz[];
BEGIN
    IF bucket NOT IN ('hour', 'day', 'week', 'month') THEN
        PERFORM raise_problem(problem('bad_bucket', NULL::text));
    ELSIF NOT is_time_zone(time_zone) THEN
        PERFORM raise_problem(problem('bad_zone_argument', NULL::text));
    ELSIF day_start = '24:00' THEN
        PERFORM raise_problem(problem('bad_day_start', NULL::text));
    ELSIF step <= '0' OR date_trunc('month', step) <> '0' OR num_nonnulls(step, bucket) = 2 THEN
        PERFORM raise_problem(problem('bad_step', NULL::text));
    ELSIF step IS NOT NULL THEN
        v_steps := ceil((extract(epoch FROM to_at) - extract(epoch FROM from_at)) / extract(epoch FROM step));
        IF v_steps > 100000 THEN
            PERFORM raise_problem(problem('too_many_buckets', NULL::text));
        END IF;
        -- The last bucket ends with the range, so no step is taken past it.
        RETURN ARRAY(SELECT from_at + step * n FROM generate_series(0, v_steps::integer - 1) n) || to_at;
    ELSIF bucket IS NULL THEN
        RETURN ARRAY[from_at, to_at];
    END IF;
    v_step := '1 ' || bucket;
    IF from_at < '4000-01-01 BC' OR to_at > '200000-01-01' OR to_at > from_at + v_step * 100100 THEN
        PERFORM raise_problem(problem('too_many_buckets', NULL::text));
    END IF;
    BEGIN
        PERFORM set_config('timezone', time_zone, true);
    EXCEPTION WHEN invalid_parameter_value THEN
        -- The store may know the name from another server.
        PERFORM raise_problem(problem('bad_zone_argument', NULL::text));
    END;

    IF bucket = 'hour' THEN
        -- An hour begins when the clock shows a full one, or jumps into another. Clocks jump on quarter hours.
        v_starts := ARRAY(
            SELECT DISTINCT c.at
            FROM generate_series(date_bin('15 min', from_at, '2000-01-01Z') - interval '3 hours',
                                 to_at + interval '3 hours', '15 min') q (at),
                 LATERAL (SELECT q.at - (q.at::timestamp - date_trunc('hour', q.at::timestamp))
                          UNION ALL SELECT q.at) c (at)
            WHERE c.at::timestamp = date_trunc('hour', c.at::timestamp)
               OR date_trunc('hour', c.at::timestamp)
                  <> date_trunc('hour', (c.at - interval '1 microsecond')::timestamp)
            ORDER BY 1);
    ELSE
        -- Of a local time that comes twice, a cast gives the second. The offset of the day before gives the first.
        v_starts := ARRAY(
            SELECT DISTINCT CASE
                WHEN e.at::timestamp = l.at THEN least(e.at, l.at::timestamptz) ELSE l.at::timestamptz END
            FROM generate_series(date_trunc(bucket, from_at::timestamp) - 2 * v_step, to_at::timestamp + 2 * v_step,
                                 v_step) d (midnight),
                 LATERAL (SELECT d.midnight + day_start) l (at),
                 LATERAL (SELECT extract(timezone FROM l.at::timestamptz - interval '24 hours')) z (seconds),
                 LATERAL (SELECT (l.at - z.seconds * interval '1 second') AT TIME ZONE INTERVAL '0') e (at)
            ORDER BY 1);
    END IF;

    v_starts := v_starts[width_bucket(from_at, v_starts):width_bucket(to_at - interval '1 microsecond', v_starts) + 1];
    IF cardinality(v_starts) - 1 > 100000 THEN
        PERFORM raise_problem(problem('too_many_buckets', NULL::text));
    END IF;
    RETURN v_starts;
END
$body$;

-- ==== internal/values/times
-- Times as the store reads and writes them, whatever the caller's settings.

-- NULL unless the text is a time. A plain cast would round, and accept hour 24, second 60 and 'now'.
CREATE OR REPLACE FUNCTION everwas_internal.parse_time(
    written text
) RETURNS timestamptz
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_offset text;
    v_time timestamptz;
BEGIN
    IF written COLLATE "C" !~ ('^[0-9]{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12][0-9]|3[01])'
                               '[Tt ](?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](?:[.][0-9]+)?'
                               '(?:[Zz]|[+-](?:0[0-9]|1[0-5])(?::?[0-5][0-9])?)$')
       OR written LIKE '0000%' THEN
        RETURN NULL;
    END IF;
    IF substr(written, 9, 2) COLLATE "C" > '28' THEN
        IF substr(written, 9, 2)::integer
           > extract(day FROM (left(written, 8) || '01')::date + interval '1 month -1 day') THEN
            RETURN NULL;
        END IF;
    END IF;
    -- The sixth digit of a fraction is character 26, and an offset follows.
    IF octet_length(written) > 27 THEN
        v_offset := ltrim(substr(written, 21), '0123456789');
        written := left(written, least(26, octet_length(written) - octet_length(v_offset))) || v_offset;
    END IF;
    v_time := written::timestamptz;
    RETURN CASE WHEN v_time >= '0001-01-01 00:00Z' AND v_time < '10000-01-01 00:00Z' THEN v_time END;
END
$body$;

-- Relies on the pinned DateStyle, which prints no trailing zeros.
CREATE FUNCTION everwas_internal.format_time(
    moment timestamptz
) RETURNS text
LANGUAGE sql STABLE AS $body$
SELECT replace((moment AT TIME ZONE INTERVAL '0')::text, ' ', 'T') || 'Z'
$body$;

CREATE FUNCTION everwas_internal.fact_range(
    start_at timestamptz,
    end_at timestamptz
) RETURNS tstzrange
LANGUAGE sql STABLE AS $body$
SELECT CASE
    WHEN start_at < end_at THEN tstzrange(start_at, end_at)
    WHEN coalesce(start_at, end_at) IS NOT NULL THEN
        tstzrange(coalesce(start_at, end_at), coalesce(start_at, end_at), '[]')
END
$body$;

-- A length of time in hours, and not in days, whose length would depend on the zone.
CREATE FUNCTION everwas_internal.in_hours(
    length interval
) RETURNS interval
LANGUAGE sql STABLE AS $body$
SELECT length - date_trunc('day', length) + extract(day FROM length)::integer * interval '24 hours'
$body$;

-- ==== internal/gate/arguments
-- Checks of the arguments that routines of the store and of tables share.

CREATE OR REPLACE FUNCTION everwas_internal.check_page_size(
    page_size integer
) RETURNS void
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF page_size NOT BETWEEN 1 AND 1000 THEN
        PERFORM raise_problem(problem('bad_page_size', NULL::text));
    END IF;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.require_batch_size(
    batch_size integer
) RETURNS integer
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF batch_size < 1 THEN
        PERFORM raise_problem(problem('not_positive', 'batch_size'::text));
    END IF;
    RETURN coalesce(batch_size, 1000);
END
$body$;

-- ==== internal/gate/gate
-- Who may come in, and when: the checks at the start of a public routine.

-- Every public routine starts here. Reading the ledger also holds an upgrade off until this transaction ends.
-- It is VOLATILE so that a call that had to wait for an upgrade sees that, and does not go on with old code.
-- A remedy stays open while an upgrade converts data, so that one that fails can be mended or left.
CREATE OR REPLACE FUNCTION everwas_internal.check_gate(
    is_remedy boolean DEFAULT false
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF NOT (SELECT s.step = 4 AND (s.applied_at IS NOT NULL OR is_remedy)
            FROM everwas.format_steps s ORDER BY s.step DESC LIMIT 1) THEN
        PERFORM raise_problem(problem('upgrading', NULL::text));
    END IF;
END
$body$;

-- The role of whoever called the store, after any SET ROLE. Inside its routines, current_user is the owner.
CREATE FUNCTION everwas_internal.caller_role() RETURNS name
LANGUAGE sql STABLE AS $body$
SELECT CASE current_setting('role') WHEN 'none' THEN session_user ELSE current_setting('role')::name END
$body$;

CREATE FUNCTION everwas_internal.is_open_to_readers(
    routine regprocedure
) RETURNS boolean
LANGUAGE sql STABLE AS $body$
SELECT has_function_privilege('public', routine::oid, 'EXECUTE')
    OR has_function_privilege(to_regrole('everwas_reader')::oid, routine::oid, 'EXECUTE')
$body$;

-- Every routine that writes with the owner's rights starts here. Once its own rights no longer keep readers
-- out, or its caller was granted every routine at once, only the owner may use it.
CREATE OR REPLACE FUNCTION everwas_internal.check_rights(
    routine regprocedure
) RETURNS void
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF NOT pg_has_role(caller_role(), current_user, 'USAGE') AND (
        is_open_to_readers(routine) OR has_function_privilege(caller_role(), 'save'::regproc::oid, 'EXECUTE')
    ) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('The rights on %s were stripped or widened, so only its owner may call it.',
                             routine::regproc),
            HINT = 'Install Everwas again, which mends them.';
    END IF;
END
$body$;

-- For a job that must reach every row. The owner's routines obey a policy only where it is forced.
CREATE OR REPLACE FUNCTION everwas_internal.check_no_row_is_hidden() RETURNS void
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_table constant text := CASE
        WHEN row_security_active('everwas.format_steps'::regclass) THEN 'format_steps'
        WHEN row_security_active('everwas.entities'::regclass) THEN 'entities'
        WHEN row_security_active('everwas.versions'::regclass) THEN 'versions'
        WHEN row_security_active('everwas.version_tombstones'::regclass) THEN 'version_tombstones'
        WHEN row_security_active('everwas.current_observations'::regclass) THEN 'current_observations'
        WHEN row_security_active('everwas.version_references'::regclass) THEN 'version_references'
        WHEN row_security_active('everwas.superseded_observations'::regclass) THEN 'superseded_observations'
        WHEN row_security_active('everwas.retired_fields'::regclass) THEN 'retired_fields'
        WHEN row_security_active('everwas.removals'::regclass) THEN 'removals'
        WHEN row_security_active('everwas.writer_turn'::regclass) THEN 'writer_turn'
        WHEN row_security_active('everwas.time_zones'::regclass) THEN 'time_zones'
        WHEN row_security_active('everwas.staged_records'::regclass) THEN 'staged_records'
        WHEN row_security_active('everwas.calls'::regclass) THEN 'calls'
        WHEN row_security_active('everwas.claims'::regclass) THEN 'claims'
        WHEN row_security_active('everwas.type_indexes'::regclass) THEN 'type_indexes'
        WHEN row_security_active('everwas.index_keys'::regclass) THEN 'index_keys'
        WHEN row_security_active('everwas.restraints'::regclass) THEN 'restraints'
        WHEN row_security_active('everwas.thinned_calls'::regclass) THEN 'thinned_calls'
        WHEN row_security_active('everwas.last_jobs'::regclass) THEN 'last_jobs'
        WHEN row_security_active('everwas.archived_versions'::regclass) THEN 'archived_versions'
        WHEN row_security_active('everwas.closed_versions'::regclass) THEN 'closed_versions'
        WHEN row_security_active('everwas.summaries'::regclass) THEN 'summaries'
        WHEN row_security_active('everwas.summary_totals'::regclass) THEN 'summary_totals'
        WHEN row_security_active('everwas.summary_sources'::regclass) THEN 'summary_sources'
        WHEN row_security_active('everwas.outdated_summaries'::regclass) THEN 'outdated_summaries'
        WHEN row_security_active('everwas.notes'::regclass) THEN 'notes'
        WHEN row_security_active('everwas.table_histories'::regclass) THEN 'table_histories'
        WHEN row_security_active('everwas.table_log'::regclass) THEN 'table_log'
        WHEN row_security_active('everwas.table_notes'::regclass) THEN 'table_notes'
        WHEN row_security_active('everwas.kept_rows'::regclass) THEN 'kept_rows'
    END;
BEGIN
    IF v_table IS NOT NULL THEN
        PERFORM raise_problem(problem('rows_hidden', v_table::text));
    END IF;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.hides_rows() RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN false
        OR row_security_active('everwas.format_steps'::regclass)
        OR row_security_active('everwas.entities'::regclass)
        OR row_security_active('everwas.versions'::regclass)
        OR row_security_active('everwas.version_tombstones'::regclass)
        OR row_security_active('everwas.current_observations'::regclass)
        OR row_security_active('everwas.version_references'::regclass)
        OR row_security_active('everwas.superseded_observations'::regclass)
        OR row_security_active('everwas.retired_fields'::regclass)
        OR row_security_active('everwas.removals'::regclass)
        OR row_security_active('everwas.writer_turn'::regclass)
        OR row_security_active('everwas.time_zones'::regclass)
        OR row_security_active('everwas.staged_records'::regclass)
        OR row_security_active('everwas.calls'::regclass)
        OR row_security_active('everwas.claims'::regclass)
        OR row_security_active('everwas.type_indexes'::regclass)
        OR row_security_active('everwas.index_keys'::regclass)
        OR row_security_active('everwas.restraints'::regclass)
        OR row_security_active('everwas.thinned_calls'::regclass)
        OR row_security_active('everwas.last_jobs'::regclass)
        OR row_security_active('everwas.archived_versions'::regclass)
        OR row_security_active('everwas.closed_versions'::regclass)
        OR row_security_active('everwas.summaries'::regclass)
        OR row_security_active('everwas.summary_totals'::regclass)
        OR row_security_active('everwas.summary_sources'::regclass)
        OR row_security_active('everwas.outdated_summaries'::regclass)
        OR row_security_active('everwas.notes'::regclass)
        OR row_security_active('everwas.table_histories'::regclass)
        OR row_security_active('everwas.table_log'::regclass)
        OR row_security_active('everwas.table_notes'::regclass)
        OR row_security_active('everwas.kept_rows'::regclass);
END
$body$;

-- ==== internal/gate/guards
-- The trigger that keeps the tables' owner from writing them by accident.

CREATE OR REPLACE FUNCTION everwas_internal.refuse_direct_write() RETURNS trigger
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF pg_catalog.current_setting('everwas.writing', true) OPERATOR(pg_catalog.=) 'on' THEN
        RETURN NULL;
    END IF;
    RAISE insufficient_privilege USING MESSAGE = pg_catalog.format(
        '%s on everwas.%s is refused; write through the functions of the store, such as everwas.submit.', TG_OP,
        TG_TABLE_NAME);
END
$body$;

-- ==== internal/gate/names
-- Declared types and tracked tables share one set of resource names. Each side asks here before it takes a new one.

-- Both are VOLATILE, so that they see what the transaction that they waited for has done.
CREATE OR REPLACE FUNCTION everwas_internal.is_name_of_table(
    name text
) RETURNS boolean
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    PERFORM pg_advisory_xact_lock_shared(1702258035, hashtext(name) & 1023);
    RETURN EXISTS (SELECT FROM everwas.table_histories h WHERE h.resource_name = name);
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.is_name_of_type(
    name text
) RETURNS boolean
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    PERFORM pg_advisory_xact_lock(1702258035, hashtext(name) & 1023);
    RETURN EXISTS (SELECT FROM everwas.entities e WHERE e.resource_name = name);
END
$body$;

-- ==== store/lookups/row_types
-- The row types that the lookups share.

-- The last four are for lists of entities. only_live: those that are archived now need not be read. needs_look: each
-- version must pass is_listed.
CREATE TYPE filters AS (
    containing jsonb, matching jsonpath, referring_to uuid, observer_ids uuid[],
    include_archived boolean, outdated boolean, only_live boolean, needs_look boolean
);

-- Which observations a call is about.
CREATE TYPE selection AS (from_at timestamptz, to_at timestamptz, schema_id uuid, filters filters, as_of timestamptz);

-- A place in the order of observations.
CREATE TYPE sort_key AS (start_at timestamptz, entity_id uuid);

-- Rows of the store's tables. They are not the tables' own types, so that a table can gain a column.
CREATE TYPE observation_row AS (
    entity_id uuid, version_id uuid, content_schema_id uuid, fact_range tstzrange, content_version_id uuid
);
CREATE TYPE superseded_row AS (
    entity_id uuid, version_id uuid, content_schema_id uuid, fact_range tstzrange, content_version_id uuid,
    superseded_at timestamptz
);
CREATE TYPE version_row AS (
    version_id uuid, entity_id uuid, ordinal integer, previous_version_id uuid, schema_version_id uuid, category text,
    recorded_at timestamptz, content jsonb, seq bigint
);

-- ==== store/lookups/arguments
-- Checks of a caller's arguments. Each require_ function returns what its argument names, or raises a problem.

CREATE OR REPLACE FUNCTION everwas_internal.require_entity(
    entity_id uuid,
    may_be_deleted boolean DEFAULT false
) RETURNS everwas.entities
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_entity everwas.entities;
BEGIN
    IF entity_id IS NULL THEN PERFORM raise_problem(problem('null_argument', 'entity_id'::text)); END IF;
    SELECT * INTO v_entity FROM entity_by_id(entity_id);
    IF NOT FOUND THEN
        PERFORM raise_problem(problem('version_for_entity', v.entity_id::text))
        FROM version_by_id(entity_id) v;
        PERFORM raise_problem(problem('no_such_entity', entity_id::text));
    ELSIF v_entity.deleted_at IS NOT NULL AND NOT may_be_deleted THEN
        PERFORM raise_problem(problem('entity_gone', entity_id::text));
    END IF;
    RETURN v_entity;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.require_business_entity(
    entity_id uuid
) RETURNS everwas.entities
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_entity constant everwas.entities := require_entity(entity_id);
BEGIN
    IF v_entity.category <> 'business' THEN
        PERFORM raise_problem(problem('not_business', entity_id::text));
    END IF;
    RETURN v_entity;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.require_version(
    version_id uuid,
    argument text
) RETURNS everwas.version
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_version everwas.version;
BEGIN
    IF version_id IS NULL THEN
        PERFORM raise_problem(problem('null_argument', argument::text));
    END IF;
    SELECT v.entity_id, v.version_id, v.previous_version_id, v.category, v.schema_version_id, v.recorded_at, v.content INTO v_version FROM version_by_id(version_id) v;
    IF FOUND THEN
        RETURN v_version;
    ELSIF EXISTS (SELECT FROM tombstone_by_id(version_id)) THEN
        PERFORM raise_problem(problem('version_gone', version_id::text));
    END IF;
    PERFORM raise_problem(problem('no_such_version', version_id::text));
END
$body$;

-- The id of the type with this name; NULL for no name.
CREATE OR REPLACE FUNCTION everwas_internal.require_type(
    resource_name text
) RETURNS uuid
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_schema_id constant uuid := (SELECT e.entity_id FROM everwas.entities e WHERE e.resource_name = resource_name);
BEGIN
    IF v_schema_id IS NULL THEN
        PERFORM raise_problem(problem('no_such_type', resource_name::text));
    END IF;
    RETURN v_schema_id;
END
$body$;

-- The Schema version that a caller names, or else the type's current one.
CREATE OR REPLACE FUNCTION everwas_internal.require_schema_version(
    schema_id uuid,
    schema_version_id uuid
) RETURNS uuid
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_type everwas.entities;
BEGIN
    SELECT * INTO v_type FROM entity_by_id(schema_id);
    IF schema_version_id IS NULL THEN
        RETURN v_type.current_version_id;
    ELSIF NOT EXISTS (SELECT FROM version_by_id(schema_version_id) s WHERE s.entity_id = schema_id) THEN
        PERFORM raise_problem(problem('schema_of_other_type', coalesce(v_type.resource_name, 'the entity')::text));
    END IF;
    RETURN schema_version_id;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.check_range(
    from_at timestamptz,
    to_at timestamptz
) RETURNS void
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF from_at IS NULL THEN PERFORM raise_problem(problem('null_argument', 'from_at'::text)); END IF;
    IF to_at IS NULL THEN PERFORM raise_problem(problem('null_argument', 'to_at'::text)); END IF;
    IF from_at >= to_at THEN
        PERFORM raise_problem(problem('empty_range', NULL::text));
    END IF;
END
$body$;

-- ==== store/lookups/cursors
-- The cursors of lists that are in the order of ids or of starts.

-- A cursor is the list's name and the sort key of the last row that was returned.
CREATE FUNCTION everwas_internal.write_cursor(
    list text,
    last_id uuid,
    last_at timestamptz DEFAULT NULL
) RETURNS text
LANGUAGE sql STABLE AS $body$
SELECT concat_ws('_', list, last_id, format_time(last_at))
$body$;

-- Without a cursor, last_id is below every id.
CREATE OR REPLACE FUNCTION everwas_internal.read_cursor(
    list text,
    after text,
    OUT last_id uuid,
    OUT last_at timestamptz
) RETURNS record
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    last_id := '00000000-0000-0000-0000-000000000000'::uuid;
    IF after IS NOT NULL THEN
        last_id := CASE WHEN is_id(split_part(after, '_', 2)) THEN split_part(after, '_', 2)::uuid END;
        last_at := parse_time(split_part(after, '_', 3));
        IF last_id IS NULL OR after <> write_cursor(list, last_id, last_at)
            OR (last_at IS NOT NULL) <> (list IN ('observations', 'reversed')) THEN
            PERFORM raise_problem(problem('bad_cursor', NULL::text));
        END IF;
    END IF;
END
$body$;

-- ==== store/lookups/filters
-- The filters that lists, summaries and forget take, checked and gathered into one value.

-- `@@` needs a predicate, and says nothing of a path that ends in a filter, such as $ ? (@.a == 1). That is
-- read as exists(…). PostgreSQL prints such a path from $ to a bracket that is not a method's.
CREATE OR REPLACE FUNCTION everwas_internal.as_predicate(
    matching jsonpath
) RETURNS jsonpath
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_without_strings constant text := regexp_replace(matching::text, '"([^"\\]|\\.)*"', '', 'g');
BEGIN
    IF v_without_strings ~ '^(strict )?\$.*\)$' AND v_without_strings !~ '\.[a-z_]+\([^()]*\)$' THEN
        RETURN (regexp_replace(matching::text, '^(strict )?', '\1exists(') || ')')::jsonpath;
    END IF;
    RETURN matching;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.require_filters(
    containing jsonb,
    matching jsonpath,
    referring_to uuid,
    observer_id uuid DEFAULT NULL,
    observer_ids uuid[] DEFAULT NULL
) RETURNS filters
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF num_nonnulls(referring_to, observer_id, observer_ids) > 0 THEN
        observer_ids := CASE WHEN observer_ids IS NOT NULL THEN ARRAY(SELECT unnest(observer_ids)) END;
        PERFORM require_entity(id, may_be_deleted => true)
        FROM unnest(ARRAY[referring_to, observer_id] || observer_ids) id WHERE id IS NOT NULL;
    END IF;
    RETURN ROW(containing, as_predicate(matching), referring_to, CASE WHEN observer_id IS NULL THEN observer_ids
                             WHEN observer_ids IS NULL OR observer_id = ANY (observer_ids) THEN ARRAY[observer_id]
                             ELSE '{}' END, NULL, NULL, NULL, NULL)::filters;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.require_selection(
    from_at timestamptz,
    to_at timestamptz,
    resource_name text,
    containing jsonb,
    matching jsonpath,
    referring_to uuid,
    observer_id uuid,
    observer_ids uuid[],
    as_of timestamptz DEFAULT NULL
) RETURNS selection
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    PERFORM check_range(from_at, to_at);
    RETURN ROW(from_at, to_at, require_type(resource_name), require_filters(containing, matching, referring_to, observer_id, observer_ids), as_of)::selection;
END
$body$;

-- Whether a version, which was current at as_of, passes a list's filters for archived and outdated entities.
CREATE OR REPLACE FUNCTION everwas_internal.is_listed(
    version_id uuid,
    schema_version_id uuid,
    wanted filters,
    as_of timestamptz
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (wanted.include_archived OR NOT is_archived(version_id))
       AND (NOT wanted.outdated OR EXISTS (
           SELECT FROM version_by_id(schema_version_id) s, version_as_of(s.entity_id, as_of) t
           WHERE t.ordinal > s.ordinal));
END
$body$;

-- ==== store/lookups/observations
-- Finding the observations that overlap a range, in order, without reading more than a page of them.

-- The observations whose range holds a moment, in no order; with `past`, the superseded versions too.
-- The index can start with the type only in a branch where it is certain that there is one.
CREATE FUNCTION everwas_internal.observations_at(
    schema_id uuid,
    past boolean,
    moment timestamptz
) RETURNS SETOF superseded_row
LANGUAGE sql STABLE AS $body$
SELECT entity_id, version_id, content_schema_id, fact_range, content_version_id, NULL::timestamptz
FROM everwas.current_observations o WHERE o.content_schema_id = schema_id AND o.fact_range @> moment
UNION ALL
SELECT entity_id, version_id, content_schema_id, fact_range, content_version_id, o.superseded_at
FROM everwas.superseded_observations o WHERE past AND o.content_schema_id = schema_id AND o.fact_range @> moment
UNION ALL
SELECT entity_id, version_id, content_schema_id, fact_range, content_version_id, NULL::timestamptz
FROM everwas.current_observations o WHERE schema_id IS NULL AND o.fact_range @> moment
UNION ALL
SELECT entity_id, version_id, content_schema_id, fact_range, content_version_id, o.superseded_at
FROM everwas.superseded_observations o WHERE past AND schema_id IS NULL AND o.fact_range @> moment
OFFSET 0
$body$;

-- The observations between two sort keys, in order or in reverse; with `past`, the superseded versions too.
-- Only the branches for these arguments run, and each reads its index no further than the caller does.
CREATE FUNCTION everwas_internal.observations_by_start(
    schema_id uuid,
    past boolean,
    low sort_key,
    high sort_key,
    descending boolean
) RETURNS SETOF superseded_row
LANGUAGE sql STABLE AS $body$
(SELECT entity_id, version_id, content_schema_id, fact_range, content_version_id, superseded_at FROM (
    (
        SELECT lower(o.fact_range) AS start_at, entity_id, version_id, content_schema_id, fact_range, content_version_id,
               NULL::timestamptz AS superseded_at
        FROM everwas.current_observations o
        WHERE NOT descending AND o.content_schema_id = schema_id
          AND lower(o.fact_range) IS NOT NULL
          AND (lower(o.fact_range), o.entity_id) > (low.start_at, low.entity_id)
          AND (lower(o.fact_range), o.entity_id) < (high.start_at, high.entity_id)
        ORDER BY lower(o.fact_range) ASC, o.entity_id ASC)
    UNION ALL (
        SELECT lower(o.fact_range) AS start_at, entity_id, version_id, content_schema_id, fact_range, content_version_id,
               NULL::timestamptz AS superseded_at
        FROM everwas.current_observations o
        WHERE NOT descending AND schema_id IS NULL AND upper(o.fact_range) IS NOT NULL
          AND lower(o.fact_range) IS NOT NULL
          AND (lower(o.fact_range), o.entity_id) > (low.start_at, low.entity_id)
          AND (lower(o.fact_range), o.entity_id) < (high.start_at, high.entity_id)
        ORDER BY lower(o.fact_range) ASC, o.entity_id ASC)
    UNION ALL (
        SELECT lower(o.fact_range) AS start_at, entity_id, version_id, content_schema_id, fact_range, content_version_id,
               o.superseded_at AS superseded_at
        FROM everwas.superseded_observations o
        WHERE NOT descending AND past AND o.content_schema_id = schema_id
          AND lower(o.fact_range) IS NOT NULL
          AND (lower(o.fact_range), o.entity_id) > (low.start_at, low.entity_id)
          AND (lower(o.fact_range), o.entity_id) < (high.start_at, high.entity_id)
        ORDER BY lower(o.fact_range) ASC, o.entity_id ASC)
    UNION ALL (
        SELECT lower(o.fact_range) AS start_at, entity_id, version_id, content_schema_id, fact_range, content_version_id,
               o.superseded_at AS superseded_at
        FROM everwas.superseded_observations o
        WHERE NOT descending AND past AND schema_id IS NULL AND upper(o.fact_range) IS NOT NULL
          AND lower(o.fact_range) IS NOT NULL
          AND (lower(o.fact_range), o.entity_id) > (low.start_at, low.entity_id)
          AND (lower(o.fact_range), o.entity_id) < (high.start_at, high.entity_id)
        ORDER BY lower(o.fact_range) ASC, o.entity_id ASC)
) o ORDER BY o.start_at ASC, o.entity_id ASC)
UNION ALL
(SELECT entity_id, version_id, content_schema_id, fact_range, content_version_id, superseded_at FROM (
    (
        SELECT lower(o.fact_range) AS start_at, entity_id, version_id, content_schema_id, fact_range, content_version_id,
               NULL::timestamptz AS superseded_at
        FROM everwas.current_observations o
        WHERE descending AND o.content_schema_id = schema_id
          AND lower(o.fact_range) IS NOT NULL
          AND (lower(o.fact_range), o.entity_id) > (low.start_at, low.entity_id)
          AND (lower(o.fact_range), o.entity_id) < (high.start_at, high.entity_id)
        ORDER BY lower(o.fact_range) DESC, o.entity_id DESC)
    UNION ALL (
        SELECT lower(o.fact_range) AS start_at, entity_id, version_id, content_schema_id, fact_range, content_version_id,
               NULL::timestamptz AS superseded_at
        FROM everwas.current_observations o
        WHERE descending AND schema_id IS NULL AND upper(o.fact_range) IS NOT NULL
          AND lower(o.fact_range) IS NOT NULL
          AND (lower(o.fact_range), o.entity_id) > (low.start_at, low.entity_id)
          AND (lower(o.fact_range), o.entity_id) < (high.start_at, high.entity_id)
        ORDER BY lower(o.fact_range) DESC, o.entity_id DESC)
    UNION ALL (
        SELECT lower(o.fact_range) AS start_at, entity_id, version_id, content_schema_id, fact_range, content_version_id,
               o.superseded_at AS superseded_at
        FROM everwas.superseded_observations o
        WHERE descending AND past AND o.content_schema_id = schema_id
          AND lower(o.fact_range) IS NOT NULL
          AND (lower(o.fact_range), o.entity_id) > (low.start_at, low.entity_id)
          AND (lower(o.fact_range), o.entity_id) < (high.start_at, high.entity_id)
        ORDER BY lower(o.fact_range) DESC, o.entity_id DESC)
    UNION ALL (
        SELECT lower(o.fact_range) AS start_at, entity_id, version_id, content_schema_id, fact_range, content_version_id,
               o.superseded_at AS superseded_at
        FROM everwas.superseded_observations o
        WHERE descending AND past AND schema_id IS NULL AND upper(o.fact_range) IS NOT NULL
          AND lower(o.fact_range) IS NOT NULL
          AND (lower(o.fact_range), o.entity_id) > (low.start_at, low.entity_id)
          AND (lower(o.fact_range), o.entity_id) < (high.start_at, high.entity_id)
        ORDER BY lower(o.fact_range) DESC, o.entity_id DESC)
) o ORDER BY o.start_at DESC, o.entity_id DESC)
OFFSET 0
$body$;

-- A page of the periods that are under way at from_at comes from sorting them all, or from walking the
-- starts between two keys. The first is slow if they are many, and the second if they are far apart. So this
-- tries both, with a budget that grows, until one of them would be done.
CREATE OR REPLACE FUNCTION everwas_internal.is_walk_quicker(
    wanted selection,
    low sort_key,
    high sort_key,
    descending boolean,
    most integer
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_past constant boolean := wanted.as_of IS NOT NULL;
    v_budget bigint := 4 * most;
BEGIN
    WHILE v_budget = (
        SELECT count(*) FROM (SELECT FROM observations_at(wanted.schema_id, v_past, wanted.from_at) LIMIT v_budget) o
    ) LOOP
        IF (SELECT count(*) < v_budget OR count(*) FILTER (WHERE o.fact_range @> wanted.from_at) >= most
            FROM (SELECT * FROM observations_by_start(wanted.schema_id, v_past, low, high, descending)
                  LIMIT v_budget) o) THEN
            RETURN true;
        END IF;
        v_budget := 4 * v_budget;
    END LOOP;
    RETURN false;
END
$body$;

-- The first `most` observations after a sort key, in order or in reverse. Sorting all that overlap the range
-- would cost more the wider it is. So those that start inside come from an index that has them in order,
-- and only those that are under way at from_at may need a sort.
CREATE OR REPLACE FUNCTION everwas_internal.find_observations(
    wanted selection,
    after sort_key,
    descending boolean,
    most integer
) RETURNS SETOF observation_row
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET enable_sort = off
SET enable_incremental_sort = off
AS $body$
#variable_conflict use_variable
DECLARE
    v_filters constant filters := wanted.filters;
    v_past constant boolean := wanted.as_of IS NOT NULL;
    v_from constant sort_key := ROW(wanted.from_at, '00000000-0000-0000-0000-000000000000'::uuid)::sort_key;
    v_is_inside boolean;
    v_low sort_key;
    v_high sort_key;
    v_count integer;
BEGIN
    FOREACH v_is_inside IN ARRAY ARRAY[descending, NOT descending] LOOP
        v_low := CASE WHEN v_is_inside THEN v_from ELSE ROW('-infinity', '00000000-0000-0000-0000-000000000000'::uuid)::sort_key END;
        v_high := CASE WHEN v_is_inside THEN ROW(wanted.to_at, '00000000-0000-0000-0000-000000000000'::uuid)::sort_key ELSE v_from END;
        IF after.start_at IS NOT NULL AND descending THEN
            v_high := least(v_high, after);
        ELSIF after.start_at IS NOT NULL THEN
            v_low := greatest(v_low, after);
        END IF;
        CONTINUE WHEN v_low >= v_high;

        IF v_is_inside OR is_walk_quicker(wanted, v_low, v_high, descending, most) THEN
            RETURN QUERY
            SELECT entity_id, version_id, content_schema_id, fact_range, content_version_id FROM (
                SELECT * FROM observations_by_start(wanted.schema_id, v_past, v_low, v_high, descending) o
                WHERE v_is_inside OR o.fact_range @> wanted.from_at OFFSET 0
            ) o
            WHERE (wanted.as_of IS NULL OR ((o.superseded_at IS NULL OR o.superseded_at > wanted.as_of)
                                            AND wanted.as_of >= (SELECT v.recorded_at FROM version_by_id(o.version_id) v)))
              AND (v_filters.observer_ids IS NULL OR (
                  SELECT r.target_entity_id FROM reference_at(o.version_id, '/content/observerVersionId') r
              ) = ANY (v_filters.observer_ids))
              AND (NOT num_nonnulls(v_filters.containing, v_filters.matching, v_filters.referring_to) > 0 OR (
                  SELECT (v_filters.containing IS NULL OR observed.content @> v_filters.containing)
                      AND (v_filters.matching IS NULL OR observed.content @@ v_filters.matching)
                      AND (v_filters.referring_to IS NULL OR (SELECT true FROM references_of(observed.version_id) r
                                                                  WHERE r.target_entity_id = v_filters.referring_to LIMIT 1))
                  FROM version_by_id(o.content_version_id) observed))
            LIMIT most;
        ELSE
            RETURN QUERY
            SELECT entity_id, version_id, content_schema_id, fact_range, content_version_id FROM (
                SELECT o.* FROM observations_at(wanted.schema_id, v_past, wanted.from_at) o,
                                LATERAL (SELECT ROW(lower(o.fact_range), o.entity_id)::sort_key) k (key)
                WHERE k.key > v_low AND k.key < v_high
                ORDER BY CASE WHEN descending THEN k.key END DESC, k.key OFFSET 0
            ) o
            WHERE (wanted.as_of IS NULL OR ((o.superseded_at IS NULL OR o.superseded_at > wanted.as_of)
                                            AND wanted.as_of >= (SELECT v.recorded_at FROM version_by_id(o.version_id) v)))
              AND (v_filters.observer_ids IS NULL OR (
                  SELECT r.target_entity_id FROM reference_at(o.version_id, '/content/observerVersionId') r
              ) = ANY (v_filters.observer_ids))
              AND (NOT num_nonnulls(v_filters.containing, v_filters.matching, v_filters.referring_to) > 0 OR (
                  SELECT (v_filters.containing IS NULL OR observed.content @> v_filters.containing)
                      AND (v_filters.matching IS NULL OR observed.content @@ v_filters.matching)
                      AND (v_filters.referring_to IS NULL OR (SELECT true FROM references_of(observed.version_id) r
                                                                  WHERE r.target_entity_id = v_filters.referring_to LIMIT 1))
                  FROM version_by_id(o.content_version_id) observed))
            LIMIT most;
        END IF;
        GET DIAGNOSTICS v_count = ROW_COUNT;
        most := most - v_count;
        EXIT WHEN most = 0;
    END LOOP;
END
$body$;

-- ==== store/lookups/rows
-- Rows by their keys. The planner writes each into the query that calls it, and has only one way to run it.

-- OFFSET 0 leaves the planner one choice: a probe of the index for each outer row.
CREATE FUNCTION everwas_internal.version_by_id(
    id uuid
) RETURNS SETOF everwas.versions
LANGUAGE sql STABLE AS $body$
SELECT * FROM everwas.versions v WHERE v.version_id = id OFFSET 0
$body$;

CREATE FUNCTION everwas_internal.entity_by_id(
    id uuid
) RETURNS SETOF everwas.entities
LANGUAGE sql STABLE AS $body$
SELECT * FROM everwas.entities e WHERE e.entity_id = id OFFSET 0
$body$;

CREATE FUNCTION everwas_internal.tombstone_by_id(
    id uuid
) RETURNS SETOF everwas.version_tombstones
LANGUAGE sql STABLE AS $body$
SELECT * FROM everwas.version_tombstones t WHERE t.version_id = id OFFSET 0
$body$;

CREATE FUNCTION everwas_internal.references_of(
    id uuid
) RETURNS SETOF everwas.version_references
LANGUAGE sql STABLE AS $body$
SELECT * FROM everwas.version_references r WHERE r.version_id = id OFFSET 0
$body$;

CREATE FUNCTION everwas_internal.reference_at(
    id uuid,
    place text
) RETURNS SETOF everwas.version_references
LANGUAGE sql STABLE AS $body$
SELECT * FROM everwas.version_references r WHERE r.version_id = id AND r.path = place OFFSET 0
$body$;

CREATE FUNCTION everwas_internal.index_by_id(
    id bigint
) RETURNS SETOF everwas.type_indexes
LANGUAGE sql STABLE AS $body$
SELECT * FROM everwas.type_indexes x WHERE x.index_id = id OFFSET 0
$body$;

-- The current version that has a unique key.
CREATE FUNCTION everwas_internal.key_holder(
    of_index_id bigint,
    unique_key jsonb
) RETURNS SETOF everwas.index_keys
LANGUAGE sql STABLE AS $body$
SELECT * FROM everwas.index_keys k
WHERE k.index_id = of_index_id AND k.key = unique_key AND k.tie_break = '00000000-0000-0000-0000-000000000000'::uuid OFFSET 0
$body$;

-- A type's entities after an id, in order. A row comparison, where an equality would do, keeps the planner off the
-- primary key.
CREATE FUNCTION everwas_internal.entities_of_type(
    type_id uuid,
    after_id uuid
) RETURNS SETOF everwas.entities
LANGUAGE sql STABLE AS $body$
SELECT * FROM everwas.entities e
WHERE (e.schema_id, e.entity_id) > (type_id, after_id) AND e.schema_id <= type_id
ORDER BY e.schema_id, e.entity_id OFFSET 0
$body$;

-- Those of them that are not archived.
CREATE FUNCTION everwas_internal.live_entities_of_type(
    type_id uuid,
    after_id uuid
) RETURNS SETOF everwas.entities
LANGUAGE sql STABLE AS $body$
SELECT * FROM everwas.entities e
WHERE ((CASE WHEN e.current_ordinal > 0 THEN e.schema_id END), e.entity_id) > (type_id, after_id) AND (CASE WHEN e.current_ordinal > 0 THEN e.schema_id END) <= type_id
ORDER BY (CASE WHEN e.current_ordinal > 0 THEN e.schema_id END), e.entity_id OFFSET 0
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.is_archived(
    version_id uuid
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN EXISTS (SELECT FROM everwas.archived_versions a WHERE a.version_id = version_id);
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.is_closed(
    schema_version_id uuid
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN EXISTS (SELECT FROM everwas.closed_versions c WHERE c.version_id = schema_version_id);
END
$body$;

-- The Schema version under which old content is saved again: its own, or the current one if that is closed.
CREATE OR REPLACE FUNCTION everwas_internal.open_schema_version(
    schema_version_id uuid
) RETURNS uuid
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF is_closed(schema_version_id) THEN
        RETURN (SELECT t.current_version_id FROM version_by_id(schema_version_id) s, entity_by_id(s.entity_id) t);
    END IF;
    RETURN schema_version_id;
END
$body$;

-- The calls whose context contains this one.
CREATE OR REPLACE FUNCTION everwas_internal.calls_with_context(
    contained jsonb
) RETURNS SETOF everwas.calls
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET enable_bitmapscan = on
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN QUERY SELECT * FROM everwas.calls c WHERE c.context @> contained;
END
$body$;

-- The version of an entity that was current at `as_of`, or is now. The first branch that finds one decides.
CREATE FUNCTION everwas_internal.version_as_of(
    id uuid,
    as_of timestamptz
) RETURNS SETOF everwas.versions
LANGUAGE sql STABLE AS $body$
(SELECT * FROM everwas.versions v WHERE as_of IS NULL AND v.entity_id = id ORDER BY v.ordinal DESC LIMIT 1)
UNION ALL
(SELECT * FROM everwas.versions v
 WHERE as_of IS NOT NULL AND v.entity_id = id AND v.ordinal > 1 AND v.recorded_at <= as_of
 ORDER BY v.recorded_at DESC, v.ordinal DESC LIMIT 1)
UNION ALL
SELECT * FROM everwas.versions v
WHERE as_of IS NOT NULL AND v.entity_id = id AND v.ordinal = 1 AND v.recorded_at <= as_of
LIMIT 1
$body$;

-- The current versions of other entities that keep this one from being deleted.
CREATE FUNCTION everwas_internal.restraining_versions(
    id uuid
) RETURNS SETOF uuid
LANGUAGE sql STABLE AS $body$
SELECT r.version_id
FROM everwas.versions v,
     LATERAL (SELECT r.version_id FROM everwas.restraints r WHERE r.target_version_id = v.version_id OFFSET 0) r
WHERE v.entity_id = id OFFSET 0
$body$;

-- ==== store/rules/row_types
-- The values that pass between the rules. A version that is being judged is called an item.

-- A version on its way through the rules, in its stored form. Arrays of these are indexed by item_no, from 1.
-- One that is not well formed has only its number and, if that could be read, its version id.
-- Keys and restraints are judged as they stand after the item numbered judged_after, which by default is this one.
CREATE TYPE item AS (
    item_no integer, is_well_formed boolean, entity_id uuid, version_id uuid, previous_version_id uuid, category text,
    schema_version_id uuid, content jsonb, start_at timestamptz, end_at timestamptz, archives boolean,
    judged_after integer
);

-- Where an item goes. prior_no is the item before it in its entity's chain, if that is in the batch.
CREATE TYPE placement AS (
    item_no integer, is_retry boolean, is_new boolean, first_recorded_at timestamptz,
    ordinal integer, prior_no integer, entity_exists boolean
);

-- A rule that an item breaks. kind is the problem's name in problems.toml, and subject fills its sentence.
CREATE TYPE item_fault AS (item_no integer, kind text, path text, subject text);

-- constraints holds the keys `to` and `onDelete` of the reference's definition, if it has any.
CREATE TYPE item_reference AS (item_no integer, path text, target_id uuid, constraints jsonb);

-- A reference whose target is known.
CREATE TYPE resolved_reference AS (
    item_no integer, path text, target_version_id uuid, target_entity_id uuid, target_schema_version_id uuid,
    restricts boolean
);

-- An item's values for the first `width` paths of an index. is_unique: no other entity may have them.
CREATE TYPE item_key AS (item_no integer, index_id bigint, width integer, key jsonb, is_unique boolean);

-- What examining the content of some items gives.
CREATE TYPE findings AS (faults item_fault[], refs item_reference[]);

-- excuses are the faults that leave an item out instead of refusing it.
CREATE TYPE judgement AS (
    items item[], placements placement[], refs resolved_reference[], keys item_key[], faults item_fault[],
    excuses item_fault[]
);

-- ==== store/rules/archived
-- The rule that no current version restrains an archived entity, and the rule for closed Schema versions.

-- The restraints on an entity that is archived when their item's turn comes: by its last item until then, or else in
-- the store.
CREATE OR REPLACE FUNCTION everwas_internal.check_restrained_targets(
    items item[],
    placements placement[],
    refs resolved_reference[]
) RETURNS item_fault[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN ARRAY(
        SELECT ROW(t.item_no, 'archived_target', t.path, t.entity_id::text)::item_fault
        FROM (SELECT u.*, max(u.item_no) FILTER (WHERE u.path IS NULL)
                          OVER (PARTITION BY u.entity_id ORDER BY u.turn) AS last_no
              FROM (SELECT (items[p.item_no]).entity_id, p.item_no, p.item_no, NULL
                    FROM unnest(placements) p WHERE p.is_new
                    UNION ALL
                    SELECT r.target_entity_id, r.item_no, turn_of(r.item_no, items), r.path
                    FROM unnest(refs) r WHERE r.restricts) u (entity_id, item_no, turn, path)) t
        WHERE t.path IS NOT NULL AND CASE
            WHEN t.entity_id = (items[t.item_no]).entity_id THEN false
            WHEN t.last_no IS NOT NULL THEN (items[t.last_no]).archives
            ELSE (SELECT e.current_ordinal < 0 FROM entity_by_id(t.entity_id) e) END);
END
$body$;

-- The items that archive an entity which a stored version still restrains when their turn comes. Whoever archives
-- beside other items has them all judged after the last, so the function above finds those items' own restraints.
CREATE OR REPLACE FUNCTION everwas_internal.check_archiving(
    items item[]
) RETURNS item_fault[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_successors constant jsonb := (SELECT jsonb_object_agg(i.previous_version_id, i.item_no) FROM unnest(items) i
                                    WHERE i.previous_version_id IS NOT NULL);
BEGIN
    RETURN ARRAY(
        SELECT ROW(i.item_no, 'archived_but_restricted', NULL, r.id::text)::item_fault
        FROM unnest(items) i, LATERAL (
            SELECT * FROM restraining_versions(i.entity_id) r (id)
            WHERE ((v_successors -> r.id::text)::integer <= turn_of(i.item_no, items)) IS NOT TRUE LIMIT 1) r
        WHERE i.archives);
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.check_open(
    items item[],
    placements placement[]
) RETURNS item_fault[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN ARRAY(
        SELECT ROW(unnest(g.item_nos), 'closed_schema', '/schemaVersionId', NULL::text)::item_fault
        FROM (SELECT i.schema_version_id, array_agg(i.item_no) AS item_nos FROM unnest(items) i
              WHERE i.archives IS NOT TRUE AND NOT (placements[i.item_no]).is_retry GROUP BY 1 OFFSET 0) g
        WHERE is_closed(g.schema_version_id));
END
$body$;

-- ==== store/rules/business
-- The rules for business content: it must fit the Schema version that it names.

-- The same for a list of objects or arrays inside content. A path starts at its container.
CREATE TYPE container_fault AS (container_no integer, kind text, path text, subject text);

CREATE TYPE container_reference AS (container_no integer, path text, target_id uuid, constraints jsonb);

CREATE TYPE container_findings AS (faults container_fault[], refs container_reference[]);

-- Examines the items that name one Schema version.
CREATE OR REPLACE FUNCTION everwas_internal.examine_business(
    items item[],
    item_nos integer[],
    schema_version_id uuid,
    positions jsonb,
    without_retired boolean
) RETURNS findings
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_schema item;
    -- The items after this one can see the Schema version.
    v_schema_no integer := 0;
    v_contents jsonb[];
    v_found container_findings;
    v_fault container_fault;
    v_ref container_reference;
    v_faults item_fault[];
    v_refs item_reference[];
BEGIN
    SELECT v.entity_id, v.category, v.content INTO v_schema.entity_id, v_schema.category, v_schema.content
    FROM version_by_id(schema_version_id) v;
    IF NOT FOUND THEN
        v_schema_no := (positions -> schema_version_id::text)::integer;
        v_schema := items[v_schema_no];
    END IF;
    IF v_schema.category IS DISTINCT FROM 'entity_schema' THEN
        v_schema_no := cardinality(items) + 1;
    ELSIF without_retired THEN
        v_schema.content := without_retired_fields(v_schema.content, 'entity_schema', v_schema.entity_id);
    END IF;

    SELECT array_agg(ROW(n, 'unknown_schema', '/schemaVersionId', NULL::text)::item_fault) FILTER (WHERE n < v_schema_no),
           array_agg(n) FILTER (WHERE n > v_schema_no),
           array_agg((items[n]).content) FILTER (WHERE n > v_schema_no)
    INTO v_faults, item_nos, v_contents
    FROM unnest(item_nos) n;

    v_found := examine_members(v_schema.content || '{"type": "object"}', item_nos, v_contents);
    FOREACH v_fault IN ARRAY v_found.faults LOOP
        v_faults := array_append(v_faults,
            ROW(item_nos[v_fault.container_no], v_fault.kind, '/content' || v_fault.path, v_fault.subject)::item_fault);
    END LOOP;
    FOREACH v_ref IN ARRAY v_found.refs LOOP
        v_refs := array_append(v_refs,
            ROW(item_nos[v_ref.container_no], '/content' || v_ref.path, v_ref.target_id, v_ref.constraints)::item_reference);
    END LOOP;
    RETURN ROW(v_faults, v_refs)::findings;
END
$body$;

-- Examines, in one query, the members of all the objects (or arrays) that share a definition, and
-- calls itself for each nested definition. So the recursion follows the type, and not the data.
-- The definition may be a faulty one from an earlier item, so nothing here trusts it.
--
-- item_nos has the item of each container. Paths grow on the way back, and each item keeps one
-- fault, so that a long name above many small values is not multiplied.
CREATE OR REPLACE FUNCTION everwas_internal.examine_members(
    definition jsonb,
    item_nos integer[],
    containers jsonb[]
) RETURNS container_findings
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_is_object constant boolean := definition ->> 'type' = 'object';
    v_fields constant jsonb := definition -> 'fields';
    v_items constant jsonb := definition -> 'items';
    v_constraint_keys constant text[] := ARRAY['enum', 'minLength', 'maxLength', 'pattern', 'format', 'minimum', 'maximum', 'exclusiveMinimum', 'exclusiveMaximum', 'multipleOf', 'minItems', 'maxItems', 'uniqueItems', 'to', 'onDelete'];
    v_required text[];
    -- For each field that has any, or for an array's elements.
    v_constraints jsonb;
    v_faults container_fault[] := '{}';
    v_refs container_reference[] := '{}';
    v_has_fault boolean[];
    v_group record;
    v_found container_findings;
    v_fault container_fault;
    v_ref container_reference;
    v_parent_nos integer[];
    v_names text[];
BEGIN
    SELECT array_agg(f.key) FILTER (WHERE f.value -> 'required' = 'true'),
           jsonb_object_agg(f.key, constraints_of(f.value))
               FILTER (WHERE jsonb_typeof(f.value) = 'object' AND f.value ?| v_constraint_keys)
    INTO v_required, v_constraints
    FROM jsonb_each(CASE jsonb_typeof(v_fields) WHEN 'object' THEN v_fields END) f;
    IF NOT v_is_object AND jsonb_typeof(v_items) = 'object' AND v_items ?| v_constraint_keys THEN
        v_constraints := constraints_of(v_items);
    END IF;

    FOR v_group IN
        WITH parents AS NOT MATERIALIZED (
            SELECT generate_subscripts(containers, 1) AS parent_no, unnest(item_nos) AS item_no,
                   unnest(containers) AS value
        ), members AS (
            SELECT o.parent_no, o.item_no, (o.member).key AS name, (o.member).value,
                   v_fields #>> ARRAY[(o.member).key, 'type'] AS type,
                   v_fields #> ARRAY[(o.member).key, 'nullable'] AS nullable,
                   v_constraints -> (o.member).key AS constraints
            FROM (SELECT p.parent_no, p.item_no, jsonb_each(p.value) AS member FROM parents p WHERE v_is_object) o
            UNION ALL
            SELECT p.parent_no, p.item_no, generate_series(0, jsonb_array_length(p.value) - 1)::text,
                   jsonb_array_elements(p.value), v_items ->> 'type', v_items -> 'nullable', v_constraints
            FROM parents p WHERE NOT v_is_object
            OFFSET 0
        ), typed AS (
            SELECT m.parent_no, m.item_no, m.name, m.value, m.type, m.constraints, CASE
                WHEN m.type IS NULL THEN 'undeclared_field'
                WHEN m.value = 'null' THEN CASE WHEN m.nullable <> 'true' THEN 'null_field' END
                WHEN m.type = jsonb_typeof(m.value) THEN CASE WHEN m.type IN ('object', 'array') THEN 'nested' END
                WHEN m.type = 'json' THEN NULL
                WHEN m.type = 'integer' AND is_of_type(m.value, 'integer') THEN NULL
                WHEN m.type <> 'reference' THEN 'wrong_type'
                WHEN NOT is_id(m.value #>> '{}') THEN 'bad_reference'
                WHEN NOT is_v7((m.value #>> '{}')::uuid) THEN 'bad_reference'
                ELSE 'reference'
            END AS outcome
            FROM members m
            UNION ALL
            -- A member takes 8 bytes or more, so a small object is cheap however many fields are required.
            SELECT p.parent_no, p.item_no, NULL, NULL, NULL, NULL, 'omitted_field'
            FROM parents p
            WHERE cardinality(v_required) > 0
              AND CASE WHEN pg_column_size(p.value) < 8 * cardinality(v_required) THEN true
                       ELSE NOT p.value ?& v_required END
            OFFSET 0
        ), judged AS (
            SELECT t.*,
                   CASE WHEN t.constraints IS NOT NULL AND t.value <> 'null'
                       AND coalesce(t.outcome, 'nested') = 'nested'
                        THEN broken_constraint(t.constraints, t.value) END AS broken
            FROM typed t OFFSET 0
        )
        -- One group for each nested definition, and one for all that was found at this level.
        SELECT j.broken IS NULL AND j.outcome = 'nested' AS is_nested,
               CASE WHEN j.broken IS NULL AND j.outcome = 'nested' AND v_is_object THEN j.name END AS field,
               array_agg(j.parent_no) AS parent_nos, array_agg(j.name) AS names, array_agg(j.item_no) AS item_nos,
               array_agg(j.value) FILTER (WHERE j.outcome = 'nested') AS containers,
               array_agg(ROW(j.parent_no, coalesce('breaks_' || j.broken, j.outcome), child_path('', j.name), left(coalesce(j.constraints ->> j.broken, j.type), 200))::container_fault)
                   FILTER (WHERE j.broken IS NOT NULL OR j.outcome NOT IN ('nested', 'reference')) AS faults,
               array_agg(ROW(j.parent_no, child_path('', j.name), (j.value #>> '{}')::uuid, j.constraints)::container_reference) FILTER (WHERE j.outcome = 'reference') AS refs
        FROM judged j WHERE j.outcome IS NOT NULL OR j.broken IS NOT NULL GROUP BY 1, 2
    LOOP
        IF v_group.is_nested THEN
            v_parent_nos := v_group.parent_nos;
            v_names := v_group.names;
            v_found := examine_members(CASE WHEN v_is_object THEN v_fields -> v_group.field ELSE v_items END,
                                       v_group.item_nos, v_group.containers);
        ELSE
            v_found := ROW(coalesce(v_group.faults, '{}'), coalesce(v_group.refs, '{}'))::container_findings;
        END IF;

        FOREACH v_fault IN ARRAY v_found.faults LOOP
            IF v_group.is_nested THEN
                v_fault.path := child_path('', v_names[v_fault.container_no]) || v_fault.path;
                v_fault.container_no := v_parent_nos[v_fault.container_no];
            END IF;
            CONTINUE WHEN v_has_fault[item_nos[v_fault.container_no]];
            v_has_fault[item_nos[v_fault.container_no]] := true;
            -- An omitted field is named only now, for one container of each item.
            IF v_fault.path IS NULL THEN
                v_fault.path := (SELECT child_path('', r.name) FROM (SELECT unnest(v_required) AS name) r
                                 WHERE NOT containers[v_fault.container_no] ? r.name LIMIT 1);
            END IF;
            v_faults := array_append(v_faults, v_fault);
        END LOOP;

        FOREACH v_ref IN ARRAY v_found.refs LOOP
            IF v_group.is_nested THEN
                v_ref.path := child_path('', v_names[v_ref.container_no]) || v_ref.path;
                v_ref.container_no := v_parent_nos[v_ref.container_no];
            END IF;
            IF octet_length('/content' || v_ref.path) <= 2000 THEN
                v_refs := array_append(v_refs, v_ref);
            ELSIF v_has_fault[item_nos[v_ref.container_no]] IS NULL THEN
                v_has_fault[item_nos[v_ref.container_no]] := true;
                v_faults := array_append(v_faults,
                    ROW(v_ref.container_no, 'path_too_long', v_ref.path, NULL)::container_fault);
            END IF;
        END LOOP;
    END LOOP;
    RETURN ROW(v_faults, v_refs)::container_findings;
END
$body$;

-- ==== store/rules/chains
-- The rules for an entity's chain: where a version goes, whether it is a retry, and what it must keep.

-- Finds each item's place in its entity's chain, or that it is a retry. Its faults are those of ids
-- that are deleted or taken, and of a previous version that is not the current one.
CREATE OR REPLACE FUNCTION everwas_internal.place_items(
    items item[],
    positions jsonb,
    is_left_out boolean[],
    OUT placements placement[],
    OUT faults item_fault[]
) RETURNS record
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    WITH repeated AS (
        SELECT i.*, CASE WHEN (positions -> i.version_id::text)::integer < i.item_no
                         THEN items[(positions -> i.version_id::text)::integer] END AS twin
        FROM unnest(items) i OFFSET 0
    ), looked_up AS (
        SELECT i.item_no, i.entity_id, i.previous_version_id, s.recorded_at AS first_recorded_at,
               e.current_version_id, abs(e.current_ordinal) AS current_ordinal,
               s.version_id IS NOT NULL OR (i.twin).item_no IS NOT NULL AS is_known,
               is_left_out[i.item_no] IS TRUE AS is_left_out,
               CASE
                   WHEN e.deleted_at IS NOT NULL THEN 'entity_deleted'
                   WHEN s.version_id IS NULL AND (SELECT true FROM tombstone_by_id(i.version_id)) THEN
                       'version_deleted'
                   WHEN s.version_id IS NOT NULL THEN CASE
                       WHEN (i.entity_id, i.previous_version_id, i.category, i.schema_version_id) IS DISTINCT FROM
                            (s.entity_id, s.previous_version_id, s.category,
                             s.schema_version_id)
                         OR (i.content <> s.content
                             AND NOT is_same_content(items[i.item_no], s.content))
                       THEN 'version_differs' END
                   WHEN (i.twin).item_no IS NOT NULL THEN CASE
                       WHEN (i.entity_id, i.previous_version_id, i.category, i.schema_version_id) IS DISTINCT FROM
                            ((i.twin).entity_id, (i.twin).previous_version_id, (i.twin).category,
                             (i.twin).schema_version_id)
                         OR (i.content <> (i.twin).content
                             AND NOT is_same_content(items[i.item_no], (i.twin).content))
                       THEN 'version_differs' END
               END AS fault
        FROM repeated i
        LEFT JOIN version_by_id(i.version_id) s ON true
        LEFT JOIN entity_by_id(i.entity_id) e ON true
        OFFSET 0
    ), chained AS (
        SELECT l.*, max(l.item_no) FILTER (WHERE NOT (l.is_known OR l.is_left_out)) OVER earlier AS prior_no,
                    count(*) FILTER (WHERE NOT (l.is_known OR l.is_left_out)) OVER earlier AS prior_count
        FROM looked_up l
        WINDOW earlier AS (PARTITION BY l.entity_id ORDER BY l.item_no ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    ), headed AS (
        SELECT c.*, coalesce((items[c.prior_no]).version_id, c.current_version_id) AS head FROM chained c
        ORDER BY c.item_no
    )
    SELECT array_agg(ROW(h.item_no, h.is_known AND h.fault IS NULL, NOT (h.is_known OR h.is_left_out), h.first_recorded_at, coalesce(h.current_ordinal, 0) + h.prior_count + 1, h.prior_no, h.current_version_id IS NOT NULL)::placement),
           array_agg(CASE
               WHEN h.fault IS NOT NULL THEN ROW(h.item_no, h.fault, NULL, NULL)::item_fault
               WHEN h.previous_version_id IS NULL
                   OR entity_of(h.previous_version_id, h.item_no, items, positions) = h.entity_id THEN
                   ROW(h.item_no, 'stale_previous', '/previousVersionId', h.head::text)::item_fault
               ELSE ROW(h.item_no, 'wrong_previous', '/previousVersionId', NULL::text)::item_fault
           END) FILTER (WHERE h.fault IS NOT NULL OR (NOT h.is_known AND h.previous_version_id IS DISTINCT FROM h.head))
    INTO placements, faults
    FROM headed h;
END
$body$;

-- Whether content that is not equal to an item's is still the same value: an input set in another
-- order, or content that differs only in retired fields.
CREATE OR REPLACE FUNCTION everwas_internal.is_same_content(
    arrived item,
    other jsonb
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_schema_id constant uuid := coalesce((SELECT s.entity_id FROM version_by_id(arrived.schema_version_id) s),
                                          arrived.entity_id);
BEGIN
    IF arrived.category = 'input_set' THEN
        RETURN ARRAY(SELECT m FROM jsonb_array_elements_text(arrived.content -> 'members') m ORDER BY m COLLATE "C")
             = ARRAY(SELECT m FROM jsonb_array_elements_text(other -> 'members') m ORDER BY m COLLATE "C");
    END IF;
    RETURN without_retired_fields(arrived.content, arrived.category, v_schema_id)
         = without_retired_fields(other, arrived.category, v_schema_id);
END
$body$;

-- What a version must keep from its previous one: its category, its type, its resource name and its observer.
CREATE OR REPLACE FUNCTION everwas_internal.check_succession(
    items item[],
    positions jsonb,
    placements placement[]
) RETURNS item_fault[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN ARRAY(SELECT j.fault FROM (
        SELECT CASE
            WHEN i.category <> p.category THEN ROW(i.item_no, 'kind_changed', '/category', NULL::text)::item_fault
            WHEN i.category = 'business' AND i.schema_version_id <> p.schema_version_id
                 AND entity_of(i.schema_version_id, i.item_no, items, positions)
                  <> entity_of(p.schema_version_id, i.item_no, items, positions) THEN
                ROW(i.item_no, 'kind_changed', '/schemaVersionId', NULL::text)::item_fault
            WHEN i.category = 'entity_schema' AND i.content -> 'resourceName' <> p.content -> 'resourceName' THEN
                ROW(i.item_no, 'resource_name_changed', '/content/resourceName', NULL::text)::item_fault
            WHEN i.category = 'observation' AND i.content -> 'observerVersionId' <> p.content -> 'observerVersionId'
                 AND is_id(p.content ->> 'observerVersionId')
                 AND entity_of((i.content ->> 'observerVersionId')::uuid, i.item_no, items, positions)
                  <> entity_of((p.content ->> 'observerVersionId')::uuid, i.item_no, items, positions) THEN
                ROW(i.item_no, 'observer_changed', '/content/observerVersionId', NULL::text)::item_fault
        END AS fault
        FROM unnest(items) i, known_version(i.previous_version_id, i.item_no, items, positions) p
        WHERE i.previous_version_id IS NOT NULL AND (placements[i.item_no]).is_retry IS NOT TRUE
        OFFSET 0
    ) j WHERE (j.fault).kind IS NOT NULL);
END
$body$;

-- ==== store/rules/constraints
-- The constraints on a field's values, such as maxLength. constraints.toml states each one.

-- The first constraint in a definition that its type cannot have, or whose value is of no use, and what it must be.
CREATE OR REPLACE FUNCTION everwas_internal.unusable_constraint(
    definition jsonb,
    OUT key text,
    OUT needs text
) RETURNS record
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    type constant text := definition ->> 'type';
    given jsonb;
BEGIN
    key := 'enum';
    given := definition -> key;
    IF given IS NOT NULL THEN
        IF (type = ANY (ARRAY['string', 'integer', 'number', 'boolean']) AND is_list_of(given, type)) IS NOT TRUE THEN
            needs := 'a non-empty array of values of the field''s type, on a field of the type string or integer or number or boolean';
            RETURN;
        END IF;
    END IF;
    key := 'minLength';
    given := definition -> key;
    IF given IS NOT NULL THEN
        IF (type = ANY (ARRAY['string']) AND is_count(given)) IS NOT TRUE THEN
            needs := 'a count of code points, on a field of the type string';
            RETURN;
        END IF;
    END IF;
    key := 'maxLength';
    given := definition -> key;
    IF given IS NOT NULL THEN
        IF (type = ANY (ARRAY['string']) AND is_count(given)) IS NOT TRUE THEN
            needs := 'a count of code points, on a field of the type string';
            RETURN;
        END IF;
    END IF;
    key := 'pattern';
    given := definition -> key;
    IF given IS NOT NULL THEN
        IF (type = ANY (ARRAY['string']) AND jsonb_typeof(given) = 'string' AND as_regex(given #>> '{}') IS NOT NULL) IS NOT TRUE THEN
            needs := 'a regular expression of at most 1000 characters, with no back-reference, look-around, flag or repetition count above 255, on a field of the type string';
            RETURN;
        END IF;
    END IF;
    key := 'format';
    given := definition -> key;
    IF given IS NOT NULL THEN
        IF (type = ANY (ARRAY['string']) AND given IN ('"date"', '"date-time"', '"uuid"')) IS NOT TRUE THEN
            needs := 'date, date-time or uuid, on a field of the type string';
            RETURN;
        END IF;
    END IF;
    key := 'minimum';
    given := definition -> key;
    IF given IS NOT NULL THEN
        IF (type = ANY (ARRAY['integer', 'number']) AND jsonb_typeof(given) = 'number') IS NOT TRUE THEN
            needs := 'a number, on a field of the type integer or number';
            RETURN;
        END IF;
    END IF;
    key := 'maximum';
    given := definition -> key;
    IF given IS NOT NULL THEN
        IF (type = ANY (ARRAY['integer', 'number']) AND jsonb_typeof(given) = 'number') IS NOT TRUE THEN
            needs := 'a number, on a field of the type integer or number';
            RETURN;
        END IF;
    END IF;
    key := 'exclusiveMinimum';
    given := definition -> key;
    IF given IS NOT NULL THEN
        IF (type = ANY (ARRAY['integer', 'number']) AND jsonb_typeof(given) = 'number') IS NOT TRUE THEN
            needs := 'a number, on a field of the type integer or number';
            RETURN;
        END IF;
    END IF;
    key := 'exclusiveMaximum';
    given := definition -> key;
    IF given IS NOT NULL THEN
        IF (type = ANY (ARRAY['integer', 'number']) AND jsonb_typeof(given) = 'number') IS NOT TRUE THEN
            needs := 'a number, on a field of the type integer or number';
            RETURN;
        END IF;
    END IF;
    key := 'multipleOf';
    given := definition -> key;
    IF given IS NOT NULL THEN
        IF (type = ANY (ARRAY['integer', 'number']) AND jsonb_typeof(given) = 'number' AND given > '0') IS NOT TRUE THEN
            needs := 'a number above 0, on a field of the type integer or number';
            RETURN;
        END IF;
    END IF;
    key := 'minItems';
    given := definition -> key;
    IF given IS NOT NULL THEN
        IF (type = ANY (ARRAY['array']) AND is_count(given)) IS NOT TRUE THEN
            needs := 'a count, on a field of the type array';
            RETURN;
        END IF;
    END IF;
    key := 'maxItems';
    given := definition -> key;
    IF given IS NOT NULL THEN
        IF (type = ANY (ARRAY['array']) AND is_count(given)) IS NOT TRUE THEN
            needs := 'a count, on a field of the type array';
            RETURN;
        END IF;
    END IF;
    key := 'uniqueItems';
    given := definition -> key;
    IF given IS NOT NULL THEN
        IF (type = ANY (ARRAY['array']) AND jsonb_typeof(given) = 'boolean') IS NOT TRUE THEN
            needs := 'true or false, on a field of the type array';
            RETURN;
        END IF;
    END IF;
    key := 'to';
    given := definition -> key;
    IF given IS NOT NULL THEN
        IF (type = ANY (ARRAY['reference']) AND jsonb_typeof(given) = 'string' AND is_resource_name(given #>> '{}')) IS NOT TRUE THEN
            needs := 'the resource name of the target''s type, which need not exist yet, on a field of the type reference';
            RETURN;
        END IF;
    END IF;
    key := 'onDelete';
    given := definition -> key;
    IF given IS NOT NULL THEN
        IF (type = ANY (ARRAY['reference']) AND given IN ('"keep"', '"restrict"')) IS NOT TRUE THEN
            needs := 'keep or restrict, on a field of the type reference';
            RETURN;
        END IF;
    END IF;
    key := NULL;
END
$body$;

-- The constraints of a definition, ready for broken_constraint; NULL if they are unusable.
CREATE OR REPLACE FUNCTION everwas_internal.constraints_of(
    definition jsonb
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF (unusable_constraint(definition)).key IS NOT NULL THEN
        RETURN NULL;
    END IF;
    RETURN (definition - ARRAY['type', 'nullable', 'required', 'fields', 'items', 'description'])
        || jsonb_strip_nulls(jsonb_build_object('regex', as_regex(definition ->> 'pattern')));
END
$body$;

-- The key of the first constraint that a value of the right type breaks. Each group is entered only by its own types.
CREATE OR REPLACE FUNCTION everwas_internal.broken_constraint(
    definition jsonb,
    value jsonb
) RETURNS text
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    given jsonb;
BEGIN
    IF definition ?| ARRAY['minItems', 'maxItems', 'uniqueItems'] THEN
        IF definition ? 'minItems' THEN
            given := definition -> 'minItems';
            IF NOT (jsonb_array_length(value) >= given::numeric) THEN
                RETURN 'minItems';
            END IF;
        END IF;
        IF definition ? 'maxItems' THEN
            given := definition -> 'maxItems';
            IF NOT (jsonb_array_length(value) <= given::numeric) THEN
                RETURN 'maxItems';
            END IF;
        END IF;
        IF definition ? 'uniqueItems' THEN
            given := definition -> 'uniqueItems';
            IF NOT (given = 'false' OR (SELECT count(DISTINCT e) = count(*) FROM jsonb_array_elements(value) e)) THEN
                RETURN 'uniqueItems';
            END IF;
        END IF;
    END IF;
    IF definition ?| ARRAY['minimum', 'maximum', 'exclusiveMinimum', 'exclusiveMaximum', 'multipleOf'] THEN
        IF definition ? 'minimum' THEN
            given := definition -> 'minimum';
            IF NOT (value >= given) THEN
                RETURN 'minimum';
            END IF;
        END IF;
        IF definition ? 'maximum' THEN
            given := definition -> 'maximum';
            IF NOT (value <= given) THEN
                RETURN 'maximum';
            END IF;
        END IF;
        IF definition ? 'exclusiveMinimum' THEN
            given := definition -> 'exclusiveMinimum';
            IF NOT (value > given) THEN
                RETURN 'exclusiveMinimum';
            END IF;
        END IF;
        IF definition ? 'exclusiveMaximum' THEN
            given := definition -> 'exclusiveMaximum';
            IF NOT (value < given) THEN
                RETURN 'exclusiveMaximum';
            END IF;
        END IF;
        IF definition ? 'multipleOf' THEN
            given := definition -> 'multipleOf';
            IF NOT (value::numeric % given::numeric = 0) THEN
                RETURN 'multipleOf';
            END IF;
        END IF;
    END IF;
    IF definition ?| ARRAY['minLength', 'maxLength', 'pattern', 'format'] THEN
        IF definition ? 'minLength' THEN
            given := definition -> 'minLength';
            IF NOT (length(value #>> '{}') >= given::numeric) THEN
                RETURN 'minLength';
            END IF;
        END IF;
        IF definition ? 'maxLength' THEN
            given := definition -> 'maxLength';
            IF NOT (length(value #>> '{}') <= given::numeric) THEN
                RETURN 'maxLength';
            END IF;
        END IF;
        IF definition ? 'pattern' THEN
            given := definition -> 'pattern';
            IF NOT (CASE WHEN length(value #>> '{}') > 10000 THEN false
                    ELSE value #>> '{}' COLLATE "C" ~ (definition ->> 'regex') END) THEN
                RETURN 'pattern';
            END IF;
        END IF;
        IF definition ? 'format' THEN
            given := definition -> 'format';
            IF NOT (CASE given #>> '{}'
                    WHEN 'date' THEN parse_time(value #>> '{}' || 'T00:00:00Z') IS NOT NULL
                    WHEN 'date-time' THEN parse_time(value #>> '{}') IS NOT NULL
                    ELSE is_id(value #>> '{}') END) THEN
                RETURN 'format';
            END IF;
        END IF;
    END IF;
    IF definition ?| ARRAY['enum'] THEN
        IF definition ? 'enum' THEN
            given := definition -> 'enum';
            IF NOT (given @> value) THEN
                RETURN 'enum';
            END IF;
        END IF;
    END IF;
    RETURN NULL;
END
$body$;

-- ==== store/rules/content
-- The rules for content. Each category has its own; those of types and of business content are in their own files.

CREATE TYPE item_group AS (category text, schema_version_id uuid, item_nos integer[]);

-- The faults and the references in the content of every item that is not a retry.
-- With `without_retired`, definitions are read as if their retired fields were gone.
CREATE OR REPLACE FUNCTION everwas_internal.examine_content(
    items item[],
    positions jsonb,
    placements placement[],
    without_retired boolean
) RETURNS findings
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_group item_group;
    v_found findings;
    v_fault item_fault;
    v_ref item_reference;
    v_faults item_fault[];
    v_refs item_reference[];
BEGIN
    -- Not FOR over the query: a cursor flattens its arrays, and then each subscript is a search.
    FOREACH v_group IN ARRAY ARRAY(
        SELECT ROW((items[n]).category, (items[n]).schema_version_id, array_agg(n))::item_group
        FROM generate_series(1, cardinality(items)) n
        WHERE (items[n]).is_well_formed AND (placements[n]).is_retry IS NOT TRUE
        GROUP BY (items[n]).category, (items[n]).schema_version_id)
    LOOP
        CASE v_group.category
            WHEN 'business' THEN
                v_found := examine_business(
                    items, v_group.item_nos, v_group.schema_version_id, positions, without_retired);
            WHEN 'observation' THEN v_found := examine_observation(items, v_group.item_nos);
            WHEN 'input_set' THEN v_found := examine_input_set(items, v_group.item_nos);
            WHEN 'entity_schema' THEN
                v_found := ROW(examine_entity_schema(items, v_group.item_nos), NULL)::findings;
        END CASE;
        -- One by one is done in place, where || would copy all that is there each time.
        FOREACH v_fault IN ARRAY coalesce(v_found.faults, '{}') LOOP
            v_faults := array_append(v_faults, v_fault);
        END LOOP;
        FOREACH v_ref IN ARRAY coalesce(v_found.refs, '{}') LOOP
            v_refs := array_append(v_refs, v_ref);
        END LOOP;
    END LOOP;
    RETURN ROW(v_faults, v_refs)::findings;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.examine_observation(
    items item[],
    item_nos integer[]
) RETURNS findings
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_no integer;
    v_item item;
    v_id uuid;
    v_zone text;
    v_good_zones text[] := '{}';
    v_has_bad_zone boolean := false;
    v_faults item_fault[];
    v_refs item_reference[];
BEGIN
    FOREACH v_no IN ARRAY item_nos LOOP
        v_item := items[v_no];
        v_id := (v_item.content ->> 'observerVersionId')::uuid;
        IF is_v7(v_id) THEN
            v_refs := array_append(v_refs, ROW(v_no, '/content/observerVersionId', v_id, NULL)::item_reference);
        ELSIF v_id IS NOT NULL THEN
            v_faults := array_append(v_faults, ROW(v_no, 'observed_not_v7', '/content/observerVersionId', NULL::text)::item_fault);
        END IF;
        v_id := (v_item.content ->> 'contentVersionId')::uuid;
        IF is_v7(v_id) THEN
            v_refs := array_append(v_refs, ROW(v_no, '/content/contentVersionId', v_id, NULL)::item_reference);
        ELSIF v_id IS NOT NULL THEN
            v_faults := array_append(v_faults, ROW(v_no, 'observed_not_v7', '/content/contentVersionId', NULL::text)::item_fault);
        END IF;
        v_id := (v_item.content ->> 'inputSetVersionId')::uuid;
        IF is_v7(v_id) THEN
            v_refs := array_append(v_refs, ROW(v_no, '/content/inputSetVersionId', v_id, NULL)::item_reference);
        ELSIF v_id IS NOT NULL THEN
            v_faults := array_append(v_faults, ROW(v_no, 'observed_not_v7', '/content/inputSetVersionId', NULL::text)::item_fault);
        END IF;
        IF v_item.start_at > v_item.end_at THEN
            v_faults := array_append(v_faults, ROW(v_no, 'start_after_end', '/content/startAt', NULL::text)::item_fault);
        END IF;
        v_zone := v_item.content ->> 'timeZone';
        CONTINUE WHEN v_zone IS NULL OR v_zone = ANY (v_good_zones);
        -- Asking the server is slow, and one bad zone settles a submission.
        IF is_time_zone(v_zone, ask_server => NOT v_has_bad_zone) THEN
            v_good_zones := array_append(v_good_zones, v_zone);
        ELSE
            v_has_bad_zone := true;
            v_faults := array_append(v_faults, ROW(v_no, 'bad_time_zone', '/content/timeZone', NULL::text)::item_fault);
        END IF;
    END LOOP;
    RETURN ROW(v_faults, v_refs)::findings;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.examine_input_set(
    items item[],
    item_nos integer[]
) RETURNS findings
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_found findings;
BEGIN
    WITH members AS (
        SELECT n AS item_no, '/content/members/' || m.place - 1 AS path, m.id::uuid,
               row_number() OVER (PARTITION BY n, m.id::uuid ORDER BY m.place) AS nth
        FROM unnest(item_nos) n,
             jsonb_array_elements_text((items[n]).content -> 'members') WITH ORDINALITY m (id, place)
        ORDER BY n, m.place
    )
    SELECT ARRAY(SELECT ROW(n, 'no_members', '/content/members', NULL::text)::item_fault
                 FROM unnest(item_nos) n WHERE (items[n]).content -> 'members' = '[]'
                 UNION ALL
                 SELECT ROW(m.item_no, 'member_not_v7', m.path, NULL::text)::item_fault FROM members m WHERE NOT is_v7(m.id)
                 UNION ALL
                 SELECT ROW(m.item_no, 'member_twice', m.path, NULL::text)::item_fault FROM members m WHERE m.nth = 2),
           ARRAY(SELECT ROW(m.item_no, m.path, m.id, NULL)::item_reference FROM members m WHERE is_v7(m.id))
    INTO v_found.faults, v_found.refs;
    RETURN v_found;
END
$body$;

-- ==== store/rules/definitions
-- The rules for a Schema version, which is the content of a type.

CREATE FUNCTION everwas_internal.is_resource_name(
    name text
) RETURNS boolean
LANGUAGE sql STABLE AS $body$
SELECT length(name) <= 200 AND name COLLATE "C" ~ '^[a-z][a-z0-9-]*$'
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.examine_entity_schema(
    items item[],
    item_nos integer[]
) RETURNS item_fault[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_constraints constant text[] := ARRAY['enum', 'minLength', 'maxLength', 'pattern', 'format', 'minimum', 'maximum', 'exclusiveMinimum', 'exclusiveMaximum', 'multipleOf', 'minItems', 'maxItems', 'uniqueItems', 'to', 'onDelete'];
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE schemas AS (
            SELECT n.item_no, (items[n.item_no]).content FROM unnest(item_nos) n (item_no)
        ), definitions (item_no, path, body, is_items) AS (
            SELECT s.item_no, child_path('/content/fields', f.key), f.value, false
            FROM schemas s, jsonb_each(s.content -> 'fields') f
            UNION ALL
            SELECT d.item_no, c.path, c.body, c.is_items
            FROM definitions d, LATERAL (
                SELECT child_path(d.path || '/fields', f.key), f.value, false
                FROM jsonb_each(CASE WHEN d.body ->> 'type' = 'object' AND jsonb_typeof(d.body -> 'fields') = 'object'
                                     THEN d.body -> 'fields' END) f
                UNION ALL
                SELECT child_path(d.path, 'items'), d.body -> 'items', true
                WHERE d.body ->> 'type' = 'array' AND d.body ? 'items'
            ) c (path, body, is_items)
        ), judged (fault) AS (
            SELECT CASE
                WHEN s.content ->> 'displayName' !~ '[^\t-\r \u0085\u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]' THEN
                    ROW(s.item_no, 'blank_label', '/content/displayName', NULL::text)::item_fault
                WHEN s.content ->> 'description' !~ '[^\t-\r \u0085\u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]' THEN
                    ROW(s.item_no, 'blank_label', '/content/description', NULL::text)::item_fault
                WHEN NOT is_resource_name(s.content ->> 'resourceName') THEN
                    ROW(s.item_no, 'bad_resource_name', '/content/resourceName', NULL::text)::item_fault
                WHEN s.content -> 'fields' ? 'id' THEN
                    ROW(s.item_no, 'field_named_id', '/content/fields/id', NULL::text)::item_fault
            END
            FROM schemas s
            UNION ALL
            SELECT CASE
                WHEN jsonb_typeof(d.body) <> 'object' THEN ROW(d.item_no, 'definition_not_object', d.path, NULL::text)::item_fault
                WHEN (jsonb_typeof(d.body -> 'type'), jsonb_typeof(d.body -> 'nullable'),
                      jsonb_typeof(d.body -> 'required'))
                     IS DISTINCT FROM ('string', 'boolean', CASE WHEN NOT d.is_items THEN 'boolean' END) THEN
                    ROW(d.item_no, 'definition_incomplete', d.path, NULL::text)::item_fault
                WHEN d.body ->> 'type' <> ALL (ARRAY['string', 'boolean', 'integer', 'number', 'reference', 'object', 'array', 'json'])
                     OR d.body - ARRAY['type', 'nullable', 'required', 'fields', 'items', 'description']
                               - v_constraints <> '{}'
                     OR jsonb_typeof(d.body -> 'description') <> 'string' THEN
                    ROW(d.item_no, 'definition_unknown', d.path, NULL::text)::item_fault
                WHEN d.body ?| v_constraints AND (unusable_constraint(d.body)).key IS NOT NULL THEN (
                    SELECT ROW(d.item_no, 'unusable_constraint', child_path(d.path, u.key), u.needs::text)::item_fault
                    FROM unusable_constraint(d.body) u)
                WHEN jsonb_typeof(d.body -> 'fields')
                     IS DISTINCT FROM (CASE d.body ->> 'type' WHEN 'object' THEN 'object' END)
                     OR (d.body ? 'items') <> (d.body ->> 'type' = 'array') THEN
                    ROW(d.item_no, 'definition_nesting', d.path, NULL::text)::item_fault
            END
            FROM definitions d
        )
        SELECT j.fault FROM judged j WHERE (j.fault).kind IS NOT NULL);
END
$body$;

-- The rules for new Schema versions that look beyond their entity: the name is free, and no field is retired.
CREATE OR REPLACE FUNCTION everwas_internal.check_types(
    items item[],
    placements placement[]
) RETURNS item_fault[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN ARRAY(
        WITH schemas AS (
            SELECT i.item_no, i.entity_id, i.previous_version_id, i.content, i.content ->> 'resourceName' AS name,
                   bool_or((placements[i.item_no]).is_new) OVER (
                       PARTITION BY i.content ->> 'resourceName' ORDER BY i.item_no
                       ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS is_named_earlier
            FROM unnest(items) i
            WHERE i.category = 'entity_schema' AND NOT (placements[i.item_no]).is_retry
        )
        SELECT ROW(s.item_no, 'resource_name_taken', '/content/resourceName', s.name::text)::item_fault
        FROM schemas s
        WHERE s.previous_version_id IS NULL
          AND (s.is_named_earlier OR (SELECT true FROM everwas.entities e WHERE e.resource_name = s.name))
        UNION ALL
        SELECT ROW(s.item_no, 'resource_name_tracked', '/content/resourceName', s.name::text)::item_fault
        FROM schemas s WHERE s.previous_version_id IS NULL AND is_name_of_table(s.name)
        UNION ALL
        SELECT ROW(s.item_no, 'retired_declared', '/content/fields', r.path::text)::item_fault
        FROM schemas s, LATERAL (SELECT * FROM everwas.retired_fields f WHERE f.schema_id = s.entity_id OFFSET 0) r
        WHERE without_definition(s.content, r.names) <> s.content);
END
$body$;

-- ==== store/rules/items
-- How an item sees the items before it and the store, and which of its faults decides.

-- The version `id` as item number `seen_by` sees it: an earlier item, else a stored version, else a
-- tombstone, which has only its entity. `positions` maps a version id to its first item.
CREATE FUNCTION everwas_internal.known_version(
    id uuid,
    seen_by integer,
    items item[],
    positions jsonb
) RETURNS TABLE (entity_id uuid, category text, schema_version_id uuid, content jsonb)
LANGUAGE sql STABLE AS $body$
SELECT (items[p.item_no]).entity_id, (items[p.item_no]).category, (items[p.item_no]).schema_version_id,
       (items[p.item_no]).content
FROM (SELECT (positions -> id::text)::integer AS item_no OFFSET 0) p WHERE p.item_no < seen_by
UNION ALL
SELECT v.entity_id, v.category, v.schema_version_id, v.content FROM everwas.versions v WHERE v.version_id = id
UNION ALL
SELECT t.entity_id, NULL, NULL, NULL FROM everwas.version_tombstones t WHERE t.version_id = id
LIMIT 1
$body$;

-- The entity of a known_version. As a function of its own, it costs nothing in a query that never reaches it.
CREATE OR REPLACE FUNCTION everwas_internal.entity_of(
    id uuid,
    seen_by integer,
    items item[],
    positions jsonb
) RETURNS uuid
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (SELECT k.entity_id FROM known_version(id, seen_by, items, positions) k);
END
$body$;

-- The resource name in a known_version that is a Schema version. A stored type's row has it without unpacking
-- its fields.
CREATE OR REPLACE FUNCTION everwas_internal.type_name_of(
    id uuid,
    seen_by integer,
    items item[],
    positions jsonb
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (SELECT coalesce((SELECT t.resource_name FROM entity_by_id(s.entity_id) t), s.content ->> 'resourceName')
            FROM known_version(id, seen_by, items, positions) s);
END
$body$;

CREATE FUNCTION everwas_internal.turn_of(
    item_no integer,
    items item[]
) RETURNS integer
LANGUAGE sql STABLE AS $body$
SELECT coalesce((items[item_no]).judged_after, item_no)
$body$;

-- The fault that decides, for each item that has any.
CREATE FUNCTION everwas_internal.first_faults(
    faults item_fault[]
) RETURNS SETOF item_fault
LANGUAGE sql STABLE AS $body$
SELECT DISTINCT ON (f.item_no) f.item_no, f.kind, f.path, f.subject
FROM unnest(faults) WITH ORDINALITY f
ORDER BY f.item_no, CASE f.kind
    WHEN 'entity_deleted' THEN 1
    WHEN 'version_deleted' THEN 2
    WHEN 'version_differs' THEN 3
    WHEN 'table_owns' THEN 4
    WHEN 'entity_not_v7' THEN 5
    WHEN 'version_not_v7' THEN 6
    WHEN 'schema_misplaced' THEN 7
    WHEN 'blank_label' THEN 8
    WHEN 'bad_resource_name' THEN 9
    WHEN 'field_named_id' THEN 10
    WHEN 'definition_not_object' THEN 11
    WHEN 'definition_incomplete' THEN 12
    WHEN 'definition_unknown' THEN 13
    WHEN 'unusable_constraint' THEN 14
    WHEN 'definition_nesting' THEN 15
    WHEN 'unknown_schema' THEN 16
    WHEN 'closed_schema' THEN 17
    WHEN 'undeclared_field' THEN 18
    WHEN 'omitted_field' THEN 19
    WHEN 'null_field' THEN 20
    WHEN 'bad_reference' THEN 21
    WHEN 'wrong_type' THEN 22
    WHEN 'breaks_enum' THEN 23
    WHEN 'breaks_minLength' THEN 24
    WHEN 'breaks_maxLength' THEN 25
    WHEN 'breaks_pattern' THEN 26
    WHEN 'breaks_format' THEN 27
    WHEN 'breaks_minimum' THEN 28
    WHEN 'breaks_maximum' THEN 29
    WHEN 'breaks_exclusiveMinimum' THEN 30
    WHEN 'breaks_exclusiveMaximum' THEN 31
    WHEN 'breaks_multipleOf' THEN 32
    WHEN 'breaks_minItems' THEN 33
    WHEN 'breaks_maxItems' THEN 34
    WHEN 'breaks_uniqueItems' THEN 35
    WHEN 'path_too_long' THEN 36
    WHEN 'observed_not_v7' THEN 37
    WHEN 'start_after_end' THEN 38
    WHEN 'bad_time_zone' THEN 39
    WHEN 'no_members' THEN 40
    WHEN 'member_not_v7' THEN 41
    WHEN 'member_twice' THEN 42
    WHEN 'stale_previous' THEN 43
    WHEN 'wrong_previous' THEN 44
    WHEN 'kind_changed' THEN 45
    WHEN 'deleted_target' THEN 46
    WHEN 'unknown_target' THEN 47
    WHEN 'target_of_other_type' THEN 48
    WHEN 'archived_target' THEN 49
    WHEN 'archived_but_restricted' THEN 50
    WHEN 'resource_name_changed' THEN 51
    WHEN 'resource_name_taken' THEN 52
    WHEN 'resource_name_tracked' THEN 53
    WHEN 'retired_declared' THEN 54
    WHEN 'wrong_target' THEN 55
    WHEN 'observer_changed' THEN 56
    WHEN 'key_too_long' THEN 57
    WHEN 'key_taken' THEN 58
END, f.ordinality
$body$;

CREATE FUNCTION everwas_internal.item_problem(
    fault item_fault,
    items item[],
    callers_nos integer[] DEFAULT NULL
) RETURNS jsonb
LANGUAGE sql STABLE AS $body$
SELECT jsonb_strip_nulls(jsonb_build_object(
    'index', coalesce(callers_nos[fault.item_no], fault.item_no) - 1, 'versionId', (items[fault.item_no]).version_id))
    || problem(fault.kind, fault.subject, fault.path)
$body$;

-- The problem of an item that the store made itself, from an entity's earlier version.
CREATE OR REPLACE FUNCTION everwas_internal.entity_problem(
    fault item_fault,
    refused item
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_problem constant jsonb := problem(fault.kind, fault.subject, fault.path);
BEGIN
    RETURN v_problem || jsonb_build_object(
        'entityId', refused.entity_id,
        'detail', format('The entity %s cannot be saved. %s', refused.entity_id, v_problem ->> 'detail'));
END
$body$;

-- ==== store/rules/keys
-- The keys that an item has in its type's indexes, and the rules for them.

-- How a Schema version compares the field that the names lead to: as a reference, by its format, or by its type.
-- NULL if it has no such field outside arrays.
CREATE OR REPLACE FUNCTION everwas_internal.field_kind(
    schema_content jsonb,
    names text[]
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_place constant text[] := find_definition(schema_content, names);
BEGIN
    IF cardinality(v_place) = 2 * cardinality(names) THEN
        RETURN coalesce(schema_content #>> (v_place || '{format}'), schema_content #>> (v_place || '{type}'));
    END IF;
    RETURN NULL;
END
$body$;

-- A value as keys compare it. jsonb sorts strings before numbers, booleans, arrays and objects, so {} stands
-- for no value and comes last. A time gets a fixed width, since …00Z would sort after …00.5Z. The items are for
-- a reference to an earlier one of them.
CREATE FUNCTION everwas_internal.key_part(
    value jsonb,
    kind text,
    seen_by integer DEFAULT NULL,
    items item[] DEFAULT NULL,
    positions jsonb DEFAULT NULL
) RETURNS jsonb
LANGUAGE sql STABLE AS $body$
SELECT CASE
    WHEN kind IS NULL OR value IS NULL OR value = 'null' THEN '{}'
    WHEN jsonb_typeof(value) IN ('object', 'array') THEN jsonb_build_array(value)
    WHEN kind = 'date-time' THEN
        coalesce(to_jsonb(to_char(parse_time(value #>> '{}'), 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')), value)
    WHEN kind NOT IN ('uuid', 'reference') OR NOT is_id(value #>> '{}') THEN value
    WHEN kind = 'uuid' THEN to_jsonb((value #>> '{}')::uuid)
    ELSE to_jsonb(coalesce(entity_of((value #>> '{}')::uuid, seen_by, items, positions), (value #>> '{}')::uuid))
END
$body$;

-- The keys in one index of some items that name the same Schema version.
CREATE OR REPLACE FUNCTION everwas_internal.keys_in_index(
    type_index everwas.type_indexes,
    schema_content jsonb,
    items item[],
    item_nos integer[],
    positions jsonb
) RETURNS item_key[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_index_id constant bigint := type_index.index_id;
    v_names text[];
    v_kind text;
    v_is_unique boolean;
    v_value jsonb;
    v_key jsonb;
    v_keys item_key[] := '{}';
    v_count constant integer := cardinality(item_nos);
BEGIN
    FOR v_width IN 1..cardinality(type_index.paths) LOOP
        v_names := parse_pointer(type_index.paths[v_width], 'paths');
        v_kind := field_kind(schema_content, v_names);
        v_is_unique := type_index.is_unique AND v_width = cardinality(type_index.paths);
        FOR v_no IN 1..v_count LOOP
            v_value := (items[item_nos[v_no]]).content #> v_names;
            v_key := jsonb_build_array(key_part(v_value, v_kind, item_nos[v_no], items, positions));
            IF v_width > 1 THEN
                v_key := (v_keys[(v_width - 2) * v_count + v_no]).key || v_key;
            END IF;
            v_keys := array_append(v_keys,
                ROW(item_nos[v_no], v_index_id, v_width, v_key, v_is_unique AND NOT v_key @> '[{}]')::item_key);
        END LOOP;
    END LOOP;
    RETURN v_keys;
END
$body$;

-- The keys of the business items among these, in every index of their types, or only in one.
-- An item that archives has none.
CREATE OR REPLACE FUNCTION everwas_internal.keys_of(
    items item[],
    item_nos integer[],
    positions jsonb,
    only_index_id bigint DEFAULT NULL
) RETURNS item_key[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN ARRAY(
        SELECT unnest(keys_in_index(x.type_index, s.content, items, g.item_nos, positions))
        FROM (SELECT (items[n]).schema_version_id, array_agg(n) AS item_nos, max(n) AS last_no
              FROM unnest(item_nos) n
              WHERE (items[n]).category = 'business' AND (items[n]).archives IS NOT TRUE GROUP BY 1) g,
             known_version(g.schema_version_id, g.last_no, items, positions) s,
             LATERAL (SELECT x AS type_index FROM everwas.type_indexes x
                      WHERE x.schema_id = s.entity_id AND x.index_id = coalesce(only_index_id, x.index_id) OFFSET 0) x);
END
$body$;

-- The second limit is that of a B-tree, which only a json value of many small parts reaches first.
CREATE OR REPLACE FUNCTION everwas_internal.is_key_too_long(
    key jsonb
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (SELECT sum(octet_length(part)) > 1000 OR pg_column_size(key) > 2500
            FROM jsonb_array_elements_text(key) part);
END
$body$;

-- The keys that are too long, or that another entity has when their item's turn comes. A key's holder is the last
-- item before it with that key, or else a stored version, unless the holder's own next version has come by then.
CREATE OR REPLACE FUNCTION everwas_internal.check_keys(
    keys item_key[],
    items item[],
    positions jsonb
) RETURNS item_fault[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    -- Of equal keys the last stays, so going backwards keeps the first item that follows each version.
    v_successors constant jsonb := (
        SELECT jsonb_object_agg((items[k.item_no]).previous_version_id, k.item_no ORDER BY k.item_no DESC)
        FROM (SELECT k.item_no FROM unnest(keys) k
              UNION ALL SELECT n FROM generate_series(1, cardinality(items)) n WHERE (items[n]).archives) k
        WHERE (items[k.item_no]).previous_version_id IS NOT NULL);
BEGIN
    RETURN ARRAY(
        SELECT ROW(k.item_no, 'key_too_long', '/content' || x.paths[k.width], array_to_string(x.paths, ', ')::text)::item_fault
        FROM unnest(keys) k, index_by_id(k.index_id) x
        WHERE CASE WHEN octet_length(k.key::text) > 1000 / 2 THEN is_key_too_long(k.key) END
        UNION ALL
        SELECT ROW(h.item_no, 'key_taken', '/content' || x.paths[h.width], entity_of(h.version_id, h.item_no, items, positions)::text)::item_fault
        FROM (
            SELECT k.item_no, k.index_id, k.width, coalesce(
                (items[lag(k.item_no) OVER same_key]).version_id,
                (SELECT s.version_id FROM key_holder(k.index_id, k.key) s)) AS version_id
            FROM unnest(keys) k WHERE k.is_unique
            -- The hash spares the sort nearly all comparing of keys, which is slow.
            WINDOW same_key AS (PARTITION BY jsonb_hash(k.key), k.index_id, k.key ORDER BY k.item_no) OFFSET 0
        ) h, index_by_id(h.index_id) x
        WHERE h.version_id IS NOT NULL
          AND ((v_successors -> h.version_id::text)::integer <= turn_of(h.item_no, items)) IS NOT TRUE);
END
$body$;

-- The rows of index_keys for these keys.
CREATE FUNCTION everwas_internal.key_rows(
    keys item_key[],
    items item[]
) RETURNS TABLE (item_no integer, version_id uuid, index_id bigint, width integer, key jsonb, entity_id uuid, tie_break uuid)
LANGUAGE sql STABLE AS $body$
SELECT k.item_no, (items[k.item_no]).version_id, k.index_id, k.width, k.key, (items[k.item_no]).entity_id,
       CASE WHEN k.is_unique THEN '00000000-0000-0000-0000-000000000000'::uuid ELSE (items[k.item_no]).entity_id END
FROM unnest(keys) k
$body$;

-- ==== store/rules/references
-- The rules for references, and the rows that derive from them.

-- Finds the target of each reference. It must be a saved version, of the category that an observation needs
-- or the type that the field's definition names. An item that archives only repeats its references, so its targets
-- may be gone, and it restrains none.
CREATE OR REPLACE FUNCTION everwas_internal.resolve_references(
    unresolved item_reference[],
    items item[],
    positions jsonb,
    OUT refs resolved_reference[],
    OUT faults item_fault[]
) RETURNS record
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    SELECT array_agg(ROW(r.item_no, r.path, r.target_id, r.entity_id, r.schema_version_id, r.constraints ->> 'onDelete' = 'restrict'
                                      AND NOT r.archives)::resolved_reference),
           array_agg(CASE
               WHEN r.entity_id IS NULL THEN ROW(r.item_no, 'unknown_target', r.path, r.target_id::text)::item_fault
               WHEN r.category IS NULL THEN ROW(r.item_no, 'deleted_target', r.path, r.target_id::text)::item_fault
               WHEN r.wanted IS NOT NULL THEN ROW(r.item_no, 'wrong_target', r.path, r.wanted::text)::item_fault
               ELSE ROW(r.item_no, 'target_of_other_type', r.path, (r.constraints ->> 'to')::text)::item_fault
           END) FILTER (WHERE NOT r.archives AND (r.category IS NULL OR r.category <> r.wanted OR (
               (r.constraints ? 'to') IS TRUE
               AND type_name_of(r.schema_version_id, r.item_no, items, positions)
                   IS DISTINCT FROM r.constraints ->> 'to')))
    INTO refs, faults
    FROM (
        SELECT f.*, t.entity_id, t.category, t.schema_version_id, (items[f.item_no]).archives IS TRUE AS archives,
               CASE WHEN (items[f.item_no]).category = 'observation' THEN
                   CASE f.path WHEN '/content/inputSetVersionId' THEN 'input_set' ELSE 'business' END
               END AS wanted
        FROM unnest(unresolved) f LEFT JOIN known_version(f.target_id, f.item_no, items, positions) t ON true
    ) r;
END
$body$;

-- The rows of current_observations or superseded_observations for these items, from their references.
-- content_schema_id is NULL where the content is deleted.
CREATE FUNCTION everwas_internal.observation_rows(
    items item[],
    refs resolved_reference[]
) RETURNS TABLE (item_no integer, entity_id uuid, version_id uuid, content_schema_id uuid, fact_range tstzrange, content_version_id uuid)
LANGUAGE sql STABLE AS $body$
SELECT r.item_no, (items[r.item_no]).entity_id, (items[r.item_no]).version_id,
       (SELECT s.entity_id FROM version_by_id(r.target_schema_version_id) s),
       fact_range((items[r.item_no]).start_at, (items[r.item_no]).end_at), r.target_version_id
FROM unnest(refs) r
WHERE r.path = '/content/contentVersionId' AND (items[r.item_no]).category = 'observation'
$body$;

-- The rows of restraints for these items. An entity's references to itself never keep it.
CREATE FUNCTION everwas_internal.restraint_rows(
    items item[],
    refs resolved_reference[]
) RETURNS TABLE (item_no integer, version_id uuid, path text, target_version_id uuid)
LANGUAGE sql STABLE AS $body$
SELECT r.item_no, (items[r.item_no]).version_id, r.path, r.target_version_id
FROM unnest(refs) r WHERE r.restricts AND r.target_entity_id <> (items[r.item_no]).entity_id
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.has_restraints(
    refs resolved_reference[]
) RETURNS boolean
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN EXISTS (SELECT FROM (SELECT unnest(refs)) r (ref) WHERE (r.ref).restricts);
END
$body$;

-- ==== store/rules/retired
-- Retired fields. Every rule and every comparison sees content and definitions without them.

-- Follows names into a Schema version's content. Returns the place of the field's definition; an
-- empty array if the names lead into a json field; and NULL if no content could hold them.
CREATE OR REPLACE FUNCTION everwas_internal.find_definition(
    schema_content jsonb,
    names text[]
) RETURNS text[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_definition jsonb := schema_content || '{"type": "object"}';
    v_place text[] := '{}';
    v_step text[];
BEGIN
    FOR v_no IN 1..cardinality(names) LOOP
        IF v_definition ->> 'type' = 'json' THEN
            RETURN '{}';
        END IF;
        v_step := CASE
            WHEN v_definition ->> 'type' = 'object' AND jsonb_typeof(v_definition -> 'fields') = 'object' THEN
                ARRAY['fields', names[v_no]]
            WHEN v_definition ->> 'type' = 'array' AND names[v_no] = '*' AND v_no < cardinality(names) THEN
                ARRAY['items']
        END;
        v_definition := v_definition #> v_step;
        IF v_definition IS NULL THEN
            RETURN NULL;
        END IF;
        v_place := v_place || v_step;
    END LOOP;
    RETURN nullif(v_place, '{}');
END
$body$;

-- A Schema version's content without the definition of the field that the names lead to. Elements that differed
-- only in that field become equal, so the arrays above it lose uniqueItems.
CREATE OR REPLACE FUNCTION everwas_internal.without_definition(
    schema_content jsonb,
    names text[]
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_place constant text[] := find_definition(schema_content, names);
    v_no integer;
BEGIN
    IF v_place IS NULL THEN
        RETURN schema_content;
    END IF;
    FOREACH v_no IN ARRAY array_positions(names, '*') LOOP
        schema_content := schema_content
            #- coalesce(nullif(find_definition(schema_content, names[:v_no - 1]) || '{uniqueItems}', '{uniqueItems}'),
                        '{}');
    END LOOP;
    RETURN schema_content #- v_place;
END
$body$;

-- The content of a type's business version or Schema version, without any of its retired fields.
CREATE OR REPLACE FUNCTION everwas_internal.without_retired_fields(
    content jsonb,
    category text,
    schema_id uuid
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_names text[];
BEGIN
    FOR v_names IN SELECT f.names FROM everwas.retired_fields f WHERE f.schema_id = schema_id LOOP
        content := CASE category
            WHEN 'business' THEN without_field(content, v_names)
            WHEN 'entity_schema' THEN without_definition(content, v_names)
            ELSE content END;
    END LOOP;
    RETURN content;
END
$body$;

-- Items whose business content has lost its retired fields.
CREATE OR REPLACE FUNCTION everwas_internal.drop_retired_fields(
    items item[],
    positions jsonb
) RETURNS item[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN ARRAY(
        SELECT ROW(i.item_no, i.is_well_formed, i.entity_id, i.version_id, i.previous_version_id, i.category, i.schema_version_id, CASE WHEN i.category = 'business' THEN without_retired_fields(i.content, i.category, (
                SELECT s.entity_id FROM known_version(i.schema_version_id, i.item_no, items, positions) s))
                ELSE i.content END, i.start_at, i.end_at, i.archives, i.judged_after)::item
        FROM unnest(items) i);
END
$body$;

CREATE FUNCTION everwas_internal.unfinished_retirements() RETURNS SETOF everwas.retired_fields
LANGUAGE sql STABLE AS $body$
SELECT * FROM everwas.retired_fields f
WHERE NOT EXISTS (SELECT FROM everwas.removals r WHERE r.entity_id = f.schema_id AND r.path = f.path OFFSET 0)
$body$;

-- ==== store/rules/shape
-- The rules that need no look at the store: a submission's size, and each version's shape.

-- The size limit is on the text, but making the text is slow, and 1e131071 is 8 bytes in and 131,072
-- out. So this bounds it from the binary size first. Text takes at most 6 bytes for each binary one,
-- numbers aside; binary takes at most 8 for each byte of text.
CREATE OR REPLACE FUNCTION everwas_internal.is_too_large(
    versions jsonb
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_numbers jsonb;
    v_digits bigint := 0;
BEGIN
    IF pg_column_size(versions) > 83886080 THEN
        RETURN true;
    END IF;
    -- The walks stop at a depth that the stack can bear. Whatever is deeper is refused for its depth.
    v_numbers := jsonb_path_query_array(coalesce(versions, '[]'), 'strict $.**{0 to 1000} ? (@.type() == "number")');
    FOR v_no IN 0..jsonb_array_length(v_numbers) - 1 LOOP
        v_digits := v_digits + octet_length(v_numbers ->> v_no);
        EXIT WHEN v_digits > 10485760;
    END LOOP;
    RETURN v_digits > 10485760 OR (
        pg_column_size(versions) * 6 + v_digits > 10485760
        AND NOT versions @? 'strict $.**{1001}'
        AND octet_length(versions::text) > 10485760);
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.check_submission(
    versions jsonb
) RETURNS void
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF is_too_large(versions) THEN
        PERFORM raise_problem(problem('too_large', NULL::text));
    ELSIF jsonb_typeof(versions) IS DISTINCT FROM 'array' OR versions = '[]' THEN
        PERFORM raise_problem(problem('not_an_array', NULL::text));
    END IF;
END
$body$;

CREATE FUNCTION everwas_internal.is_too_deep(
    content jsonb
) RETURNS boolean
LANGUAGE sql STABLE AS $body$
SELECT pg_column_size(content) > 8 * (64 - 1)
   AND content @? 'strict $.**{64} ? (@.type() == "object" || @.type() == "array")'
$body$;

-- Says which member is missing from an object that should have exactly `names`, or else which is extra.
CREATE OR REPLACE FUNCTION everwas_internal.member_fault(
    item_no integer,
    object jsonb,
    path text,
    names text[]
) RETURNS item_fault
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN coalesce(
        (SELECT ROW(item_no, 'missing_member', child_path(path, n), NULL::text)::item_fault FROM unnest(names) n
         WHERE NOT object ? n LIMIT 1),
        (SELECT ROW(item_no, 'extra_member', child_path(path, k), NULL::text)::item_fault FROM jsonb_object_keys(object - names) k
         LIMIT 1));
END
$body$;

-- Parses one version, and applies the rules that need nothing else: its shape, that its ids are UUIDv7s,
-- and that exactly a business version names a Schema version.
--
-- It runs no query. PL/pgSQL prepares a plain expression only when it is reached, which makes this
-- cheaper than one query over all items, above all for a call with few.
CREATE OR REPLACE FUNCTION everwas_internal.read_item(
    version jsonb,
    item_no integer,
    OUT parsed item,
    OUT fault item_fault
) RETURNS record
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_members text[] := '{entityId, versionId, previousVersionId, category, schemaVersionId, content}';
    v_entity_id text;
    v_version_id text;
    v_previous_id text;
    v_schema_id text;
    v_category text;
    v_content jsonb;
    v_observer_id text;
    v_content_id text;
    v_input_set_id text;
    v_start text;
    v_end text;
BEGIN
    parsed.item_no := item_no;
    parsed.is_well_formed := false;
    IF jsonb_typeof(version) <> 'object' THEN
        fault := ROW(item_no, 'not_an_object', NULL, NULL::text)::item_fault; RETURN;
    -- This comes first, so that nothing below looks into what is too deep.
    ELSIF pg_column_size(version) > 8 * (65 - 1)
        AND version @? 'strict $.**{65} ? (@.type() == "object" || @.type() == "array")' THEN
        fault := ROW(item_no, 'too_deep', '/content', NULL::text)::item_fault; RETURN;
    ELSIF NOT has_exactly(version, v_members) THEN
        fault := member_fault(item_no, version, '', v_members); RETURN;
    END IF;

    v_entity_id := version ->> 'entityId';
    v_version_id := version ->> 'versionId';
    v_previous_id := version ->> 'previousVersionId';
    v_schema_id := version ->> 'schemaVersionId';
    v_category := version ->> 'category';
    v_content := version -> 'content';
    IF is_id(v_entity_id) IS NOT TRUE THEN
        fault := ROW(item_no, 'member_not_id', '/entityId', NULL::text)::item_fault; RETURN;
    ELSIF is_id(v_version_id) IS NOT TRUE THEN
        fault := ROW(item_no, 'member_not_id', '/versionId', NULL::text)::item_fault; RETURN;
    END IF;
    parsed.version_id := v_version_id::uuid;
    IF NOT is_id(v_previous_id) THEN
        fault := ROW(item_no, 'member_not_id', '/previousVersionId', NULL::text)::item_fault; RETURN;
    ELSIF jsonb_typeof(version -> 'category') <> 'string' THEN
        fault := ROW(item_no, 'member_not_string', '/category', NULL::text)::item_fault; RETURN;
    ELSIF NOT is_id(v_schema_id) THEN
        fault := ROW(item_no, 'member_not_id', '/schemaVersionId', NULL::text)::item_fault; RETURN;
    ELSIF jsonb_typeof(v_content) <> 'object' THEN
        fault := ROW(item_no, 'member_not_object', '/content', NULL::text)::item_fault; RETURN;
    END IF;

    IF v_category <> 'business' THEN
        v_members := CASE v_category
            WHEN 'entity_schema' THEN '{displayName, description, resourceName, fields}'::text[]
            WHEN 'observation' THEN '{observerVersionId, contentVersionId, inputSetVersionId, startAt, endAt, timeZone}'
            WHEN 'input_set' THEN '{members}'
        END;
        IF v_members IS NULL THEN
            fault := ROW(item_no, 'unknown_category', '/category', NULL::text)::item_fault; RETURN;
        ELSIF NOT has_exactly(v_content, v_members) THEN
            fault := member_fault(item_no, v_content, '/content', v_members); RETURN;
        END IF;
    END IF;

    IF v_category = 'observation' THEN
        v_observer_id := v_content ->> 'observerVersionId';
        v_content_id := v_content ->> 'contentVersionId';
        v_input_set_id := v_content ->> 'inputSetVersionId';
        v_start := v_content ->> 'startAt';
        v_end := v_content ->> 'endAt';
        parsed.start_at := parse_time(v_start);
        -- An instant has the same text twice.
        parsed.end_at := CASE v_end WHEN v_start THEN parsed.start_at ELSE parse_time(v_end) END;
        IF is_id(v_observer_id) IS NOT TRUE THEN
            fault := ROW(item_no, 'member_not_id', '/content/observerVersionId', NULL::text)::item_fault; RETURN;
        ELSIF is_id(v_content_id) IS NOT TRUE THEN
            fault := ROW(item_no, 'member_not_id', '/content/contentVersionId', NULL::text)::item_fault; RETURN;
        ELSIF NOT is_id(v_input_set_id) THEN
            fault := ROW(item_no, 'member_not_id', '/content/inputSetVersionId', NULL::text)::item_fault; RETURN;
        ELSIF v_start IS NOT NULL AND parsed.start_at IS NULL THEN
            fault := ROW(item_no, 'member_not_time', '/content/startAt', NULL::text)::item_fault; RETURN;
        ELSIF v_end IS NOT NULL AND parsed.end_at IS NULL THEN
            fault := ROW(item_no, 'member_not_time', '/content/endAt', NULL::text)::item_fault; RETURN;
        ELSIF jsonb_typeof(v_content -> 'timeZone') NOT IN ('string', 'null') THEN
            fault := ROW(item_no, 'member_not_string', '/content/timeZone', NULL::text)::item_fault; RETURN;
        END IF;
        v_content := jsonb_build_object(
            'observerVersionId', lower(v_observer_id COLLATE "C"),
            'contentVersionId', lower(v_content_id COLLATE "C"),
            'inputSetVersionId', lower(v_input_set_id COLLATE "C"),
            'startAt', format_time(parsed.start_at),
            'endAt', format_time(parsed.end_at),
            'timeZone', v_content -> 'timeZone');
    ELSIF v_category = 'input_set' THEN
        IF NOT is_id_array(v_content -> 'members') THEN
            fault := ROW(item_no, 'member_not_ids', '/content/members', NULL::text)::item_fault; RETURN;
        END IF;
        v_content := jsonb_build_object('members', lower(v_content ->> 'members' COLLATE "C")::jsonb);
    ELSIF v_category = 'entity_schema' THEN
        IF jsonb_typeof(v_content -> 'displayName') <> 'string' THEN
            fault := ROW(item_no, 'member_not_string', '/content/displayName', NULL::text)::item_fault; RETURN;
        ELSIF jsonb_typeof(v_content -> 'description') <> 'string' THEN
            fault := ROW(item_no, 'member_not_string', '/content/description', NULL::text)::item_fault; RETURN;
        ELSIF jsonb_typeof(v_content -> 'resourceName') <> 'string' THEN
            fault := ROW(item_no, 'member_not_string', '/content/resourceName', NULL::text)::item_fault; RETURN;
        ELSIF jsonb_typeof(v_content -> 'fields') <> 'object' THEN
            fault := ROW(item_no, 'member_not_object', '/content/fields', NULL::text)::item_fault; RETURN;
        END IF;
    END IF;

    parsed := ROW(item_no, true, v_entity_id::uuid, parsed.version_id, v_previous_id::uuid, v_category, v_schema_id::uuid, v_content, parsed.start_at, parsed.end_at, NULL, NULL)::item;
    IF NOT is_v7(parsed.entity_id) THEN
        fault := ROW(item_no, 'entity_not_v7', '/entityId', NULL::text)::item_fault;
    ELSIF NOT is_v7(parsed.version_id) THEN
        fault := ROW(item_no, 'version_not_v7', '/versionId', NULL::text)::item_fault;
    ELSIF NOT is_v7(parsed.previous_version_id) THEN
        fault := ROW(item_no, 'version_not_v7', '/previousVersionId', NULL::text)::item_fault;
    ELSIF NOT is_v7(parsed.schema_version_id) THEN
        fault := ROW(item_no, 'version_not_v7', '/schemaVersionId', NULL::text)::item_fault;
    ELSIF (v_category = 'business') = (v_schema_id IS NULL) THEN
        fault := ROW(item_no, 'schema_misplaced', '/schemaVersionId', NULL::text)::item_fault;
    END IF;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.read_items(
    versions jsonb,
    stop_at_malformed boolean,
    OUT items item[],
    OUT faults item_fault[]
) RETURNS record
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_read record;
BEGIN
    FOR v_no IN 1..jsonb_array_length(versions) LOOP
        v_read := read_item(versions -> v_no - 1, v_no);
        items[v_no] := v_read.parsed;
        IF (v_read.fault).kind IS NOT NULL THEN
            faults := array_append(faults, v_read.fault);
            EXIT WHEN stop_at_malformed AND NOT (v_read.parsed).is_well_formed;
        END IF;
    END LOOP;
END
$body$;

-- ==== store/rules/stored
-- Stored versions as items, so that audits and upkeep use the rules that saving does.

-- Stored versions, seen as items.
CREATE TYPE examination AS (
    last_version_id uuid, items item[], refs resolved_reference[], faults item_fault[]
);

-- Stored versions as items, with what their keys need. A field that is still being retired is left out.
CREATE OR REPLACE FUNCTION everwas_internal.stored_items(
    version_ids uuid[]
) RETURNS item[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN without_unfinished_retirements(ARRAY(
        SELECT ROW(i.no, true, v.entity_id, v.version_id, NULL, v.category, v.schema_version_id, v.content, NULL, NULL, NULL, NULL)::item
        FROM unnest(version_ids) WITH ORDINALITY i (id, no), version_by_id(i.id) v));
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.without_unfinished_retirements(
    items item[]
) RETURNS item[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF EXISTS (SELECT FROM unfinished_retirements()) THEN
        RETURN drop_retired_fields(items, NULL);
    END IF;
    RETURN items;
END
$body$;

-- Puts stored versions through the rules that they met on their way in. It takes as many of them,
-- from the first, as fit in memory together; last_version_id says where it stopped.
CREATE OR REPLACE FUNCTION everwas_internal.examine_stored(
    version_ids uuid[]
) RETURNS examination
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_versions jsonb[] := '{}';
    v_version jsonb;
    v_bytes bigint := 0;
    v_items item[];
    v_judged item[];
    v_faults item_fault[];
    v_found findings;
    v_resolved record;
    v_refs resolved_reference[];
    v_has_retired constant boolean := EXISTS (SELECT FROM everwas.retired_fields);
BEGIN
    FOR v_version IN
        SELECT version_json(v.entity_id, v.version_id, v.previous_version_id, v.category, v.schema_version_id,
                            v.content)
        FROM unnest(version_ids) id, version_by_id(id) v
    LOOP
        v_versions := array_append(v_versions, v_version);
        v_bytes := v_bytes + pg_column_size(v_version);
        EXIT WHEN v_bytes > 10485760;
    END LOOP;

    SELECT * INTO v_items, v_faults FROM read_items(to_jsonb(v_versions), stop_at_malformed => false);
    v_judged := v_items;
    IF v_has_retired THEN
        v_judged := drop_retired_fields(v_items, NULL);
    END IF;
    v_found := examine_content(v_judged, NULL, NULL, v_has_retired);
    v_resolved := resolve_references(v_found.refs, v_judged, NULL);
    v_refs := v_resolved.refs;
    IF EXISTS (SELECT FROM unfinished_retirements()) THEN
        -- A field that is still stored keeps its references until its turn comes.
        v_refs := (resolve_references((examine_content(v_items, NULL, NULL, false)).refs, v_items, NULL)).refs;
    END IF;

    v_faults := v_faults || v_found.faults || check_succession(v_judged, NULL, NULL) || ARRAY(
        -- A target may have been deleted since.
        SELECT f FROM unnest(v_resolved.faults) f WHERE f.kind <> 'deleted_target'
        UNION ALL
        SELECT ROW(i.item_no, 'not_stored_form', NULL, NULL::text)::item_fault FROM unnest(v_items) i
        WHERE i.content <> v_versions[i.item_no] -> 'content'
        UNION ALL
        SELECT ROW(i.item_no, 'retired_stored', NULL, NULL::text)::item_fault
        FROM unnest(v_items) i,
            LATERAL (SELECT coalesce((SELECT s.entity_id FROM version_by_id(i.schema_version_id) s),
                                     i.entity_id)) t (id)
        WHERE v_has_retired
          AND i.content <> CASE i.category WHEN 'entity_schema' THEN without_retired_fields(i.content, i.category, t.id)
                                ELSE (v_judged[i.item_no]).content END
          AND NOT EXISTS (SELECT FROM unfinished_retirements() u WHERE u.schema_id = t.id));
    RETURN ROW(version_ids[cardinality(v_items)], v_items, v_refs, v_faults)::examination;
END
$body$;

-- ==== store/locks/archiving
-- Keeping a writer who archives an entity apart from one who restrains it.

-- Waits for whoever is saving a reference to these entities. After FOR UPDATE, PostgreSQL takes the update of their
-- rows for a change of key, so a later referrer whose snapshot misses it gets 40001.
CREATE OR REPLACE FUNCTION everwas_internal.lock_for_archiving(
    entity_ids uuid[]
) RETURNS void
LANGUAGE plpgsql VOLATILE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF current_setting('everwas.turn', true) = 'shared' THEN
        PERFORM FROM everwas.entities e WHERE e.entity_id = ANY (entity_ids) ORDER BY e.entity_id FOR UPDATE;
        -- Nothing would notice a restraint that this snapshot misses.
        IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
            PERFORM require_fresh_snapshot() FROM everwas.last_restrainer s
            WHERE NOT pg_visible_in_snapshot(s.last_value::text::xid8, pg_current_snapshot());
        END IF;
    END IF;
END
$body$;

-- Keeps the restrained targets from being archived, and returns whether none is.
CREATE OR REPLACE FUNCTION everwas_internal.hold_restrained(
    refs resolved_reference[]
) RETURNS boolean
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_ids constant uuid[] := ARRAY(SELECT DISTINCT r.target_entity_id FROM unnest(refs) r WHERE r.restricts);
BEGIN
    PERFORM FROM everwas.entities e WHERE e.entity_id = ANY (v_ids) FOR KEY SHARE;
    RETURN NOT EXISTS (SELECT FROM unnest(v_ids) id, entity_by_id(id) e WHERE e.current_ordinal < 0);
END
$body$;

-- finish_call passes it on.
CREATE OR REPLACE FUNCTION everwas_internal.note_restraining() RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    PERFORM set_config('everwas.restrains', 'on', true);
END
$body$;

-- ==== store/locks/calls
-- The calls that changed something: their seqs, their time, who made them and why.

-- Numbers a call that writes `most` rows, or fewer, records who made it and why, and wakes the feed's readers when
-- it commits. Its rows may use the seqs from base_seq + 1 to base_seq + most. A parallel writer cannot know its place
-- in the feed yet, so it gets a block of negative numbers, which finish_call places.
CREATE OR REPLACE FUNCTION everwas_internal.announce_change(
    most integer,
    OUT base_seq bigint,
    OUT recorded_at timestamptz
) RETURNS record
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    recorded_at := clock_timestamp();
    IF current_setting('everwas.turn', true) IN ('shared', 'whole') THEN
        -- Logical replication carries the rows, but not the sequences.
        IF (SELECT * FROM last_used_block()) > coalesce(pg_sequence_last_value('everwas.provisional_blocks'), 0) THEN
            PERFORM catch_up_sequences(NULL);
        END IF;
        base_seq := nextval('everwas.provisional_blocks') * 67108864 + -4611686018427387904;
        recorded_at := advance_clock(recorded_at);
    ELSE
        SELECT l.seq, l.recorded_at INTO base_seq, recorded_at FROM latest_change(recorded_at) l;
    END IF;
    INSERT INTO everwas.calls (first_seq, last_seq, saved_by, context)
    VALUES (base_seq + 1, base_seq + most, caller_role(), current_context());
    IF wake_followers() IS NULL THEN END IF;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.wake_followers() RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF current_setting('everwas.notifies')::boolean THEN
        NOTIFY everwas;
    END IF;
END
$body$;

-- The call that wrote the row with this seq; none for a row of format 1.
CREATE FUNCTION everwas_internal.call_of(
    row_seq bigint
) RETURNS SETOF everwas.calls
LANGUAGE sql STABLE AS $body$
SELECT * FROM (SELECT * FROM everwas.calls c WHERE c.first_seq <= row_seq ORDER BY c.first_seq DESC LIMIT 1) c
WHERE c.last_seq >= row_seq
$body$;

-- Whether none of a call's rows is left.
CREATE OR REPLACE FUNCTION everwas_internal.is_spent_call(
    first_seq bigint,
    last_seq bigint
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN NOT EXISTS (SELECT FROM everwas.versions v WHERE v.seq BETWEEN first_seq AND last_seq)
       AND NOT EXISTS (SELECT FROM everwas.removals r WHERE r.seq BETWEEN first_seq AND last_seq);
END
$body$;

-- After a call has deleted the rows with these seqs. Their calls are looked at once, when it commits: beside other
-- writers it is known only then which are spent, and each earlier look would step over the same dead rows again.
CREATE OR REPLACE FUNCTION everwas_internal.note_deleted_rows(
    seqs bigint[]
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    INSERT INTO everwas.thinned_calls (first_seq, transaction_id)
    SELECT DISTINCT c.first_seq, pg_current_xact_id() FROM unnest(seqs) seq, call_of(seq) c ON CONFLICT DO NOTHING;
END
$body$;

-- Puts a deferred trigger's job behind the transaction's other deferred triggers. One of those, such as a foreign key,
-- may wait for another writer, who could not commit while this one had the feed's lock.
CREATE OR REPLACE FUNCTION everwas_internal.come_last() RETURNS trigger
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
AS $body$
#variable_conflict use_variable
BEGIN
    INSERT INTO everwas.last_jobs (job, first_seq) VALUES (TG_NAME, NEW.first_seq);
    RETURN NULL;
END
$body$;

-- A context goes with the last row that was written with it. Without the lock, two writers could each see the other's
-- row, and neither drop it.
CREATE OR REPLACE FUNCTION everwas_internal.drop_thinned_call() RETURNS trigger
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
DECLARE
    -- After SET CONSTRAINTS, this runs in the middle of a call.
    v_guards constant text := coalesce(current_setting('everwas.writing', true), '');
BEGIN
    PERFORM pg_advisory_xact_lock(28559150731977077), set_config('everwas.writing', 'on', true);
    -- Under an old snapshot, this fails if another writer has deleted rows of the same call.
    UPDATE everwas.calls c SET saved_by = c.saved_by WHERE c.first_seq = NEW.first_seq AND c.context IS NOT NULL;
    PERFORM drop_spent_calls(ARRAY[NEW.first_seq]);
    DELETE FROM everwas.thinned_calls t WHERE t.transaction_id = pg_current_xact_id() AND t.first_seq = NEW.first_seq;
    DELETE FROM everwas.last_jobs j WHERE j.ctid = NEW.ctid;
    PERFORM set_config('everwas.writing', v_guards, true);
    RETURN NULL;
END
$body$;

CREATE CONSTRAINT TRIGGER drop_thinned_call AFTER INSERT ON everwas.thinned_calls DEFERRABLE INITIALLY DEFERRED
    FOR EACH ROW WHEN (true) EXECUTE FUNCTION come_last();
CREATE CONSTRAINT TRIGGER drop_thinned_call AFTER INSERT ON everwas.last_jobs DEFERRABLE INITIALLY DEFERRED
    FOR EACH ROW WHEN (NEW.job = 'drop_thinned_call') EXECUTE FUNCTION drop_thinned_call();
ALTER TABLE everwas.thinned_calls ENABLE ALWAYS TRIGGER drop_thinned_call;
ALTER TABLE everwas.last_jobs ENABLE ALWAYS TRIGGER drop_thinned_call;

CREATE OR REPLACE FUNCTION everwas_internal.drop_spent_calls(
    first_seqs bigint[]
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    DELETE FROM everwas.calls c WHERE c.first_seq = ANY (first_seqs) AND is_spent_call(c.first_seq, c.last_seq);
END
$body$;

-- The calls that will go when this transaction commits.
CREATE OR REPLACE FUNCTION everwas_internal.doomed_calls() RETURNS SETOF bigint
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    -- A standby cannot read an unlogged table, and has no transaction that writes.
    IF pg_current_xact_id_if_assigned() IS NOT NULL THEN
        RETURN QUERY
        SELECT c.first_seq FROM everwas.thinned_calls t, call_of(t.first_seq) c
        WHERE t.transaction_id = pg_current_xact_id_if_assigned() AND is_spent_call(c.first_seq, c.last_seq);
    END IF;
END
$body$;

-- The calls whose context should have gone with their last row.
CREATE FUNCTION everwas_internal.spent_contexts() RETURNS SETOF bigint
LANGUAGE sql STABLE AS $body$
SELECT c.first_seq FROM everwas.calls c
WHERE CASE WHEN c.context IS NOT NULL THEN is_spent_call(c.first_seq, c.last_seq) END
  AND c.first_seq NOT IN (SELECT * FROM doomed_calls())
$body$;

-- ==== store/locks/claims
-- Claims, which are locks on things that may not exist yet.

-- Waits for every other writer that has claimed one of these ids, and makes later ones wait for this one. A job calls
-- it for the entities and versions that it reads to decide what it saves.
--
-- An insert waits for whoever has inserted the same key and not yet ended. Advisory locks would do the same, but a
-- large batch would use up the server's memory for locks. The rows stay until the commit, because a transaction that
-- deleted them at once would have to step over all its dead ones each time that it claimed the same id again.
CREATE OR REPLACE FUNCTION everwas_internal.claim(
    ids uuid[]
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF current_setting('everwas.turn', true) = 'shared' THEN
        WITH made AS (
            INSERT INTO everwas.claims AS c (id)
            SELECT DISTINCT i.id FROM unnest(ids) i (id) WHERE i.id IS NOT NULL ORDER BY i.id
            ON CONFLICT DO NOTHING RETURNING c.ctid)
        INSERT INTO everwas.claims (id, claimed_rows)
        SELECT gen_random_uuid(), array_agg(m.ctid) FROM made m HAVING count(*) > 0;
    END IF;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.release_claims() RETURNS trigger
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
    DELETE FROM everwas.claims c WHERE c.ctid = ANY (NEW.claimed_rows || NEW.ctid);
    RETURN NULL;
END
$body$;

CREATE CONSTRAINT TRIGGER release_claims AFTER INSERT ON everwas.claims DEFERRABLE INITIALLY DEFERRED
    FOR EACH ROW WHEN (NEW.claimed_rows IS NOT NULL) EXECUTE FUNCTION release_claims();
ALTER TABLE everwas.claims ENABLE ALWAYS TRIGGER release_claims;

-- Notes for the rest of this transaction that each entity has the id beside it, unless an earlier note has that id.
-- Returns the entities of those earlier notes. It locks nothing, and is for a job that could not keep them all in
-- memory.
CREATE OR REPLACE FUNCTION everwas_internal.note_holders(
    ids uuid[],
    holder_ids uuid[]
) RETURNS uuid[]
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_earlier constant uuid[] := ARRAY(
        SELECT (SELECT c.holder_id FROM everwas.claims c WHERE c.id = i.id) FROM unnest(ids) i (id));
BEGIN
    WITH made AS (
        INSERT INTO everwas.claims AS c (id, holder_id) SELECT * FROM unnest(ids, holder_ids)
        ON CONFLICT DO NOTHING RETURNING c.ctid)
    INSERT INTO everwas.claims (id, claimed_rows)
    SELECT gen_random_uuid(), array_agg(m.ctid) FROM made m HAVING count(*) > 0;
    RETURN v_earlier;
END
$body$;

-- The id by which something without one is claimed. Values that jsonb takes as equal, such as 1 and 1.0, have the same.
CREATE FUNCTION everwas_internal.claim_on(
    scope text,
    value jsonb
) RETURNS uuid
LANGUAGE sql STABLE AS $body$
SELECT encode(int8send(hashtextextended(scope, 0)) || int8send(jsonb_hash_extended(value, 0)), 'hex')::uuid
$body$;

-- ==== store/locks/clock
-- Keeping seqs and times from going back, whatever the server's clock does.

-- What the next seq must be above, and what the next time must not be below.
--
-- The clock keeps a seq from being used again after an older backup is restored. The rest keeps both rising when
-- the clock is set back: the last rows for serial writers, and the sequences for parallel ones.
CREATE FUNCTION everwas_internal.latest_change(
    now timestamptz
) RETURNS TABLE (seq bigint, recorded_at timestamptz)
LANGUAGE sql STABLE AS $body$
SELECT greatest(max(l.seq), (extract(epoch FROM now) * 1000000)::bigint), greatest(max(l.recorded_at), now)
FROM ((SELECT v.seq, v.recorded_at FROM everwas.versions v ORDER BY v.seq DESC LIMIT 1)
      UNION ALL
      (SELECT r.seq, r.recorded_at FROM everwas.removals r ORDER BY r.seq DESC LIMIT 1)
      UNION ALL
      SELECT pg_sequence_last_value('everwas.last_feed_seq'),
             'epoch'::timestamptz + pg_sequence_last_value('everwas.last_recorded_microsecond') * interval '1 us') l
$body$;

-- The later of this time and the last that was given here, which no later save then goes below.
CREATE OR REPLACE FUNCTION everwas_internal.advance_clock(
    at timestamptz
) RETURNS timestamptz
LANGUAGE plpgsql VOLATILE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_micros bigint := extract(epoch FROM at) * 1000000;
BEGIN
    IF pg_advisory_xact_lock(28559150731977078) IS NULL THEN END IF;
    v_micros := setval('everwas.last_recorded_microsecond',
                       greatest(v_micros, pg_sequence_last_value('everwas.last_recorded_microsecond'), 1));
    -- The rollback frees the lock at once, and leaves the sequence.
    RAISE no_data_found;
EXCEPTION WHEN no_data_found THEN
    RETURN 'epoch'::timestamptz + v_micros * interval '1 us';
END
$body$;

CREATE FUNCTION everwas_internal.last_used_block() RETURNS SETOF bigint
LANGUAGE sql STABLE AS $body$
SELECT (c.first_seq - -4611686018427387904) / 67108864
FROM everwas.calls c WHERE c.first_seq < 0 ORDER BY c.first_seq DESC LIMIT 1
$body$;

-- Parallel writers go by the sequences alone, so these must be past whatever came in by another way.
CREATE OR REPLACE FUNCTION everwas_internal.catch_up_sequences(
    at timestamptz
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    PERFORM pg_advisory_xact_lock(28559150731977077);
    PERFORM setval('everwas.last_feed_seq', greatest(l.seq, (
                SELECT c.feed_seq + (c.last_seq - c.first_seq) FROM everwas.calls c WHERE c.feed_seq > 0
                ORDER BY c.feed_seq DESC LIMIT 1))),
            advance_clock(greatest(l.recorded_at, at, (SELECT f.recorded_at FROM read_feed(0, 1, true) f)))
    FROM latest_change(statement_timestamp()) l;
    PERFORM setval('everwas.provisional_blocks', b.block) FROM last_used_block() b (block)
    WHERE b.block > coalesce(pg_sequence_last_value('everwas.provisional_blocks'), 0);
    -- As in advance_clock.
    RAISE no_data_found;
EXCEPTION WHEN no_data_found THEN
    NULL;
END
$body$;

-- ==== store/locks/deleting
-- What a deletion locks, beside other writers.

-- Waits for whoever is saving this entity, a reference to it, or an entity of it as a type.
CREATE OR REPLACE FUNCTION everwas_internal.lock_for_deletion(
    entity_id uuid
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF current_setting('everwas.turn', true) = 'shared' THEN
        PERFORM lock_type_name(e.resource_name), lock_type_for_change(e.resource_name) FROM entity_by_id(entity_id) e;
        PERFORM claim(ARRAY[entity_id]);
        PERFORM FROM everwas.versions v WHERE v.entity_id = entity_id ORDER BY v.ordinal FOR UPDATE;
        -- Foreign keys notice a new referrer that an old snapshot misses, but this setting switches them off.
        IF current_setting('session_replication_role') = 'replica' THEN
            PERFORM require_fresh_snapshot();
        END IF;
    END IF;
END
$body$;

-- ==== store/locks/feed
-- The order of the feed, which is that of the commits. Only here do a parallel writer's provisional seqs show.

CREATE TYPE feed_row AS (
    seq bigint, kind text, path text, entity_id uuid, version_id uuid, previous_version_id uuid, category text,
    schema_version_id uuid, recorded_at timestamptz, content jsonb, row_seq bigint
);

-- Gives a parallel writer's call the next place in the feed. One that came by logical replication has its place.
CREATE OR REPLACE FUNCTION everwas_internal.place_at_end(
    first_seq bigint
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF pg_advisory_xact_lock(28559150731977077) IS NULL THEN END IF;
    UPDATE everwas.calls c
    SET feed_seq = setval('everwas.last_feed_seq', (c.last_seq - c.first_seq) + 1 + greatest(
        pg_sequence_last_value('everwas.last_feed_seq'), (extract(epoch FROM clock_timestamp()) * 1000000)::bigint
    )) - (c.last_seq - c.first_seq)
    WHERE c.first_seq = first_seq AND c.feed_seq IS NULL;
END
$body$;

-- Runs as a parallel writer commits.
CREATE OR REPLACE FUNCTION everwas_internal.finish_call() RETURNS trigger
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
DECLARE
    -- After SET CONSTRAINTS, this runs in the middle of a call.
    v_guards constant text := coalesce(current_setting('everwas.writing', true), '');
    v_own constant bigint := pg_current_xact_id()::text::bigint;
BEGIN
    DELETE FROM everwas.last_jobs j WHERE j.ctid = NEW.ctid;
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    IF place_at_end(NEW.first_seq) IS NULL THEN END IF;
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        PERFORM setval('everwas.earlier_committer', s.last_value) FROM everwas.last_committer s
            WHERE s.last_value <> v_own;
    END IF;
    IF current_setting('everwas.restrains', true) = 'on' THEN
        PERFORM setval('everwas.last_restrainer', v_own);
    END IF;
    IF setval('everwas.last_committer', v_own) IS NULL THEN END IF;
    IF set_config('everwas.writing', v_guards, true) IS NULL THEN END IF;
    RETURN NULL;
END
$body$;

CREATE CONSTRAINT TRIGGER finish_call AFTER INSERT ON everwas.calls DEFERRABLE INITIALLY DEFERRED
    FOR EACH ROW WHEN (NEW.first_seq < 0 AND NEW.feed_seq IS NULL) EXECUTE FUNCTION come_last();
CREATE CONSTRAINT TRIGGER finish_call AFTER INSERT ON everwas.last_jobs DEFERRABLE INITIALLY DEFERRED
    FOR EACH ROW WHEN (NEW.job = 'finish_call') EXECUTE FUNCTION finish_call();
ALTER TABLE everwas.calls ENABLE ALWAYS TRIGGER finish_call;
ALTER TABLE everwas.last_jobs ENABLE ALWAYS TRIGGER finish_call;

-- The place in the feed of the row with this seq. A parallel writer's has none until it commits.
CREATE OR REPLACE FUNCTION everwas_internal.feed_seq_of(
    row_seq bigint
) RETURNS bigint
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF row_seq >= 0 THEN
        RETURN row_seq;
    END IF;
    RETURN (SELECT c.feed_seq + (row_seq - c.first_seq) FROM call_of(row_seq) c);
END
$body$;

-- Some rows of one call, which has only versions or only removals. Its first_seq has the given place in the feed, and
-- they are those whose places lie from low to high.
CREATE FUNCTION everwas_internal.feed_rows(
    first_seq bigint,
    last_seq bigint,
    place bigint,
    low bigint,
    high bigint,
    descending boolean
) RETURNS SETOF feed_row
LANGUAGE sql STABLE AS $body$
SELECT * FROM ((SELECT v.seq - first_seq + place,
                       coalesce((SELECT 'archived' FROM everwas.archived_versions a WHERE a.version_id = v.version_id), 'saved'), NULL,
                       v.entity_id, v.version_id, v.previous_version_id, v.category, v.schema_version_id, v.recorded_at, v.content, v.seq
                FROM everwas.versions v WHERE v.seq BETWEEN first_seq + greatest(low - place, 0) AND least(last_seq, first_seq + (high - place)) ORDER BY v.seq ASC LIMIT ALL)
               UNION ALL
               (SELECT r.seq - first_seq + place, CASE WHEN r.path IS NULL THEN 'deleted' WHEN r.path = '' THEN 'redacted' ELSE 'retired' END,
                       nullif(r.path, '') COLLATE "default", r.entity_id, NULL, NULL, NULL, NULL, r.recorded_at, NULL, r.seq
                FROM everwas.removals r WHERE r.seq BETWEEN first_seq + greatest(low - place, 0) AND least(last_seq, first_seq + (high - place)) ORDER BY r.seq ASC LIMIT ALL)) f WHERE NOT descending
UNION ALL
SELECT * FROM ((SELECT v.seq - first_seq + place,
                       coalesce((SELECT 'archived' FROM everwas.archived_versions a WHERE a.version_id = v.version_id), 'saved'), NULL,
                       v.entity_id, v.version_id, v.previous_version_id, v.category, v.schema_version_id, v.recorded_at, v.content, v.seq
                FROM everwas.versions v WHERE v.seq BETWEEN first_seq + greatest(low - place, 0) AND least(last_seq, first_seq + (high - place)) ORDER BY v.seq DESC LIMIT ALL)
               UNION ALL
               (SELECT r.seq - first_seq + place, CASE WHEN r.path IS NULL THEN 'deleted' WHEN r.path = '' THEN 'redacted' ELSE 'retired' END,
                       nullif(r.path, '') COLLATE "default", r.entity_id, NULL, NULL, NULL, NULL, r.recorded_at, NULL, r.seq
                FROM everwas.removals r WHERE r.seq BETWEEN first_seq + greatest(low - place, 0) AND least(last_seq, first_seq + (high - place)) ORDER BY r.seq DESC LIMIT ALL)) f WHERE descending
$body$;

-- The change feed after a seq, or in reverse before one. row_seq is the seq in the row's own table.
CREATE OR REPLACE FUNCTION everwas_internal.read_feed(
    start_seq bigint,
    most integer,
    descending boolean
) RETURNS SETOF feed_row
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET enable_sort = off
SET enable_incremental_sort = off
AS $body$
#variable_conflict use_variable
DECLARE
    v_end constant bigint := 2000000000000000000;
    v_low constant bigint := CASE WHEN descending THEN 1 ELSE least(greatest(start_seq, 0), v_end) + 1 END;
    v_high constant bigint := CASE WHEN descending AND start_seq <> 0 THEN least(greatest(start_seq, 0), v_end) - 1
                                   ELSE v_end END;
BEGIN
    IF descending THEN
        RETURN QUERY
        (SELECT v.seq,
                coalesce((SELECT 'archived' FROM everwas.archived_versions a WHERE a.version_id = v.version_id), 'saved'), NULL,
                v.entity_id, v.version_id, v.previous_version_id, v.category, v.schema_version_id, v.recorded_at, v.content, v.seq
         FROM everwas.versions v WHERE v.seq BETWEEN v_low AND v_high ORDER BY v.seq DESC LIMIT most)
        UNION ALL
        (SELECT r.seq, CASE WHEN r.path IS NULL THEN 'deleted' WHEN r.path = '' THEN 'redacted' ELSE 'retired' END,
                nullif(r.path, '') COLLATE "default", r.entity_id, NULL, NULL, NULL, NULL, r.recorded_at, NULL, r.seq
         FROM everwas.removals r WHERE r.seq BETWEEN v_low AND v_high ORDER BY r.seq DESC LIMIT most)
        UNION ALL
        -- The rows of parallel writers, call by call. A call has only versions, or only removals.
        (SELECT f.*
         FROM (SELECT c.feed_seq - c.first_seq AS shift, c.first_seq, c.last_seq FROM everwas.calls c
               WHERE c.feed_seq BETWEEN (SELECT coalesce(max(b.feed_seq), 0) FROM everwas.calls b
                                         WHERE b.feed_seq <= v_low) AND v_high
               ORDER BY c.feed_seq DESC OFFSET 0) c,
              LATERAL ((SELECT v.seq + c.shift,
                               coalesce((SELECT 'archived' FROM everwas.archived_versions a WHERE a.version_id = v.version_id), 'saved'), NULL,
                               v.entity_id, v.version_id, v.previous_version_id, v.category, v.schema_version_id, v.recorded_at, v.content, v.seq
                        FROM everwas.versions v WHERE v.seq BETWEEN greatest(c.first_seq, v_low - c.shift) AND least(c.last_seq, v_high - c.shift) ORDER BY v.seq DESC LIMIT most)
                       UNION ALL
                       (SELECT r.seq + c.shift, CASE WHEN r.path IS NULL THEN 'deleted' WHEN r.path = '' THEN 'redacted' ELSE 'retired' END,
                               nullif(r.path, '') COLLATE "default", r.entity_id, NULL, NULL, NULL, NULL, r.recorded_at, NULL, r.seq
                        FROM everwas.removals r WHERE r.seq BETWEEN greatest(c.first_seq, v_low - c.shift) AND least(c.last_seq, v_high - c.shift) ORDER BY r.seq DESC LIMIT most)) f
         LIMIT most)
        ORDER BY 1 DESC LIMIT most;
    ELSE
        RETURN QUERY
        (SELECT v.seq,
                coalesce((SELECT 'archived' FROM everwas.archived_versions a WHERE a.version_id = v.version_id), 'saved'), NULL,
                v.entity_id, v.version_id, v.previous_version_id, v.category, v.schema_version_id, v.recorded_at, v.content, v.seq
         FROM everwas.versions v WHERE v.seq BETWEEN v_low AND v_high ORDER BY v.seq ASC LIMIT most)
        UNION ALL
        (SELECT r.seq, CASE WHEN r.path IS NULL THEN 'deleted' WHEN r.path = '' THEN 'redacted' ELSE 'retired' END,
                nullif(r.path, '') COLLATE "default", r.entity_id, NULL, NULL, NULL, NULL, r.recorded_at, NULL, r.seq
         FROM everwas.removals r WHERE r.seq BETWEEN v_low AND v_high ORDER BY r.seq ASC LIMIT most)
        UNION ALL
        -- The rows of parallel writers, call by call. A call has only versions, or only removals.
        (SELECT f.*
         FROM (SELECT c.feed_seq - c.first_seq AS shift, c.first_seq, c.last_seq FROM everwas.calls c
               WHERE c.feed_seq BETWEEN (SELECT coalesce(max(b.feed_seq), 0) FROM everwas.calls b
                                         WHERE b.feed_seq <= v_low) AND v_high
               ORDER BY c.feed_seq ASC OFFSET 0) c,
              LATERAL ((SELECT v.seq + c.shift,
                               coalesce((SELECT 'archived' FROM everwas.archived_versions a WHERE a.version_id = v.version_id), 'saved'), NULL,
                               v.entity_id, v.version_id, v.previous_version_id, v.category, v.schema_version_id, v.recorded_at, v.content, v.seq
                        FROM everwas.versions v WHERE v.seq BETWEEN greatest(c.first_seq, v_low - c.shift) AND least(c.last_seq, v_high - c.shift) ORDER BY v.seq ASC LIMIT most)
                       UNION ALL
                       (SELECT r.seq + c.shift, CASE WHEN r.path IS NULL THEN 'deleted' WHEN r.path = '' THEN 'redacted' ELSE 'retired' END,
                               nullif(r.path, '') COLLATE "default", r.entity_id, NULL, NULL, NULL, NULL, r.recorded_at, NULL, r.seq
                        FROM everwas.removals r WHERE r.seq BETWEEN greatest(c.first_seq, v_low - c.shift) AND least(c.last_seq, v_high - c.shift) ORDER BY r.seq ASC LIMIT most)) f
         LIMIT most)
        ORDER BY 1 ASC LIMIT most;
    END IF;
END
$body$;

-- Whether the row with this seq is missing from the feed. Only this transaction's own may still wait for their place.
CREATE FUNCTION everwas_internal.has_lost_its_place(
    row_seq bigint
) RETURNS boolean
LANGUAGE sql STABLE AS $body$
SELECT feed_seq_of(row_seq) IS NULL AND NOT awaits_its_place(row_seq)
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.awaits_its_place(
    row_seq bigint
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN pg_current_xact_id_if_assigned() IS NOT NULL AND EXISTS (SELECT FROM call_of(row_seq));
END
$body$;

-- All versions, each with its seq in the feed, in that order. Only the rows of parallel writers need sorting.
CREATE FUNCTION everwas_internal.placed_versions() RETURNS SETOF version_row
LANGUAGE sql STABLE AS $body$
SELECT * FROM (
    (SELECT v.version_id, v.entity_id, v.ordinal, v.previous_version_id, v.schema_version_id, v.category,
            v.recorded_at, v.content, v.seq AS seq
     FROM everwas.versions v WHERE v.seq >= 0 ORDER BY v.seq)
    UNION ALL
    (SELECT v.version_id, v.entity_id, v.ordinal, v.previous_version_id, v.schema_version_id, v.category,
            v.recorded_at, v.content, feed_seq_of(v.seq) AS seq
     FROM everwas.versions v WHERE v.seq < 0 ORDER BY feed_seq_of(v.seq))
    ) v ORDER BY v.seq
$body$;

-- Likewise for calls.
CREATE FUNCTION everwas_internal.placed_calls() RETURNS TABLE (first_seq bigint, last_seq bigint, saved_by text, context jsonb)
LANGUAGE sql STABLE AS $body$
SELECT feed_seq_of(c.first_seq), feed_seq_of(c.last_seq), c.saved_by, c.context FROM everwas.calls c
WHERE c.first_seq NOT IN (SELECT * FROM doomed_calls()) ORDER BY 1
$body$;

-- ==== store/locks/lost_places
-- Giving a place in the feed back to the rows of a parallel writer, where the table of calls has lost it.

-- The seqs of such rows, with a range for each call, the latest first.
CREATE OR REPLACE FUNCTION everwas_internal.lost_places() RETURNS int8range[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN ARRAY(
        SELECT int8range(min(r.seq), max(r.seq), '[]')
        FROM (SELECT v.seq FROM everwas.versions v WHERE v.seq < 0
              UNION ALL SELECT r.seq FROM everwas.removals r WHERE r.seq < 0) r
        WHERE has_lost_its_place(r.seq)
        GROUP BY (r.seq - -4611686018427387904) / 67108864 ORDER BY 1 DESC);
END
$body$;

-- The first seq in the feed that must come after the versions with these seqs.
CREATE OR REPLACE FUNCTION everwas_internal.first_dependent(
    first_seq bigint,
    last_seq bigint
) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT min(feed_seq_of(d.seq)) FROM everwas.versions v, LATERAL (
            SELECT n.seq FROM everwas.versions n WHERE n.previous_version_id = v.version_id
            UNION ALL
            SELECT n.seq FROM everwas.versions n WHERE n.schema_version_id = v.version_id
            UNION ALL
            SELECT n.seq FROM everwas.version_references r, version_by_id(r.version_id) n
            WHERE r.target_entity_id = v.entity_id AND r.target_version_id = v.version_id
            UNION ALL
            SELECT (SELECT x.seq FROM everwas.removals x WHERE x.entity_id = r.target_entity_id AND x.path IS NULL)
            FROM references_of(v.version_id) r
            OFFSET 0) d
        WHERE v.seq BETWEEN first_seq AND last_seq);
END
$body$;

-- The rows go to the end of the feed, so that no follower misses them, unless something there depends on them. Then
-- they go into the last gap before that. There is one, since they once had a place. The caller has the whole store.
CREATE OR REPLACE FUNCTION everwas_internal.place_again(
    seqs int8range
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_call everwas.calls;
    v_before bigint;
    v_taken record;
BEGIN
    INSERT INTO everwas.calls (first_seq, last_seq, saved_by)
    SELECT lower(seqs), upper(seqs) - 1, 'unknown' WHERE NOT EXISTS (SELECT FROM call_of(lower(seqs)));
    SELECT * INTO v_call FROM call_of(lower(seqs));
    v_before := first_dependent(v_call.first_seq, v_call.last_seq);
    IF v_before IS NULL THEN
        PERFORM catch_up_sequences(NULL);
        PERFORM place_at_end(v_call.first_seq), wake_followers();
        RETURN;
    END IF;
    v_before := v_before + 1;
    LOOP
        SELECT f.seq - coalesce(f.row_seq - c.first_seq, 0) AS first_seq,
               f.seq + coalesce(c.last_seq - f.row_seq, 0) AS last_seq
        INTO v_taken FROM read_feed(v_before, 1, true) f LEFT JOIN call_of(f.row_seq) c ON true;
        EXIT WHEN (v_taken.last_seq >= v_before - 1 - (v_call.last_seq - v_call.first_seq)) IS NOT TRUE;
        v_before := v_taken.first_seq;
    END LOOP;
    UPDATE everwas.calls c SET feed_seq = v_before - 1 - (c.last_seq - c.first_seq)
    WHERE c.first_seq = v_call.first_seq AND c.feed_seq IS NULL;
END
$body$;

-- ==== store/locks/reading
-- What a job locks before it reads the store to decide what it saves.

-- For a job that looks a type up by its name, and makes it if there is none.
CREATE OR REPLACE FUNCTION everwas_internal.lock_type_name(
    resource_name text
) RETURNS void
LANGUAGE plpgsql VOLATILE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    PERFORM claim(ARRAY[claim_on('type', to_jsonb(resource_name))]);
END
$body$;

-- For a job that saves under a type's current Schema version, which then stays the current one. This is no lock on a
-- row, because a stream of writers who share such a lock would keep a change of the type waiting for ever.
CREATE OR REPLACE FUNCTION everwas_internal.lock_current_type(
    resource_name text
) RETURNS void
LANGUAGE plpgsql VOLATILE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF current_setting('everwas.turn', true) = 'shared' THEN
        PERFORM pg_advisory_xact_lock_shared(1702258034, hashtext(resource_name) & 1023);
        IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
            -- This fails if the snapshot misses a change of the type.
            PERFORM FROM everwas.entities t WHERE t.resource_name = resource_name FOR SHARE;
        END IF;
    END IF;
END
$body$;

-- Before a type gets its next Schema version, or is deleted.
CREATE OR REPLACE FUNCTION everwas_internal.lock_type_for_change(
    resource_name text
) RETURNS void
LANGUAGE plpgsql VOLATILE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    PERFORM pg_advisory_xact_lock(1702258034, hashtext(resource_name) & 1023);
END
$body$;

-- For a job that saves the next version of the entity that this is the id of, or a version of.
CREATE OR REPLACE FUNCTION everwas_internal.lock_for_next_version(
    any_id uuid,
    next_version_id uuid
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_entity_id uuid;
BEGIN
    IF current_setting('everwas.turn', true) = 'shared' THEN
        v_entity_id := coalesce((SELECT v.entity_id FROM version_by_id(any_id) v), any_id);
        PERFORM lock_current_type(t.resource_name) FROM entity_by_id(v_entity_id) e, entity_by_id(e.schema_id) t;
        PERFORM claim(ARRAY[v_entity_id, next_version_id]);
    END IF;
END
$body$;

-- For a job that looks other things up by these values, and makes them if there are none. No unique index would notice
-- a second one that an old snapshot misses.
CREATE OR REPLACE FUNCTION everwas_internal.lock_lookups(
    scope text,
    looked_up jsonb
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF current_setting('everwas.turn', true) = 'shared' THEN
        PERFORM claim(ARRAY(SELECT claim_on(scope, v) FROM jsonb_array_elements(looked_up) v));
        PERFORM require_fresh_snapshot();
    END IF;
END
$body$;

-- For a job that learns only by reading which entities it must lock. It passes those that it has found, and those that
-- it has locked so far, and reads again until this returns no more.
CREATE OR REPLACE FUNCTION everwas_internal.lock_found(
    found_ids uuid[],
    locked_ids uuid[]
) RETURNS uuid[]
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_more uuid[];
BEGIN
    IF current_setting('everwas.turn', true) = 'shared' THEN
        v_more := nullif(ARRAY(SELECT unnest(found_ids) EXCEPT SELECT unnest(locked_ids || NULL::uuid)), '{}');
    END IF;
    IF v_more IS NOT NULL THEN
        PERFORM claim(v_more);
        IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
            -- This fails if the snapshot misses a next version or a deletion.
            PERFORM FROM everwas.entities e WHERE e.entity_id = ANY (v_more) FOR SHARE;
        END IF;
    END IF;
    RETURN v_more;
END
$body$;

-- For a job that finds entities by their unique keys. While it waits for one holder, the key may pass to another.
CREATE OR REPLACE FUNCTION everwas_internal.lock_keys(
    keys item_key[]
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_locked uuid[];
    v_more uuid[];
BEGIN
    IF current_setting('everwas.turn', true) = 'shared' THEN
        PERFORM claim(ARRAY(SELECT claim_on(k.index_id::text, k.key) FROM unnest(keys) k WHERE k.is_unique));
        LOOP
            v_more := lock_found(ARRAY(SELECT h.entity_id FROM unnest(keys) k, key_holder(k.index_id, k.key) h),
                                 v_locked);
            EXIT WHEN v_more IS NULL;
            v_locked := v_locked || v_more;
        END LOOP;
    END IF;
END
$body$;

-- Keeps these versions from being deleted, and returns whether they are all still there. It locks versions, since
-- their rows really go: an entity's row is only updated, which such a lock can miss.
CREATE OR REPLACE FUNCTION everwas_internal.hold_versions(
    version_ids uuid[]
) RETURNS boolean
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF NOT current_setting('everwas.turn', true) = 'shared' THEN
        RETURN true;
    END IF;
    -- It counts, where EXISTS would stop before all is locked.
    RETURN (SELECT count(*) = 0 FROM unnest(version_ids) id
            WHERE id IS NOT NULL
              AND (SELECT true FROM everwas.versions v WHERE v.version_id = id FOR KEY SHARE) IS NULL);
END
$body$;

-- ==== store/locks/saving
-- What a save locks, beside other writers: first what it writes, and then what its judgement rests on.

-- Before items are judged, so that no one else changes their chains meanwhile.
CREATE OR REPLACE FUNCTION everwas_internal.lock_items(
    items item[]
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_names uuid[];
    v_changed_types text[];
    v_ids uuid[];
    v_archived uuid[];
BEGIN
    IF NOT current_setting('everwas.turn', true) = 'shared' THEN
        RETURN;
    END IF;
    SELECT array_agg(claim_on('type', i.content -> 'resourceName')) FILTER (WHERE i.category = 'entity_schema'),
           array_agg(i.content ->> 'resourceName')
               FILTER (WHERE i.category = 'entity_schema' AND i.previous_version_id IS NOT NULL),
           array_agg(i.entity_id) || array_agg(i.version_id), array_agg(i.entity_id) FILTER (WHERE i.archives)
    INTO v_names, v_changed_types, v_ids, v_archived FROM unnest(items) i
    -- Writers often send their type again. That writes nothing, and need only be kept from deletion.
    WHERE CASE WHEN i.category = 'entity_schema' THEN (
        SELECT v.entity_id = i.entity_id FROM everwas.versions v WHERE v.version_id = i.version_id FOR KEY SHARE)
    END IS NOT TRUE;
    IF v_names IS NOT NULL THEN
        PERFORM claim(v_names);
        PERFORM lock_type_for_change(n) FROM unnest(v_changed_types) n ORDER BY n;
    END IF;
    PERFORM claim(v_ids), lock_for_archiving(v_archived);
END
$body$;

-- Locks the types, targets and keys that a judgement rests on, and says whether it stands. If not, the caller judges
-- again, and passes this one as `earlier`. A refusal may rest on a writer who is under way, so it stands only once
-- it has come twice. Locking comes after judging, because only then is it known what to lock.
CREATE OR REPLACE FUNCTION everwas_internal.lock_grounds(
    judged judgement,
    earlier judgement
) RETURNS boolean
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF NOT current_setting('everwas.turn', true) = 'shared' OR judged = earlier THEN
        RETURN true;
    END IF;
    RETURN hold_grounds(judged.items, judged.refs, judged.keys) AND judged.faults = '{}';
END
$body$;

-- Returns whether the grounds are as the judgement assumes: all there, and no key another entity's.
CREATE OR REPLACE FUNCTION everwas_internal.hold_grounds(
    items item[],
    refs resolved_reference[],
    keys item_key[]
) RETURNS boolean
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_stands boolean;
    v_own_ids jsonb;
    v_holders uuid[];
BEGIN
    -- The batch's own versions are claimed.
    v_stands := hold_versions(ARRAY(
        SELECT i.schema_version_id FROM unnest(items) i UNION ALL SELECT r.target_version_id FROM unnest(refs) r
        EXCEPT SELECT i.version_id FROM unnest(items) i));
    IF has_restraints(refs) THEN
        v_stands := hold_restrained(refs) AND v_stands;
    END IF;

    IF keys IS NOT NULL THEN
        v_own_ids := (SELECT jsonb_object_agg(i.entity_id, true) FROM unnest(items) i);
        -- A key that stays among the claimed entities needs no claim, which could deadlock with put_entities.
        PERFORM claim(ARRAY(
            SELECT claim_on(k.index_id::text, k.key) FROM unnest(keys) k
            WHERE k.is_unique AND ((items[k.item_no]).previous_version_id IS NULL
                OR (SELECT v_own_ids ? h.entity_id::text FROM key_holder(k.index_id, k.key) h) IS NOT TRUE)));
        v_holders := ARRAY(SELECT h.version_id FROM unnest(keys) k, key_holder(k.index_id, k.key) h
                           WHERE k.is_unique AND NOT v_own_ids ? h.entity_id::text);
        IF v_holders <> '{}' THEN
            -- A holder may be giving its key up.
            PERFORM FROM everwas.index_keys k WHERE k.version_id = ANY (v_holders) FOR KEY SHARE;
            RETURN false;
        END IF;
    END IF;
    RETURN v_stands;
END
$body$;

-- After writing: the two ways to have been overtaken that no constraint notices.
CREATE OR REPLACE FUNCTION everwas_internal.confirm_written(
    judged judgement,
    accepted integer
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_items item[];
    v_probes tid[];
BEGIN
    IF NOT (current_setting('everwas.turn', true) = 'shared' AND current_setting('transaction_isolation') IN ('repeatable read', 'serializable')) THEN
        RETURN;
    END IF;
    v_items := judged.items;
    -- A retry writes nothing, but must not be confirmed once its entity is gone.
    PERFORM FROM everwas.versions v WHERE v.version_id = ANY (ARRAY(
        SELECT (v_items[p.item_no]).version_id FROM unnest(judged.placements[:accepted]) p WHERE NOT p.is_new))
    FOR KEY SHARE;

    -- A version id that was saved and deleted since is in another table. This insert fails on such a row.
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    WITH made AS (
        INSERT INTO everwas.version_tombstones AS t (version_id, entity_id)
        SELECT (v_items[p.item_no]).version_id, (v_items[p.item_no]).entity_id
        FROM unnest(judged.placements[:accepted]) p WHERE p.is_new
        ON CONFLICT DO NOTHING RETURNING t.ctid)
    SELECT array_agg(m.ctid) INTO v_probes FROM made m;
    DELETE FROM everwas.version_tombstones t WHERE t.ctid = ANY (v_probes);
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
END
$body$;

-- ==== store/locks/settings
-- The writers' two settings: their mode, and whether they send notifications.

-- In the place of take_writer_lock, for a job that may change the settings.
CREATE OR REPLACE FUNCTION everwas_internal.lock_writer_settings() RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    PERFORM check_gate();
    LOCK TABLE everwas.writer_turn IN EXCLUSIVE MODE;
    PERFORM take_writer_lock();
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.change_writer_settings(
    mode text,
    notifies boolean
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF (mode IN ('serial', 'parallel')) IS NOT TRUE THEN
        PERFORM raise_problem(problem('bad_writer_mode', NULL::text));
    ELSIF (SELECT m.mode = mode AND m.notifies = coalesce(notifies, m.notifies) FROM writer_mode() m)
          AND NOT current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        RETURN;
    END IF;
    PERFORM lock_writer_settings();
    -- What this transaction has saved must be in the feed before what it saves next.
    SET CONSTRAINTS everwas.finish_call IMMEDIATE;
    SET CONSTRAINTS everwas.finish_call DEFERRED;
    PERFORM catch_up_sequences(NULL);
    UPDATE everwas.writer_turn w SET is_parallel = mode = 'parallel', notifies = coalesce(notifies, w.notifies)
    WHERE w.turn >= 0;
    -- A last notification tells those who wait that they must poll.
    IF NOT notifies THEN
        PERFORM wake_followers();
    END IF;
END
$body$;

-- Those that differ from a new store's, as members of an export's header.
CREATE OR REPLACE FUNCTION everwas_internal.writer_settings() RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (SELECT jsonb_strip_nulls(jsonb_build_object('writers', nullif(m.mode, 'serial'),
                                                        'notify', nullif(m.notifies, true)))
            FROM writer_mode() m);
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.adopt_writer_settings(
    header jsonb
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    PERFORM change_writer_settings(coalesce(header ->> 'writers', m.mode), nullif(header -> 'notify' <> 'false', true))
    FROM writer_mode() m;
END
$body$;

-- ==== store/locks/turns
-- Whose turn it is. A writer has the whole store, or in parallel mode may share it with others.

CREATE FUNCTION everwas_internal.writer_mode() RETURNS TABLE (mode text, notifies boolean)
LANGUAGE sql STABLE AS $body$
SELECT CASE WHEN w.is_parallel THEN 'parallel' ELSE 'serial' END, w.notifies
FROM everwas.writer_turn w ORDER BY w.turn DESC LIMIT 1
$body$;

-- Every writer starts here, with the first three locks of the order in README.md. They last until its transaction ends.
-- may_share is for a job that goes on to lock all that it reads and writes.
CREATE OR REPLACE FUNCTION everwas_internal.take_writer_lock(
    is_remedy boolean DEFAULT false,
    may_share boolean DEFAULT false
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_turn text;
    v_notifies text;
BEGIN
    IF check_gate(is_remedy) IS NULL THEN END IF;
    LOCK TABLE everwas.writer_turn IN ROW SHARE MODE;
    SELECT set_config('everwas.turn',
                      CASE WHEN m.mode = 'serial' THEN m.mode WHEN may_share THEN 'shared' ELSE 'whole' END, true),
           set_config('everwas.notifies', m.notifies::text, true)
    INTO v_turn, v_notifies FROM writer_mode() m;

    IF v_turn = 'shared' THEN
        IF pg_advisory_xact_lock_shared(28559150731977075) IS NULL THEN END IF;
        IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
            -- This fails if the snapshot misses a writer who had the whole store.
            PERFORM FROM everwas.writer_turn w ORDER BY w.turn DESC LIMIT 1 FOR KEY SHARE;
        END IF;
        RETURN;
    END IF;
    PERFORM pg_advisory_xact_lock(28559150731977075);
    UPDATE everwas.writer_turn w SET turn = w.turn + 1 WHERE w.turn = (SELECT max(l.turn) FROM everwas.writer_turn l);
    IF v_turn = 'whole' THEN
        PERFORM require_fresh_snapshot();
    END IF;
END
$body$;

-- Fails if the snapshot may miss a parallel writer's commit. They commit one at a time, so the last one tells.
CREATE OR REPLACE FUNCTION everwas_internal.require_fresh_snapshot() RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_last xid8;
BEGIN
    IF NOT current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        RETURN;
    END IF;
    v_last := (SELECT s.last_value::text::xid8 FROM everwas.last_committer s);
    -- After SET CONSTRAINTS, that can be this transaction.
    IF v_last = pg_current_xact_id() THEN
        v_last := (SELECT s.last_value::text::xid8 FROM everwas.earlier_committer s);
    END IF;
    IF NOT pg_visible_in_snapshot(v_last, pg_current_snapshot()) THEN
        PERFORM pg_xact_status(v_last);
        RAISE serialization_failure USING MESSAGE = 'could not serialize access due to another writer of the store';
    END IF;
EXCEPTION WHEN invalid_parameter_value THEN
    -- An id from the future came with a dump of another server.
    NULL;
END
$body$;

-- Before a job compares what it was given with what is stored, to learn whether it has anything to do. Among parallel
-- writers that waits for no one, so a job that finds work must take the writer lock, and compare again.
CREATE OR REPLACE FUNCTION everwas_internal.lock_for_comparing() RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF (SELECT m.mode FROM writer_mode() m) = 'serial' THEN
        PERFORM take_writer_lock();
    END IF;
END
$body$;

-- ==== store/summaries/row_types
-- Summaries that are not stored yet. Their numbers count from 1.

CREATE TYPE new_summary AS (no integer, start_at timestamptz, end_at timestamptz, has_overlaps boolean);

CREATE TYPE new_total AS (
    no integer, dimension text, device text, category text, key text, covered interval, periods tstzmultirange
);

-- ==== store/summaries/keeping
-- Storing and removing summaries. What goes into one is the application's business.

CREATE OR REPLACE FUNCTION everwas_internal.drop_summaries(
    summary_ids bigint[]
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    DELETE FROM everwas.summaries s WHERE s.summary_id = ANY (summary_ids);
    DELETE FROM everwas.summary_totals t WHERE t.summary_id = ANY (summary_ids);
END
$body$;

-- Stores summaries that follow one another, in place of any that they overlap, and has changes to their sources
-- watched. The caller has the whole store.
CREATE OR REPLACE FUNCTION everwas_internal.keep_summaries(
    summaries new_summary[],
    totals new_total[],
    fingerprint uuid,
    observed_types text[],
    ruling_types text[]
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_last_id constant bigint := coalesce((SELECT max(s.summary_id) FROM everwas.summaries s), 0);
BEGIN
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    INSERT INTO everwas.summary_sources (resource_name, is_observed)
    SELECT name, name = ANY (observed_types) FROM unnest(observed_types || ruling_types) name ON CONFLICT DO NOTHING;
    PERFORM drop_summaries(ARRAY(
        SELECT s.summary_id FROM everwas.summaries s
        WHERE s.end_at > (summaries[1]).start_at AND s.start_at < (summaries[cardinality(summaries)]).end_at));
    INSERT INTO everwas.summaries (summary_id, start_at, end_at, fingerprint, has_overlaps)
    SELECT v_last_id + s.no, s.start_at, s.end_at, fingerprint, s.has_overlaps FROM unnest(summaries) s;
    INSERT INTO everwas.summary_totals (summary_id, row_no, covered, dimension, device, category, key, periods)
    SELECT v_last_id + t.no, t.ordinality, t.covered, t.dimension, t.device, t.category, t.key, t.periods
    FROM unnest(totals) WITH ORDINALITY t;
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
END
$body$;

-- ==== store/summaries/outdating
-- Noticing that a change makes a summary wrong, and removing that summary when the change commits.
--
-- Summaries are made only by a job that has the whole store, so every other writer sees all of them. A writer does not
-- delete them at once, because the next writer of the same day would then have to wait for its commit.

-- Marks the summaries that rest on any of these times.
CREATE OR REPLACE FUNCTION everwas_internal.outdate_times(
    times tstzmultirange
) RETURNS void
LANGUAGE plpgsql VOLATILE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    INSERT INTO everwas.outdated_summaries (summary_id, transaction_id)
    SELECT s.summary_id, pg_current_xact_id() FROM everwas.summaries s
    WHERE s.end_at >= lower(times) - interval '1 minute'
      AND times && tstzrange(s.start_at - interval '1 minute', s.end_at + interval '1 minute', '[]')
    ON CONFLICT DO NOTHING;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.outdate_everything() RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    PERFORM outdate_times('{[-infinity,infinity]}');
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.source_types(
    are_observed boolean
) RETURNS uuid[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN ARRAY(SELECT (SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = s.resource_name)
                 FROM everwas.summary_sources s WHERE s.is_observed = are_observed);
END
$body$;

-- Marks the days of those of these versions that are observations, current or not.
CREATE OR REPLACE FUNCTION everwas_internal.outdate_observed(
    version_ids uuid[]
) RETURNS void
LANGUAGE plpgsql VOLATILE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_type_ids constant uuid[] := source_types(true);
BEGIN
    PERFORM outdate_times(range_agg(o.fact_range))
    FROM unnest(version_ids) id, LATERAL (
        SELECT o.content_schema_id, o.fact_range FROM everwas.current_observations o WHERE o.version_id = id
        UNION ALL
        SELECT o.content_schema_id, o.fact_range FROM everwas.superseded_observations o WHERE o.version_id = id
        LIMIT 1) o
    WHERE o.content_schema_id = ANY (v_type_ids);
END
$body$;

-- For entities that change, or are about to be deleted. A type stands for all of its entities.
CREATE OR REPLACE FUNCTION everwas_internal.outdate_entities(
    entity_ids uuid[]
) RETURNS void
LANGUAGE plpgsql VOLATILE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_observed uuid[];
    v_ruling uuid[];
BEGIN
    IF NOT EXISTS (SELECT FROM everwas.summary_sources) THEN
        RETURN;
    END IF;
    v_observed := source_types(true);
    v_ruling := source_types(false);
    IF EXISTS (SELECT FROM unnest(entity_ids) id, entity_by_id(id) e
               WHERE id = ANY (v_observed || v_ruling) OR e.schema_id = ANY (v_ruling)) THEN
        PERFORM outdate_everything();
    ELSE
        PERFORM outdate_observed(ARRAY(
            SELECT v.version_id FROM unnest(entity_ids) id, entity_by_id(id) e, LATERAL (
                SELECT e.current_version_id WHERE e.category = 'observation'
                UNION ALL
                SELECT r.version_id FROM everwas.version_references r
                WHERE r.target_entity_id = id AND e.schema_id = ANY (v_observed) OFFSET 0) v (version_id)));
    END IF;
END
$body$;

-- After these items were written. No observation can have seen a new entity before.
CREATE OR REPLACE FUNCTION everwas_internal.outdate_saved(
    items item[],
    item_nos integer[]
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    PERFORM outdate_observed(array_agg(i.version_id) FILTER (WHERE i.category = 'observation')
                             || array_agg(i.previous_version_id) FILTER (WHERE i.category = 'observation'
                                                                           AND i.previous_version_id IS NOT NULL)),
            outdate_entities(array_agg(i.entity_id) FILTER (WHERE i.category IN ('business', 'entity_schema')
                                                              AND i.previous_version_id IS NOT NULL))
    FROM unnest(items) i WHERE (i.item_no IN (SELECT unnest(item_nos))) IS TRUE;
END
$body$;

-- The summaries that will go when this transaction commits.
CREATE OR REPLACE FUNCTION everwas_internal.doomed_summaries() RETURNS SETOF bigint
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    -- A standby cannot read an unlogged table, and has no transaction that writes.
    IF pg_current_xact_id_if_assigned() IS NOT NULL THEN
        RETURN QUERY
        SELECT o.summary_id FROM everwas.outdated_summaries o WHERE o.transaction_id = pg_current_xact_id_if_assigned();
    END IF;
END
$body$;

-- As come_last, for a summary.
CREATE OR REPLACE FUNCTION everwas_internal.drop_summary_last() RETURNS trigger
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
AS $body$
#variable_conflict use_variable
BEGIN
    INSERT INTO everwas.last_jobs (job, first_seq) VALUES (TG_NAME, NEW.summary_id);
    RETURN NULL;
END
$body$;

-- Committing writers do this one at a time, so they cannot deadlock.
CREATE OR REPLACE FUNCTION everwas_internal.drop_outdated_summary() RETURNS trigger
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
DECLARE
    v_id constant bigint := NEW.first_seq;
    v_detail text;
    -- After SET CONSTRAINTS, this runs in the middle of a call.
    v_guards constant text := coalesce(current_setting('everwas.writing', true), '');
BEGIN
    PERFORM pg_advisory_xact_lock(28559150731977077), set_config('everwas.writing', 'on', true);
    BEGIN
        -- Under an old snapshot this fails if another writer has dropped it, which is no reason to fail. The block is
        -- rolled back either way, since more than 64 savepoints that write slow the whole server.
        PERFORM FROM everwas.summaries s WHERE s.summary_id = v_id FOR UPDATE;
        RAISE no_data_found;
    EXCEPTION
        WHEN no_data_found THEN
            PERFORM drop_summaries(ARRAY[v_id]);
        WHEN serialization_failure THEN
            -- SERIALIZABLE raises the same for its own reasons, and those come with a detail.
            GET STACKED DIAGNOSTICS v_detail = PG_EXCEPTION_DETAIL;
            IF v_detail <> '' THEN
                RAISE;
            END IF;
    END;
    DELETE FROM everwas.outdated_summaries o WHERE o.transaction_id = pg_current_xact_id() AND o.summary_id = v_id;
    DELETE FROM everwas.last_jobs j WHERE j.ctid = NEW.ctid;
    PERFORM set_config('everwas.writing', v_guards, true);
    RETURN NULL;
END
$body$;

CREATE CONSTRAINT TRIGGER drop_outdated_summary AFTER INSERT ON everwas.outdated_summaries DEFERRABLE INITIALLY DEFERRED
    FOR EACH ROW WHEN (true) EXECUTE FUNCTION drop_summary_last();
CREATE CONSTRAINT TRIGGER drop_outdated_summary AFTER INSERT ON everwas.last_jobs DEFERRABLE INITIALLY DEFERRED
    FOR EACH ROW WHEN (NEW.job = 'drop_outdated_summary') EXECUTE FUNCTION drop_outdated_summary();
ALTER TABLE everwas.outdated_summaries ENABLE ALWAYS TRIGGER drop_outdated_summary;
ALTER TABLE everwas.last_jobs ENABLE ALWAYS TRIGGER drop_outdated_summary;

-- ==== store/notes/notes
-- An application's notes about its own work. They have no history, and are in no export.

-- Adds these members to the note of this name, in place of any that it has.
CREATE OR REPLACE FUNCTION everwas_internal.keep_note(
    name text,
    members jsonb
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    INSERT INTO everwas.notes AS n (name, members) VALUES (name, members)
    ON CONFLICT ON CONSTRAINT pk_notes DO UPDATE SET members = n.members || excluded.members;
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
END
$body$;

-- ==== tables/log/ids
-- The ids of rows and of their versions, and the log's clock.
--
-- A row's id is made from its table's number and its key, so a writer looks nothing up.

CREATE FUNCTION everwas_internal.hex_of(
    number bigint
) RETURNS text
LANGUAGE sql IMMUTABLE AS $body$
SELECT encode(int8send(number), 'hex')
$body$;

CREATE FUNCTION everwas_internal.number_in(
    id uuid,
    half integer
) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $body$
SELECT ('x' || encode(substr(uuid_send(id), half * 8 + 1, 8), 'hex'))::bit(64)::bigint
$body$;

CREATE FUNCTION everwas_internal.table_no_of(
    id uuid
) RETURNS integer
LANGUAGE sql IMMUTABLE AS $body$
SELECT ((number_in(id, 0) >> 32) & 2147483647)::integer
$body$;

CREATE FUNCTION everwas_internal.table_id(
    table_no integer,
    kind integer
) RETURNS uuid
LANGUAGE sql STABLE AS $body$
SELECT (hex_of(table_no::bigint << 32) || hex_of(kind))::uuid
$body$;

CREATE FUNCTION everwas_internal.last_row_id(
    table_no integer
) RETURNS uuid
LANGUAGE sql STABLE AS $body$
SELECT (hex_of(table_no::bigint << 32 | 4294967295) || hex_of(-1))::uuid
$body$;

-- An integer key stays as it is, so that neighbours stay together in the index.
CREATE FUNCTION everwas_internal.counted_id(
    table_no integer,
    key bigint
) RETURNS uuid
LANGUAGE sql STABLE AS $body$
SELECT (hex_of(table_no::bigint << 32 | 32768) || hex_of(key # (-9223372036854775807 - 1)))::uuid
$body$;

CREATE FUNCTION everwas_internal.hashed_id(
    table_no integer,
    key jsonb
) RETURNS uuid
LANGUAGE sql STABLE AS $body$
SELECT (left(hex_of(table_no::bigint << 32), 8) || 'f' || overlay(overlay(
    left(encode(sha256(convert_to(key::text, 'UTF8')), 'hex'), 23) PLACING '8' FROM 4) PLACING '8' FROM 8))::uuid
$body$;

-- `key` has the key's values by column number. Only the column counted_no can be in an id as it is.
CREATE OR REPLACE FUNCTION everwas_internal.row_id_of(
    table_no integer,
    counted_no integer,
    key jsonb
) RETURNS uuid
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_value constant jsonb := key -> counted_no::text;
BEGIN
    IF jsonb_typeof(v_value) = 'number' AND key - counted_no::text = '{}' THEN
        IF scale(v_value::numeric) = 0 AND v_value::numeric BETWEEN (-9223372036854775807 - 1) AND 9223372036854775807 THEN
            RETURN counted_id(table_no, v_value::bigint);
        END IF;
    END IF;
    RETURN hashed_id(table_no, key);
END
$body$;

CREATE FUNCTION everwas_internal.key_of(
    row_id uuid,
    stored jsonb,
    counted_no integer
) RETURNS jsonb
LANGUAGE sql STABLE AS $body$
SELECT coalesce(stored, CASE WHEN number_in(row_id, 0) & 4294967295 = 32768
                             THEN jsonb_build_object(counted_no, number_in(row_id, 1) # (-9223372036854775807 - 1)) END)
$body$;

-- A version's id has its table, the end of its transaction's number and its tick, and nothing of the key.
CREATE FUNCTION everwas_internal.version_id_of(
    row_id uuid,
    xid bigint,
    tick bigint
) RETURNS uuid
LANGUAGE sql STABLE AS $body$
SELECT (hex_of((-9223372036854775807 - 1) | (table_no_of(row_id)::bigint << 32) | ((xid & 268431360) << 4) | 32768 | (xid & 4095))
        || hex_of(tick # (-9223372036854775807 - 1)))::uuid
$body$;

CREATE FUNCTION everwas_internal.is_version_id(
    id uuid
) RETURNS boolean
LANGUAGE sql STABLE AS $body$
SELECT number_in(id, 0) < 0
$body$;

CREATE FUNCTION everwas_internal.tick_in(
    version_id uuid
) RETURNS bigint
LANGUAGE sql STABLE AS $body$
SELECT number_in(version_id, 1) # (-9223372036854775807 - 1)
$body$;

CREATE FUNCTION everwas_internal.tick_of(
    moment timestamptz
) RETURNS bigint
LANGUAGE sql STABLE AS $body$
SELECT least(greatest(extract(epoch FROM moment) * 1000000, -4611686018427387904), 4611686018427387904)::bigint
$body$;

-- In two parts, since a double holds no more than 285 years of microseconds.
CREATE FUNCTION everwas_internal.time_of(
    tick bigint
) RETURNS timestamptz
LANGUAGE sql STABLE AS $body$
SELECT to_timestamp(tick / 1000000) + tick % 1000000 * interval '1 us'
$body$;

-- The clock's microsecond. If the clock has been set back, the ticks count on until it has caught up.
CREATE FUNCTION everwas_internal.next_tick() RETURNS bigint
LANGUAGE sql VOLATILE AS $body$
SELECT CASE WHEN nextval('everwas.table_clock') < (date_part('epoch', clock_timestamp()) * 1000000)::bigint
            THEN setval('everwas.table_clock', (date_part('epoch', clock_timestamp()) * 1000000)::bigint)
            ELSE currval('everwas.table_clock') END
$body$;

-- After a statement has numbered its entries on from one tick.
CREATE OR REPLACE FUNCTION everwas_internal.pass_tick(
    tick bigint
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF next_tick() < tick THEN
        PERFORM setval('everwas.table_clock', tick);
    END IF;
END
$body$;

CREATE FUNCTION everwas_internal.transaction_id_of(
    xid bigint,
    began timestamptz
) RETURNS text
LANGUAGE sql STABLE AS $body$
SELECT to_hex(tick_of(began)) || '-' || to_hex(xid)
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.read_transaction_id(
    transaction_id text,
    OUT xid bigint,
    OUT began timestamptz
) RETURNS record
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF transaction_id COLLATE "C" ~ '^[0-9a-f]{1,16}-[0-9a-f]{1,16}$' THEN
        xid := ('x' || lpad(split_part(transaction_id, '-', 2), 16, '0'))::bit(64)::bigint;
        began := time_of(('x' || lpad(split_part(transaction_id, '-', 1), 16, '0'))::bit(64)::bigint);
        RETURN;
    END IF;
    RAISE data_exception;
EXCEPTION WHEN data_exception THEN
    PERFORM raise_problem(problem('bad_transaction_id', NULL::text));
END
$body$;

-- ==== tables/log/removing
-- What every removal from the log needs.

-- Holds rows' entries still. Pruning moves values from one to another, so a job reads them only after this.
CREATE OR REPLACE FUNCTION everwas_internal.lock_entries(
    row_ids uuid[]
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    PERFORM FROM everwas.table_log e WHERE e.row_id = ANY (row_ids) ORDER BY e.row_id, e.tick FOR UPDATE;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.lock_entries_at_once(
    row_ids uuid[]
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    PERFORM FROM everwas.table_log e WHERE e.row_id = ANY (row_ids) ORDER BY e.row_id, e.tick FOR UPDATE NOWAIT;
END
$body$;

-- For a batch, which must never be what deadlocks an application. Returns false after a pause if a row is busy.
CREATE OR REPLACE FUNCTION everwas_internal.try_lock_entries(
    row_ids uuid[]
) RETURNS boolean
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    PERFORM lock_entries_at_once(row_ids);
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    PERFORM pg_sleep(0.05);
    RETURN false;
END
$body$;

CREATE TYPE stub AS (row_id uuid, tick bigint, beat bigint, xid bigint, began timestamptz, is_dated boolean);

-- Removes entries. One that holds the time of others leaves a stub, which says nothing else and goes with the last.
CREATE OR REPLACE FUNCTION everwas_internal.remove_entries(
    places tid[]
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_lasts stub[];
BEGIN
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    WITH gone AS (
        DELETE FROM everwas.table_log e WHERE e.ctid = ANY (places)
        RETURNING e.row_id, e.tick, e.beat, e.xid, e.began, e.is_dated, e.operation
    )
    SELECT array_agg(ROW(table_id(table_no_of(g.row_id), 2), g.tick, g.beat, g.xid, g.began, g.is_dated)::stub)
    INTO v_lasts FROM (SELECT DISTINCT ON (g.xid, g.began) * FROM gone g WHERE g.operation <> 'b'
                       ORDER BY g.xid, g.began, g.tick DESC) g;

    INSERT INTO everwas.table_log (row_id, tick, beat, xid, began, is_dated, operation)
    SELECT g.*, 's' FROM unnest(v_lasts) g
    WHERE g.tick > (SELECT z.tick FROM everwas.table_log z WHERE z.xid = g.xid AND z.began = g.began
                    ORDER BY z.tick DESC LIMIT 1);
    DELETE FROM everwas.table_log e WHERE e.ctid = ANY (ARRAY(
        SELECT l.place FROM unnest(v_lasts) g, LATERAL (
            SELECT min(z.ctid) AS place
            FROM (SELECT z.ctid, z.operation FROM everwas.table_log z WHERE z.xid = g.xid AND z.began = g.began
                  ORDER BY z.tick DESC LIMIT 2) z
            HAVING every(z.operation = 's')) l));
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
END
$body$;

-- Says who removed something, and when. `details` must have none of what was removed.
CREATE OR REPLACE FUNCTION everwas_internal.leave_trace(
    row_id uuid,
    operation "char",
    key jsonb,
    details jsonb
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_xid constant bigint := pg_current_xact_id()::text::bigint;
    v_tick constant bigint := next_tick();
BEGIN
    INSERT INTO everwas.table_log (row_id, tick, beat, xid, began, operation, saved_by, context, key, before, after, seen)
    VALUES (row_id, v_tick, (v_tick) >> 16, v_xid, now(), operation, caller_role(),
            current_context(),
            key, NULL, NULL, details);
END
$body$;

-- ==== tables/log/states
-- What a row was, by the log. Its content has a value for each column's number.

CREATE AGGREGATE merged (jsonb) (SFUNC = jsonb_concat, STYPE = jsonb);

-- The last entry of a row, or of a table's truncations, that was recorded by then.
CREATE FUNCTION everwas_internal.last_entry(
    id uuid,
    moment timestamptz,
    last_tick bigint
) RETURNS SETOF everwas.table_log
LANGUAGE sql STABLE AS $body$
SELECT * FROM everwas.table_log e
WHERE e.row_id = id AND e.tick <= last_tick AND e.operation <> 'r'
  AND (moment IS NULL OR CASE WHEN e.is_dated THEN e.began WHEN (e.xid = (SELECT pg_current_xact_id_if_assigned()::text::bigint) AND e.began = now()) IS TRUE THEN time_of(e.tick)
              ELSE time_of((SELECT z.tick FROM everwas.table_log z WHERE z.xid = e.xid AND z.began = e.began
          ORDER BY z.tick DESC LIMIT 1)) END <= moment)
ORDER BY e.tick DESC LIMIT 1
$body$;

-- Entries up to this tick are of rows that a truncation has ended.
CREATE OR REPLACE FUNCTION everwas_internal.truncated_at(
    table_no integer,
    moment timestamptz,
    last_tick bigint
) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN coalesce((SELECT e.tick FROM last_entry(table_id(table_no, 1), moment, last_tick) e),
                    -4611686018427387904);
END
$body$;

-- A row's content after its last entry by then, if that leaves it in the table. It is not whole if the history began
-- with an update, before catching up had reached the row.
CREATE FUNCTION everwas_internal.live_content(
    id uuid,
    moment timestamptz,
    last_tick bigint,
    truncated bigint
) RETURNS TABLE (tick bigint, key jsonb, content jsonb, is_whole boolean)
LANGUAGE sql STABLE AS $body$
SELECT e.tick, e.key, coalesce(f.content, e.seen, e.after), e.operation <> <built-in method update of dict object at 0x7f20c178be40> OR f.is_whole
FROM last_entry(id, moment, last_tick) e, LATERAL (
    SELECT merged(coalesce(l.after, '{}') || coalesce(l.seen, '{}')) AS content,
           bool_or(l.operation <> <built-in method update of dict object at 0x7f20c178be40>) AS is_whole
    FROM (SELECT * FROM everwas.table_log l
          WHERE e.operation = <built-in method update of dict object at 0x7f20c178be40> AND l.row_id = id AND l.operation IN ('i', 'u', 'w', 'f', 'b')
            AND l.tick BETWEEN coalesce((
                SELECT w.tick FROM everwas.table_log w
                WHERE w.row_id = id AND w.tick < e.tick AND w.operation NOT IN ('u', 'r')
                ORDER BY w.tick DESC LIMIT 1), truncated) AND e.tick
          ORDER BY l.tick OFFSET 0) l) f
WHERE e.operation IN ('i', 'u', 'w', 'f', 'b') AND e.tick > truncated
OFFSET 0
$body$;

-- The id of every row that a table's history has.
CREATE FUNCTION everwas_internal.row_ids_of(
    table_no integer
) RETURNS SETOF uuid
LANGUAGE sql STABLE AS $body$
SELECT e.row_id FROM everwas.table_log e WHERE e.row_id > table_id(table_no, 2) AND e.row_id <= last_row_id(table_no)
GROUP BY e.row_id ORDER BY e.row_id OFFSET 0
$body$;

-- ==== tables/log/transactions
-- The log's transactions in the order of their times. A transaction's place is the tick of its last entry.

CREATE TYPE logged_transaction AS (place bigint, xid bigint, began timestamptz);

-- Those that have an entry in a beat from this one on, once for each such beat. Each takes one probe of the index,
-- however large it is. It ends with the beat in which it has found `most`, and one row of the beat after that.
CREATE FUNCTION everwas_internal.later_transactions(
    first_beat bigint,
    most integer
) RETURNS TABLE (beat bigint, xid bigint, began timestamptz, is_beyond boolean)
LANGUAGE sql STABLE AS $body$
WITH RECURSIVE found (beat, xid, began, is_beyond, no) AS (
    (SELECT e.beat, e.xid, e.began, false, 1 FROM everwas.table_log e WHERE e.beat >= first_beat ORDER BY e.beat ASC, e.xid ASC, e.began ASC LIMIT 1)
    UNION ALL
    SELECT n.*, (f.no >= most AND n.beat <> f.beat) IS TRUE, f.no + 1 FROM found f, LATERAL (
        SELECT e.beat, e.xid, e.began FROM everwas.table_log e
        WHERE (e.beat, e.xid, e.began) > (f.beat, f.xid, f.began) ORDER BY e.beat ASC, e.xid ASC, e.began ASC LIMIT 1) n
    WHERE NOT f.is_beyond
)
SELECT f.beat, f.xid, f.began, f.is_beyond FROM found f
$body$;

CREATE FUNCTION everwas_internal.earlier_transactions(
    first_beat bigint,
    most integer
) RETURNS TABLE (beat bigint, xid bigint, began timestamptz, is_beyond boolean)
LANGUAGE sql STABLE AS $body$
WITH RECURSIVE found (beat, xid, began, is_beyond, no) AS (
    (SELECT e.beat, e.xid, e.began, false, 1 FROM everwas.table_log e WHERE e.beat <= first_beat ORDER BY e.beat DESC, e.xid DESC, e.began DESC LIMIT 1)
    UNION ALL
    SELECT n.*, (f.no >= most AND n.beat <> f.beat) IS TRUE, f.no + 1 FROM found f, LATERAL (
        SELECT e.beat, e.xid, e.began FROM everwas.table_log e
        WHERE (e.beat, e.xid, e.began) < (f.beat, f.xid, f.began) ORDER BY e.beat DESC, e.xid DESC, e.began DESC LIMIT 1) n
    WHERE NOT f.is_beyond
)
SELECT f.beat, f.xid, f.began, f.is_beyond FROM found f
$body$;

-- Some transactions, in order, whose places are in this beat or beyond it. next_beat is NULL after the last.
CREATE OR REPLACE FUNCTION everwas_internal.next_transactions(
    INOUT next_beat bigint,
    most integer,
    descending boolean,
    OUT transactions logged_transaction[]
) RETURNS record
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_first constant bigint := next_beat;
BEGIN
    IF descending THEN
        SELECT array_agg(ROW(t.place, t.xid, t.began)::logged_transaction
                         ORDER BY t.place DESC, t.xid DESC, t.began DESC)
                   FILTER (WHERE NOT t.is_beyond AND t.place >> 16 = t.beat),
               min(t.beat) FILTER (WHERE t.is_beyond AND t.xid > -576460752303423488)
        INTO transactions, next_beat
        FROM (SELECT t.*, (SELECT z.tick FROM everwas.table_log z WHERE z.xid = t.xid AND z.began = t.began
                           ORDER BY z.tick DESC LIMIT 1) AS place
              FROM earlier_transactions(v_first, most) t OFFSET 0) t;
    ELSE
        SELECT array_agg(ROW(t.place, t.xid, t.began)::logged_transaction
                         ORDER BY t.place ASC, t.xid ASC, t.began ASC)
                   FILTER (WHERE NOT t.is_beyond AND t.place >> 16 = t.beat),
               min(t.beat) FILTER (WHERE t.is_beyond AND t.xid > -576460752303423488)
        INTO transactions, next_beat
        FROM (SELECT t.*, (SELECT z.tick FROM everwas.table_log z WHERE z.xid = t.xid AND z.began = t.began
                           ORDER BY z.tick DESC LIMIT 1) AS place
              FROM later_transactions(v_first, most) t OFFSET 0) t;
    END IF;
END
$body$;

-- The ids of a table's rows that have changed since a time, or NULL if a truncation may have changed them all.
CREATE OR REPLACE FUNCTION everwas_internal.changed_since(
    table_no integer,
    moment timestamptz
) RETURNS uuid[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_tick constant bigint := greatest(tick_of(moment), -576460752303423488);
    v_ids uuid[];
BEGIN
    v_ids := ARRAY(
        SELECT DISTINCT e.row_id
        FROM (SELECT DISTINCT t.xid, t.began FROM later_transactions(v_tick >> 16, NULL) t) t, LATERAL (
            SELECT e.row_id FROM everwas.table_log e
            WHERE (SELECT z.tick FROM everwas.table_log z WHERE z.xid = t.xid AND z.began = t.began
                   ORDER BY z.tick DESC LIMIT 1) > v_tick
              AND e.xid = t.xid AND e.began = t.began ORDER BY e.tick OFFSET 0) e
        WHERE e.row_id BETWEEN table_id(table_no, 0) AND last_row_id(table_no));
    RETURN CASE WHEN table_id(table_no, 1) <> ALL (v_ids)
                THEN ARRAY(SELECT id FROM unnest(v_ids) id WHERE id > table_id(table_no, 2) AND id <= last_row_id(table_no)) END;
END
$body$;

-- ==== tables/columns/row_types
-- A table's shape, as the parts of tracking pass it on. It is stored and exported as JSON, so it is part of the format.

-- `no` stays with a column through renames and restores, and is its key in the log.
--
-- From the catalog: `base` is the type without its domains, `plain_type` its name, and `element` that of an array.
-- `stamp` changes with any ALTER of the column. `missing` is the constant default that it was added with.
--
-- From its past: `added`, `dropped` and `retyped` are ticks, and `unsaved` has those at which it was a secret.
-- `fallback` is the value of a row that has none in the log. `relabelled` maps an enum's earlier labels to today's.
--
-- `secret` is NULL, excluded, masked, retired, copied or unmatched. A column is_watched for copies of a secret if it
-- was added later. `retired` has the paths of the members that are left out of its values.
CREATE TYPE table_column AS (
    no integer, name text, attnum integer, type text, type_id oid, base oid, plain_type text, element oid,
    generated text, labels jsonb, stamp text, missing text,
    former_names text[], added bigint, dropped bigint, retyped bigint, unsaved int8multirange, fallback jsonb,
    relabelled jsonb, secret text, is_ignored boolean, is_watched boolean, retired jsonb
);

-- From the catalog: `home` is the OID of the log, which like `relation` changes in a restore. `width` counts dropped
-- columns too, `files` changes with every rewrite, and `mark` with anything that matters. `keys` has the attnums of
-- each usable unique index, the primary key first. `partitions` says of each whether it was made as one.
--
-- From its past: a new column's number is first_no + attnum. `key` has column numbers. `secrets` has each name that a
-- secret has had, with its list. `unmatched` has the secrets that a restore has lost. Since the tick `behind`, rows may
-- differ from their history.
CREATE TYPE table_shape AS (
    relation oid, home oid, schema_name text, table_name text, width integer, files text, mark text, keys jsonb,
    has_primary_key boolean, partitions jsonb, columns table_column[],
    table_no integer, first_no integer, key integer[], counted_no integer, is_keyless boolean, secrets jsonb,
    unmatched integer[], behind bigint
);

-- What a read needs of a shape, by column number. `blank` is the content of a row that has no values in the log.
CREATE TYPE legend AS (
    names jsonb, hidden text[], masked text[], blank jsonb, retired jsonb, relabelled jsonb, dropped text[],
    ignored text[]
);

-- ==== tables/columns/following
-- Following a table's columns from one shape to the next. Writers and readers both do, and come to the same numbers.

-- Whether attnums still name the same columns. A dump and restore closes their gaps.
CREATE OR REPLACE FUNCTION everwas_internal.is_same_table(
    known table_shape,
    seen table_shape
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (known.relation = seen.relation AND known.home = seen.home AND seen.width >= known.width AND NOT EXISTS (
        SELECT s.attnum FROM unnest(seen.columns) s WHERE s.attnum <= known.width
        EXCEPT SELECT k.attnum FROM unnest(known.columns) k)) IS TRUE;
END
$body$;

-- The shape `seen`, with all that was known of its columns. What has changed is dated by the tick.
CREATE OR REPLACE FUNCTION everwas_internal.followed(
    known table_shape,
    seen table_shape,
    tick bigint
) RETURNS table_shape
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_is_same boolean;
    v_shape table_shape := seen;
    v_pair record;
    v_column table_column;
BEGIN
    IF known.mark = seen.mark THEN
        RETURN known;
    END IF;
    v_is_same := is_same_table(known, seen);
    IF NOT v_is_same AND known.columns IS NOT NULL THEN
        known := matched_by_name(known, seen);
    END IF;
    SELECT known.table_no, coalesce(known.first_no, 0), known.key, known.counted_no, known.secrets, known.unmatched,
           known.behind, '{}'
    INTO v_shape.table_no, v_shape.first_no, v_shape.key, v_shape.counted_no, v_shape.secrets, v_shape.unmatched,
         v_shape.behind, v_shape.columns;

    -- A shape that a writer has noted has its numbers already.
    FOR v_pair IN
        SELECT s AS now, (SELECT k FROM unnest(known.columns) k
                          WHERE CASE WHEN s.no IS NOT NULL THEN k.no = s.no WHEN v_is_same THEN k.attnum = s.attnum
                                     ELSE k.name = s.name AND k.dropped IS NULL END) AS before
        FROM unnest(seen.columns) s
    LOOP
        v_column := followed_column(v_pair.before, v_pair.now, v_is_same, known.files <> seen.files, tick);
        IF (v_pair.before).no IS NULL THEN
            v_column.no := coalesce(v_column.no, v_shape.first_no + v_column.attnum);
            v_column.added := CASE WHEN known.columns IS NOT NULL THEN tick END;
            v_column.is_watched := v_column.added IS NOT NULL;
        END IF;
        IF v_column.added IS NOT NULL AND v_column.fallback IS NULL AND v_column.missing IS NOT NULL THEN
            v_column.fallback := value_of_text(v_column, v_column.missing);
        END IF;
        IF v_column.retyped = tick OR (v_column.element IS NOT NULL AND NOT v_column.labels @> (v_pair.before).labels)
           OR (v_column.added = tick AND v_column.fallback IS NULL AND NOT v_is_same)
           OR (v_is_same AND known.files <> seen.files AND v_column.stamp IS DISTINCT FROM (v_pair.before).stamp) THEN
            v_shape.behind := tick;
        END IF;
        v_column.missing := NULL;
        v_shape.columns := v_shape.columns || v_column;
    END LOOP;
    FOR v_column IN SELECT * FROM unnest(known.columns) k WHERE k.no NOT IN (SELECT c.no FROM unnest(v_shape.columns) c)
    LOOP
        v_column.dropped := coalesce(v_column.dropped, tick);
        v_column.attnum := NULL;
        v_shape.columns := v_shape.columns || v_column;
    END LOOP;

    IF v_is_same AND known.partitions <> seen.partitions AND (
        NOT seen.partitions ?& numbers_in(known.partitions)
        OR (seen.partitions - numbers_in(known.partitions)) @? '$.* ? (@ == false)') THEN
        v_shape.behind := tick;
    END IF;
    RETURN with_key(with_secrets(v_shape, tick), tick);
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.followed_column(
    before table_column,
    now table_column,
    is_same_table boolean,
    is_rewritten boolean,
    tick bigint
) RETURNS table_column
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF before.no IS NULL THEN
        RETURN ROW(now.no, now.name, now.attnum, now.type, now.type_id, now.base, now.plain_type, now.element, now.generated, now.labels, now.stamp, now.missing, NULL, NULL, NULL, NULL, NULL, now.fallback, NULL, NULL, NULL, NULL, NULL)::table_column;
    END IF;
    SELECT before.no, before.added, NULL, before.retyped, before.unsaved, coalesce(before.fallback, now.fallback),
           before.relabelled, before.secret, before.is_ignored, before.is_watched, before.retired,
           nullif(array_remove(before.former_names || before.name, now.name), '{}')
    INTO now.no, now.added, now.dropped, now.retyped, now.unsaved, now.fallback,
         now.relabelled, now.secret, now.is_ignored, now.is_watched, now.retired, now.former_names;
    -- USING can change values and keep the type. But any rewrite changes a column that had a missing value.
    IF (CASE WHEN is_same_table
             THEN now.type_id <> before.type_id OR (is_rewritten AND now.stamp <> before.stamp AND before.stamp !~ '^m')
             ELSE without_modifier(now.type) <> without_modifier(before.type) END) THEN
        now.retyped := tick;
    ELSIF is_same_table AND now.element IS NULL AND now.labels <> before.labels THEN
        now.relabelled := (
            SELECT jsonb_object_agg(l.earlier, now.labels -> b.key)
            FROM jsonb_each_text(before.labels) b, LATERAL (
                SELECT b.value UNION SELECT r.key FROM jsonb_each_text(before.relabelled) r WHERE r.value = b.value
            ) l (earlier)
            WHERE now.labels ? b.key AND l.earlier NOT IN (SELECT n.value FROM jsonb_each_text(now.labels) n));
    END IF;
    RETURN now;
END
$body$;

CREATE FUNCTION everwas_internal.without_modifier(
    type text
) RETURNS text
LANGUAGE sql STABLE AS $body$
SELECT regexp_replace(type, '\([0-9, -]*\)', '')
$body$;

-- Prepares for a table that only names can be matched with, as after a restore. A key's column is known by its index.
-- A secret may go by another name if its own is missing, or if an unknown column stands before it, since new ones
-- come last.
CREATE OR REPLACE FUNCTION everwas_internal.matched_by_name(
    known table_shape,
    seen table_shape
) RETURNS table_shape
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_names constant text[] := ARRAY(SELECT s.name FROM unnest(seen.columns) s);
    v_known text[] := ARRAY(SELECT k.name FROM unnest(known.columns) k WHERE k.dropped IS NULL);
    v_column table_column;
    v_name text;
BEGIN
    known.first_no := (SELECT (greatest(known.first_no, max(k.no)) / 2000 + 1) * 2000 FROM unnest(known.columns) k);
    FOR v_no IN 1..cardinality(known.columns) LOOP
        v_column := known.columns[v_no];
        v_name := (SELECT s.name FROM unnest(seen.columns) s
                   WHERE s.attnum = (seen.keys -> 0 ->> array_position(known.key, v_column.no) - 1)::integer
                     AND jsonb_array_length(seen.keys -> 0) = cardinality(known.key));
        IF v_column.dropped IS NULL AND v_column.name <> ALL (v_names) AND v_name <> ALL (v_known) THEN
            v_column.former_names := v_column.former_names || v_column.name;
            v_column.name := v_name;
            known.columns[v_no] := v_column;
            v_known := v_known || v_name;
        END IF;
    END LOOP;
    known.unmatched := nullif(known.unmatched || ARRAY(
        SELECT k.no FROM unnest(known.columns) k
        WHERE k.dropped IS NULL AND (k.secret <> 'unmatched' OR k.retired IS NOT NULL) AND (
            k.name <> ALL (v_names)
            OR (SELECT count(*) FROM unnest(v_names[:array_position(v_names, k.name)]) n WHERE n <> ALL (v_known))
               > (SELECT count(*) FROM unnest(v_known) n WHERE n <> ALL (v_names)))), '{}');
    RETURN known;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.with_secret(
    c table_column,
    secret text,
    tick bigint
) RETURNS table_column
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF c.secret IS NULL AND secret IS NOT NULL THEN
        c.unsaved := coalesce(c.unsaved, '{}') + int8multirange(int8range(tick, NULL));
    ELSIF c.secret IS NOT NULL AND secret IS NULL THEN
        c.unsaved := c.unsaved - int8multirange(int8range(tick, NULL));
    END IF;
    c.secret := secret;
    c.fallback := CASE WHEN secret IS NULL THEN c.fallback END;
    RETURN c;
END
$body$;

-- A secret stays one under any name, and so does any column that takes one of its names.
CREATE OR REPLACE FUNCTION everwas_internal.with_secrets(
    shape table_shape,
    tick bigint
) RETURNS table_shape
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_column table_column;
    v_secret text;
BEGIN
    FOR v_no IN 1..cardinality(shape.columns) LOOP
        v_column := shape.columns[v_no];
        CONTINUE WHEN v_column.dropped IS NOT NULL OR v_column.no = ANY (shape.key);
        v_secret := coalesce(nullif(v_column.secret, 'unmatched'), shape.secrets ->> v_column.name);
        IF v_secret IS NOT NULL THEN
            shape.secrets := jsonb_build_object(v_column.name, v_secret) || coalesce(shape.secrets, '{}');
        ELSIF shape.unmatched IS NOT NULL THEN
            v_secret := 'unmatched';
        END IF;
        IF v_secret IS DISTINCT FROM v_column.secret THEN
            shape.columns[v_no] := with_secret(v_column, v_secret, tick);
            shape.behind := CASE WHEN v_secret IS NULL THEN tick ELSE shape.behind END;
        END IF;
    END LOOP;
    RETURN shape;
END
$body$;

-- The key is the primary key. Without one, it stays as long as its columns do.
CREATE OR REPLACE FUNCTION everwas_internal.with_key(
    shape table_shape,
    tick bigint
) RETURNS table_shape
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_key record;
    v_first integer[];
BEGIN
    FOR v_key IN
        SELECT array_agg(c.no ORDER BY a.place) AS nos, k.place = 1 AND shape.has_primary_key AS is_primary
        FROM jsonb_array_elements(shape.keys) WITH ORDINALITY k (attnums, place),
             jsonb_array_elements(k.attnums) WITH ORDINALITY a (attnum, place)
        LEFT JOIN unnest(shape.columns) c ON c.attnum = a.attnum::integer
        GROUP BY k.place HAVING every(c.no IS NOT NULL AND c.secret IS NULL) ORDER BY k.place
    LOOP
        IF v_key.nos @> shape.key AND v_key.nos <@ shape.key THEN
            shape.is_keyless := false;
            RETURN shape;
        END IF;
        v_first := coalesce(v_first, v_key.nos);
        EXIT WHEN v_key.is_primary;
    END LOOP;
    shape.is_keyless := v_first IS NULL;
    IF v_first IS NOT NULL THEN
        shape.behind := CASE WHEN shape.key IS NOT NULL THEN tick ELSE shape.behind END;
        shape.counted_no := coalesce(shape.counted_no, v_first[1]);
        shape.key := v_first;
    ELSE
        shape.behind := tick;
    END IF;
    RETURN shape;
END
$body$;

-- ==== tables/columns/histories
-- Which history a table has, and its shape today.

-- A table's triggers are the only record of its history, because they alone follow a rename, a dump and DROP TABLE.
CREATE FUNCTION everwas_internal.tracked_tables() RETURNS TABLE (relation oid, table_no integer)
LANGUAGE sql STABLE AS $body$
SELECT DISTINCT t.tgrelid, substr(p.proname, 6)::integer
FROM pg_depend d JOIN pg_proc p ON p.oid = d.objid,
     LATERAL (SELECT u.objid FROM pg_depend u WHERE u.refclassid = 'pg_proc'::regclass AND u.refobjid = p.oid
                AND u.classid = 'pg_trigger'::regclass OFFSET 0) u
     JOIN pg_trigger t ON t.oid = u.objid AND t.tgparentid = 0
WHERE d.refclassid = 'pg_namespace'::regclass AND d.refobjid = to_regnamespace('everwas_triggers')
  AND d.classid = 'pg_proc'::regclass
$body$;

CREATE FUNCTION everwas_internal.triggers_of(
    relation oid
) RETURNS TABLE (name text, enabled "char", table_no integer, trigger_id oid)
LANGUAGE sql STABLE AS $body$
SELECT t.tgname::text COLLATE "default", t.tgenabled, substr(p.proname, 6)::integer, t.oid
FROM pg_trigger t, LATERAL (SELECT * FROM pg_proc p WHERE p.oid = t.tgfoid OFFSET 0) p
WHERE t.tgrelid = relation AND p.pronamespace = to_regnamespace('everwas_triggers')
$body$;

-- The table whose changes a history saves. A restored copy may have its triggers too, but comes second.
CREATE OR REPLACE FUNCTION everwas_internal.table_of(
    table_no integer,
    known oid
) RETURNS oid
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT t.tgrelid FROM pg_depend d, LATERAL (SELECT * FROM pg_trigger t WHERE t.oid = d.objid OFFSET 0) t
        WHERE d.refclassid = 'pg_proc'::regclass AND d.refobjid = to_regproc('everwas_triggers.save_' || table_no)
          AND d.classid = 'pg_trigger'::regclass AND t.tgparentid = 0 AND pg_get_triggerdef(t.oid) IS NOT NULL
        ORDER BY t.tgrelid IS DISTINCT FROM known, t.tgrelid LIMIT 1);
END
$body$;

CREATE FUNCTION everwas_internal.table_of(
    history everwas.table_histories
) RETURNS oid
LANGUAGE sql STABLE AS $body$
SELECT table_of(history.table_no, (history.shape ->> 'relation')::oid)
$body$;

CREATE FUNCTION everwas_internal.history_by_no(
    no integer
) RETURNS SETOF everwas.table_histories
LANGUAGE sql STABLE AS $body$
SELECT * FROM everwas.table_histories h WHERE h.table_no = no OFFSET 0
$body$;

-- The history that a table has, or would continue: its own from before untrack_table, or that of a table which it has
-- replaced. One from another database's export may know no schema.
CREATE OR REPLACE FUNCTION everwas_internal.history_of(
    relation regclass
) RETURNS everwas.table_histories
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_history everwas.table_histories;
    v_seen table_shape;
BEGIN
    SELECT h.* INTO v_history FROM triggers_of(relation) t, history_by_no(t.table_no) h
    WHERE table_of(h) = relation LIMIT 1;
    IF FOUND OR NOT EXISTS (SELECT FROM pg_class c WHERE c.oid = relation AND c.relkind IN ('r', 'p')) THEN
        RETURN v_history;
    END IF;
    v_seen := observed_shape(relation);
    SELECT h.* INTO v_history FROM everwas.table_histories h, LATERAL (SELECT CASE
        WHEN h.shape ->> 'relation' = relation::oid::text AND h.shape ->> 'home' = v_seen.home::text THEN 1
        WHEN h.shape ->> 'schema_name' = v_seen.schema_name AND h.shape ->> 'table_name' = v_seen.table_name THEN 2
        WHEN h.shape ->> 'schema_name' IS NULL AND h.resource_name = default_name(v_seen.table_name) THEN
            CASE WHEN ARRAY(SELECT c.name FROM unnest(key_columns(stored_shape(h.shape))) c ORDER BY 1) = ARRAY(
                SELECT c.name FROM unnest(v_seen.columns) c WHERE v_seen.keys -> 0 @> to_jsonb(c.attnum) ORDER BY 1)
            THEN 3 END
        END) m (rank)
    WHERE CASE WHEN m.rank IS NOT NULL THEN table_of(h) IS NULL END ORDER BY m.rank, h.caught_up DESC LIMIT 1;
    RETURN v_history;
END
$body$;

CREATE FUNCTION everwas_internal.default_name(
    table_name text
) RETURNS text
LANGUAGE sql STABLE AS $body$
SELECT translate(lower(table_name), '_', '-')
$body$;

-- The history that a caller names by its table, or else by its name. NULL if it names none.
CREATE OR REPLACE FUNCTION everwas_internal.require_history(
    tracked regclass,
    resource_name text
) RETURNS everwas.table_histories
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_history everwas.table_histories;
BEGIN
    IF tracked IS NOT NULL THEN
        v_history := history_of(tracked);
        IF v_history.table_no IS NULL THEN
            PERFORM raise_problem(problem('not_tracked', tracked::text));
        ELSIF v_history.resource_name <> resource_name THEN
            PERFORM raise_problem(problem('tracked_as_other', v_history.resource_name::text));
        END IF;
    ELSIF resource_name IS NOT NULL THEN
        SELECT * INTO v_history FROM everwas.table_histories h WHERE h.resource_name = resource_name;
        IF NOT FOUND THEN
            PERFORM raise_problem(problem('no_such_history', resource_name::text));
        END IF;
    END IF;
    RETURN v_history;
END
$body$;

CREATE FUNCTION everwas_internal.stored_shape(
    shape jsonb
) RETURNS table_shape
LANGUAGE sql STABLE AS $body$
SELECT jsonb_populate_record(NULL::table_shape, shape)
$body$;

-- A shape after all that writers have noted since.
CREATE OR REPLACE FUNCTION everwas_internal.with_notes(
    shape table_shape
) RETURNS table_shape
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_note record;
BEGIN
    FOR v_note IN
        SELECT * FROM (SELECT DISTINCT ON (n.mark) n.tick, n.shape FROM everwas.table_notes n
                       WHERE n.table_no = shape.table_no AND n.shape IS NOT NULL ORDER BY n.mark, n.tick) n
        ORDER BY n.tick
    LOOP
        shape := followed(shape, stored_shape(v_note.shape), v_note.tick);
    END LOOP;
    RETURN shape;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.noted_copies(
    table_no integer
) RETURNS integer[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET enable_seqscan = off
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (SELECT array_agg(n.copy_no) FROM everwas.table_notes n WHERE n.table_no = table_no AND n.copy_no > 0);
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.with_copies(
    shape table_shape,
    nos integer[],
    tick bigint
) RETURNS table_shape
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF nos IS NULL THEN
        RETURN shape;
    END IF;
    shape.columns := ARRAY(SELECT CASE WHEN c.no = ANY (nos) AND c.is_watched AND c.secret IS NULL
                                       THEN with_secret(c, 'copied', tick) ELSE c END FROM unnest(shape.columns) c);
    RETURN with_secrets(shape, tick);
END
$body$;

-- A history's shape today. A change that no writer has noted is dated by the tick. Without a table, its relation is NULL.
CREATE OR REPLACE FUNCTION everwas_internal.shape_of(
    history everwas.table_histories,
    relation oid DEFAULT NULL,
    tick bigint DEFAULT 4611686018427387904
) RETURNS table_shape
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_shape table_shape := with_notes(stored_shape(history.shape));
BEGIN
    relation := coalesce(relation, table_of(history));
    IF relation IS NULL THEN
        v_shape.relation := NULL;
    ELSE
        v_shape := followed(v_shape, observed_shape(relation), tick);
    END IF;
    RETURN with_copies(v_shape, noted_copies(history.table_no), tick);
END
$body$;

CREATE FUNCTION everwas_internal.is_behind(
    history everwas.table_histories,
    shape table_shape
) RETURNS boolean
LANGUAGE sql STABLE AS $body$
SELECT history.caught_up IS NULL OR (shape.behind > history.caught_up) IS TRUE
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.key_columns(
    shape table_shape
) RETURNS table_column[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN ARRAY(SELECT c FROM unnest(shape.columns) c WHERE c.no = ANY (shape.key)
                 ORDER BY array_position(shape.key, c.no));
END
$body$;

-- The columns that a name stands for in the past: all that have it, or else all that had it.
CREATE OR REPLACE FUNCTION everwas_internal.columns_named(
    shape table_shape,
    name text
) RETURNS table_column[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN coalesce((SELECT array_agg(c) FROM unnest(shape.columns) c WHERE c.name = name),
                    (SELECT array_agg(c) FROM unnest(shape.columns) c WHERE name = ANY (c.former_names)));
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.legend_of(
    shape table_shape
) RETURNS legend
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (SELECT ROW(jsonb_object_agg(c.no, c.name), coalesce(array_agg(c.no::text) FILTER (WHERE c.secret IN ('excluded', 'retired')), '{}'), array_agg(c.no::text) FILTER (WHERE c.secret NOT IN ('excluded', 'retired')), jsonb_object_agg(c.no, c.fallback) FILTER (WHERE is_logged(c)), jsonb_object_agg(c.no, c.retired) FILTER (WHERE c.retired IS NOT NULL), jsonb_object_agg(c.no, c.relabelled) FILTER (WHERE c.relabelled IS NOT NULL), coalesce(array_agg(c.no::text) FILTER (WHERE c.dropped IS NOT NULL OR c.generated = 'v'), '{}'), coalesce(array_agg(c.no::text) FILTER (WHERE c.is_ignored), '{}'))::legend
    FROM unnest(shape.columns) c);
END
$body$;

-- Values from the log, without what has become a secret since they were saved, and with today's labels.
CREATE OR REPLACE FUNCTION everwas_internal.cleaned(
    content jsonb,
    legend legend
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF legend.masked IS NULL AND legend.retired IS NULL AND legend.relabelled IS NULL OR content IS NULL THEN
        RETURN content - legend.hidden;
    END IF;
    RETURN (SELECT coalesce(jsonb_object_agg(v.key, CASE
                WHEN v.key = ANY (legend.masked) THEN '{}'::jsonb
                WHEN legend.retired ? v.key THEN without_members(v.value, legend.retired -> v.key)
                ELSE coalesce(legend.relabelled -> v.key -> (v.value #>> '{}'), v.value) END), '{}')
            FROM jsonb_each(content - legend.hidden) v);
END
$body$;

-- Values by their columns' names, as people see them.
CREATE OR REPLACE FUNCTION everwas_internal.named(
    content jsonb,
    names jsonb
) RETURNS jsonb
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (SELECT coalesce(jsonb_object_agg(coalesce(names ->> v.key, v.key), shown_value(v.value)), '{}')
            FROM jsonb_each(content) v);
END
$body$;

-- ==== tables/columns/observing
-- What the catalog says of a table now.

CREATE OR REPLACE FUNCTION everwas_internal.without_domains(
    INOUT base oid,
    INOUT modifier integer
) RETURNS record
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    WHILE (SELECT t.typtype = 'd' FROM pg_type t WHERE t.oid = base) LOOP
        SELECT t.typbasetype, t.typtypmod INTO base, modifier FROM pg_type t WHERE t.oid = base;
    END LOOP;
END
$body$;

-- A column with what its type decides. An array of boxes has semicolons between them, and is kept as text.
CREATE FUNCTION everwas_internal.typed_column(
    name text,
    attnum integer,
    type_id oid,
    modifier integer,
    generated text,
    stamp text,
    missing text
) RETURNS SETOF table_column
LANGUAGE sql STABLE AS $body$
SELECT ROW(NULL, name, attnum, format_type(type_id, modifier), type_id, b.base, format_type(b.base, b.modifier), e.element, generated, CASE WHEN b.base >= 16384 THEN (
        SELECT jsonb_object_agg(l.oid, l.enumlabel) FROM pg_enum l WHERE l.enumtypid = coalesce(e.element, b.base)
    ) END, stamp, missing, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)::table_column
FROM (SELECT type_id, modifier WHERE type_id < 10000
      UNION ALL SELECT * FROM without_domains(type_id, modifier) WHERE type_id >= 10000) b (base, modifier),
     LATERAL (SELECT (SELECT (without_domains(e.oid, -1)).base FROM pg_type t JOIN pg_type e ON e.oid = t.typelem
                      WHERE t.oid = b.base AND e.typarray = t.oid AND e.typdelim = ',') OFFSET 0) e (element)
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.columns_of(
    relation oid
) RETURNS table_column[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET intervalstyle = postgres
SET extra_float_digits = 1
SET bytea_output = hex
SET lc_monetary = 'C'
SET xmloption = content
SET array_nulls = on
SET quote_all_identifiers = off
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN ARRAY(
        SELECT c FROM pg_attribute a, typed_column(
            a.attname::text COLLATE "default", a.attnum, a.atttypid, a.atttypmod,
            coalesce(nullif(a.attgenerated::text, ''), nullif(a.attidentity::text, '')),
            concat(CASE WHEN a.atthasmissing THEN 'm' END, a.xmin, '/', a.xmax),
            CASE WHEN a.atthasmissing THEN (format('%s', a.attmissingval)::text[])[1] END) c
        WHERE a.attrelid = relation AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum);
END
$body$;

-- PostgreSQL writes a table as it is now, but a query of the catalog shows it as it was when the snapshot was taken.
-- These functions do not go by the snapshot.
CREATE OR REPLACE FUNCTION everwas_internal.current_columns(
    relation oid,
    seen table_column[],
    width integer
) RETURNS table_column[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_names text[];
    v_attnums integer[];
    v_types oid[];
BEGIN
    SELECT array_agg((pg_identify_object_as_address('pg_class'::regclass, relation, n)).object_names[3]), array_agg(n)
    INTO v_names, v_attnums FROM generate_series(1, width) n
    WHERE has_column_privilege(relation, n::smallint, 'SELECT') IS NOT NULL;
    -- COALESCE with NULL takes the domains off.
    EXECUTE format('SELECT ARRAY[%s]::oid[] FROM (SELECT (NULL::%s).*) t',
                   (SELECT string_agg(format('pg_typeof(t.%1$I), pg_typeof(coalesce(t.%1$I, NULL))', n), ', ')
                    FROM unnest(v_names) n), relation::regclass) INTO v_types;
    RETURN ARRAY(
        SELECT CASE WHEN s.name = v_names[n] AND s.type_id = v_types[2 * n - 1] THEN s ELSE c END
        FROM generate_subscripts(v_names, 1) n
        CROSS JOIN typed_column(v_names[n], v_attnums[n], coalesce(
            (SELECT t.oid FROM pg_type t WHERE t.oid = v_types[2 * n - 1]), v_types[2 * n]), -1, NULL, 'unseen', NULL) c
        LEFT JOIN unnest(seen) s ON s.attnum = v_attnums[n] ORDER BY n);
END
$body$;

-- The tables below a partitioned one. Unlike pg_partition_tree, this locks none.
CREATE FUNCTION everwas_internal.partitions_of(
    relation oid
) RETURNS TABLE (partition oid, was_attached boolean)
LANGUAGE sql STABLE AS $body$
WITH RECURSIVE below (partition, was_attached) AS (
    SELECT relation, false
    UNION ALL
    -- A table that is made as a partition gets its columns and its parent within a few commands.
    SELECT i.inhrelid, NOT a.xmin = i.xmin OR i.cmin::text::bigint - a.cmin::text::bigint > 2
    FROM below b JOIN pg_inherits i ON i.inhparent = b.partition
    JOIN pg_attribute a ON a.attrelid = i.inhrelid AND a.attname = 'ctid'
)
SELECT * FROM below b WHERE b.partition <> relation
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.observed_shape(
    relation oid
) RETURNS table_shape
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_address constant text[] := (pg_identify_object_as_address('pg_class'::regclass, relation, 0)).object_names;
    v_class record;
    v_shape table_shape;
BEGIN
    SELECT c.relnatts, c.relkind INTO v_class FROM pg_class c WHERE c.oid = relation;
    v_shape := ROW(relation, 'everwas.table_log'::regclass, v_address[1], v_address[2], coalesce(v_class.relnatts, 0), pg_relation_filenode(relation), NULL, NULL, NULL, NULL, columns_of(relation), NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)::table_shape;
    WHILE pg_describe_object('pg_class'::regclass, relation, v_shape.width + 1) IS NOT NULL LOOP
        v_shape.width := v_shape.width + 1;
    END LOOP;
    IF (v_shape.width IS DISTINCT FROM v_class.relnatts
        OR EXISTS (SELECT FROM unnest(v_shape.columns) c WHERE c.stamp NOT LIKE '%/0'))
       AND has_schema_privilege(v_shape.schema_name, 'USAGE') THEN
        v_shape.columns := current_columns(relation, v_shape.columns, v_shape.width);
    END IF;

    SELECT jsonb_agg(k.attnums ORDER BY NOT i.indisprimary, i.indnkeyatts, i.indexrelid), bool_or(i.indisprimary)
    INTO v_shape.keys, v_shape.has_primary_key
    FROM pg_index i, LATERAL (SELECT (i.indkey::smallint[])[0:i.indnkeyatts - 1]) k (attnums)
    WHERE i.indrelid = relation AND i.indisunique AND i.indimmediate AND i.indisvalid AND NOT i.indisexclusion
      AND i.indpred IS NULL AND i.indexprs IS NULL
      AND (i.indisprimary OR NOT EXISTS (
          SELECT FROM pg_attribute a WHERE a.attrelid = relation AND a.attnum = ANY (k.attnums) AND NOT a.attnotnull));
    IF v_class.relkind = 'p' THEN
        SELECT coalesce(jsonb_object_agg(p.partition, NOT p.was_attached), '{}'),
               (array_agg(pg_relation_filenode(p.partition) ORDER BY p.partition)
                    FILTER (WHERE pg_relation_filenode(p.partition) IS NOT NULL))[1]
        INTO v_shape.partitions, v_shape.files FROM partitions_of(relation) p;
    END IF;
    v_shape.mark := hex_of(hashtextextended(v_shape::text COLLATE "C", 0));
    RETURN v_shape;
END
$body$;

-- An operator of the first B-tree that has this column: 3 is equality, and 5 is "greater".
CREATE OR REPLACE FUNCTION everwas_internal.index_operator(
    relation oid,
    attnum integer,
    strategy integer
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT format('OPERATOR(%s.%s)', o.oprnamespace::regnamespace, o.oprname)
        FROM pg_index i CROSS JOIN unnest(i.indkey::smallint[], i.indclass::oid[]) k (attnum, class)
        JOIN pg_opclass c ON c.oid = k.class AND c.opcmethod = 403
        JOIN pg_amop m ON m.amopfamily = c.opcfamily AND m.amopstrategy = strategy
                          AND m.amoplefttype = c.opcintype AND m.amoprighttype = c.opcintype
        JOIN pg_operator o ON o.oid = m.amopopr
        WHERE i.indrelid = relation AND k.attnum = attnum ORDER BY NOT c.opcdefault, NOT i.indisprimary LIMIT 1);
END
$body$;

-- Reading a table of another role could run that role's code, such as an index's expression, as the store's owner.
CREATE OR REPLACE FUNCTION everwas_internal.is_readable(
    relation oid
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (SELECT pg_get_userbyid(c.relowner) = current_user AND NOT row_security_active(c.oid)
            FROM pg_class c WHERE c.oid = relation) IS TRUE;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.require_readable(
    relation regclass
) RETURNS void
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF row_security_active(relation) AND pg_has_role((SELECT c.relowner FROM pg_class c WHERE c.oid = relation), 'USAGE')
    THEN
        PERFORM raise_problem(problem('table_hides_rows', relation::text));
    ELSIF NOT is_readable(relation) THEN
        PERFORM raise_problem(problem('table_of_other_owner', relation::text));
    END IF;
END
$body$;

-- Whether a transaction has committed that the snapshot does not show. It may have written any table.
CREATE OR REPLACE FUNCTION everwas_internal.misses_a_commit() RETURNS boolean
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_snapshot constant pg_snapshot := pg_current_snapshot();
    v_id xid8 := pg_snapshot_xmax(v_snapshot);
BEGIN
    IF NOT current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        RETURN false;
    ELSIF EXISTS (SELECT FROM pg_snapshot_xip(v_snapshot) x WHERE pg_xact_status(x) = 'committed') THEN
        RETURN true;
    END IF;
    WHILE pg_xact_status(v_id) IS DISTINCT FROM 'committed' LOOP
        v_id := (v_id::text::bigint + 1)::text;
    END LOOP;
    RETURN true;
EXCEPTION WHEN invalid_parameter_value THEN
    -- That id has not been given out yet.
    RETURN false;
END
$body$;

-- ==== tables/columns/rows
-- The SQL that reads a table's rows as the log keeps them.

CREATE OR REPLACE FUNCTION everwas_internal.table_sql(
    shape table_shape
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN concat(CASE WHEN shape.partitions IS NULL THEN 'ONLY ' END, shape.relation::regclass);
END
$body$;

-- An object of pairs. A function takes at most 100 arguments.
CREATE OR REPLACE FUNCTION everwas_internal.object_sql(
    pairs text[]
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN coalesce((
        SELECT string_agg(format('jsonb_build_object(%s)', array_to_string(pairs[n:n + 49], ', ')), ' || ')
        FROM generate_series(1, cardinality(pairs), 50) n), '''{}''::jsonb');
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.pair_sql(
    c table_column,
    source text
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN format('''%s''::text, %s', c.no, CASE WHEN c.secret IS NULL THEN value_sql(c, format('%s.%I', source, c.name))
                                                 ELSE $$'{}'::jsonb$$ END);
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.key_sql(
    shape table_shape,
    source text
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN object_sql(ARRAY(SELECT pair_sql(c, source) FROM unnest(key_columns(shape)) c));
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.is_counted(
    shape table_shape
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN shape.key = ARRAY[shape.counted_no] AND is_integer((key_columns(shape))[1]);
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.row_id_sql(
    shape table_shape,
    source text
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN CASE WHEN is_counted(shape)
                THEN format('counted_id(%s, %s.%I)', shape.table_no, source, (key_columns(shape))[1].name)
                ELSE format('row_id_of(%s, %s, %s)', shape.table_no, shape.counted_no, key_sql(shape, source)) END;
END
$body$;

-- The key as an entry has it.
CREATE FUNCTION everwas_internal.stored_key_sql(
    shape table_shape,
    source text
) RETURNS text
LANGUAGE sql STABLE AS $body$
SELECT CASE WHEN is_counted(shape) THEN 'NULL::jsonb' ELSE key_sql(shape, source) END
$body$;

-- The watched columns in which a row has a copy of one of its secrets, as an array. NULL if there can be none.
CREATE OR REPLACE FUNCTION everwas_internal.copies_sql(
    shape table_shape,
    source text
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT 'nullif(array_remove(ARRAY[' || string_agg(format(
            'CASE WHEN octet_length(%1$s.%2$I) > 0 AND (%3$s) THEN %4$s END', source, c.name, s.test, c.no), ', ')
            || '], NULL), ''{}'')'
        FROM unnest(shape.columns) c, LATERAL (
            SELECT string_agg(format('%s = %s', bytes_sql(c, source), bytes_sql(s, source)), ' OR ')
            FROM unnest(shape.columns) s
            WHERE s.secret <> 'unmatched' AND s.dropped IS NULL AND can_copy_secret(s)) s (test)
        WHERE c.is_watched AND c.secret IS NULL AND is_logged(c) AND can_copy_secret(c) AND c.no <> ALL (shape.key)
          AND s.test IS NOT NULL);
END
$body$;

CREATE FUNCTION everwas_internal.bytes_sql(
    c table_column,
    source text
) RETURNS text
LANGUAGE sql STABLE AS $body$
SELECT format(CASE WHEN c.base = 'bytea'::regtype THEN '%s.%I'
                   WHEN can_copy_secret(c) THEN 'convert_to(%s.%I, ''UTF8'')'
                   ELSE 'convert_to(format(''%%s'', ROW (%s.%I)), ''UTF8'')' END, source, c.name)
$body$;

-- How long a column's text is, where that may matter.
CREATE OR REPLACE FUNCTION everwas_internal.size_sql(
    c table_column
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN format(CASE
        WHEN c.base = 'bytea'::regtype THEN '2 * coalesce(octet_length(t.%I)::bigint, 0)'
        WHEN can_copy_secret(c) THEN 'coalesce(octet_length(t.%I)::bigint, 0)'
        WHEN c.base <> 'numeric'::regtype AND (SELECT t.typlen FROM pg_type t WHERE t.oid = c.base) < 0 THEN
            'CASE WHEN pg_column_size(t.%1$I) > 100000 THEN 2 * octet_length(format(''%%s'', t.%1$I))::bigint '
            'ELSE 0 END' END, c.name);
END
$body$;

-- A query of row_id, key and content for the rows of `source`, which is called t, and then the columns in `more`.
-- What is too large for jsonb is masked. With hashes, a masked value is {"h": hash}, so that a change shows.
CREATE OR REPLACE FUNCTION everwas_internal.rows_sql(
    shape table_shape,
    source text,
    more text DEFAULT '',
    with_hashes boolean DEFAULT false
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_sizes text;
    v_content text;
BEGIN
    WITH logged AS (
        SELECT c, size_sql(c) AS size, CASE WHEN with_hashes
            THEN format('jsonb_build_object(''h'', sha256(%s))', bytes_sql(c, 't')) ELSE $$'{}'::jsonb$$ END AS mask
        FROM unnest(shape.columns) c WHERE is_logged(c)
    )
    SELECT string_agg(l.size, ' + '), object_sql(array_agg(CASE
        WHEN (l.c).secret IS NOT NULL THEN format('''%s''::text, %s', (l.c).no, l.mask)
        WHEN l.size IS NULL THEN pair_sql(l.c, 't')
        ELSE format('''%s''::text, CASE WHEN t."everwas size" > 250000000 AND %s > %s THEN %s '
                    'ELSE to_jsonb(%s) END', (l.c).no, l.size, 250000000 / (SELECT count(m.size) FROM logged m),
                    l.mask, value_sql(l.c, format('t.%I', (l.c).name))) END))
    INTO v_sizes, v_content FROM logged l;
    RETURN format('SELECT %s AS row_id, %s AS key, %s AS content%s '
                  'FROM (SELECT t.*, %s AS "everwas size" FROM %s OFFSET 0) t',
                  row_id_sql(shape, 't'), stored_key_sql(shape, 't'), v_content, more, coalesce(v_sizes, '0'), source);
END
$body$;

-- A FROM item k, which reads an array of objects of these columns' values, as unwrapped gives them.
CREATE OR REPLACE FUNCTION everwas_internal.typed_values_sql(
    columns table_column[],
    parameter text
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (SELECT format('jsonb_to_recordset(%s) k (%s)', parameter,
                          string_agg(format('%I %s', c.name, c.plain_type), ', ')) FROM unnest(columns) c);
END
$body$;

-- Compares a column of t with that of k as its index does. A domain over an enum has no operator of its own.
CREATE OR REPLACE FUNCTION everwas_internal.comparison_sql(
    shape table_shape,
    c table_column,
    strategy integer
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN format('t.%1$I::%2$s %3$s k.%1$I::%2$s', c.name, format_type(c.base, -1),
                  coalesce(index_operator(shape.relation, c.attnum, strategy), 'OPERATOR(pg_catalog.=)'));
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.same_key_sql(
    shape table_shape
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (SELECT string_agg(comparison_sql(shape, c, 3), ' AND ') FROM unnest(key_columns(shape)) c);
END
$body$;

-- A source for rows_sql: the rows whose keys are in the array $1, by name. Each takes one probe of the index.
CREATE OR REPLACE FUNCTION everwas_internal.keyed_rows_sql(
    shape table_shape,
    locking text DEFAULT ''
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN format('%s, LATERAL (SELECT t.*, t.tableoid || t.ctid::text AS "everwas place" FROM %s t WHERE %s '
                  'OFFSET 0 %s) t', typed_values_sql(key_columns(shape), '$1'), table_sql(shape), same_key_sql(shape),
                  locking);
END
$body$;

-- A caller's values by name, as the log would have them, such as a time in UTC. NULL if a column cannot hold its value.
CREATE OR REPLACE FUNCTION everwas_internal.as_logged(
    columns table_column[],
    given jsonb
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_values jsonb;
BEGIN
    -- Unlike a cast, jsonb_to_recordset refuses a value that is too long.
    EXECUTE format('SELECT %s FROM %s', object_sql(ARRAY(SELECT pair_sql(c, 'k') FROM unnest(columns) c)),
                   typed_values_sql(columns, '$1'))
    INTO v_values USING jsonb_build_array(given);
    RETURN v_values;
EXCEPTION WHEN data_exception OR integrity_constraint_violation THEN
    RETURN NULL;
END
$body$;

-- The id of the row with a caller's key, if the log has it.
CREATE OR REPLACE FUNCTION everwas_internal.row_id_by_key(
    shape table_shape,
    key jsonb
) RETURNS uuid
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_columns constant table_column[] := key_columns(shape);
    v_given jsonb;
    v_id uuid;
BEGIN
    -- The object may be a whole row, or a version's content.
    SELECT CASE WHEN every(v.value IS NOT NULL) THEN jsonb_object_agg(c.name, v.value) END INTO v_given
    FROM unnest(v_columns) c, coalesce(key -> c.name, key -> field_of(c.name)) v (value);
    IF v_given IS NULL THEN
        IF cardinality(v_columns) > 1 OR (jsonb_typeof(key) = 'object' AND v_columns[1].type <> 'jsonb') THEN
            PERFORM raise_problem(problem('bad_row_key', (SELECT string_agg(c.name, ', ') FROM unnest(v_columns) c)::text));
        END IF;
        v_given := jsonb_build_object(v_columns[1].name, key);
    END IF;
    v_id := logged_id(shape, (SELECT jsonb_object_agg(c.no, CASE c.type WHEN 'jsonb'
        THEN jsonb_build_object('j', v_given -> c.name) ELSE v_given -> c.name END) FROM unnest(v_columns) c));
    IF v_id IS NULL AND shape.relation IS NOT NULL THEN
        v_id := logged_id(shape, as_logged(v_columns, v_given));
    END IF;
    RETURN v_id;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.logged_id(
    shape table_shape,
    key jsonb
) RETURNS uuid
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_id constant uuid := row_id_of(shape.table_no, shape.counted_no, key);
BEGIN
    RETURN (SELECT e.row_id FROM last_entry(v_id, NULL, 4611686018427387904) e);
END
$body$;

-- ==== tables/columns/values
-- How a column's value is kept in the log.
--
-- NULL is null, and a jsonb value is {"j": value}. No other value is an object, so {} can stand for a masked one.
-- No value passes through a cast, since anyone may define one for a type of their own, and it would run with the
-- store's rights. format() calls only the type's output function.

CREATE FUNCTION everwas_internal.is_integer(
    c table_column
) RETURNS boolean
LANGUAGE sql STABLE AS $body$
SELECT c.base IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype)
$body$;

CREATE FUNCTION everwas_internal.can_copy_secret(
    c table_column
) RETURNS boolean
LANGUAGE sql STABLE AS $body$
SELECT c.base IN ('text'::regtype, 'varchar'::regtype, 'bpchar'::regtype, 'bytea'::regtype)
$body$;

-- Whether the log has anything of a column. A trigger does not see a virtual one.
CREATE FUNCTION everwas_internal.is_logged(
    c table_column
) RETURNS boolean
LANGUAGE sql STABLE AS $body$
SELECT c.dropped IS NULL AND c.generated IS DISTINCT FROM 'v' AND (c.secret IN ('excluded', 'retired')) IS NOT TRUE
$body$;

-- The expression for a column's value, given that for the column. It has a built-in type that to_jsonb leaves whole.
CREATE OR REPLACE FUNCTION everwas_internal.value_sql(
    c table_column,
    source text
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_sql constant text := format(CASE
        WHEN c.base IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype, 'text'::regtype, 'varchar'::regtype,
                        'bool'::regtype, 'numeric'::regtype, 'uuid'::regtype, 'date'::regtype) THEN '%s'
        WHEN c.base = 'jsonb'::regtype THEN 'CASE WHEN %1$s IS NOT NULL THEN jsonb_build_object(''j'', %1$s) END'
        WHEN c.base IN ('float4'::regtype, 'float8'::regtype) THEN 'float_value(to_jsonb(%1$s), %1$s)'
        WHEN c.base = 'timestamptz'::regtype THEN 'time_value(%s)'
        WHEN c.element IS NOT NULL THEN 'array_value(format(''%%s'', %1$s), %2$s)'
        ELSE 'CASE num_nulls(%1$s) WHEN 0 THEN format(''%%s'', %1$s) END' END, source, c.element);
BEGIN
    RETURN CASE WHEN c.retired IS NULL THEN v_sql
                ELSE format('without_members(to_jsonb(%s), %L)', v_sql, c.retired) END;
END
$body$;

-- The same value, from its text.
CREATE OR REPLACE FUNCTION everwas_internal.value_of_text(
    c table_column,
    written text
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
SET intervalstyle = postgres
SET extra_float_digits = 1
SET bytea_output = hex
SET lc_monetary = 'C'
SET xmloption = content
SET array_nulls = on
SET quote_all_identifiers = off
AS $body$
#variable_conflict use_variable
DECLARE
    v_value jsonb;
BEGIN
    EXECUTE format('SELECT to_jsonb(%s)', value_sql(c, format(
        '%L::%s', written, CASE WHEN c.base < 16384 AND c.element IS NULL THEN c.plain_type ELSE 'text' END)))
    INTO v_value;
    RETURN v_value;
END
$body$;

-- JSON has no negative zero.
CREATE FUNCTION everwas_internal.float_value(
    as_json jsonb,
    value float8
) RETURNS jsonb
LANGUAGE sql STABLE AS $body$
SELECT CASE WHEN value = 0 AND value::text = '-0' THEN '"-0"' ELSE as_json END
$body$;

CREATE FUNCTION everwas_internal.time_value(
    value timestamptz
) RETURNS text
LANGUAGE sql STABLE AS $body$
SELECT CASE WHEN value >= '0001-01-01 00:00Z' AND value < '10000-01-01 00:00Z' THEN format_time(value)
            ELSE text_in_utc(value) END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.text_in_utc(
    value timestamptz
) RETURNS text
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
SET timezone = 'UTC'
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN value::text;
END
$body$;

-- An array stays text where JSON would lose its bounds or a negative zero, or could not tell a jsonb element from a
-- dimension or from NULL.
CREATE OR REPLACE FUNCTION everwas_internal.array_value(
    written text,
    element oid
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF written = '' THEN
        RETURN NULL;
    ELSIF starts_with(written, '[') OR (element IN ('float4'::regtype, 'float8'::regtype) AND written ~ '[{,]-0[,}]') THEN
        RETURN to_jsonb(written);
    ELSIF element = 'jsonb'::regtype THEN
        RETURN CASE WHEN starts_with(written, '{{') THEN to_jsonb(written)
                    WHEN array_position(written::text[], NULL) IS NOT NULL THEN to_jsonb(written)
                    ELSE to_jsonb(written::jsonb[]) END;
    END IF;
    RETURN CASE
        WHEN element = 'bool'::regtype THEN to_jsonb(written::boolean[])
        WHEN element IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype, 'float4'::regtype, 'float8'::regtype, 'numeric'::regtype) THEN to_jsonb(written::numeric[])
        WHEN element = 'timestamptz'::regtype THEN
            replace(to_jsonb(written::timestamptz[])::text, '+00:00"', 'Z"')::jsonb
        ELSE to_jsonb(written::text[]) END;
END
$body$;

-- `paths` is an array of arrays of names, each of which leads to a member.
CREATE OR REPLACE FUNCTION everwas_internal.without_paths(
    value jsonb,
    paths jsonb
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    FOR v_no IN 0..coalesce(jsonb_array_length(paths), 0) - 1 LOOP
        value := without_field(value, ARRAY(SELECT jsonb_array_elements_text(paths -> v_no)));
    END LOOP;
    RETURN value;
END
$body$;

-- The same for a value as the log keeps it.
CREATE FUNCTION everwas_internal.without_members(
    value jsonb,
    paths jsonb
) RETURNS jsonb
LANGUAGE sql STABLE AS $body$
SELECT CASE WHEN value ? 'j' AND jsonb_typeof(value) = 'object'
            THEN jsonb_build_object('j', without_paths(value -> 'j', paths)) ELSE without_paths(value, paths) END
$body$;

-- A value as people see it.
CREATE FUNCTION everwas_internal.shown_value(
    value jsonb
) RETURNS jsonb
LANGUAGE sql STABLE AS $body$
SELECT CASE jsonb_typeof(value) WHEN 'object' THEN coalesce(value -> 'j', '"***"') ELSE value END
$body$;

-- Values that jsonb takes as equal can still differ, as 1.0 and 1.00 do.
CREATE FUNCTION everwas_internal.is_other_value(
    one jsonb,
    other jsonb
) RETURNS boolean
LANGUAGE sql STABLE AS $body$
SELECT one IS DISTINCT FROM other OR one::text <> other::text
$body$;

-- Those of the values that the other content has differently, or lacks.
CREATE OR REPLACE FUNCTION everwas_internal.other_values(
    content jsonb,
    other jsonb
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (SELECT coalesce(jsonb_object_agg(v.key, v.value), '{}') FROM jsonb_each(content) v
            WHERE is_other_value(v.value, other -> v.key));
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.values_at(
    content jsonb,
    nos text[]
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (SELECT coalesce(jsonb_object_agg(no, content -> no), '{}') FROM unnest(nos) no WHERE content ? no);
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.numbers_in(
    content jsonb
) RETURNS text[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN ARRAY(SELECT jsonb_object_keys(content));
END
$body$;

-- No field may be named id, so in a version's content that column is the field _id. A column _id is __id, and so on.
CREATE FUNCTION everwas_internal.field_of(
    column_name text
) RETURNS text
LANGUAGE sql STABLE AS $body$
SELECT CASE WHEN ltrim(column_name, '_') = 'id' THEN '_' || column_name ELSE column_name END
$body$;

CREATE FUNCTION everwas_internal.column_of(
    field text
) RETURNS text
LANGUAGE sql STABLE AS $body$
SELECT CASE WHEN ltrim(field, '_') = 'id' AND field <> 'id' THEN substr(field, 2) ELSE field END
$body$;

-- ==== store/save/create_entity
-- Saving the first version of a business entity.

CREATE OR REPLACE FUNCTION everwas.create_entity(
    resource_name text,
    content jsonb,
    version_id uuid DEFAULT NULL,
    entity_id uuid DEFAULT NULL,
    schema_version_id uuid DEFAULT NULL
) RETURNS SETOF everwas.version
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.create_entity(text, jsonb, uuid, uuid, uuid)');
BEGIN
    PERFORM take_writer_lock(may_share => true);
    IF resource_name IS NULL THEN PERFORM raise_problem(problem('null_argument', 'resource_name'::text)); END IF;
    PERFORM lock_current_type(resource_name);
    RETURN NEXT save_one(entity_id, version_id, NULL, 'business', require_type(resource_name), content,
                         schema_version_id);
END;
END
$body$;
COMMENT ON ROUTINE everwas.create_entity(text, jsonb, uuid, uuid, uuid) IS
    '`create_entity` saves the first version of a new business entity, and returns it. The content is checked against the type''s current Schema version, unless you name another. If you pass your own ids, repeating the call is a harmless retry.';

-- ==== store/save/judge
-- Judging a batch by all the rules. A new rule for saving joins in `judge`.

-- Judges items by one snapshot. With skip_deleted, leaving one out changes what later ones see, so it judges again
-- until that settles.
CREATE OR REPLACE FUNCTION everwas_internal.settled_judgement(
    items item[],
    read_faults item_fault[],
    skip_deleted boolean
) RETURNS judgement
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_judged record;
    v_faults item_fault[];
    v_excuses item_fault[] := '{}';
    v_assumed item_fault[];
BEGIN
    LOOP
        v_judged := judge(items, v_excuses);
        v_faults := '{}'::item_fault[] || read_faults || v_judged.faults;
        EXIT WHEN NOT skip_deleted OR cardinality(v_faults) = 0;
        v_assumed := v_excuses;
        v_excuses := find_excuses(v_judged.items, v_judged.placements, v_judged.refs);
        EXIT WHEN v_excuses = v_assumed;
    END LOOP;
    RETURN ROW(v_judged.items, v_judged.placements, v_judged.refs, v_judged.keys, v_faults, v_excuses)::judgement;
END
$body$;

-- Applies every rule that depends on the store, as if the items with an excuse were left out.
CREATE OR REPLACE FUNCTION everwas_internal.judge(
    arrived item[],
    excuses item_fault[],
    OUT items item[],
    OUT placements placement[],
    OUT refs resolved_reference[],
    OUT keys item_key[],
    OUT faults item_fault[]
) RETURNS record
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_is_left_out boolean[];
    v_excuse item_fault;
    v_placed record;
    v_resolved record;
    v_positions jsonb;
    v_has_types boolean;
    v_has_successors boolean;
    v_has_retired boolean;
    v_has_indexes boolean;
    v_has_closed boolean;
    v_has_applications boolean;
    v_archives boolean;
    v_found findings;
BEGIN
    FOREACH v_excuse IN ARRAY excuses LOOP
        v_is_left_out[v_excuse.item_no] := true;
    END LOOP;

    -- Items find each other through this map, not by joins, whose plans could be quadratic.
    -- Of equal keys the last stays, so going backwards keeps each id's first item.
    SELECT jsonb_object_agg((arrived[n]).version_id, n) FILTER (WHERE v_is_left_out[n] IS NULL),
           bool_or((arrived[n]).category = 'entity_schema'),
           bool_or((arrived[n]).previous_version_id IS NOT NULL), bool_or((arrived[n]).archives),
           EXISTS (SELECT FROM everwas.retired_fields), EXISTS (SELECT FROM everwas.type_indexes),
           EXISTS (SELECT FROM everwas.closed_versions),
           EXISTS (SELECT FROM everwas.entities t WHERE t.resource_name = 'activity-privacy-rules')
    INTO v_positions, v_has_types, v_has_successors, v_archives, v_has_retired, v_has_indexes, v_has_closed,
         v_has_applications
    FROM generate_series(cardinality(arrived), 1, -1) n;

    items := arrived;
    IF v_has_retired THEN
        items := drop_retired_fields(arrived, v_positions);
    END IF;
    v_placed := place_items(items, v_positions, v_is_left_out);
    placements := v_placed.placements;
    v_found := examine_content(items, v_positions, placements, v_has_retired);
    faults := v_placed.faults || v_found.faults;
    IF v_found.refs IS NOT NULL THEN
        v_resolved := resolve_references(v_found.refs, items, v_positions);
        refs := v_resolved.refs;
        faults := faults || v_resolved.faults;
        IF (v_archives OR EXISTS (SELECT FROM everwas.archived_versions)) AND has_restraints(refs) THEN
            faults := faults || check_restrained_targets(items, placements, refs);
        END IF;
    END IF;
    IF v_archives THEN
        faults := faults || check_archiving(items);
    END IF;
    IF v_has_closed THEN
        faults := faults || check_open(items, placements);
    END IF;
    IF v_has_successors THEN
        faults := faults || check_succession(items, v_positions, placements);
    END IF;
    IF v_has_types THEN
        faults := faults || check_types(items, placements);
    END IF;
    IF v_has_applications OR v_has_types THEN
        faults := faults || check_privacy(items, v_positions, placements);
    END IF;
    IF v_has_indexes THEN
        keys := nullif(keys_of(items, ARRAY(SELECT p.item_no FROM unnest(placements) p WHERE p.is_new), v_positions),
                       '{}');
    END IF;
    IF keys IS NOT NULL THEN
        faults := faults || check_keys(keys, items, v_positions);
    END IF;
END
$body$;

-- For skip_deleted: the faults that leave an item out instead of rejecting it, because they come from
-- something deleted or left out. One pass in item order follows a chain of any length.
CREATE OR REPLACE FUNCTION everwas_internal.find_excuses(
    items item[],
    placements placement[],
    refs resolved_reference[]
) RETURNS item_fault[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    -- Each version id of the batch has a slot: true while it is left out, and false once it is saved.
    v_slots constant jsonb := (SELECT jsonb_object_agg(i.version_id, i.item_no) FROM unnest(items) i);
    v_is_left_out boolean[] := array_fill(NULL::boolean, ARRAY[cardinality(items)]);
    v_excuses item_fault[] := '{}';
    v_own_slot integer;
    v_exists boolean;
    v_is_excused boolean;
    v_row record;
BEGIN
    FOR v_row IN
        SELECT n.item_no, n.kind, (v_slots -> n.id::text)::integer AS slot,
               CASE WHEN n.kind IS NULL THEN (SELECT true FROM version_by_id(n.id)) END AS is_stored,
               CASE n.kind
                   WHEN 'entity_deleted' THEN (SELECT e.deleted_at IS NOT NULL FROM entity_by_id(n.id) e)
                   ELSE (SELECT true FROM tombstone_by_id(n.id))
               END AS is_deleted
        FROM (
            -- A row without a fault opens each item.
            SELECT i.item_no, NULL, i.version_id FROM unnest(items) i
            UNION ALL SELECT i.item_no, 'entity_deleted', i.entity_id FROM unnest(items) i
            UNION ALL SELECT i.item_no, 'unknown_schema', i.schema_version_id FROM unnest(items) i
            UNION ALL SELECT i.item_no, 'wrong_previous', i.previous_version_id FROM unnest(items) i
            UNION ALL SELECT r.item_no, 'unknown_target', r.target_version_id FROM unnest(refs) r
        ) n (item_no, kind, id)
        WHERE n.id IS NOT NULL
        ORDER BY n.item_no, n.kind NULLS FIRST
    LOOP
        IF v_row.kind IS NULL THEN
            IF v_own_slot IS NOT NULL THEN
                v_is_left_out[v_own_slot] := v_is_excused AND NOT v_exists;
            END IF;
            v_own_slot := v_row.slot;
            v_exists := v_row.is_stored IS TRUE OR v_is_left_out[v_own_slot] IS FALSE;
            -- The repeat of an item that is left out was taken for a retry, so its references are not known
            -- yet. Presume that it goes too; the next judgement examines it.
            v_is_excused := NOT v_exists AND v_is_left_out[v_own_slot] IS TRUE AND (placements[v_row.item_no]).is_retry;
            IF v_is_excused THEN
                v_excuses := array_append(v_excuses, ROW(v_row.item_no, 'unknown_target', NULL, NULL::text)::item_fault);
            END IF;
        -- A retry is accepted whatever has happened to its targets.
        ELSIF (CASE v_row.kind WHEN 'entity_deleted' THEN v_row.is_deleted
               ELSE NOT v_exists AND (v_row.is_deleted OR v_is_left_out[v_row.slot]) END) THEN
            IF v_row.kind = 'unknown_target' AND v_row.is_deleted THEN
                v_row.kind := 'deleted_target';
            END IF;
            v_excuses := array_append(v_excuses, ROW(v_row.item_no, v_row.kind, NULL, NULL)::item_fault);
            v_is_excused := true;
        END IF;
    END LOOP;
    RETURN v_excuses;
END
$body$;

-- ==== store/save/new_id
-- Ids for callers that make their own versions.

CREATE OR REPLACE FUNCTION everwas.new_id() RETURNS uuid
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
    PERFORM check_gate();
    RETURN make_id();
END
$body$;
COMMENT ON ROUTINE everwas.new_id() IS
    '`new_id` returns a new UUIDv7, which you can use for an entity or a version.';

-- ==== store/save/newer_fields
-- Keeping the fields that an old writer does not know.

-- A writer's item as the successor of a version. If that has a later Schema version, the item takes it, and that
-- version's top-level fields which its own does not declare. item_no is its number in the caller's list.
-- The caller raises the refusal, if there is one.
CREATE OR REPLACE FUNCTION everwas_internal.with_newer_fields(
    INOUT given item,
    previous item,
    OUT refusal jsonb
) RETURNS record
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_own everwas.versions;
    v_fields jsonb;
    v_problem jsonb;
    v_lost text;
BEGIN
    SELECT s.* INTO v_own FROM version_by_id(given.schema_version_id) s, version_by_id(previous.schema_version_id) p
    WHERE s.entity_id = p.entity_id AND s.ordinal < p.ordinal;
    IF NOT FOUND OR jsonb_typeof(given.content) IS DISTINCT FROM 'object' THEN
        RETURN;
    END IF;
    given.content := without_retired_fields(given.content, 'business', v_own.entity_id);
    previous.content := without_retired_fields(previous.content, 'business', v_own.entity_id);
    v_fields := v_own.content -> 'fields';

    v_problem := content_problem(given);
    IF v_problem IS NULL THEN
        v_lost := (SELECT min(undeclared_member(m.value, v_fields -> m.key, child_path('/content', m.key)))
                   FROM jsonb_each(previous.content) m WHERE v_fields ? m.key);
        given.content := (previous.content - ARRAY(SELECT jsonb_object_keys(v_fields))) || given.content;
        given.schema_version_id := previous.schema_version_id;
        v_problem := CASE WHEN v_lost IS NOT NULL THEN problem('newer_member_lost', NULL, v_lost) ELSE (
            SELECT problem('newer_does_not_fit', p ->> 'detail', p ->> 'path')
            FROM content_problem(given) p WHERE p IS NOT NULL) END;
    END IF;
    refusal := v_problem || jsonb_build_object('index', given.item_no - 1);
END
$body$;

-- What keeps one item's content from fitting its Schema version, if anything does.
CREATE OR REPLACE FUNCTION everwas_internal.content_problem(
    given item
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (SELECT problem(f.kind, f.subject, f.path)
            FROM first_faults((examine_business(ARRAY[given], '{1}', given.schema_version_id, NULL, true)).faults) f);
END
$body$;

-- The path of a member inside a value that its definition does not declare.
CREATE OR REPLACE FUNCTION everwas_internal.undeclared_member(
    value jsonb,
    definition jsonb,
    path text
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF definition IS NULL THEN
        RETURN path;
    ELSIF jsonb_typeof(value) = 'object' AND definition ->> 'type' = 'object' THEN
        RETURN (SELECT min(undeclared_member(m.value, definition -> 'fields' -> m.key, child_path(path, m.key)))
                FROM jsonb_each(value) m);
    ELSIF jsonb_typeof(value) = 'array' AND definition ->> 'type' = 'array' THEN
        RETURN (SELECT min(undeclared_member(e.value, definition -> 'items', child_path(path, (e.no - 1)::text)))
                FROM jsonb_array_elements(value) WITH ORDINALITY e (value, no));
    END IF;
    RETURN NULL;
END
$body$;

-- ==== store/save/observe
-- Saving an observation.

CREATE OR REPLACE FUNCTION everwas.observe(
    observer_version_id uuid,
    content_version_id uuid,
    start_at timestamptz,
    end_at timestamptz DEFAULT NULL,
    time_zone text DEFAULT NULL,
    input_set_version_id uuid DEFAULT NULL,
    version_id uuid DEFAULT NULL,
    entity_id uuid DEFAULT NULL
) RETURNS SETOF everwas.version
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.observe(uuid, uuid, timestamptz, timestamptz, text, uuid, uuid, uuid)');
BEGIN
    PERFORM take_writer_lock(may_share => true);
    RETURN NEXT save_one(entity_id, version_id, NULL, 'observation', NULL, jsonb_build_object(
        'observerVersionId', observer_version_id, 'contentVersionId', content_version_id,
        'inputSetVersionId', input_set_version_id,
        'startAt', format_time(start_at), 'endAt', format_time(end_at), 'timeZone', time_zone));
END;
END
$body$;
COMMENT ON ROUTINE everwas.observe(uuid, uuid, timestamptz, timestamptz, text, uuid, uuid, uuid) IS
    '`observe` saves the observation that an observer saw some content from `start_at` to `end_at`. Either time may be NULL. If you pass your own ids, repeating the call is a harmless retry.';

-- ==== store/save/save
-- The way in for every version: read, lock, judge, write.

-- The caller holds the writer lock, and has checked the array's size. Where it made the versions from a list of its
-- own, callers_nos has their numbers in that list, for a problem's index.
CREATE OR REPLACE FUNCTION everwas_internal.save(
    versions jsonb,
    atomic boolean,
    skip_deleted boolean,
    callers_nos integer[] DEFAULT NULL
) RETURNS jsonb
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_read record;
BEGIN
    v_read := read_items(versions, stop_at_malformed => true);
    IF NOT (v_read.items[cardinality(v_read.items)]).is_well_formed THEN
        PERFORM raise_problem(item_problem(v_read.faults[cardinality(v_read.faults)], v_read.items, callers_nos));
    END IF;
    RETURN save_items(v_read.items, v_read.faults, atomic, skip_deleted, callers_nos);
END
$body$;

-- Each item is judged as if all before it were accepted. That is true up to the first fault, which
-- is all that matters, so the result is that of saving one at a time without a loop over items.
--
-- With names_entity, a problem names the item's entity, since the caller never saw the items.
CREATE OR REPLACE FUNCTION everwas_internal.save_items(
    items item[],
    read_faults item_fault[] DEFAULT NULL,
    atomic boolean DEFAULT true,
    skip_deleted boolean DEFAULT false,
    callers_nos integer[] DEFAULT NULL,
    names_entity boolean DEFAULT false
) RETURNS jsonb
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_judged judgement;
    v_items item[];
    v_earlier judgement;
    v_rejected item_fault;
    v_problem jsonb;
    v_count integer;
    v_recorded_at text;
    v_placed placement;
    v_receipts jsonb[] := '{}';
BEGIN
    PERFORM lock_items(items);
    LOOP
        v_judged := settled_judgement(items, read_faults, skip_deleted);
        EXIT WHEN lock_grounds(v_judged, v_earlier);
        v_earlier := v_judged;
    END LOOP;
    v_items := v_judged.items;

    IF cardinality(v_judged.faults) > 0 THEN
        SELECT f.* INTO v_rejected FROM first_faults(v_judged.faults) f
        WHERE (f.item_no, f.kind) NOT IN (SELECT e.item_no, e.kind FROM unnest(v_judged.excuses) e)
        ORDER BY f.item_no LIMIT 1;
    END IF;
    IF v_rejected.kind IS NOT NULL THEN
        v_problem := CASE WHEN names_entity THEN entity_problem(v_rejected, v_items[v_rejected.item_no])
                          ELSE item_problem(v_rejected, v_items, callers_nos) END;
        IF atomic THEN
            PERFORM raise_problem(v_problem);
        END IF;
        PERFORM warn_of_problem(v_problem);
    END IF;

    v_count := coalesce(v_rejected.item_no - 1, cardinality(v_items));
    IF current_setting('everwas.turn', true) = 'shared' AND current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        DECLARE
            v_schema text;
        BEGIN
            v_recorded_at := format_time(write_items(v_items, v_judged.placements, v_judged.refs, v_judged.keys, v_count));
        EXCEPTION WHEN unique_violation THEN
            GET STACKED DIAGNOSTICS v_schema = SCHEMA_NAME;
            IF v_schema = 'everwas' THEN
                RAISE serialization_failure USING MESSAGE = 'could not serialize access due to another writer of the store';
            END IF;
            RAISE;
        END;
    ELSE
        v_recorded_at := format_time(write_items(v_items, v_judged.placements, v_judged.refs, v_judged.keys, v_count));
    END IF;
    PERFORM confirm_written(v_judged, v_count);

    FOREACH v_placed IN ARRAY v_judged.placements[:v_count] LOOP
        v_receipts := array_append(v_receipts, jsonb_build_object(
            'versionId', (v_items[v_placed.item_no]).version_id::text,
            'recordedAt', CASE WHEN v_placed.is_new OR v_placed.is_retry
                               THEN coalesce(format_time(v_placed.first_recorded_at), v_recorded_at) END,
            'created', v_placed.is_new,
            'skipped', NOT (v_placed.is_new OR v_placed.is_retry)));
    END LOOP;
    RETURN jsonb_build_object('problem', v_problem, 'versions', v_receipts);
END
$body$;

-- Saves one version and returns it as stored. Ids that are not given are those of the version's
-- first save, or else new. Business content gets its Schema version in the same way.
CREATE OR REPLACE FUNCTION everwas_internal.save_one(
    entity_id uuid,
    version_id uuid,
    previous_version_id uuid,
    category text,
    schema_id uuid,
    content jsonb,
    schema_version_id uuid DEFAULT NULL
) RETURNS everwas.version
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_first everwas.versions;
    v_versions jsonb;
BEGIN
    IF version_id IS NOT NULL THEN
        PERFORM claim(ARRAY[entity_id, version_id]);
        SELECT * INTO v_first FROM version_by_id(version_id);
        schema_version_id := coalesce(
            schema_version_id,
            (SELECT s.version_id FROM version_by_id(v_first.schema_version_id) s WHERE s.entity_id = schema_id));
    END IF;
    IF coalesce(schema_id, schema_version_id) IS NOT NULL THEN
        schema_version_id := require_schema_version(schema_id, schema_version_id);
    END IF;
    version_id := coalesce(version_id, make_id());
    entity_id := coalesce(entity_id, v_first.entity_id, make_id());
    v_versions := jsonb_build_array(version_json(entity_id, version_id, previous_version_id, category,
                                                 schema_version_id, content));
    PERFORM check_submission(v_versions);
    PERFORM save(v_versions, atomic => true, skip_deleted => false);
    RETURN require_version(version_id, 'version_id');
END
$body$;

-- ==== store/save/submit
-- Saving a batch of versions that the caller has made.

CREATE OR REPLACE FUNCTION everwas.submit(
    versions jsonb,
    atomic boolean DEFAULT false,
    skip_deleted boolean DEFAULT false
) RETURNS jsonb
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.submit(jsonb, boolean, boolean)');
BEGIN
    PERFORM take_writer_lock(may_share => true);
    -- An argument that comes from a table may be compressed, which would hide its size.
    versions := versions #> '{}';
    PERFORM check_submission(versions);
    RETURN save(versions, atomic IS TRUE, skip_deleted IS TRUE);
END;
END
$body$;
COMMENT ON ROUTINE everwas.submit(jsonb, boolean, boolean) IS
    '`submit` saves an array of versions in order, and stops at the first that breaks a rule. It returns a receipt for each accepted version, and the problem if there was one. With `atomic`, it raises the problem and saves nothing. With `skip_deleted`, it leaves out each version that depends on something deleted, instead of stopping there.';

-- ==== store/save/update_entity
-- Saving an entity's next version.

CREATE OR REPLACE FUNCTION everwas.update_entity(
    previous_version_id uuid,
    content jsonb,
    version_id uuid DEFAULT NULL,
    schema_version_id uuid DEFAULT NULL,
    keep_newer boolean DEFAULT false
) RETURNS SETOF everwas.version
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.update_entity(uuid, jsonb, uuid, uuid, boolean)');
DECLARE
    v_previous everwas.version;
    v_entity everwas.entities;
    v_kept record;
BEGIN
    PERFORM take_writer_lock(may_share => true);
    PERFORM lock_for_next_version(previous_version_id, version_id);
    v_previous := require_version(previous_version_id, 'previous_version_id');
    v_entity := require_entity(v_previous.entity_id);
    IF keep_newer AND schema_version_id <> v_previous.schema_version_id THEN
        PERFORM check_submission(jsonb_build_array(content));
        v_kept := with_newer_fields(
            ROW(1, NULL, NULL, NULL, NULL, NULL, schema_version_id, content, NULL, NULL, NULL, NULL)::item,
            ROW(NULL, NULL, NULL, NULL, NULL, NULL, v_previous.schema_version_id, v_previous.content, NULL, NULL, NULL, NULL)::item);
        PERFORM raise_problem(v_kept.refusal) WHERE v_kept.refusal IS NOT NULL;
        content := (v_kept.given).content;
        schema_version_id := (v_kept.given).schema_version_id;
    END IF;
    RETURN NEXT save_one(v_entity.entity_id, version_id, previous_version_id, v_entity.category, v_entity.schema_id,
                         content, schema_version_id);
END;
END
$body$;
COMMENT ON ROUTINE everwas.update_entity(uuid, jsonb, uuid, uuid, boolean) IS
    '`update_entity` saves the version that follows `previous_version_id`, for an entity of any category. Business content is checked against the type''s current Schema version, unless you name another. If you pass your own `version_id`, repeating the call is a harmless retry. With `keep_newer`, a writer that still uses an earlier Schema version keeps the newer fields that it does not know.';

-- ==== store/save/write
-- Writing the accepted items, with every row that derives from them.

-- Writes the new items among the first `accepted`, and returns the time of the save.
-- Existing rows change by upsert, because an UPDATE with a join could keep a plan made for empty tables.
CREATE OR REPLACE FUNCTION everwas_internal.write_items(
    items item[],
    placements placement[],
    refs resolved_reference[],
    keys item_key[],
    accepted integer
) RETURNS timestamptz
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_new integer[];
    -- Each new item is the head of a new entity, the head of an older one, or superseded in this batch.
    v_new_heads integer[];
    v_next_heads integer[];
    v_superseded integer[];
    v_types jsonb;
    v_replaced uuid[];
    v_archiving integer[];
    v_observes boolean;
    v_restrains constant boolean := has_restraints(refs);
    v_change record;
BEGIN
    WITH saved AS (
        SELECT p.item_no, p.prior_no, p.entity_exists FROM unnest(placements) p WHERE p.is_new AND p.item_no <= accepted
    ), marked AS (
        SELECT s.*, s.item_no IN (SELECT l.prior_no FROM saved l WHERE l.prior_no IS NOT NULL) AS is_superseded
        FROM saved s OFFSET 0
    )
    SELECT array_agg(m.item_no),
           array_agg(m.item_no) FILTER (WHERE NOT m.is_superseded AND NOT m.entity_exists),
           array_agg(m.item_no) FILTER (WHERE NOT m.is_superseded AND m.entity_exists),
           array_agg(m.item_no) FILTER (WHERE m.is_superseded),
           (SELECT jsonb_object_agg(t.id, t.entity_id) FROM (
                SELECT (items[s.item_no]).version_id, (items[s.item_no]).entity_id
                FROM saved s WHERE (items[s.item_no]).category = 'entity_schema'
                UNION ALL
                SELECT v.version_id, v.entity_id
                FROM (SELECT DISTINCT (items[s.item_no]).schema_version_id AS id FROM saved s) d, version_by_id(d.id) v
            ) t (id, entity_id)),
           array_agg(m.item_no) FILTER (WHERE (items[m.item_no]).archives),
           bool_or((items[m.item_no]).category = 'observation')
    INTO v_new, v_new_heads, v_next_heads, v_superseded, v_types, v_archiving, v_observes
    FROM marked m;
    IF v_new IS NULL THEN
        RETURN NULL;
    END IF;

    IF v_restrains THEN
        PERFORM note_restraining();
    END IF;
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    v_change := announce_change(v_new[cardinality(v_new)]);
    IF v_new_heads IS NOT NULL THEN
        INSERT INTO everwas.entities (entity_id, category, schema_id, resource_name, current_version_id, current_ordinal)
        SELECT (items[n]).entity_id, (items[n]).category,
               CASE (items[n]).category WHEN 'business' THEN (v_types ->> (items[n]).schema_version_id::text)::uuid END,
               CASE (items[n]).category WHEN 'entity_schema' THEN (items[n]).content ->> 'resourceName' END,
               (items[n]).version_id, CASE WHEN (items[n]).archives THEN -1 ELSE 1 END * (placements[n]).ordinal
        FROM unnest(v_new_heads) n;
    END IF;

    INSERT INTO everwas.versions (
        version_id, entity_id, ordinal, previous_version_id, schema_version_id, category, recorded_at, content, seq)
    SELECT (items[n]).version_id, (items[n]).entity_id, (placements[n]).ordinal, (items[n]).previous_version_id,
           (items[n]).schema_version_id, (items[n]).category, v_change.recorded_at, (items[n]).content,
           v_change.base_seq + n
    FROM unnest(v_new) n;

    IF v_archiving IS NOT NULL THEN
        INSERT INTO everwas.archived_versions (version_id) SELECT (items[n]).version_id FROM unnest(v_archiving) n;
    END IF;

    IF refs IS NOT NULL THEN
        INSERT INTO everwas.version_references (version_id, path, target_version_id, target_entity_id)
        SELECT (items[r.item_no]).version_id, r.path, r.target_version_id, r.target_entity_id
        FROM unnest(refs) r WHERE r.item_no <= accepted AND (placements[r.item_no]).is_new;

        INSERT INTO everwas.current_observations (entity_id, version_id, content_schema_id, fact_range, content_version_id)
        SELECT entity_id, version_id, content_schema_id, fact_range, content_version_id FROM observation_rows(items, refs) o WHERE (o.item_no IN (SELECT unnest(v_new_heads))) IS TRUE;
    END IF;

    IF v_superseded IS NOT NULL THEN
        INSERT INTO everwas.superseded_observations (entity_id, version_id, content_schema_id, fact_range, content_version_id, superseded_at)
        SELECT entity_id, version_id, content_schema_id, fact_range, content_version_id, v_change.recorded_at FROM observation_rows(items, refs) o WHERE (o.item_no IN (SELECT unnest(v_superseded))) IS TRUE;
    END IF;

    IF v_next_heads IS NOT NULL THEN
        INSERT INTO everwas.entities (entity_id, category, schema_id, resource_name, current_version_id, current_ordinal)
        SELECT (items[n]).entity_id, (items[n]).category,
               CASE (items[n]).category WHEN 'business' THEN (v_types ->> (items[n]).schema_version_id::text)::uuid END,
               CASE (items[n]).category WHEN 'entity_schema' THEN (items[n]).content ->> 'resourceName' END,
               (items[n]).version_id, CASE WHEN (items[n]).archives THEN -1 ELSE 1 END * (placements[n]).ordinal
        FROM unnest(v_next_heads) n
        ON CONFLICT ON CONSTRAINT pk_entities DO UPDATE
        SET current_version_id = excluded.current_version_id, current_ordinal = excluded.current_ordinal;

        v_replaced := ARRAY(SELECT (items[n]).previous_version_id FROM unnest(v_new) n
                            WHERE (items[n]).category = 'business');
        DELETE FROM everwas.index_keys k WHERE k.version_id = ANY (v_replaced);
        DELETE FROM everwas.restraints r WHERE r.version_id = ANY (v_replaced);
    END IF;

    IF v_next_heads IS NOT NULL AND v_observes THEN
        INSERT INTO everwas.superseded_observations (entity_id, version_id, content_schema_id, fact_range, content_version_id, superseded_at)
        SELECT entity_id, version_id, content_schema_id, fact_range, content_version_id, v_change.recorded_at
        FROM unnest(v_next_heads) n,
             LATERAL (SELECT * FROM everwas.current_observations c WHERE c.entity_id = (items[n]).entity_id OFFSET 0) o
        WHERE (items[n]).category = 'observation';

        INSERT INTO everwas.current_observations (entity_id, version_id, content_schema_id, fact_range, content_version_id)
        SELECT entity_id, version_id, content_schema_id, fact_range, content_version_id FROM observation_rows(items, refs) o WHERE (o.item_no IN (SELECT unnest(v_next_heads))) IS TRUE
        ON CONFLICT ON CONSTRAINT pk_current_observations DO UPDATE
        SET version_id = excluded.version_id, content_schema_id = excluded.content_schema_id,
            fact_range = excluded.fact_range, content_version_id = excluded.content_version_id;
    END IF;

    IF keys IS NOT NULL THEN
        INSERT INTO everwas.index_keys (version_id, index_id, width, key, entity_id, tie_break)
        SELECT version_id, index_id, width, key, entity_id, tie_break FROM key_rows(keys, items) k WHERE (k.item_no IN (SELECT unnest(v_new_heads || v_next_heads))) IS TRUE;
    END IF;
    IF v_restrains THEN
        INSERT INTO everwas.restraints (version_id, path, target_version_id)
        SELECT r.version_id, r.path, r.target_version_id FROM restraint_rows(items, refs) r
        WHERE (r.item_no IN (SELECT unnest(v_new_heads || v_next_heads))) IS TRUE;
    END IF;
    IF EXISTS (SELECT FROM everwas.summary_sources) THEN
        PERFORM outdate_saved(items, v_new);
    END IF;
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
    RETURN v_change.recorded_at;
END
$body$;

-- ==== store/types/close_schema_versions
-- Keeping old writers from saving old shapes.

CREATE OR REPLACE FUNCTION everwas.close_schema_versions(
    resource_name text
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.close_schema_versions(text)');
BEGIN
    PERFORM take_writer_lock();
    IF resource_name IS NULL THEN PERFORM raise_problem(problem('null_argument', 'resource_name'::text)); END IF;
    PERFORM close_earlier_versions(require_type(resource_name));
END;
END
$body$;
COMMENT ON ROUTINE everwas.close_schema_versions(text) IS
    '`close_schema_versions` closes every Schema version of a type except the current one. No new version can be saved under a closed one.';

-- ==== store/types/closing
-- Closing a type's earlier Schema versions.

-- The caller has the whole store.
CREATE OR REPLACE FUNCTION everwas_internal.close_earlier_versions(
    schema_id uuid
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    INSERT INTO everwas.closed_versions (version_id)
    SELECT v.previous_version_id FROM everwas.versions v WHERE v.entity_id = schema_id AND v.ordinal > 1
    ON CONFLICT DO NOTHING;
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
END
$body$;

-- ==== store/types/define_type
-- Declaring a type, which is safe to do at every start of an application.

CREATE OR REPLACE FUNCTION everwas.define_type(
    resource_name text,
    fields jsonb,
    display_name text DEFAULT NULL,
    description text DEFAULT NULL,
    revert boolean DEFAULT true
) RETURNS uuid
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.define_type(text, jsonb, text, text, boolean)');
DECLARE
    v_current everwas.versions;
    v_given jsonb;
    v_equal_id uuid;
BEGIN
    PERFORM check_gate();
    IF resource_name IS NULL THEN PERFORM raise_problem(problem('null_argument', 'resource_name'::text)); END IF;
    IF fields IS NULL THEN PERFORM raise_problem(problem('null_argument', 'fields'::text)); END IF;
    PERFORM lock_for_comparing();
    v_given := jsonb_strip_nulls(jsonb_build_object('displayName', display_name, 'description', description))
               || jsonb_build_object('resourceName', resource_name, 'fields', fields);
    v_equal_id := equal_schema_version(v_given, any_version => revert IS FALSE);
    IF v_equal_id IS NULL THEN
        PERFORM take_writer_lock(may_share => true), lock_type_name(resource_name);
        v_equal_id := equal_schema_version(v_given, any_version => revert IS FALSE);
    END IF;
    IF v_equal_id IS NOT NULL THEN
        RETURN v_equal_id;
    END IF;
    SELECT v.* INTO v_current FROM everwas.entities e, version_by_id(e.current_version_id) v
    WHERE e.resource_name = resource_name;
    PERFORM warn_of_changed_keys(v_current, v_given);
    RETURN (save_one(v_current.entity_id, NULL, v_current.version_id, 'entity_schema', NULL, without_retired_fields(
        coalesce(v_current.content, jsonb_build_object('displayName', resource_name, 'description', resource_name))
            || v_given,
        'entity_schema', v_current.entity_id))).version_id;
END;
END
$body$;
COMMENT ON ROUTINE everwas.define_type(text, jsonb, text, text, boolean) IS
    '`define_type` makes a type, and returns the id of its Schema version. If the type exists and differs, the call saves its next Schema version. With `revert => false`, the call first looks for an earlier Schema version that equals your definition. If it finds one, it returns that one''s id and saves nothing. Retired fields are dropped from `fields` first. If you leave out `display_name` or `description`, the type keeps the one that it has. A new type uses its resource name.';

CREATE OR REPLACE FUNCTION everwas_internal.warn_of_changed_keys(
    earlier everwas.versions,
    later jsonb
) RETURNS void
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    PERFORM warn_of_problem(problem('key_changes', k.path, '/content' || k.path))
    FROM (SELECT DISTINCT unnest(x.paths) FROM everwas.type_indexes x
          WHERE x.schema_id = earlier.entity_id AND x.is_unique) k (path),
         field_kind(earlier.content, parse_pointer(k.path, 'paths')) was,
         field_kind(later, parse_pointer(k.path, 'paths')) will_be
    WHERE was IS DISTINCT FROM will_be AND was IS NOT NULL;
END
$body$;

-- ==== store/types/equal_types
-- Finding the Schema version that a definition already has.

-- The current Schema version, or the newest of any, that the given members of a type's content would not change.
CREATE OR REPLACE FUNCTION everwas_internal.equal_schema_version(
    given jsonb,
    any_version boolean
) RETURNS uuid
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT v.version_id
        FROM everwas.entities t, LATERAL (
            SELECT * FROM everwas.versions v WHERE v.entity_id = t.entity_id
            ORDER BY v.ordinal DESC LIMIT CASE WHEN NOT any_version THEN 1 END) v
        WHERE t.resource_name = given ->> 'resourceName'
          AND without_retired_fields(v.content || given, v.category, t.entity_id)
              = without_retired_fields(v.content, v.category, t.entity_id)
        LIMIT 1);
END
$body$;

-- ==== store/types/fields_of
-- Turning a JSON Schema, as Pydantic or Zod writes it, into a type's fields.

CREATE OR REPLACE FUNCTION everwas.fields_of(
    json_schema jsonb
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_definition jsonb;
BEGIN
    PERFORM check_gate();
    IF json_schema IS NULL THEN PERFORM raise_problem(problem('null_argument', 'json_schema'::text)); END IF;
    v_definition := definition_of(json_schema, json_schema, '#', 1);
    IF v_definition ->> 'type' <> 'object' THEN
        PERFORM refuse_keyword('anything but an object with properties', '#');
    END IF;
    RETURN v_definition -> 'fields';
END
$body$;
COMMENT ON ROUTINE everwas.fields_of(jsonb) IS
    '`fields_of` turns the JSON Schema of an object into the `fields` that `define_type` takes. It refuses a schema with an assertion that a type cannot enforce.';

-- A field's definition, all but `required`, from its JSON Schema. Keywords that are not named here are annotations.
CREATE OR REPLACE FUNCTION everwas_internal.definition_of(
    schema jsonb,
    root jsonb,
    path text,
    depth integer
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_is_nullable boolean;
    v_types text[];
    v_type text;
    v_definition jsonb;
    v_name text;
    v_bytes bigint := 0;
    v_names text[] := '{}';
    v_fields jsonb[] := '{}';
    v_unusable record;
BEGIN
    -- Each level of fields takes two levels of content.
    IF depth > 64 / 2 THEN
        PERFORM refuse_keyword('a $ref that leads to itself, or so deep a nesting', path);
    END IF;
    SELECT * INTO schema, v_is_nullable FROM flat_schema(schema, root, path);
    PERFORM refuse_keyword(k, path) FROM unnest(ARRAY['not', 'if', 'then', 'else', 'dependentSchemas', 'dependentRequired', 'dependencies', 'patternProperties', 'minProperties', 'maxProperties', 'prefixItems', 'additionalItems', 'contains', 'minContains', 'maxContains', 'unevaluatedItems', '$dynamicRef', '$recursiveRef', 'formatMinimum', 'formatMaximum', 'gt', 'ge', 'lt', 'le', 'max_digits', 'multiple_of']) k WHERE schema ? k;
    PERFORM refuse_keyword(k, path) FROM unnest(ARRAY['additionalProperties', 'unevaluatedProperties']) k
    WHERE schema -> k NOT IN ('true', '{}') AND NOT (schema -> k = 'false' AND schema ? 'properties');
    IF schema -> 'propertyNames' <> '{"type": "string"}' THEN
        PERFORM refuse_keyword('propertyNames', path);
    ELSIF schema ? 'const' THEN
        schema := schema || jsonb_build_object('enum', jsonb_build_array(schema -> 'const'));
    END IF;

    v_types := ARRAY(
        SELECT DISTINCT t #>> '{}' FROM jsonb_path_query(schema, CASE WHEN schema ? 'type' THEN '$.type[*]'::jsonpath
                                                                      ELSE '$.enum[*].type()' END) t);
    v_is_nullable := v_is_nullable OR v_types = '{}'
        OR ('null' = ANY (v_types) AND coalesce(schema -> 'enum' @> 'null', true));
    v_type := CASE WHEN v_types = '{}' THEN 'json' WHEN cardinality(array_remove(v_types, 'null')) = 1
                   THEN (array_remove(v_types, 'null'))[1] END;
    IF v_type IS NULL OR v_type NOT IN ('string', 'boolean', 'integer', 'number', 'object', 'array', 'json') THEN
        PERFORM refuse_keyword('this type', path);
    ELSIF v_type = 'object' AND NOT schema ? 'properties' THEN
        v_type := 'json';
    END IF;
    IF schema ? 'enum' THEN
        schema := schema
            || jsonb_build_object('enum', jsonb_path_query_array(schema, '$.enum[*] ? (@.type() != "null")'));
    END IF;
    IF jsonb_typeof(schema -> 'x-everwas-reference') = 'object' THEN
        v_type := 'reference';
        schema := schema - 'format' || (schema -> 'x-everwas-reference');
    END IF;

    v_definition := jsonb_build_object('type', v_type, 'nullable', v_is_nullable) || (
        SELECT coalesce(jsonb_object_agg(k, schema -> k), '{}') FROM unnest(ARRAY['enum', 'minLength', 'maxLength', 'pattern', 'format', 'minimum', 'maximum', 'exclusiveMinimum', 'exclusiveMaximum', 'multipleOf', 'minItems', 'maxItems', 'uniqueItems', 'to', 'onDelete']) k
        WHERE schema ? k);
    v_unusable := unusable_constraint(v_definition);
    IF v_unusable.key IS NOT NULL THEN
        PERFORM refuse_keyword(format('this %s, which must be %s,', v_unusable.key, v_unusable.needs), path);
    ELSIF v_type = 'array' THEN
        RETURN v_definition || jsonb_build_object(
            'items', definition_of(coalesce(schema -> 'items', '{}'), root, path || '/items', depth + 1));
    ELSIF v_type <> 'object' THEN
        PERFORM refuse_keyword(k, path) FROM unnest(ARRAY['properties', 'items', 'required']) k
            WHERE schema -> k <> '[]';
        RETURN v_definition;
    ELSIF jsonb_typeof(schema -> 'properties') <> 'object' THEN
        PERFORM refuse_keyword('these properties', path);
    END IF;

    PERFORM refuse_keyword('required, of a property that is not described,', path)
    FROM jsonb_path_query(schema, '$.required[*]') r WHERE NOT schema -> 'properties' ? (r #>> '{}');
    FOR v_name IN SELECT jsonb_object_keys(schema -> 'properties') LOOP
        v_names := array_append(v_names, v_name);
        v_fields := array_append(v_fields,
            definition_of(schema #> ARRAY['properties', v_name], root, child_path(path || '/properties', v_name),
                          depth + 1)
            || jsonb_build_object('required', coalesce(schema -> 'required' ? v_name, false)));
        v_bytes := v_bytes + pg_column_size(v_fields[cardinality(v_fields)]);
        IF v_bytes > 1 * 1024 * 1024 THEN
            PERFORM refuse_keyword('more than 1 MiB of fields', path);
        END IF;
    END LOOP;
    RETURN v_definition || jsonb_build_object(
        'fields', (SELECT coalesce(jsonb_object_agg(f.name, f.definition), '{}')
                   FROM unnest(v_names, v_fields) f (name, definition)));
END
$body$;

-- A JSON Schema with its local $ref, and an allOf of one, or an anyOf or oneOf of one and null, merged into it.
-- also_null says that such a branch allowed null.
CREATE OR REPLACE FUNCTION everwas_internal.flat_schema(
    INOUT schema jsonb,
    root jsonb,
    path text,
    OUT also_null boolean
) RETURNS record
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_keyword text;
    v_branches jsonb;
    v_inner jsonb;
BEGIN
    also_null := false;
    FOR v_merges IN 0..20 LOOP
        schema := CASE WHEN schema = 'true' THEN '{}' ELSE schema END;
        IF jsonb_typeof(schema) IS DISTINCT FROM 'object' THEN
            PERFORM refuse_keyword(coalesce(v_keyword, 'a schema that is no object'), path);
        END IF;
        v_keyword := (SELECT k FROM unnest(ARRAY['$ref', 'allOf', 'anyOf', 'oneOf']) k WHERE schema ? k LIMIT 1);
        IF v_keyword IS NULL THEN
            RETURN;
        ELSIF v_keyword = '$ref' THEN
            v_inner := root #> parse_pointer(substring(schema ->> '$ref' FROM '^#(/.*|)$'), '$ref');
        ELSE
            v_branches := jsonb_path_query_array(
                schema -> v_keyword, 'strict $[*] ? (!(@.type == "null") || (@.type == "null") is unknown)',
                silent => true);
            also_null := also_null OR v_branches <> schema -> v_keyword;
            v_inner := CASE WHEN jsonb_array_length(v_branches) = 1 AND NOT (also_null AND v_keyword = 'allOf')
                            THEN v_branches -> 0 END;
        END IF;
        v_inner := CASE WHEN v_inner = 'true' THEN '{}' ELSE v_inner END;
        schema := schema - v_keyword - ARRAY['title', 'description', 'default', 'examples'];
        -- Two values for one keyword would both have to hold.
        IF jsonb_typeof(v_inner) IS DISTINCT FROM 'object' OR schema || v_inner <> v_inner || schema THEN
            PERFORM refuse_keyword('this ' || v_keyword, path);
        END IF;
        schema := schema || v_inner;
    END LOOP;
    PERFORM refuse_keyword('a $ref that leads to itself', path);
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.refuse_keyword(
    keyword text,
    path text
) RETURNS void
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    PERFORM raise_problem(problem('bad_json_schema', keyword, path));
END
$body$;

-- ==== store/delete/delete
-- The way out for every entity.

-- Deletes live entities that nothing else restrains. The caller holds the writer lock.
CREATE OR REPLACE FUNCTION everwas_internal.delete_entities(
    entity_ids uuid[]
) RETURNS void
LANGUAGE plpgsql VOLATILE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_change record;
    v_version_ids uuid[];
    v_seqs bigint[];
BEGIN
    PERFORM check_no_row_is_hidden();
    PERFORM outdate_entities(entity_ids);
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    v_change := announce_change(cardinality(entity_ids));
    SELECT array_agg(v.version_id), array_agg(v.seq) INTO v_version_ids, v_seqs
    FROM everwas.versions v WHERE v.entity_id = ANY (entity_ids);

    DELETE FROM everwas.current_observations o WHERE o.entity_id = ANY (entity_ids);
    -- Some foreign keys would cascade, but not under session_replication_role = replica.
    DELETE FROM everwas.version_references t WHERE t.version_id = ANY (v_version_ids);
    DELETE FROM everwas.superseded_observations t WHERE t.version_id = ANY (v_version_ids);
    DELETE FROM everwas.index_keys t WHERE t.version_id = ANY (v_version_ids);
    DELETE FROM everwas.restraints t WHERE t.version_id = ANY (v_version_ids);
    DELETE FROM everwas.archived_versions t WHERE t.version_id = ANY (v_version_ids);
    DELETE FROM everwas.closed_versions t WHERE t.version_id = ANY (v_version_ids);
    WITH deleted AS (
        DELETE FROM everwas.versions v WHERE v.entity_id = ANY (entity_ids) RETURNING v.version_id, v.entity_id
    )
    INSERT INTO everwas.version_tombstones (version_id, entity_id) SELECT d.version_id, d.entity_id FROM deleted d;
    UPDATE everwas.entities e
    SET category = NULL, schema_id = NULL, resource_name = NULL, current_version_id = NULL, current_ordinal = NULL,
        deleted_at = v_change.recorded_at
    WHERE e.entity_id = ANY (entity_ids);

    -- The names of a type's indexed and retired fields are part of its content.
    DELETE FROM everwas.type_indexes x WHERE x.schema_id = ANY (entity_ids);
    DELETE FROM everwas.retired_fields f WHERE f.schema_id = ANY (entity_ids);
    WITH earlier AS (DELETE FROM everwas.removals r WHERE r.entity_id = ANY (entity_ids) RETURNING r.seq)
    SELECT v_seqs || array_agg(r.seq) INTO v_seqs FROM earlier r;
    INSERT INTO everwas.removals (seq, entity_id, recorded_at)
    SELECT v_change.base_seq + d.place, d.id, v_change.recorded_at
    FROM unnest(entity_ids) WITH ORDINALITY d (id, place);

    PERFORM note_deleted_rows(v_seqs);
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
END
$body$;

-- ==== store/delete/forget
-- Deleting the observations of a range, in batches.

CREATE TYPE forgetting AS (
    last_key sort_key, observations_deleted bigint, contents_deleted bigint, restricted bigint, just_kept uuid[],
    is_done boolean
);

CREATE OR REPLACE PROCEDURE everwas.forget(
    from_at timestamptz,
    to_at timestamptz,
    resource_name text DEFAULT NULL,
    containing jsonb DEFAULT NULL,
    matching jsonpath DEFAULT NULL,
    referring_to uuid DEFAULT NULL,
    observer_id uuid DEFAULT NULL,
    batch_size integer DEFAULT 1000,
    dry_run boolean DEFAULT false,
    INOUT observations_deleted bigint DEFAULT NULL,
    INOUT contents_deleted bigint DEFAULT NULL,
    INOUT contents_kept bigint DEFAULT NULL,
    context jsonb DEFAULT NULL,
    observer_ids uuid[] DEFAULT NULL
)
LANGUAGE plpgsql AS $body$
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_run everwas_internal.forgetting;
    v_kept pg_catalog.uuid[];
    v_id pg_catalog.uuid;
BEGIN
    WHILE v_run.is_done IS NOT TRUE LOOP
        IF dry_run THEN
            v_run := everwas_internal.forget_dry_run(from_at, to_at, resource_name, containing, matching, referring_to, observer_id, batch_size, observer_ids);
        ELSE
            COMMIT; SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
            IF context IS NOT NULL THEN
                PERFORM pg_catalog.set_config('everwas.context', context::pg_catalog.text, true);
            END IF;
            v_run := everwas_internal.forget_batch(from_at, to_at, resource_name, containing, matching, referring_to, observer_id, batch_size, v_run, observer_ids);
        END IF;
        -- One by one is done in place, where || would copy all that is there each time.
        FOREACH v_id IN ARRAY v_run.just_kept LOOP
            v_kept := pg_catalog.array_append(v_kept, v_id);
        END LOOP;
    END LOOP;
    observations_deleted := v_run.observations_deleted;
    contents_deleted := v_run.contents_deleted;
    contents_kept := everwas_internal.count_live(v_kept);
END
$body$;
COMMENT ON ROUTINE everwas.forget(timestamptz, timestamptz, text, jsonb, jsonpath, uuid, uuid, integer, boolean, bigint, bigint, bigint, jsonb, uuid[]) IS
    '`forget` deletes the observations that `list_observations` would return for the same arguments. It also deletes their contents, unless something else refers to them. Because it commits as it goes, it takes its context as the argument `context`.';

-- It goes from the newest observation back, because references lead back too. That keeps most plans to one batch.
CREATE OR REPLACE FUNCTION everwas_internal.forget_batch(
    from_at timestamptz,
    to_at timestamptz,
    resource_name text,
    containing jsonb,
    matching jsonpath,
    referring_to uuid,
    observer_id uuid,
    batch_size integer,
    run forgetting,
    observer_ids uuid[] DEFAULT NULL
) RETURNS forgetting
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_rights('everwas_internal.forget_batch(timestamptz, timestamptz, text, jsonb, jsonpath, uuid, uuid, integer, forgetting, uuid[])');
PERFORM check_no_row_is_hidden();
DECLARE
    v_wanted selection;
    v_size integer;
    v_keys sort_key[];
    v_plan record;
BEGIN
    PERFORM take_writer_lock();
    v_wanted := require_selection(from_at, to_at, resource_name, containing, matching, referring_to, observer_id,
                                  observer_ids);
    v_size := require_batch_size(batch_size);
    v_keys := ARRAY(SELECT ROW(lower(o.fact_range), o.entity_id)::sort_key
                    FROM find_observations(v_wanted, run.last_key, true, v_size) o);
    SELECT * INTO v_plan FROM plan_forgetting(ARRAY(SELECT k.entity_id FROM unnest(v_keys) k), v_wanted);
    PERFORM delete_entities(nullif(v_plan.observations || v_plan.contents, '{}'));

    run.last_key := v_keys[cardinality(v_keys)];
    run.observations_deleted := coalesce(run.observations_deleted, 0) + cardinality(v_plan.observations);
    run.contents_deleted := coalesce(run.contents_deleted, 0) + cardinality(v_plan.contents);
    run.restricted := coalesce(run.restricted, 0) + v_plan.restricted;
    run.just_kept := v_plan.kept;
    run.is_done := cardinality(v_keys) < v_size;
    RAISE NOTICE 'forget: % observations and % contents deleted', run.observations_deleted, run.contents_deleted;
    IF run.is_done AND run.restricted > 0 THEN
        PERFORM warn_of_problem(problem('left_restricted', run.restricted::text));
    END IF;
    RETURN run;
EXCEPTION WHEN data_exception OR undefined_object OR feature_not_supported OR statement_too_complex THEN
    IF matching IS NULL THEN
        RAISE;
    END IF;
    PERFORM raise_problem(problem('bad_matching', NULL::text));
END;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.forget_dry_run(
    from_at timestamptz,
    to_at timestamptz,
    resource_name text,
    containing jsonb,
    matching jsonpath,
    referring_to uuid,
    observer_id uuid,
    batch_size integer,
    observer_ids uuid[]
) RETURNS forgetting
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_no_row_is_hidden();
DECLARE
    v_wanted selection;
    v_plan record;
BEGIN
    PERFORM check_gate(), require_batch_size(batch_size);
    v_wanted := require_selection(from_at, to_at, resource_name, containing, matching, referring_to, observer_id,
                                  observer_ids);
    SELECT * INTO v_plan
    FROM plan_forgetting(ARRAY(SELECT o.entity_id FROM find_observations(v_wanted, NULL, true, NULL) o), v_wanted);
    IF v_plan.restricted > 0 THEN
        PERFORM warn_of_problem(problem('left_restricted', v_plan.restricted::text));
    END IF;
    RETURN ROW(NULL, cardinality(v_plan.observations), cardinality(v_plan.contents), v_plan.restricted, v_plan.kept, true)::forgetting;
EXCEPTION WHEN data_exception OR undefined_object OR feature_not_supported OR statement_too_complex THEN
    IF matching IS NULL THEN
        RAISE;
    END IF;
    PERFORM raise_problem(problem('bad_matching', NULL::text));
END;
END
$body$;

-- A content that one batch kept may have been kept again, or gone, in a later one.
CREATE OR REPLACE FUNCTION everwas_internal.count_live(
    entity_ids uuid[]
) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_no_row_is_hidden();
BEGIN
    RETURN (SELECT count(*) FROM (SELECT DISTINCT unnest(entity_ids)) i (id), entity_by_id(i.id) e
            WHERE e.deleted_at IS NULL);
END;
END
$body$;

-- ==== store/delete/forgetting_plan
-- Which contents go with the observations that forget deletes.

-- What goes with some observations of a selection, and how many of those are restricted and stay.
--
-- Once its last observation is gone, nothing says that a content was to be forgotten. So its fate is settled
-- now: the plan takes in whatever else of the selection refers to it, however far that leads. That makes the
-- result the same for any batch size, and after an interruption.
CREATE OR REPLACE FUNCTION everwas_internal.plan_forgetting(
    batch uuid[],
    wanted selection,
    OUT observations uuid[],
    OUT contents uuid[],
    OUT kept uuid[],
    OUT restricted integer
) RETURNS record
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_restricted uuid[];
    v_undecided uuid[];
    v_observations uuid[];
    v_contents uuid[];
BEGIN
    SELECT coalesce(array_agg(o.id) FILTER (WHERE NOT o.is_restricted), '{}'),
           array_agg(o.id) FILTER (WHERE o.is_restricted)
    INTO observations, v_restricted
    FROM (SELECT id, EXISTS (SELECT FROM restraining_versions(id)) AS is_restricted FROM unnest(batch) id OFFSET 0) o;

    -- A content that another observation has too will have its turn with that one, or stay with it.
    SELECT coalesce(array_agg(c.id) FILTER (WHERE c.is_held IS NULL), '{}'),
           coalesce(array_agg(c.id) FILTER (WHERE c.is_held), '{}'),
           array_agg(c.id) FILTER (WHERE NOT c.is_held)
    INTO contents, kept, v_undecided
    FROM (SELECT id, (SELECT r.observes OR NOT may_be_forgotten(r.entity_id, r.category, wanted)
                      FROM other_referrers(id) r WHERE r.entity_id NOT IN (SELECT unnest(observations))
                      LIMIT 1) AS is_held
          FROM contents_of(observations) id OFFSET 0) c;
    restricted := 0;
    IF v_undecided IS NULL AND v_restricted IS NULL THEN
        RETURN;
    END IF;

    WITH RECURSIVE reached (id, category) AS (
        (SELECT unnest(v_undecided), 'business' UNION ALL SELECT unnest(v_restricted), 'observation')
        UNION
        SELECT n.id, n.category FROM reached e, LATERAL (
            SELECT id, 'business' FROM contents_of(ARRAY[e.id]) id WHERE e.category = 'observation'
            UNION ALL
            SELECT k.entity_id, k.category FROM keepers_of(e.id, e.category) k
            WHERE k.entity_id NOT IN (SELECT unnest(observations))
              AND NOT EXISTS (SELECT FROM keepers_of(e.id, e.category) s
                              WHERE NOT may_be_forgotten(s.entity_id, s.category, wanted) OFFSET 0)
        ) n (id, category)
    )
    SELECT array_agg(e.id) FILTER (WHERE e.category = 'observation'),
           array_agg(e.id) FILTER (WHERE e.category = 'business')
    INTO v_observations, v_contents
    FROM reached e;

    -- What something outside the plan keeps stays, and so does all that it keeps in turn.
    WITH RECURSIVE staying (id) AS (
        SELECT e.id
        FROM (SELECT unnest(v_contents), 'business'
              UNION ALL SELECT unnest(v_observations), 'observation') e (id, category)
        WHERE EXISTS (
            SELECT FROM keepers_of(e.id, e.category) k
            WHERE k.entity_id NOT IN (SELECT unnest(observations || contents || v_observations || v_contents)) OFFSET 0)
        UNION
        SELECT r.target_entity_id
        FROM staying s, LATERAL (SELECT v.version_id FROM everwas.versions v WHERE v.entity_id = s.id OFFSET 0) v,
             references_of(v.version_id) r
        WHERE r.target_entity_id IN (SELECT unnest(v_contents))
           OR (r.target_entity_id IN (SELECT unnest(v_observations)) AND EXISTS (
                   SELECT FROM everwas.restraints x WHERE x.version_id = r.version_id AND x.path = r.path OFFSET 0))
    )
    SELECT observations || ARRAY(SELECT unnest(v_observations) EXCEPT SELECT s.id FROM staying s),
           ARRAY(SELECT unnest(contents || v_contents) EXCEPT SELECT s.id FROM staying s),
           ARRAY(SELECT unnest(kept) EXCEPT SELECT unnest(v_contents)
                 UNION (SELECT unnest(v_contents) INTERSECT SELECT s.id FROM staying s)),
           (SELECT count(*) FROM (SELECT unnest(v_restricted) INTERSECT SELECT s.id FROM staying s) r)
    INTO observations, contents, kept, restricted;
END
$body$;

-- The live entities that any version of these observations has as its content.
CREATE FUNCTION everwas_internal.contents_of(
    observation_ids uuid[]
) RETURNS SETOF uuid
LANGUAGE sql STABLE AS $body$
SELECT DISTINCT e.entity_id
FROM unnest(observation_ids) o (id),
     LATERAL (SELECT v.version_id FROM everwas.versions v WHERE v.entity_id = o.id OFFSET 0) v,
     reference_at(v.version_id, '/content/contentVersionId') r,
     entity_by_id(r.target_entity_id) e
WHERE e.deleted_at IS NULL
$body$;

-- The other entities that refer to this one, once for each reference.
CREATE FUNCTION everwas_internal.other_referrers(
    id uuid
) RETURNS TABLE (entity_id uuid, category text, observes boolean)
LANGUAGE sql STABLE AS $body$
SELECT v.entity_id, v.category, v.category = 'observation' AND r.path = '/content/contentVersionId'
FROM everwas.version_references r, version_by_id(r.version_id) v
WHERE r.target_entity_id = id AND v.entity_id <> id
OFFSET 0
$body$;

-- The entities that keep this one from being forgotten, unless they go too: any referrer of a content, and those
-- that restrict the deletion of an observation.
CREATE FUNCTION everwas_internal.keepers_of(
    id uuid,
    of_category text
) RETURNS TABLE (entity_id uuid, category text)
LANGUAGE sql STABLE AS $body$
SELECT r.entity_id, r.category FROM other_referrers(id) r WHERE of_category = 'business'
UNION ALL
SELECT v.entity_id, v.category FROM restraining_versions(id) r, version_by_id(r) v WHERE of_category = 'observation'
OFFSET 0
$body$;

-- Whether an entity is an observation of the selection, or could go as the content of one. For that, its first
-- observation decides: if that one stays, so does the content.
CREATE OR REPLACE FUNCTION everwas_internal.may_be_forgotten(
    entity_id uuid,
    category text,
    wanted selection
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_filters constant filters := wanted.filters;
    v_observation_id uuid := entity_id;
BEGIN
    IF category <> 'observation' THEN
        v_observation_id := (SELECT r.entity_id FROM other_referrers(entity_id) r WHERE r.observes LIMIT 1);
    END IF;
    RETURN EXISTS (
        SELECT FROM (SELECT * FROM everwas.current_observations o WHERE o.entity_id = v_observation_id OFFSET 0) o
        WHERE o.fact_range && tstzrange(wanted.from_at, wanted.to_at)
          AND o.content_schema_id = coalesce(wanted.schema_id, o.content_schema_id)
          AND (v_filters.observer_ids IS NULL OR (
              SELECT r.target_entity_id FROM reference_at(o.version_id, '/content/observerVersionId') r
          ) = ANY (v_filters.observer_ids))
          AND (NOT num_nonnulls(v_filters.containing, v_filters.matching, v_filters.referring_to) > 0 OR (
              SELECT (v_filters.containing IS NULL OR observed.content @> v_filters.containing)
                  AND (v_filters.matching IS NULL OR observed.content @@ v_filters.matching)
                  AND (v_filters.referring_to IS NULL OR (SELECT true FROM references_of(observed.version_id) r
                                                              WHERE r.target_entity_id = v_filters.referring_to LIMIT 1))
              FROM version_by_id(o.content_version_id) observed)));
END
$body$;

-- ==== store/delete/one_entity
-- Deleting one entity for good.

CREATE OR REPLACE FUNCTION everwas_internal.delete_stored_entity(
    entity_id uuid
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_referrer uuid;
BEGIN
    PERFORM take_writer_lock(may_share => true);
    PERFORM lock_for_deletion(entity_id);
    IF (require_entity(entity_id, may_be_deleted => true)).deleted_at IS NOT NULL THEN
        RETURN;
    END IF;
    IF EXISTS (SELECT FROM everwas.entities e WHERE e.schema_id = entity_id) THEN
        PERFORM raise_problem(problem('type_in_use', NULL::text));
    END IF;
    v_referrer := (SELECT * FROM restraining_versions(entity_id) LIMIT 1);
    IF v_referrer IS NOT NULL THEN
        PERFORM raise_problem(problem('restricted', v_referrer::text));
    END IF;
    IF current_setting('everwas.turn', true) = 'shared' AND current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        DECLARE
            v_schema text;
        BEGIN
            PERFORM delete_entities(ARRAY[entity_id]);
        EXCEPTION WHEN foreign_key_violation THEN
            GET STACKED DIAGNOSTICS v_schema = SCHEMA_NAME;
            IF v_schema = 'everwas' THEN
                RAISE serialization_failure USING MESSAGE = 'could not serialize access due to another writer of the store';
            END IF;
            RAISE;
        END;
    ELSE
        PERFORM delete_entities(ARRAY[entity_id]);
    END IF;
END
$body$;

-- ==== store/keys/define_index
-- Indexing a type by some of its fields.

CREATE OR REPLACE FUNCTION everwas.define_index(
    resource_name text,
    paths text[],
    is_unique boolean DEFAULT false
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.define_index(text, text[], boolean)');
DECLARE
    v_schema_id uuid;
    v_problem jsonb;
BEGIN
    PERFORM check_gate();
    IF resource_name IS NULL THEN PERFORM raise_problem(problem('null_argument', 'resource_name'::text)); END IF;
    IF paths IS NULL THEN PERFORM raise_problem(problem('null_argument', 'paths'::text)); END IF;
    PERFORM lock_for_comparing();
    IF has_index(resource_name, paths, is_unique) THEN
        RETURN;
    END IF;
    PERFORM take_writer_lock();
    IF has_index(resource_name, paths, is_unique) THEN
        RETURN;
    END IF;
    v_schema_id := require_type(resource_name);
    paths := as_index_paths(paths);
    PERFORM require_key_field(v_schema_id, p, 'paths') FROM unnest(paths) p;

    v_problem := fill_index(v_schema_id, paths, is_unique IS TRUE);
    IF v_problem IS NOT NULL THEN
        PERFORM raise_problem(v_problem);
    END IF;
END;
END
$body$;
COMMENT ON ROUTINE everwas.define_index(text, text[], boolean) IS
    '`define_index` indexes the current versions of a type by one to four fields, and can make those fields a unique key. Repeating the call changes nothing, and an index that is unique stays unique.';

-- Whether define_index has nothing to do.
CREATE OR REPLACE FUNCTION everwas_internal.has_index(
    resource_name text,
    paths text[],
    is_unique boolean
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_schema_id constant uuid := require_type(resource_name);
    v_index_id constant bigint := index_id_of(v_schema_id, as_index_paths(paths));
BEGIN
    RETURN EXISTS (SELECT FROM index_by_id(v_index_id) x WHERE x.is_unique OR is_unique IS NOT TRUE);
END
$body$;

-- ==== store/keys/drop_index
-- Dropping an index.

CREATE OR REPLACE FUNCTION everwas.drop_index(
    resource_name text,
    paths text[]
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.drop_index(text, text[])');
BEGIN
    PERFORM take_writer_lock();
    IF resource_name IS NULL THEN PERFORM raise_problem(problem('null_argument', 'resource_name'::text)); END IF;
    IF paths IS NULL THEN PERFORM raise_problem(problem('null_argument', 'paths'::text)); END IF;
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    PERFORM drop_indexes(ARRAY[index_id_of(require_type(resource_name), as_index_paths(paths))]);
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
END;
END
$body$;
COMMENT ON ROUTINE everwas.drop_index(text, text[]) IS
    '`drop_index` drops the type''s index on these paths. Dropping the same index again succeeds.';

-- ==== store/keys/find_entity
-- Finding one entity by the values of its fields.

CREATE OR REPLACE FUNCTION everwas.find_entity(
    resource_name text,
    key jsonb
) RETURNS SETOF everwas.version
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
SET enable_sort = off
SET enable_incremental_sort = off
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_schema_id uuid;
    v_fields key_field[];
    v_index record;
    v_leading jsonb[];
    v_version everwas.version;
    v_found everwas.version;
BEGIN
    PERFORM check_gate();
    IF resource_name IS NULL THEN PERFORM raise_problem(problem('null_argument', 'resource_name'::text)); END IF;
    v_schema_id := require_type(resource_name);
    IF jsonb_typeof(key) IS DISTINCT FROM 'object' OR key = '{}'
        OR key @? 'strict $.**{64}' THEN
        PERFORM raise_problem(problem('bad_key', NULL::text));
    END IF;
    v_fields := ARRAY(SELECT require_key_field(v_schema_id, p, 'key') FROM leaf_paths(key) p);
    PERFORM check_fits_field(f, key #> f.names, is_bound => false) FROM unnest(v_fields) f;
    SELECT * INTO v_index FROM best_index(v_schema_id, key, NULL);
    IF FOUND THEN
        v_leading := leading_keys(ARRAY(
            SELECT f FROM unnest(v_index.paths[:v_index.width]) WITH ORDINALITY p (path, no), unnest(v_fields) f
            WHERE f.path = p.path ORDER BY p.no), key);
    END IF;

    FOR v_version IN
        SELECT v.entity_id, v.version_id, v.previous_version_id, v.category, v.schema_version_id, v.recorded_at, v.content FROM (
            SELECT k.version_id FROM unnest(v_leading) l (key), LATERAL (
                SELECT k.version_id FROM everwas.index_keys k
                WHERE k.index_id = v_index.index_id AND k.key = l.key OFFSET 0) k
            UNION ALL
            SELECT e.current_version_id FROM live_entities_of_type(v_schema_id, '00000000-0000-0000-0000-000000000000'::uuid) e
            WHERE v_leading IS NULL
        ) c, version_by_id(c.version_id) v
        -- As in SQL, no value equals no other.
        WHERE NOT EXISTS (
            SELECT FROM unnest(v_fields) f
            WHERE (nullif(stored_key_part(f, v.schema_version_id, v.content), '{}')
                   = stored_key_part(f, v.schema_version_id, key)) IS NOT TRUE)
        LIMIT 2
    LOOP
        IF v_found.version_id IS NOT NULL THEN
            PERFORM raise_problem(problem('several_found', NULL::text));
        END IF;
        v_found := v_version;
        RETURN NEXT v_found;
    END LOOP;
END
$body$;
COMMENT ON ROUTINE everwas.find_entity(text, jsonb) IS
    '`find_entity` returns the current version whose fields have the values in the object `key`, or no row if there is none. For a reference field, give the target''s entity id or the id of any of its versions.';

-- The pointers to an object's members, and for those that are objects with members of their own, to theirs.
CREATE OR REPLACE FUNCTION everwas_internal.leaf_paths(
    object jsonb,
    parent text DEFAULT ''
) RETURNS SETOF text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_name text;
    v_value jsonb;
BEGIN
    FOR v_name, v_value IN SELECT * FROM jsonb_each(object) LOOP
        IF jsonb_typeof(v_value) = 'object' AND v_value <> '{}' THEN
            RETURN QUERY SELECT * FROM leaf_paths(v_value, child_path(parent, v_name));
        ELSE
            RETURN NEXT child_path(parent, v_name);
        END IF;
    END LOOP;
END
$body$;

-- ==== store/keys/indexes
-- What names an index, and filling or dropping one.

CREATE OR REPLACE FUNCTION everwas_internal.as_index_paths(
    paths text[]
) RETURNS text[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    paths := ARRAY(SELECT as_pointer(p) FROM unnest(paths) p);
    IF cardinality(paths) NOT BETWEEN 1 AND 4
       OR cardinality(paths) <> (SELECT count(DISTINCT p) FROM unnest(paths) p) THEN
        PERFORM raise_problem(problem('bad_index_paths', NULL::text));
    END IF;
    RETURN paths;
END
$body$;

-- It derives from what the index is, so that a restored store has the same.
CREATE FUNCTION everwas_internal.index_id_of(
    schema_id uuid,
    paths text[]
) RETURNS bigint
LANGUAGE sql STABLE AS $body$
SELECT ('x' || encode(substr(sha256(convert_to(schema_id || to_jsonb(paths)::text, 'UTF8')), 1, 8),
                      'hex'))::bit(64)::bigint
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.drop_indexes(
    index_ids bigint[]
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    DELETE FROM everwas.index_keys k WHERE k.index_id = ANY (index_ids) AND k.key IS NOT NULL;
    DELETE FROM everwas.type_indexes x WHERE x.index_id = ANY (index_ids);
END
$body$;

-- Makes an index anew from the current versions. It stops at a key that is too long or taken, and returns that problem.
CREATE OR REPLACE FUNCTION everwas_internal.fill_index(
    schema_id uuid,
    paths text[],
    is_unique boolean
) RETURNS jsonb
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
SET enable_sort = off
SET enable_incremental_sort = off
AS $body$
#variable_conflict use_variable
DECLARE
    v_index_id constant bigint := index_id_of(schema_id, paths);
    v_last_id uuid := '00000000-0000-0000-0000-000000000000'::uuid;
    v_items item[];
    v_keys item_key[];
    v_fault item_fault;
BEGIN
    PERFORM check_no_row_is_hidden();
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    PERFORM drop_indexes(ARRAY[v_index_id]);
    INSERT INTO everwas.type_indexes (index_id, schema_id, paths, is_unique)
    VALUES (v_index_id, schema_id, paths, is_unique);
    LOOP
        v_items := stored_items(ARRAY(SELECT e.current_version_id FROM live_entities_of_type(schema_id, v_last_id) e
                                      LIMIT 100));
        EXIT WHEN cardinality(v_items) = 0;
        v_keys := keys_of(v_items, ARRAY(SELECT generate_subscripts(v_items, 1)), NULL, v_index_id);
        SELECT f.* INTO v_fault FROM first_faults(check_keys(v_keys, v_items, NULL)) f LIMIT 1;
        EXIT WHEN FOUND;
        INSERT INTO everwas.index_keys (version_id, index_id, width, key, entity_id, tie_break) SELECT version_id, index_id, width, key, entity_id, tie_break FROM key_rows(v_keys, v_items);
        v_last_id := (v_items[cardinality(v_items)]).entity_id;
    END LOOP;
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
    RETURN CASE WHEN v_fault.kind IS NOT NULL THEN item_problem(v_fault, v_items) - 'index' END;
END
$body$;

-- The indexes on a json field from inside which a field is retired: any, or the one at this path.
CREATE FUNCTION everwas_internal.indexes_above_retired_fields(
    only_path text DEFAULT NULL
) RETURNS SETOF everwas.type_indexes
LANGUAGE sql STABLE AS $body$
SELECT * FROM everwas.type_indexes x
WHERE EXISTS (SELECT FROM everwas.retired_fields f, unnest(x.paths) p
              WHERE f.schema_id = x.schema_id AND starts_with(f.path, p || '/')
                AND f.path = coalesce(only_path, f.path))
$body$;

-- Takes retired fields out of an index's keys. Removing the data comes first, so where keys become equal, the index
-- stops being unique.
CREATE OR REPLACE FUNCTION everwas_internal.refill_index(
    stale everwas.type_indexes
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
DECLARE
    v_problem jsonb := fill_index(stale.schema_id, stale.paths, stale.is_unique);
BEGIN
    IF v_problem IS NOT NULL AND stale.is_unique THEN
        v_problem := fill_index(stale.schema_id, stale.paths, is_unique => false);
        PERFORM warn_of_problem(problem('no_longer_unique', array_to_string(stale.paths, ', ')));
    END IF;
    IF v_problem IS NOT NULL THEN
        PERFORM raise_problem(v_problem);
    END IF;
END
$body$;

-- ==== store/keys/list_indexes
-- Listing the indexes.

CREATE OR REPLACE FUNCTION everwas.list_indexes(
    resource_name text DEFAULT NULL
) RETURNS SETOF everwas.listed_index
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_schema_id uuid;
BEGIN
    PERFORM check_gate();
    v_schema_id := require_type(resource_name);
    RETURN QUERY
    SELECT t.resource_name, x.paths, x.is_unique FROM everwas.type_indexes x, entity_by_id(x.schema_id) t
    WHERE x.schema_id = coalesce(v_schema_id, x.schema_id) ORDER BY 1, 2;
END
$body$;
COMMENT ON ROUTINE everwas.list_indexes(text) IS
    '`list_indexes` lists the indexes of one type, or of all types if you name none.';

-- ==== store/keys/put_entities
-- Saving contents by their unique keys, whether or not their entities exist.

CREATE OR REPLACE FUNCTION everwas.put_entities(
    resource_name text,
    key text[],
    contents jsonb,
    schema_version_id uuid DEFAULT NULL,
    keep_newer boolean DEFAULT false,
    update_outdated boolean DEFAULT false
) RETURNS SETOF everwas.put_entity
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.put_entities(text, text[], jsonb, uuid, boolean, boolean)');
DECLARE
    v_schema_id uuid;
    v_index everwas.type_indexes;
    v_has_retired boolean;
    v_items item[];
    v_keys item_key[];
    v_row record;
    -- For the first content with each key: the last version of that key's entity so far.
    v_heads item[];
    v_head item;
    v_item item;
    v_kept record;
    v_refusal jsonb;
    v_versions jsonb[];
    v_saved_nos integer[];
    v_version_ids uuid[];
    v_outcomes text[];
BEGIN
    PERFORM take_writer_lock(may_share => true);
    IF resource_name IS NULL THEN PERFORM raise_problem(problem('null_argument', 'resource_name'::text)); END IF;
    IF key IS NULL THEN PERFORM raise_problem(problem('null_argument', 'key'::text)); END IF;
    PERFORM lock_current_type(resource_name);
    v_schema_id := require_type(resource_name);
    schema_version_id := require_schema_version(v_schema_id, schema_version_id);
    key := as_index_paths(key);
    SELECT * INTO v_index FROM everwas.type_indexes x
    WHERE x.schema_id = v_schema_id AND x.is_unique AND x.paths @> key AND x.paths <@ key;
    IF NOT FOUND THEN
        PERFORM raise_problem(problem('no_unique_index', array_to_string(key, ', ')::text));
    ELSIF jsonb_typeof(contents) IS DISTINCT FROM 'array' THEN
        PERFORM raise_problem(problem('contents_not_array', NULL::text));
    ELSIF contents = '[]' THEN
        RETURN;
    END IF;
    PERFORM check_submission(contents #> '{}');

    v_has_retired := EXISTS (SELECT FROM everwas.retired_fields f WHERE f.schema_id = v_schema_id);
    v_items := ARRAY(
        SELECT ROW(c.no, true, NULL, NULL, NULL, 'business', schema_version_id, CASE WHEN v_has_retired THEN without_retired_fields(c.content, 'business', v_schema_id)
                            ELSE c.content END, NULL, NULL, NULL, NULL)::item
        FROM jsonb_array_elements(contents) WITH ORDINALITY c (content, no));
    v_keys := keys_of(v_items, ARRAY(SELECT generate_subscripts(v_items, 1)), NULL, v_index.index_id);
    PERFORM lock_keys(v_keys);

    FOR v_row IN
        SELECT k.item_no, k.is_unique, k.first_no, v.entity_id, v.version_id, v.schema_version_id, v.content
        FROM (SELECT k.*, min(k.item_no) OVER (PARTITION BY k.key) AS first_no
              FROM unnest(v_keys) k WHERE k.width = cardinality(key) ORDER BY k.item_no) k
        LEFT JOIN key_holder(k.index_id, k.key) h ON true LEFT JOIN version_by_id(h.version_id) v ON true
        ORDER BY k.item_no
    LOOP
        IF NOT v_row.is_unique THEN
            PERFORM raise_problem(problem('content_without_key', array_to_string(key, ', '))
                                  || jsonb_build_object('index', v_row.item_no - 1));
        END IF;
        v_head := v_heads[v_row.first_no];
        IF v_head.version_id IS NULL THEN
            v_head.entity_id := v_row.entity_id;
            v_head.version_id := v_row.version_id;
            v_head.schema_version_id := v_row.schema_version_id;
            v_head.content := CASE
                WHEN v_has_retired THEN without_retired_fields(v_row.content, 'business', v_schema_id)
                                   ELSE v_row.content END;
        END IF;
        v_item := v_items[v_row.item_no];
        IF keep_newer AND v_head.schema_version_id <> schema_version_id THEN
            v_kept := with_newer_fields(v_item, v_head);
            v_item := v_kept.given;
            v_refusal := v_kept.refusal;
            -- The contents before it are still judged, because only the first fault counts.
            EXIT WHEN v_refusal IS NOT NULL;
        END IF;
        v_outcomes[v_row.item_no] := CASE WHEN v_head.version_id IS NULL THEN 'created'
            WHEN update_outdated AND v_head.schema_version_id <> v_item.schema_version_id THEN 'updated'
            WHEN v_head.content = v_item.content THEN 'unchanged' ELSE 'updated' END;
        IF v_outcomes[v_row.item_no] <> 'unchanged' THEN
            v_head.entity_id := coalesce(v_head.entity_id, make_id());
            v_head.previous_version_id := v_head.version_id;
            v_head.version_id := make_id();
            v_head.schema_version_id := v_item.schema_version_id;
            v_head.content := v_item.content;
            v_heads[v_row.first_no] := v_head;
            v_saved_nos := array_append(v_saved_nos, v_row.item_no);
            v_versions := array_append(v_versions, version_json(
                v_head.entity_id, v_head.version_id, v_head.previous_version_id, 'business', v_head.schema_version_id,
                v_head.content));
        END IF;
        v_version_ids[v_row.item_no] := v_head.version_id;
    END LOOP;

    IF v_versions IS NOT NULL THEN
        PERFORM save(to_jsonb(v_versions), atomic => true, skip_deleted => false, callers_nos => v_saved_nos);
    END IF;
    IF v_refusal IS NOT NULL THEN
        PERFORM raise_problem(v_refusal);
    END IF;
    RETURN QUERY SELECT v.entity_id, v.version_id, v.previous_version_id, v.category, v.schema_version_id, v.recorded_at, v.content, p.outcome
        FROM unnest(v_version_ids, v_outcomes) p (id, outcome), version_by_id(p.id) v;
END;
END
$body$;
COMMENT ON ROUTINE everwas.put_entities(text, text[], jsonb, uuid, boolean, boolean) IS
    '`put_entities` saves contents by a unique key, whose paths you give in `key`. For each content in order, it creates the entity that has this key, saves that entity''s next version, or leaves it alone if it is equal. If one content is refused, none is saved. `keep_newer` works as in `update_entity`. With `update_outdated`, equal content is saved again if it is stored under another Schema version, where it may mean something else.';

-- ==== store/keys/searching
-- Searching by fields: how a field compares, and which index can narrow the search.

-- A field of a type as keys see it. kinds maps each Schema version's id to its field_kind; kind is that of the newest.
-- retiring_from is the type, while a retirement from it is unfinished.
CREATE TYPE key_field AS (path text, names text[], kinds jsonb, kind text, retiring_from uuid);

-- A field that can be indexed, sorted by or looked up.
CREATE OR REPLACE FUNCTION everwas_internal.require_key_field(
    schema_id uuid,
    field text,
    argument text
) RETURNS key_field
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_field key_field;
    v_is_usable boolean;
BEGIN
    v_field.path := as_pointer(field);
    v_field.names := parse_pointer(v_field.path, argument);
    SELECT jsonb_object_agg(s.version_id, s.kind), (array_agg(s.kind ORDER BY s.ordinal DESC))[1],
           bool_or(s.kind NOT IN ('object', 'array'))
    INTO v_field.kinds, v_field.kind, v_is_usable
    FROM (SELECT v.version_id, v.ordinal,
                 field_kind(without_retired_fields(v.content, v.category, schema_id), v_field.names) AS kind
          FROM everwas.versions v WHERE v.entity_id = schema_id OFFSET 0) s
    WHERE s.kind IS NOT NULL;
    IF v_is_usable IS NOT TRUE THEN
        PERFORM raise_problem(problem('not_a_key_field', v_field.path, '/content' || v_field.path));
    END IF;
    IF v_field.kinds @? '$.* ? (@ == "json")' THEN
        v_field.retiring_from := (SELECT u.schema_id FROM unfinished_retirements() u
                                  WHERE u.schema_id = schema_id LIMIT 1);
    END IF;
    RETURN v_field;
END
$body$;

-- Refuses a key or a bound that the field cannot hold: jsonb would compare it all the same, as "600" below 7. A bound
-- may also lie between two values, as a fraction does, or the start of a date or an id.
CREATE OR REPLACE FUNCTION everwas_internal.check_fits_field(
    field key_field,
    value jsonb,
    is_bound boolean
) RETURNS void
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_text constant text := CASE jsonb_typeof(value) WHEN 'string' THEN value #>> '{}' END;
BEGIN
    IF value <> 'null' AND NOT EXISTS (
        SELECT FROM jsonb_each_text(field.kinds) k WHERE CASE
            WHEN k.value = 'json' THEN true
            WHEN k.value IN ('date', 'date-time') AND is_bound AND v_text ~ '^[0-9]{4}(-[0-9][0-9]){0,2}$' THEN true
            WHEN k.value IN ('uuid', 'reference') AND is_bound AND v_text COLLATE "C" ~ '^[0-9a-f-]+$' THEN true
            WHEN k.value IN ('date', 'date-time', 'uuid', 'reference') THEN
                v_text IS NOT NULL AND broken_constraint(
                    jsonb_build_object('format', replace(k.value, 'reference', 'uuid')), value) IS NULL
            ELSE is_of_type(value, CASE WHEN k.value = 'integer' AND is_bound THEN 'number' ELSE k.value END)
        END
    ) THEN
        PERFORM raise_problem(problem('unfit_value', CASE field.kind
            WHEN 'date' THEN 'a date, such as "2026-10-06"'
            WHEN 'date-time' THEN 'a time with an offset, such as "2026-10-06T09:00:00Z"'
            WHEN 'uuid' THEN 'a UUID'
            WHEN 'reference' THEN 'the id of an entity or a version'
            ELSE 'a JSON ' || field.kind END, '/content' || field.path));
    END IF;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.stored_key_part(
    field key_field,
    schema_version_id uuid,
    content jsonb
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_value constant jsonb := CASE WHEN field.retiring_from IS NULL THEN content
                                   ELSE without_retired_fields(content, 'business', field.retiring_from)
                              END #> field.names;
    v_kind constant text := field.kinds ->> schema_version_id::text;
BEGIN
    RETURN key_part(v_value, v_kind);
END
$body$;

-- The index that narrows a search most: its first `width` paths have plain values in `given`, and with
-- `next_path`, that one follows them.
CREATE FUNCTION everwas_internal.best_index(
    of_schema_id uuid,
    given jsonb,
    next_path text
) RETURNS TABLE (index_id bigint, paths text[], width integer, is_unique boolean)
LANGUAGE sql STABLE AS $body$
SELECT x.index_id, x.paths, w.width, x.is_unique AND cardinality(x.paths) = w.width + (next_path IS NOT NULL)::integer
FROM everwas.type_indexes x, generate_series(0, cardinality(x.paths)) w (width)
WHERE x.schema_id = of_schema_id
  AND CASE WHEN next_path IS NULL THEN w.width > 0 ELSE x.paths[w.width + 1] = next_path END
  AND NOT EXISTS (SELECT FROM unnest(x.paths[:w.width]) p
                  WHERE coalesce(jsonb_typeof(given #> parse_pointer(p, 'paths')), 'object') IN ('object', 'array'))
ORDER BY 4 DESC, w.width DESC LIMIT 1
$body$;

-- The leading parts that the keys of an index can have, for versions whose fields have these values. There are
-- several only where Schema versions differ in how they compare a field.
CREATE OR REPLACE FUNCTION everwas_internal.leading_keys(
    fields key_field[],
    values_by_field jsonb
) RETURNS jsonb[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_keys jsonb[] := ARRAY['[]'::jsonb];
    v_field key_field;
BEGIN
    FOREACH v_field IN ARRAY fields LOOP
        v_keys := ARRAY(SELECT DISTINCT k.key || jsonb_build_array(key_part(values_by_field #> v_field.names, s.value))
                        FROM unnest(v_keys) k (key), jsonb_each_text(v_field.kinds) s);
    END LOOP;
    RETURN v_keys;
END
$body$;

-- ==== store/read/entity_id_of
-- From any id to its entity.

CREATE OR REPLACE FUNCTION everwas.entity_id_of(
    any_id uuid
) RETURNS uuid
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_entity_id uuid;
BEGIN
    PERFORM check_gate();
    IF any_id IS NULL THEN PERFORM raise_problem(problem('null_argument', 'any_id'::text)); END IF;
    v_entity_id := coalesce((SELECT e.entity_id FROM entity_by_id(any_id) e),
                            (SELECT v.entity_id FROM version_by_id(any_id) v),
                            (SELECT t.entity_id FROM tombstone_by_id(any_id) t));
    IF v_entity_id IS NULL THEN
        PERFORM raise_problem(problem('no_such_id', any_id::text));
    END IF;
    RETURN v_entity_id;
END
$body$;
COMMENT ON ROUTINE everwas.entity_id_of(uuid) IS
    '`entity_id_of` takes an entity id or a version id, and returns the id of the entity. It also works after the entity was deleted.';

-- ==== store/read/get_entity
-- Reading an entity, now or as of a time.

CREATE OR REPLACE FUNCTION everwas.get_entity(
    entity_id uuid,
    as_of timestamptz DEFAULT NULL,
    resource_name text DEFAULT NULL,
    include_archived boolean DEFAULT false
) RETURNS SETOF everwas.version
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
SET enable_sort = off
SET enable_incremental_sort = off
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_schema_id uuid;
    v_version everwas.version;
BEGIN
    PERFORM check_gate();
    v_schema_id := (require_entity(entity_id)).schema_id;
    IF resource_name IS NOT NULL AND v_schema_id IS DISTINCT FROM require_type(resource_name) THEN
        PERFORM raise_problem(problem('of_other_type', entity_id::text));
    END IF;
    SELECT v.entity_id, v.version_id, v.previous_version_id, v.category, v.schema_version_id, v.recorded_at, v.content INTO v_version FROM version_as_of(entity_id, as_of) v;
    IF NOT FOUND THEN
        PERFORM raise_problem(problem('not_yet_saved', entity_id::text));
    ELSIF v_version.previous_version_id IS NOT NULL AND include_archived IS NOT TRUE
          AND is_archived(v_version.version_id) THEN
        PERFORM raise_problem(problem('entity_archived', entity_id::text));
    END IF;
    RETURN NEXT v_version;
END
$body$;
COMMENT ON ROUTINE everwas.get_entity(uuid, timestamptz, text, boolean) IS
    '`get_entity` returns an entity''s current version, or the version that was current at `as_of`. It raises 410 for an archived entity, unless you pass `include_archived`. If you pass `resource_name`, it raises 404 for an entity of another type.';

-- ==== store/read/get_version
-- Reading one version.

CREATE OR REPLACE FUNCTION everwas.get_version(
    version_id uuid
) RETURNS SETOF everwas.version
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
    PERFORM check_gate();
    RETURN NEXT require_version(version_id, 'version_id');
END
$body$;
COMMENT ON ROUTINE everwas.get_version(uuid) IS
    '`get_version` returns one version by its id, whether it is current or not.';

-- ==== store/read/list_entities
-- Listing entities, page by page.

CREATE OR REPLACE FUNCTION everwas.list_entities(
    category text DEFAULT NULL,
    resource_name text DEFAULT NULL,
    page_size integer DEFAULT NULL,
    after text DEFAULT NULL,
    as_of timestamptz DEFAULT NULL,
    containing jsonb DEFAULT NULL,
    matching jsonpath DEFAULT NULL,
    referring_to uuid DEFAULT NULL,
    order_by text DEFAULT NULL,
    descending boolean DEFAULT false,
    at_least jsonb DEFAULT NULL,
    below jsonb DEFAULT NULL,
    include_archived boolean DEFAULT false,
    outdated boolean DEFAULT false
) RETURNS SETOF everwas.listed_entity
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
SET enable_sort = off
SET enable_incremental_sort = off
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_after uuid;
    v_schema_id uuid;
    v_filters filters;
    v_referrers uuid[];
BEGIN
    PERFORM check_gate(), check_page_size(page_size);
    IF category <> ALL (ARRAY['entity_schema', 'business', 'observation', 'input_set']) THEN
        PERFORM raise_problem(problem('unknown_category', NULL::text));
    END IF;
    at_least := nullif(at_least, 'null');
    below := nullif(below, 'null');
    IF (resource_name IS NULL AND (order_by IS NOT NULL OR descending))
       OR (order_by IS NULL AND coalesce(at_least, below) IS NOT NULL) THEN
        PERFORM raise_problem(problem('sorting_needs_type', NULL::text));
    END IF;
    v_schema_id := require_type(resource_name);
    v_filters := require_filters(containing, matching, referring_to, NULL);
    v_filters.include_archived := include_archived IS TRUE;
    v_filters.outdated := outdated IS TRUE;
    v_filters.only_live := as_of IS NULL AND NOT v_filters.include_archived;
    v_filters.needs_look := v_filters.outdated OR (as_of IS NOT NULL AND NOT v_filters.include_archived
                                                   AND EXISTS (SELECT FROM everwas.archived_versions));
    IF v_schema_id IS NOT NULL AND category <> 'business' THEN
        RETURN;
    ELSIF order_by IS NOT NULL OR descending
          OR (v_filters.only_live AND containing IS NOT NULL
              AND EXISTS (SELECT FROM best_index(v_schema_id, containing, NULL))) THEN
        RETURN QUERY
        SELECT * FROM list_by_keys(v_schema_id, order_by, descending IS TRUE, at_least, below, v_filters, as_of,
                                   page_size, after);
        RETURN;
    END IF;
    v_after := (read_cursor('entities', after)).last_id;
    IF referring_to IS NOT NULL THEN
        v_referrers := ARRAY(SELECT r.version_id FROM everwas.version_references r
                             WHERE r.target_entity_id = referring_to LIMIT 2001);
    END IF;

    -- A row comparison, where an equality would do, keeps the planner off the primary key.
    IF cardinality(v_referrers) <= 2000 THEN
        RETURN QUERY
        WITH found AS MATERIALIZED (
            SELECT q.*, row_number() OVER () AS row_no FROM (
                SELECT v.* FROM (
                    SELECT e.entity_id
                    FROM (SELECT DISTINCT v.entity_id FROM unnest(v_referrers) id, version_by_id(id) v) r,
                         entity_by_id(r.entity_id) e
                    WHERE r.entity_id > v_after AND (v_schema_id IS NULL OR e.schema_id = v_schema_id)
                      AND e.category = coalesce(category, e.category) AND (e.current_ordinal > 0 OR NOT v_filters.only_live)
                    ORDER BY r.entity_id OFFSET 0
                ) e, version_as_of(e.entity_id, as_of) v
                WHERE (v_filters.containing IS NULL OR v.content @> v_filters.containing)
                  AND (v_filters.matching IS NULL OR v.content @@ v_filters.matching)
                  AND (v_filters.referring_to IS NULL OR (SELECT true FROM references_of(v.version_id) r
                                                              WHERE r.target_entity_id = v_filters.referring_to LIMIT 1))
                  AND (v_filters.needs_look IS NOT TRUE
                       OR is_listed(v.version_id, v.schema_version_id, v_filters, as_of))
                LIMIT page_size + 1
            ) q
        )
        SELECT f.entity_id, f.version_id, f.previous_version_id, f.category, f.schema_version_id, f.recorded_at, f.content,
               (SELECT write_cursor('entities', f.entity_id) FROM found f WHERE f.row_no = page_size AND (SELECT count(*) FROM found) > page_size)
        FROM found f
        WHERE f.row_no <= page_size OR page_size IS NULL;
    ELSIF v_schema_id IS NOT NULL AND v_filters.only_live THEN
        RETURN QUERY
        WITH found AS MATERIALIZED (
            SELECT q.*, row_number() OVER () AS row_no FROM (
                SELECT v.* FROM (
                    SELECT e.entity_id FROM live_entities_of_type(v_schema_id, v_after) e OFFSET 0
                ) e, version_as_of(e.entity_id, as_of) v
                WHERE (v_filters.containing IS NULL OR v.content @> v_filters.containing)
                  AND (v_filters.matching IS NULL OR v.content @@ v_filters.matching)
                  AND (v_filters.referring_to IS NULL OR (SELECT true FROM references_of(v.version_id) r
                                                              WHERE r.target_entity_id = v_filters.referring_to LIMIT 1))
                  AND (v_filters.needs_look IS NOT TRUE
                       OR is_listed(v.version_id, v.schema_version_id, v_filters, as_of))
                LIMIT page_size + 1
            ) q
        )
        SELECT f.entity_id, f.version_id, f.previous_version_id, f.category, f.schema_version_id, f.recorded_at, f.content,
               (SELECT write_cursor('entities', f.entity_id) FROM found f WHERE f.row_no = page_size AND (SELECT count(*) FROM found) > page_size)
        FROM found f
        WHERE f.row_no <= page_size OR page_size IS NULL;
    ELSIF v_schema_id IS NOT NULL THEN
        RETURN QUERY
        WITH found AS MATERIALIZED (
            SELECT q.*, row_number() OVER () AS row_no FROM (
                SELECT v.* FROM (
                    SELECT e.entity_id FROM entities_of_type(v_schema_id, v_after) e OFFSET 0
                ) e, version_as_of(e.entity_id, as_of) v
                WHERE (v_filters.containing IS NULL OR v.content @> v_filters.containing)
                  AND (v_filters.matching IS NULL OR v.content @@ v_filters.matching)
                  AND (v_filters.referring_to IS NULL OR (SELECT true FROM references_of(v.version_id) r
                                                              WHERE r.target_entity_id = v_filters.referring_to LIMIT 1))
                  AND (v_filters.needs_look IS NOT TRUE
                       OR is_listed(v.version_id, v.schema_version_id, v_filters, as_of))
                LIMIT page_size + 1
            ) q
        )
        SELECT f.entity_id, f.version_id, f.previous_version_id, f.category, f.schema_version_id, f.recorded_at, f.content,
               (SELECT write_cursor('entities', f.entity_id) FROM found f WHERE f.row_no = page_size AND (SELECT count(*) FROM found) > page_size)
        FROM found f
        WHERE f.row_no <= page_size OR page_size IS NULL;
    ELSIF category = 'observation' THEN
        RETURN QUERY
        WITH found AS MATERIALIZED (
            SELECT q.*, row_number() OVER () AS row_no FROM (
                SELECT v.* FROM (
                    SELECT o.entity_id FROM everwas.current_observations o WHERE o.entity_id > v_after ORDER BY o.entity_id OFFSET 0
                ) e, version_as_of(e.entity_id, as_of) v
                WHERE (v_filters.containing IS NULL OR v.content @> v_filters.containing)
                  AND (v_filters.matching IS NULL OR v.content @@ v_filters.matching)
                  AND (v_filters.referring_to IS NULL OR (SELECT true FROM references_of(v.version_id) r
                                                              WHERE r.target_entity_id = v_filters.referring_to LIMIT 1))
                  AND (v_filters.needs_look IS NOT TRUE
                       OR is_listed(v.version_id, v.schema_version_id, v_filters, as_of))
                LIMIT page_size + 1
            ) q
        )
        SELECT f.entity_id, f.version_id, f.previous_version_id, f.category, f.schema_version_id, f.recorded_at, f.content,
               (SELECT write_cursor('entities', f.entity_id) FROM found f WHERE f.row_no = page_size AND (SELECT count(*) FROM found) > page_size)
        FROM found f
        WHERE f.row_no <= page_size OR page_size IS NULL;
    ELSIF category IS NOT NULL THEN
        RETURN QUERY
        WITH found AS MATERIALIZED (
            SELECT q.*, row_number() OVER () AS row_no FROM (
                SELECT v.* FROM (
                    SELECT e.entity_id FROM everwas.entities e
                    WHERE (e.category, e.entity_id) > (category, v_after) AND e.category <= category AND e.category <> 'observation'
                      AND (e.current_ordinal > 0 OR NOT v_filters.only_live)
                    ORDER BY e.category, e.entity_id OFFSET 0
                ) e, version_as_of(e.entity_id, as_of) v
                WHERE (v_filters.containing IS NULL OR v.content @> v_filters.containing)
                  AND (v_filters.matching IS NULL OR v.content @@ v_filters.matching)
                  AND (v_filters.referring_to IS NULL OR (SELECT true FROM references_of(v.version_id) r
                                                              WHERE r.target_entity_id = v_filters.referring_to LIMIT 1))
                  AND (v_filters.needs_look IS NOT TRUE
                       OR is_listed(v.version_id, v.schema_version_id, v_filters, as_of))
                LIMIT page_size + 1
            ) q
        )
        SELECT f.entity_id, f.version_id, f.previous_version_id, f.category, f.schema_version_id, f.recorded_at, f.content,
               (SELECT write_cursor('entities', f.entity_id) FROM found f WHERE f.row_no = page_size AND (SELECT count(*) FROM found) > page_size)
        FROM found f
        WHERE f.row_no <= page_size OR page_size IS NULL;
    ELSE
        RETURN QUERY
        WITH found AS MATERIALIZED (
            SELECT q.*, row_number() OVER () AS row_no FROM (
                SELECT v.* FROM (
                    SELECT e.entity_id FROM everwas.entities e WHERE e.entity_id > v_after AND e.deleted_at IS NULL
                      AND (e.current_ordinal > 0 OR NOT v_filters.only_live)
                    ORDER BY e.entity_id OFFSET 0
                ) e, version_as_of(e.entity_id, as_of) v
                WHERE (v_filters.containing IS NULL OR v.content @> v_filters.containing)
                  AND (v_filters.matching IS NULL OR v.content @@ v_filters.matching)
                  AND (v_filters.referring_to IS NULL OR (SELECT true FROM references_of(v.version_id) r
                                                              WHERE r.target_entity_id = v_filters.referring_to LIMIT 1))
                  AND (v_filters.needs_look IS NOT TRUE
                       OR is_listed(v.version_id, v.schema_version_id, v_filters, as_of))
                LIMIT page_size + 1
            ) q
        )
        SELECT f.entity_id, f.version_id, f.previous_version_id, f.category, f.schema_version_id, f.recorded_at, f.content,
               (SELECT write_cursor('entities', f.entity_id) FROM found f WHERE f.row_no = page_size AND (SELECT count(*) FROM found) > page_size)
        FROM found f
        WHERE f.row_no <= page_size OR page_size IS NULL;
    END IF;
EXCEPTION WHEN data_exception OR undefined_object OR feature_not_supported OR statement_too_complex THEN
    IF matching IS NULL THEN
        RAISE;
    END IF;
    PERFORM raise_problem(problem('bad_matching', NULL::text));
END
$body$;
COMMENT ON ROUTINE everwas.list_entities(text, text, integer, text, timestamptz, jsonb, jsonpath, uuid, text, boolean, jsonb, jsonb, boolean, boolean) IS
    '`list_entities` lists current versions in the order of their entity ids, and its filters test their content. You can sort the entities of one type by a field with `order_by`, and bound that field with `at_least` and `below`. Archived entities are left out, unless you pass `include_archived`. With `outdated`, it lists only the entities that use an earlier Schema version than their type''s current one.';

-- ==== store/read/list_observations
-- Listing the observations of a range, page by page.

CREATE OR REPLACE FUNCTION everwas.list_observations(
    from_at timestamptz,
    to_at timestamptz,
    resource_name text DEFAULT NULL,
    page_size integer DEFAULT NULL,
    after text DEFAULT NULL,
    as_of timestamptz DEFAULT NULL,
    containing jsonb DEFAULT NULL,
    matching jsonpath DEFAULT NULL,
    referring_to uuid DEFAULT NULL,
    observer_id uuid DEFAULT NULL,
    descending boolean DEFAULT false,
    observer_ids uuid[] DEFAULT NULL
) RETURNS SETOF everwas.listed_observation
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_list constant text := CASE WHEN descending THEN 'reversed' ELSE 'observations' END;
    v_after record;
    v_wanted selection;
BEGIN
    PERFORM check_gate(), check_page_size(page_size);
    v_after := read_cursor(v_list, after);
    v_wanted := require_selection(from_at, to_at, resource_name, containing, matching, referring_to, observer_id,
                                  observer_ids, as_of);
    RETURN QUERY
    WITH found AS MATERIALIZED (
        SELECT q.*, row_number() OVER () AS row_no FROM (
            SELECT * FROM find_observations(v_wanted, ROW(v_after.last_at, v_after.last_id)::sort_key, descending IS TRUE, page_size + 1)
        ) q
    )
    SELECT v.entity_id, v.version_id, v.previous_version_id, v.category, v.schema_version_id, v.recorded_at, v.content, f.fact_range,
           (SELECT c.content FROM version_by_id(f.content_version_id) c),
           (SELECT write_cursor(v_list, f.entity_id, lower(f.fact_range)) FROM found f WHERE f.row_no = page_size AND (SELECT count(*) FROM found) > page_size)
    FROM found f, version_by_id(f.version_id) v
    WHERE f.row_no <= page_size OR page_size IS NULL;
EXCEPTION WHEN data_exception OR undefined_object OR feature_not_supported OR statement_too_complex THEN
    IF matching IS NULL THEN
        RAISE;
    END IF;
    PERFORM raise_problem(problem('bad_matching', NULL::text));
END
$body$;
COMMENT ON ROUTINE everwas.list_observations(timestamptz, timestamptz, text, integer, text, timestamptz, jsonb, jsonpath, uuid, uuid, boolean, uuid[]) IS
    '`list_observations` lists the current observations that overlap the time from `from_at` up to `to_at`, each with the content that it observed. They come in the order of their starts, and then of their entity ids. `descending` reverses that order. `resource_name` and the filters apply to the observed content.';

-- ==== store/read/list_references
-- Following a version's references.

CREATE OR REPLACE FUNCTION everwas.list_references(
    version_id uuid
) RETURNS SETOF everwas.listed_reference
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
    PERFORM check_gate(), require_version(version_id, 'version_id');
    RETURN QUERY
    SELECT r.path COLLATE "default", r.target_entity_id, r.target_version_id, t.content, c.version_id, c.content
    FROM references_of(version_id) r
    LEFT JOIN version_by_id(r.target_version_id) t ON true
    LEFT JOIN entity_by_id(r.target_entity_id) e ON true
    LEFT JOIN version_by_id(e.current_version_id) c ON true
    ORDER BY r.path;
END
$body$;
COMMENT ON ROUTINE everwas.list_references(uuid) IS
    '`list_references` lists what a version refers to. Each row has the content of the version that is referred to, and the current version of that entity. Both are NULL if the target was deleted.';

-- ==== store/read/list_referrers
-- Following references backwards.

CREATE OR REPLACE FUNCTION everwas.list_referrers(
    entity_id uuid,
    versions text DEFAULT 'current',
    page_size integer DEFAULT NULL,
    after text DEFAULT NULL
) RETURNS SETOF everwas.listed_referrer
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
SET enable_sort = off
SET enable_incremental_sort = off
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_after uuid;
BEGIN
    PERFORM check_gate(), check_page_size(page_size);
    IF versions NOT IN ('current', 'all') THEN
        PERFORM raise_problem(problem('bad_referrer_versions', NULL::text));
    END IF;
    v_after := (read_cursor('referrers', after)).last_id;
    PERFORM require_entity(entity_id, may_be_deleted => true);
    RETURN QUERY
    WITH found AS MATERIALIZED (
        SELECT q.*, row_number() OVER () AS row_no FROM (
            SELECT v.* FROM (
                -- The row comparison keeps the planner off the primary key.
                SELECT DISTINCT r.target_entity_id, r.version_id FROM everwas.version_references r
                WHERE (r.target_entity_id, r.version_id) > (entity_id, v_after) AND r.target_entity_id <= entity_id
                ORDER BY r.target_entity_id, r.version_id OFFSET 0
            ) r, version_by_id(r.version_id) v
            WHERE versions = 'all'
               OR v.version_id = (SELECT e.current_version_id FROM entity_by_id(v.entity_id) e WHERE e.current_ordinal > 0)
            LIMIT page_size + 1
        ) q
    )
    SELECT f.entity_id, f.version_id, f.previous_version_id, f.category, f.schema_version_id, f.recorded_at, f.content,
           (SELECT jsonb_agg(jsonb_build_object('path', r.path, 'targetVersionId', r.target_version_id) ORDER BY r.path)
            FROM references_of(f.version_id) r WHERE r.target_entity_id = entity_id),
           (SELECT write_cursor('referrers', f.version_id) FROM found f WHERE f.row_no = page_size AND (SELECT count(*) FROM found) > page_size)
    FROM found f
    WHERE f.row_no <= page_size OR page_size IS NULL;
END
$body$;
COMMENT ON ROUTINE everwas.list_referrers(uuid, text, integer, text) IS
    '`list_referrers` lists the versions that refer to any version of an entity, even a deleted one, in the order of their ids. If `versions` is `current`, it lists only the current versions of entities that are not archived. If it is `all`, it lists every version.';

-- ==== store/read/list_versions
-- Reading an entity's whole chain.

CREATE OR REPLACE FUNCTION everwas.list_versions(
    entity_id uuid
) RETURNS SETOF everwas.version
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
    PERFORM check_gate(), require_entity(entity_id);
    RETURN QUERY SELECT v.entity_id, v.version_id, v.previous_version_id, v.category, v.schema_version_id, v.recorded_at, v.content FROM everwas.versions v WHERE v.entity_id = entity_id
        ORDER BY v.ordinal;
END
$body$;
COMMENT ON ROUTINE everwas.list_versions(uuid) IS
    '`list_versions` lists all versions of an entity, from the first to the current one.';

-- ==== store/read/sorted_lists
-- The lists of entities that are sorted by a field, reversed, or narrowed by an index.

-- An entity with the value that its list is sorted by.
CREATE TYPE sorted_entity AS (part jsonb, entity_id uuid);

-- The part of list_entities that uses keys.
CREATE OR REPLACE FUNCTION everwas_internal.list_by_keys(
    schema_id uuid,
    order_by text,
    descending boolean,
    at_least jsonb,
    below jsonb,
    wanted filters,
    as_of timestamptz,
    page_size integer,
    after text
) RETURNS SETOF everwas.listed_entity
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET enable_sort = off
SET enable_incremental_sort = off
AS $body$
#variable_conflict use_variable
DECLARE
    v_field key_field;
    v_sorting jsonb;
    v_last sorted_entity;
    v_low sorted_entity := ROW(NULL, '00000000-0000-0000-0000-000000000000'::uuid)::sorted_entity;
    v_high sorted_entity := ROW(NULL, 'ffffffff-ffff-ffff-ffff-ffffffffffff'::uuid)::sorted_entity;
BEGIN
    IF order_by IS NOT NULL THEN
        v_field := require_key_field(schema_id, order_by, 'order_by');
        PERFORM check_fits_field(v_field, b, is_bound => true) FROM unnest(ARRAY[at_least, below]) b;
        v_low.part := CASE WHEN at_least IS NULL THEN 'null' ELSE key_part(at_least, v_field.kind) END;
        -- Without a bound, the entities that have no value are listed too.
        v_high := ROW(key_part(below, v_field.kind), CASE WHEN coalesce(at_least, below) IS NULL THEN 'ffffffff-ffff-ffff-ffff-ffffffffffff'::uuid
                              ELSE '00000000-0000-0000-0000-000000000000'::uuid END)::sorted_entity;
    END IF;
    -- An index alone changes no cursor.
    IF order_by IS NOT NULL OR descending THEN
        v_sorting := jsonb_build_array(v_field.path, descending);
        v_last := read_sorted_cursor(v_sorting, after);
    ELSIF after IS NOT NULL THEN
        v_last.entity_id := (read_cursor('entities', after)).last_id;
    END IF;
    IF order_by IS NULL THEN
        v_last.part := NULL;
    END IF;
    IF after IS NOT NULL AND descending THEN
        v_high := least(v_high, v_last);
    ELSIF after IS NOT NULL THEN
        v_low := greatest(v_low, v_last);
    END IF;

    RETURN QUERY
    WITH found AS MATERIALIZED (
        SELECT q.*, row_number() OVER () AS row_no FROM (
            SELECT * FROM find_by_keys(schema_id, v_field, v_low, v_high, descending, wanted, as_of, page_size + 1)
        ) q
    )
    SELECT v.entity_id, v.version_id, v.previous_version_id, v.category, v.schema_version_id, v.recorded_at, v.content,
           (SELECT CASE WHEN v_sorting IS NULL THEN write_cursor('entities', f.entity_id) ELSE write_sorted_cursor(v_sorting, ROW(f.part, f.entity_id)::sorted_entity) END FROM found f WHERE f.row_no = page_size AND (SELECT count(*) FROM found) > page_size)
    FROM found f, version_as_of(f.entity_id, as_of) v
    WHERE f.row_no <= page_size OR page_size IS NULL;END
$body$;

-- The first entities of a type between low and high: in the order of a field, or of their ids. It is for a list
-- that is sorted or reversed, or that an index can narrow.
CREATE OR REPLACE FUNCTION everwas_internal.find_by_keys(
    schema_id uuid,
    order_by key_field,
    low sorted_entity,
    high sorted_entity,
    descending boolean,
    wanted filters,
    as_of timestamptz,
    most integer
) RETURNS SETOF sorted_entity
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_index record;
    v_fields key_field[];
BEGIN
    SELECT * INTO v_index FROM best_index(schema_id, wanted.containing, order_by.path) WHERE wanted.only_live;
    IF FOUND THEN
        v_fields := ARRAY(
            SELECT require_key_field(schema_id, p, 'containing') FROM unnest(v_index.paths[:v_index.width]) p);
        RETURN QUERY
        SELECT e.*
        FROM unnest(leading_keys(v_fields, wanted.containing)) l (prefix),
             entities_by_index(v_index.index_id, v_index.is_unique, l.prefix, low, high, descending, wanted, most) e
        ORDER BY CASE WHEN descending THEN e END DESC, e LIMIT most;
    ELSIF order_by.path IS NOT NULL THEN
        RETURN QUERY
        SELECT (s.entity).* FROM (
            SELECT ROW(stored_key_part(order_by, v.schema_version_id, v.content), v.entity_id)::sorted_entity AS entity
            FROM entities_of_type(schema_id, '00000000-0000-0000-0000-000000000000'::uuid) e, version_as_of(e.entity_id, as_of) v
            WHERE (e.current_ordinal > 0 OR NOT wanted.only_live)
              AND (wanted.containing IS NULL OR v.content @> wanted.containing)
              AND (wanted.matching IS NULL OR v.content @@ wanted.matching)
              AND (wanted.referring_to IS NULL OR (SELECT true FROM references_of(v.version_id) r
                                                          WHERE r.target_entity_id = wanted.referring_to LIMIT 1))
              AND (wanted.needs_look IS NOT TRUE
                   OR is_listed(v.version_id, v.schema_version_id, wanted, as_of))
            OFFSET 0) s
        WHERE s.entity > low AND s.entity < high
        ORDER BY CASE WHEN descending THEN s.entity END DESC, s.entity LIMIT most;
    ELSIF wanted.only_live THEN
        RETURN QUERY
        SELECT NULL::jsonb, v.entity_id FROM (
            SELECT e.entity_id FROM everwas.entities e
            WHERE ((CASE WHEN e.current_ordinal > 0 THEN e.schema_id END), e.entity_id) < (schema_id, high.entity_id) AND (CASE WHEN e.current_ordinal > 0 THEN e.schema_id END) >= schema_id
            ORDER BY (CASE WHEN e.current_ordinal > 0 THEN e.schema_id END) DESC, e.entity_id DESC OFFSET 0) e, version_as_of(e.entity_id, as_of) v
        WHERE (wanted.containing IS NULL OR v.content @> wanted.containing)
          AND (wanted.matching IS NULL OR v.content @@ wanted.matching)
          AND (wanted.referring_to IS NULL OR (SELECT true FROM references_of(v.version_id) r
                                                      WHERE r.target_entity_id = wanted.referring_to LIMIT 1))
          AND (wanted.needs_look IS NOT TRUE
               OR is_listed(v.version_id, v.schema_version_id, wanted, as_of))
        LIMIT most;
    ELSE
        RETURN QUERY
        SELECT NULL::jsonb, v.entity_id FROM (
            SELECT e.entity_id FROM everwas.entities e
            WHERE (e.schema_id, e.entity_id) < (schema_id, high.entity_id) AND e.schema_id >= schema_id
            ORDER BY e.schema_id DESC, e.entity_id DESC OFFSET 0) e, version_as_of(e.entity_id, as_of) v
        WHERE (wanted.containing IS NULL OR v.content @> wanted.containing)
          AND (wanted.matching IS NULL OR v.content @@ wanted.matching)
          AND (wanted.referring_to IS NULL OR (SELECT true FROM references_of(v.version_id) r
                                                      WHERE r.target_entity_id = wanted.referring_to LIMIT 1))
          AND (wanted.needs_look IS NOT TRUE
               OR is_listed(v.version_id, v.schema_version_id, wanted, as_of))
        LIMIT most;
    END IF;
END
$body$;

-- The first entities that pass the filters, of those whose keys begin with `prefix` and whose next part and id lie
-- between low and high. Without a next part, only the ids count.
CREATE OR REPLACE FUNCTION everwas_internal.entities_by_index(
    index_id bigint,
    is_unique boolean,
    prefix jsonb,
    low sorted_entity,
    high sorted_entity,
    descending boolean,
    wanted filters,
    most integer
) RETURNS SETOF sorted_entity
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET enable_sort = off
SET enable_incremental_sort = off
AS $body$
#variable_conflict use_variable
DECLARE
    v_low constant jsonb := prefix || CASE WHEN low.part IS NULL THEN '[]' ELSE jsonb_build_array(low.part) END;
    v_high constant jsonb := prefix || CASE WHEN high.part IS NULL THEN '[]' ELSE jsonb_build_array(high.part) END;
    -- A key that must be unique has the nil UUID in the place of its entity's id.
    v_low_id constant uuid := CASE WHEN is_unique AND NOT v_low @> '[{}]' THEN '00000000-0000-0000-0000-000000000000'::uuid ELSE low.entity_id END;
BEGIN
    IF descending THEN
        RETURN QUERY
        SELECT k.key -> jsonb_array_length(prefix), k.entity_id
        FROM (SELECT * FROM everwas.index_keys k
              WHERE k.index_id = index_id AND k.key IS NOT NULL
                AND (k.key, k.tie_break) >= (v_low, v_low_id) AND (k.key, k.tie_break) <= (v_high, high.entity_id)
              ORDER BY k.key DESC, k.tie_break DESC OFFSET 0) k
        WHERE (k.key, k.entity_id) > (v_low, low.entity_id) AND (k.key, k.entity_id) < (v_high, high.entity_id)
          AND (NOT (num_nonnulls(wanted.containing, wanted.matching, wanted.referring_to) > 0 OR wanted.needs_look) OR (
              SELECT (wanted.containing IS NULL OR v.content @> wanted.containing)
                  AND (wanted.matching IS NULL OR v.content @@ wanted.matching)
                  AND (wanted.referring_to IS NULL OR (SELECT true FROM references_of(v.version_id) r
                                                              WHERE r.target_entity_id = wanted.referring_to LIMIT 1))
                  AND (wanted.needs_look IS NOT TRUE
                       OR is_listed(v.version_id, v.schema_version_id, wanted, NULL))
              FROM version_by_id(k.version_id) v))
        LIMIT most;
    ELSE
        RETURN QUERY
        SELECT k.key -> jsonb_array_length(prefix), k.entity_id
        FROM (SELECT * FROM everwas.index_keys k
              WHERE k.index_id = index_id AND k.key IS NOT NULL
                AND (k.key, k.tie_break) >= (v_low, v_low_id) AND (k.key, k.tie_break) <= (v_high, high.entity_id)
              ORDER BY k.key ASC, k.tie_break ASC OFFSET 0) k
        WHERE (k.key, k.entity_id) > (v_low, low.entity_id) AND (k.key, k.entity_id) < (v_high, high.entity_id)
          AND (NOT (num_nonnulls(wanted.containing, wanted.matching, wanted.referring_to) > 0 OR wanted.needs_look) OR (
              SELECT (wanted.containing IS NULL OR v.content @> wanted.containing)
                  AND (wanted.matching IS NULL OR v.content @@ wanted.matching)
                  AND (wanted.referring_to IS NULL OR (SELECT true FROM references_of(v.version_id) r
                                                              WHERE r.target_entity_id = wanted.referring_to LIMIT 1))
                  AND (wanted.needs_look IS NOT TRUE
                       OR is_listed(v.version_id, v.schema_version_id, wanted, NULL))
              FROM version_by_id(k.version_id) v))
        LIMIT most;
    END IF;
END
$body$;

-- The cursor of a sorted list. `sorting` says by what, so that it fits no list in another order.
CREATE FUNCTION everwas_internal.write_sorted_cursor(
    sorting jsonb,
    last sorted_entity
) RETURNS text
LANGUAGE sql STABLE AS $body$
SELECT 'sorted_' || last.entity_id || '_' || encode(convert_to(jsonb_build_array(sorting, last.part)::text, 'UTF8'),
                                                    'hex')
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.read_sorted_cursor(
    sorting jsonb,
    after text
) RETURNS sorted_entity
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_last sorted_entity;
BEGIN
    BEGIN
        v_last := ROW(convert_from(decode(split_part(after, '_', 3), 'hex'), 'UTF8')::jsonb -> 1, split_part(after, '_', 2)::uuid)::sorted_entity;
    EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
        NULL;
    END;
    IF after IS DISTINCT FROM write_sorted_cursor(sorting, v_last) OR v_last.part IS NULL THEN
        PERFORM raise_problem(problem('bad_cursor', NULL::text));
    END IF;
    RETURN v_last;
END
$body$;

-- ==== store/history/audit_log
-- The whole store's changes, with who made them and why.

-- Which rows of the feed are wanted. low and high bound their seqs.
CREATE TYPE log_filter AS (
    low bigint, high bigint, schema_id uuid, entity_id uuid, context jsonb, from_at timestamptz, to_at timestamptz
);

CREATE OR REPLACE FUNCTION everwas.audit_log(
    after bigint DEFAULT 0,
    page_size integer DEFAULT NULL,
    descending boolean DEFAULT false,
    resource_name text DEFAULT NULL,
    entity_id uuid DEFAULT NULL,
    context_containing jsonb DEFAULT NULL,
    from_at timestamptz DEFAULT NULL,
    to_at timestamptz DEFAULT NULL
) RETURNS SETOF everwas.audit_entry
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_wanted log_filter;
    v_rows feed_row[];
BEGIN
    PERFORM check_gate(), check_page_size(page_size);
    after := least(greatest(after, 0), 1000000000000000000);
    descending := descending IS TRUE;
    IF num_nonnulls(resource_name, entity_id, context_containing, from_at, to_at) = 0 THEN
        RETURN QUERY
        SELECT f.seq, f.kind, f.path, f.entity_id, f.version_id, f.previous_version_id, f.category, f.schema_version_id, f.recorded_at, f.content, c.saved_by, c.context
        FROM read_feed(after, page_size, descending) f LEFT JOIN call_of(f.row_seq) c ON true;
        RETURN;
    ELSIF jsonb_typeof(context_containing) <> 'object' THEN
        PERFORM raise_problem(problem('bad_context_filter', NULL::text));
    ELSIF from_at >= to_at THEN
        PERFORM raise_problem(problem('empty_range', NULL::text));
    END IF;
    PERFORM require_entity(entity_id, may_be_deleted => true) WHERE entity_id IS NOT NULL;
    v_wanted := ROW(greatest(CASE WHEN NOT descending THEN after END + 1, first_seq_since(from_at), 1), CASE WHEN descending AND after > 0 THEN after - 1 ELSE 1000000000000000000 END, require_type(resource_name), entity_id, context_containing, from_at, to_at)::log_filter;

    IF entity_id IS NOT NULL OR context_containing IS NOT NULL OR (
        resource_name IS NOT NULL
        AND NOT EXISTS (SELECT FROM seqs_of_type(v_wanted.schema_id) OFFSET 2000)
    ) THEN
        RETURN QUERY
        SELECT f.seq, f.kind, f.path, f.entity_id, f.version_id, f.previous_version_id, f.category, f.schema_version_id, f.recorded_at, f.content, c.saved_by, c.context
        FROM (SELECT * FROM (SELECT r.*, feed_seq_of(r.first_seq) AS place FROM logged_ranges(v_wanted) r OFFSET 0) r
              WHERE r.place <= v_wanted.high AND r.place + (r.last_seq - r.first_seq) >= v_wanted.low
              ORDER BY CASE WHEN descending THEN -r.place ELSE r.place END OFFSET 0) r,
             LATERAL (SELECT * FROM feed_rows(r.first_seq, r.last_seq, r.place, v_wanted.low, v_wanted.high, descending)
                      OFFSET 0) f
             LEFT JOIN LATERAL (SELECT * FROM call_of(f.row_seq) OFFSET 0) c ON true
        WHERE is_logged(f, v_wanted) AND (v_wanted.context IS NULL OR c.context @> v_wanted.context)
        LIMIT page_size;
        RETURN;
    END IF;

    after := CASE WHEN descending THEN v_wanted.high + 1 ELSE v_wanted.low - 1 END;
    WHILE page_size IS DISTINCT FROM 0 AND after >= v_wanted.low - 1 LOOP
        SELECT (array_agg(f) FILTER (WHERE is_logged(f, v_wanted)))[:coalesce(page_size, 200)],
               CASE WHEN descending THEN min(f.seq) ELSE max(f.seq) END
        INTO v_rows, after FROM read_feed(after, 200, descending) f;
        page_size := page_size - coalesce(cardinality(v_rows), 0);
        RETURN QUERY
        SELECT f.seq, f.kind, f.path, f.entity_id, f.version_id, f.previous_version_id, f.category, f.schema_version_id, f.recorded_at, f.content, c.saved_by, c.context
        FROM unnest(v_rows) f LEFT JOIN call_of(f.row_seq) c ON true;
    END LOOP;
END
$body$;
COMMENT ON ROUTINE everwas.audit_log(bigint, integer, boolean, text, uuid, jsonb, timestamptz, timestamptz) IS
    '`audit_log` gives the same rows as `changes`, and adds who made each change and why. With `descending`, the newest rows come first, starting before the `seq` that you pass as `after`. You can filter by a type, by an entity, by an object that the call''s context contains, and by the time from `from_at` up to `to_at`. The filter by type finds only rows of entities that still exist, so it leaves out deletions and retirements.';

CREATE OR REPLACE FUNCTION everwas_internal.is_logged(
    change feed_row,
    wanted log_filter
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF change.recorded_at < wanted.from_at OR change.recorded_at >= wanted.to_at THEN
        RETURN false;
    END IF;
    RETURN wanted.schema_id IS NULL
        OR EXISTS (SELECT FROM entity_by_id(change.entity_id) e WHERE e.schema_id = wanted.schema_id);
END
$body$;

-- Ranges of seqs, each inside one call, that hold all the rows of the narrowest filter.
CREATE OR REPLACE FUNCTION everwas_internal.logged_ranges(
    wanted log_filter
) RETURNS TABLE (first_seq bigint, last_seq bigint)
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF wanted.entity_id IS NOT NULL THEN
        RETURN QUERY SELECT s, s FROM seqs_of_entity(wanted.entity_id) s;
    ELSIF wanted.context IS NOT NULL THEN
        RETURN QUERY SELECT c.first_seq, c.last_seq FROM calls_with_context(wanted.context) c;
    ELSE
        RETURN QUERY SELECT s, s FROM seqs_of_type(wanted.schema_id) s;
    END IF;
END
$body$;

CREATE FUNCTION everwas_internal.seqs_of_entity(
    id uuid
) RETURNS SETOF bigint
LANGUAGE sql STABLE AS $body$
SELECT v.seq FROM everwas.versions v WHERE v.entity_id = id
UNION ALL
SELECT r.seq FROM everwas.removals r WHERE r.entity_id = id
OFFSET 0
$body$;

CREATE FUNCTION everwas_internal.seqs_of_type(
    id uuid
) RETURNS SETOF bigint
LANGUAGE sql STABLE AS $body$
SELECT s FROM entities_of_type(id, '00000000-0000-0000-0000-000000000000'::uuid) e, seqs_of_entity(e.entity_id) s
$body$;

-- A seq below which no row was recorded at this time or later. The store gives no row a seq below its time in
-- microseconds, but an export from elsewhere may, and then the row just before shows it.
CREATE OR REPLACE FUNCTION everwas_internal.first_seq_since(
    moment timestamptz
) RETURNS bigint
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_seq constant bigint := least(greatest(extract(epoch FROM moment) * 1000000, 1), 1000000000000000000);
BEGIN
    RETURN CASE WHEN NOT EXISTS (SELECT FROM read_feed(v_seq, 1, true) f WHERE f.recorded_at >= moment) THEN v_seq END;
END
$body$;

-- ==== store/history/changes
-- The feed, for programs that follow the store.

CREATE OR REPLACE FUNCTION everwas.changes(
    after bigint DEFAULT 0,
    page_size integer DEFAULT NULL
) RETURNS SETOF everwas.change
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
    PERFORM check_gate(), check_page_size(page_size);
    RETURN QUERY SELECT f.seq, f.kind, f.path, f.entity_id, f.version_id, f.previous_version_id, f.category, f.schema_version_id, f.recorded_at, f.content
        FROM read_feed(coalesce(after, 0), page_size, false) f;
END
$body$;
COMMENT ON ROUTINE everwas.changes(bigint, integer) IS
    '`changes` is the change feed. It lists what was saved, archived, redacted, deleted or retired, in the order of the commits. To go on from where you were, pass the last `seq` that you have read as `after`.';

-- ==== store/history/diff
-- Comparing two versions.

CREATE OR REPLACE FUNCTION everwas.diff(
    from_version_id uuid,
    to_version_id uuid
) RETURNS SETOF everwas.difference
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_from everwas.version;
    v_to everwas.version;
BEGIN
    PERFORM check_gate();
    v_from := require_version(from_version_id, 'from_version_id');
    v_to := require_version(to_version_id, 'to_version_id');
    RETURN QUERY SELECT * FROM differences(compared_content(from_version_id, v_from.content),
                                           compared_content(to_version_id, v_to.content));
END
$body$;
COMMENT ON ROUTINE everwas.diff(uuid, uuid) IS
    '`diff` lists the places where the contents of two versions differ. It compares objects member by member, and all other values whole. A member that is absent shows as NULL, and so does the whole content of an archived version.';

-- ==== store/history/differences
-- What a version is compared by.

CREATE FUNCTION everwas_internal.compared_content(
    version_id uuid,
    content jsonb
) RETURNS jsonb
LANGUAGE sql STABLE AS $body$
SELECT CASE WHEN NOT is_archived(version_id) THEN content END
$body$;

-- ==== store/history/history
-- One entity's changes, with who made them and why.

CREATE OR REPLACE FUNCTION everwas.history(
    entity_id uuid
) RETURNS SETOF everwas.history_entry
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_deleted_at timestamptz;
BEGIN
    PERFORM check_gate();
    v_deleted_at := (require_entity(entity_id, may_be_deleted => true)).deleted_at;
    IF v_deleted_at IS NOT NULL THEN
        RETURN QUERY
        SELECT NULL::integer, NULL::uuid, v_deleted_at, c.saved_by, c.context, NULL::jsonb
        FROM (SELECT max(r.seq) AS seq FROM everwas.removals r
              WHERE r.entity_id = entity_id AND r.path IS NULL OFFSET 0) r
        LEFT JOIN call_of(r.seq) c ON true;
        RETURN;
    END IF;
    RETURN QUERY
    SELECT v.ordinal, v.version_id, v.recorded_at, c.saved_by, c.context, to_jsonb(ARRAY(
        SELECT to_jsonb(d) - CASE WHEN d.before IS NULL THEN 'before' WHEN d.after IS NULL THEN 'after' ELSE '' END
        FROM differences(compared_content(p.version_id, coalesce(p.content, '{}')),
                         compared_content(v.version_id, v.content)) d))
    FROM everwas.versions v LEFT JOIN version_by_id(v.previous_version_id) p ON true LEFT JOIN call_of(v.seq) c ON true
    WHERE v.entity_id = entity_id
    ORDER BY v.ordinal;
END
$body$;
COMMENT ON ROUTINE everwas.history(uuid) IS
    '`history` lists an entity''s versions, each with who saved it, why, and what it changed. For a deleted entity it returns one row, which describes the deletion.';

-- ==== store/questions/observed_range
-- When a type's observations begin and end.

CREATE OR REPLACE FUNCTION everwas.observed_range(
    from_at timestamptz,
    to_at timestamptz,
    resource_name text
) RETURNS tstzrange
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = on
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_schema_id uuid;
BEGIN
    PERFORM check_gate(), check_range(from_at, to_at);
    IF resource_name IS NULL THEN PERFORM raise_problem(problem('null_argument', 'resource_name'::text)); END IF;
    v_schema_id := require_type(resource_name);
    RETURN (SELECT tstzrange(min(lower(o.fact_range)), max(upper(o.fact_range)), '[]')
            FROM everwas.current_observations o
            WHERE o.content_schema_id = v_schema_id AND o.fact_range && tstzrange(from_at, to_at)
            HAVING count(*) > 0);
END
$body$;
COMMENT ON ROUTINE everwas.observed_range(timestamptz, timestamptz, text) IS
    '`observed_range` returns the shortest range that holds all of a type''s observations between `from_at` and `to_at`, including those that reach outside. It returns NULL if there are none.';

-- ==== store/questions/summarize
-- Counting observations, and the time that they cover.

CREATE OR REPLACE FUNCTION everwas.summarize(
    from_at timestamptz,
    to_at timestamptz,
    resource_name text,
    group_by text DEFAULT NULL,
    bucket text DEFAULT NULL,
    time_zone text DEFAULT 'UTC',
    day_start time DEFAULT '00:00',
    containing jsonb DEFAULT NULL,
    matching jsonpath DEFAULT NULL,
    referring_to uuid DEFAULT NULL,
    observer_id uuid DEFAULT NULL,
    during text DEFAULT NULL,
    during_containing jsonb DEFAULT NULL,
    during_observer_id uuid DEFAULT NULL,
    observer_ids uuid[] DEFAULT NULL,
    during_observer_ids uuid[] DEFAULT NULL,
    step interval DEFAULT NULL
) RETURNS SETOF everwas.summary_row
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = on
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_range tstzrange;
    v_starts timestamptz[];
    v_names text[];
    -- Names such as -1 and 01 find an element for #>, but not in a JSON pointer.
    v_not_indexes integer[];
    v_schema_id uuid;
    v_filters filters;
    v_during_id uuid;
    v_during_filters filters;
BEGIN
    PERFORM check_gate(), check_range(from_at, to_at);
    IF resource_name IS NULL THEN PERFORM raise_problem(problem('null_argument', 'resource_name'::text)); END IF;
    IF during IS NULL AND num_nonnulls(during_containing, during_observer_id, during_observer_ids) > 0 THEN
        PERFORM raise_problem(problem('during_missing', NULL::text));
    END IF;
    v_range := tstzrange(from_at, to_at);
    v_starts := bucket_starts(from_at, to_at, bucket, coalesce(time_zone, 'UTC'), coalesce(day_start, '00:00'), step);
    v_names := parse_pointer(group_by, 'group_by');
    v_not_indexes := ARRAY(SELECT n FROM generate_subscripts(v_names, 1) n WHERE v_names[n] ~ '^([[:space:]+-]|0.)');
    v_schema_id := require_type(resource_name);
    v_filters := require_filters(containing, matching, referring_to, observer_id, observer_ids);
    v_during_id := require_type(during);
    v_during_filters := require_filters(during_containing, NULL, NULL, during_observer_id, during_observer_ids);

    RETURN QUERY
    -- The arrays come from subqueries: width_bucket would copy a variable's array at every call.
    WITH buckets AS MATERIALIZED (
        SELECT v_starts AS starts
    ), kept AS MATERIALIZED (
        SELECT coalesce(range_agg(p.period), '{}') AS periods, array_agg(lower(p.period)) AS starts,
               array_agg(upper(p.period)) AS ends, array_agg(p.earlier) AS earlier
        FROM (
            SELECT m.period,
                coalesce(sum(upper(m.period) - lower(m.period)) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING),
                         '0') AS earlier
            FROM unnest((
                SELECT range_agg(o.fact_range * v_range) FROM everwas.current_observations o
                WHERE o.content_schema_id = v_during_id AND o.fact_range && v_range AND NOT upper_inc(o.fact_range)
                  AND (v_during_filters.observer_ids IS NULL OR (
                      SELECT r.target_entity_id FROM reference_at(o.version_id, '/content/observerVersionId') r
                  ) = ANY (v_during_filters.observer_ids))
                  AND (NOT num_nonnulls(v_during_filters.containing, v_during_filters.matching, v_during_filters.referring_to) > 0 OR (
                      SELECT (v_during_filters.containing IS NULL OR observed.content @> v_during_filters.containing)
                          AND (v_during_filters.matching IS NULL OR observed.content @@ v_during_filters.matching)
                          AND (v_during_filters.referring_to IS NULL OR (SELECT true FROM references_of(observed.version_id) r
                                                                      WHERE r.target_entity_id = v_during_filters.referring_to LIMIT 1))
                      FROM version_by_id(o.content_version_id) observed))
            )) m (period)
        ) p
    ), observed AS (
        SELECT o.fact_range * v_range AS period, o.content_version_id,
               CASE WHEN cardinality(v_not_indexes) = 0
                      OR NOT EXISTS (SELECT FROM unnest(v_not_indexes) n
                                     WHERE jsonb_typeof(c.content #> v_names[:n - 1]) = 'array')
                    THEN c.content #>> v_names END AS value
        FROM everwas.current_observations o
        LEFT JOIN version_by_id(CASE WHEN group_by IS NOT NULL OR num_nonnulls(v_filters.containing, v_filters.matching, v_filters.referring_to) > 0
                                     THEN o.content_version_id END) c ON true
        WHERE o.content_schema_id = v_schema_id AND o.fact_range && v_range
          AND (during IS NULL OR o.fact_range && (SELECT k.periods FROM kept k))
          AND (v_filters.observer_ids IS NULL OR (
    SELECT r.target_entity_id FROM reference_at(o.version_id, '/content/observerVersionId') r
) = ANY (v_filters.observer_ids))
          AND (v_filters.containing IS NULL OR c.content @> v_filters.containing)
          AND (v_filters.matching IS NULL OR c.content @@ v_filters.matching)
          AND (v_filters.referring_to IS NULL OR (SELECT true FROM references_of(c.version_id) r
                                                      WHERE r.target_entity_id = v_filters.referring_to LIMIT 1))
        OFFSET 0
    ), spread AS (
        SELECT o.period,
               CASE WHEN octet_length(o.value) = 36
                    THEN coalesce((SELECT r.target_entity_id::text
                                   FROM reference_at(o.content_version_id, '/content' || group_by) r), o.value)
                    ELSE o.value END COLLATE "C" AS key,
               generate_series(
                   width_bucket(lower(o.period), (SELECT b.starts FROM buckets b)),
                   width_bucket(CASE WHEN upper_inc(o.period) THEN upper(o.period)
                                     ELSE upper(o.period) - interval '1 microsecond' END,
                                (SELECT b.starts FROM buckets b))) AS bucket_no
        FROM observed o
    ), clipped AS (
        SELECT s.bucket_no, s.key, s.period * tstzrange(v_starts[s.bucket_no], v_starts[s.bucket_no + 1]) AS period
        FROM spread s
    ), grouped AS (
        SELECT c.bucket_no, c.key, count(*) AS observations,
               range_agg(c.period) FILTER (WHERE NOT upper_inc(c.period)) AS periods
        FROM clipped c
        WHERE during IS NULL OR c.period && (SELECT k.periods FROM kept k)
        GROUP BY c.bucket_no, c.key
    )
    SELECT v_starts[g.bucket_no], g.key COLLATE "default", g.observations,
           (SELECT coalesce(in_hours(t.total), '0') FROM (
                SELECT sum(CASE WHEN during IS NULL THEN upper(p) - lower(p) ELSE
                    (SELECT coalesce(((SELECT k.earlier FROM kept k))[n]
                                     + (least(upper(p), ((SELECT k.ends FROM kept k))[n]) - ((SELECT k.starts FROM kept k))[n]), '0')
                     FROM width_bucket(upper(p), (SELECT k.starts FROM kept k)) n)
                    - (SELECT coalesce(((SELECT k.earlier FROM kept k))[n]
                                       + (least(lower(p), ((SELECT k.ends FROM kept k))[n]) - ((SELECT k.starts FROM kept k))[n]), '0')
                       FROM width_bucket(lower(p), (SELECT k.starts FROM kept k)) n) END)
                FROM unnest(g.periods) p) t (total)) AS covered
    FROM grouped g
    ORDER BY g.bucket_no, 4 DESC, g.key;
EXCEPTION WHEN data_exception OR undefined_object OR feature_not_supported OR statement_too_complex THEN
    IF matching IS NULL THEN
        RAISE;
    END IF;
    PERFORM raise_problem(problem('bad_matching', NULL::text));
END
$body$;
COMMENT ON ROUTINE everwas.summarize(timestamptz, timestamptz, text, text, text, text, time, jsonb, jsonpath, uuid, uuid, text, jsonb, uuid, uuid[], uuid[], interval) IS
    '`summarize` counts a type''s observations in a range, and adds up the time that they cover, for each bucket and key. With `during`, it keeps only the time that the observations of a second type cover. If you pass `step` in place of `bucket`, the buckets have that length and start at `from_at`.';

-- ==== store/questions/trace
-- What a version rests on.

CREATE OR REPLACE FUNCTION everwas.trace(
    version_id uuid,
    max_depth integer DEFAULT 10
) RETURNS SETOF everwas.trace_step
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_level uuid[] := ARRAY[version_id];
    v_next uuid[];
    v_step everwas.trace_step;
    -- The versions reached so far, as a hash table. A recursive query would visit one again at each depth that it has.
    v_reached text[] := array_fill(''::text, ARRAY[4096], ARRAY[0]);
    v_slot integer;
BEGIN
    PERFORM check_gate();
    IF max_depth < 1 THEN
        PERFORM raise_problem(problem('not_positive', 'max_depth'::text));
    END IF;
    PERFORM require_version(version_id, 'version_id');
    FOR v_depth IN 1..coalesce(max_depth, 10) LOOP
        v_next := '{}';
        FOR v_step IN
            SELECT v_depth, r.version_id, r.path, r.target_version_id, r.target_entity_id,
                   EXISTS (SELECT FROM tombstone_by_id(r.target_version_id))
            FROM unnest(v_level) id, references_of(id) r
            ORDER BY r.version_id, r.path
        LOOP
            RETURN NEXT v_step;
            v_slot := uuid_hash(v_step.target_version_id) & 4095;
            CONTINUE WHEN strpos(v_reached[v_slot], v_step.target_version_id::text) > 0;
            v_reached[v_slot] := v_reached[v_slot] || v_step.target_version_id;
            v_next := array_append(v_next, v_step.target_version_id);
        END LOOP;
        EXIT WHEN v_next = '{}';
        v_level := v_next;
    END LOOP;
END
$body$;
COMMENT ON ROUTINE everwas.trace(uuid, integer) IS
    '`trace` lists everything that a version depends on, by following references up to `max_depth`. Each reference appears once, at the least depth at which it was reached.';

-- ==== store/questions/view_sql
-- The SQL of a view that shows a type as a table.

CREATE OR REPLACE FUNCTION everwas.view_sql(
    resource_name text,
    entity_ids boolean DEFAULT false
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_schema_id uuid;
    v_field record;
    -- The last six are system columns, which a table made from the view could not have.
    v_taken text[] := ARRAY['id', 'version_id', 'recorded_at', 'tableoid', 'xmin', 'cmin', 'xmax', 'cmax', 'ctid'];
    v_column text;
    v_columns text[] := '{}';
    v_joins text := '';
BEGIN
    PERFORM check_gate();
    IF resource_name IS NULL THEN PERFORM raise_problem(problem('null_argument', 'resource_name'::text)); END IF;
    v_schema_id := require_type(resource_name);
    FOR v_field IN
        WITH fields AS (
            SELECT f.key AS name, min(v.ordinal) AS ordinal, bool_or(f.value ->> 'type' = 'reference') AS refers, CASE
                WHEN every(f.value ->> 'type' IN ('integer', 'number')) THEN 'number'
                WHEN every(f.value ->> 'type' = 'reference') THEN 'reference'
                WHEN every(f.value @> '{"format": "date"}') THEN 'date'
                WHEN every(f.value @> '{"format": "date-time"}') THEN 'date-time'
                WHEN every(f.value ->> 'type' IN ('string', 'reference')) THEN 'string'
                WHEN every(f.value ->> 'type' = 'boolean') THEN 'boolean'
                ELSE 'json'
            END AS type
            FROM everwas.versions v,
                 jsonb_each(without_retired_fields(v.content, v.category, v_schema_id) -> 'fields') f
            WHERE v.entity_id = v_schema_id
            GROUP BY f.key
        )
        SELECT c.*, count(*) OVER () AS column_count FROM (
            SELECT f.name, f.ordinal, f.type, f.name AS wanted FROM fields f
            UNION ALL
            SELECT f.name, f.ordinal, 'entity', f.name || '_id' FROM fields f WHERE entity_ids AND f.refers
        ) c
        -- Names that fit go first, so that a shortened one never takes theirs.
        ORDER BY c.type = 'entity', c.wanted <> c.wanted::name::text OR c.wanted = ANY (v_taken || ''::text),
                 c.ordinal, c.name COLLATE "C"
    LOOP
        IF v_field.column_count > 1597 THEN
            PERFORM raise_problem(problem('too_many_columns', NULL::text));
        END IF;
        v_column := free_column_name(coalesce(nullif(v_field.wanted, ''), 'field'), v_taken);
        v_taken := v_taken || v_column;
        -- A join, which the planner can enter from either side, and drops when the column is not used.
        IF v_field.type = 'entity' THEN
            v_joins := v_joins || format(
                E'\nLEFT JOIN everwas.version_references r%1$s '
                'ON r%1$s.version_id = v.version_id AND r%1$s.path = %2$L',
                cardinality(v_columns), child_path('/content', v_field.name));
        END IF;
        v_columns := v_columns || format(
            column_format(v_field.type) || ' AS "%4$s"',
            v_field.name, child_path('/content', v_field.name), cardinality(v_columns), replace(v_column, '"', '""'));
    END LOOP;
    RETURN format(
        E'SELECT %s\nFROM everwas.entities e\n'
        'JOIN everwas.versions v ON v.version_id = e.current_version_id AND v.entity_id = e.entity_id%s\n'
        'WHERE e.schema_id = %L\n'
        '  AND NOT EXISTS (SELECT FROM everwas.archived_versions a WHERE a.version_id = e.current_version_id)',
        array_to_string('e.entity_id AS id, v.version_id, v.recorded_at'::text || v_columns, E',\n       '),
        v_joins, v_schema_id);
END
$body$;
COMMENT ON ROUTINE everwas.view_sql(text, boolean) IS
    '`view_sql` returns the text of a SELECT that shows a type''s current entities as a table. The query has a typed column for each top-level field of any Schema version. With `entity_ids`, each reference also gets a column FIELD_id, which holds the target''s entity id.';

-- A view's expression for a field, given its name, the path of its reference, and the number of its join.
-- A later Schema version may change the field's type; its values then show as NULL.
CREATE FUNCTION everwas_internal.column_format(
    type text
) RETURNS text
LANGUAGE sql STABLE AS $body$
SELECT CASE type
    WHEN 'string' THEN $$v.content ->> %1$L$$
    WHEN 'number' THEN $$CASE jsonb_typeof(v.content -> %1$L) WHEN 'number' THEN (v.content -> %1$L)::numeric END$$
    WHEN 'boolean' THEN $$CASE jsonb_typeof(v.content -> %1$L) WHEN 'boolean' THEN (v.content -> %1$L)::boolean END$$
    WHEN 'date' THEN $$CASE (SELECT s.content -> 'fields' -> %1$L ->> 'format' FROM everwas.versions s WHERE s.version_id = v.schema_version_id) WHEN 'date' THEN (v.content ->> %1$L)::date END$$
    -- A cast alone would round the fraction, where the store cuts it.
    WHEN 'date-time' THEN $$CASE (SELECT s.content -> 'fields' -> %1$L ->> 'format' FROM everwas.versions s WHERE s.version_id = v.schema_version_id) WHEN 'date-time' THEN $$
        || $$(left(v.content ->> %1$L, 19) || coalesce(substring(v.content ->> %1$L FROM '[.][0-9]{1,6}'), '') $$
        || $$|| substring(v.content ->> %1$L FROM '^.{19}[.0-9]*(.*)'))::timestamptz END$$
    WHEN 'reference' THEN $$(SELECT r.target_version_id FROM everwas.version_references r $$
        || $$WHERE r.version_id = v.version_id AND r.path = %2$L)$$
    WHEN 'entity' THEN $$r%3$s.target_entity_id$$
    ELSE $$v.content -> %1$L$$
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.free_column_name(
    wanted text,
    taken text[]
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_name text := wanted::name;
    v_suffix integer := 1;
BEGIN
    WHILE v_name = ANY (taken) LOOP
        v_suffix := v_suffix + 1;
        -- A name holds 63 bytes, and the cast cuts between characters. The padding leaves room for the suffix.
        v_name := substr(('_____' || wanted)::name, 6) || '_' || v_suffix;
    END LOOP;
    RETURN v_name;
END
$body$;

-- ==== store/retire/batches
-- Removing one field from a type's whole history, in batches.

CREATE TYPE retiring AS (
    schema_id uuid, names text[], batch_size integer, last_version_id uuid, versions_changed bigint, is_done boolean
);

-- Whether a type has had a field, or has retired it.
CREATE OR REPLACE FUNCTION everwas_internal.is_retirable(
    schema_id uuid,
    path text
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN EXISTS (SELECT FROM everwas.retired_fields f WHERE f.schema_id = schema_id AND f.path = path)
        OR EXISTS (SELECT FROM everwas.versions v WHERE v.entity_id = schema_id
                   AND find_definition(without_retired_fields(v.content, v.category, v.entity_id),
                                       parse_pointer(path, 'path')) IS NOT NULL);
END
$body$;

-- Checks the arguments of retire_field, and starts its run.
CREATE OR REPLACE FUNCTION everwas_internal.require_retirable(
    resource_name text,
    path text,
    batch_size integer
) RETURNS retiring
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_run retiring;
BEGIN
    IF resource_name IS NULL THEN PERFORM raise_problem(problem('null_argument', 'resource_name'::text)); END IF;
    IF path IS NULL THEN PERFORM raise_problem(problem('null_argument', 'path'::text)); END IF;
    v_run.batch_size := require_batch_size(batch_size);
    v_run.names := parse_pointer(path, 'path');
    v_run.schema_id := require_type(resource_name);
    IF NOT is_retirable(v_run.schema_id, path) THEN
        PERFORM raise_problem(problem('path_not_held', path::text));
    END IF;
    v_run.last_version_id := '00000000-0000-0000-0000-000000000000'::uuid;
    v_run.versions_changed := 0;
    RETURN v_run;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.retire_dry_run(
    resource_name text,
    path text,
    batch_size integer
) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_no_row_is_hidden();
DECLARE
    v_run retiring;
BEGIN
    PERFORM check_gate();
    v_run := require_retirable(resource_name, path, batch_size);
    RETURN (SELECT count(*) FROM versions_with_field(v_run.schema_id, v_run.names));
END;
END
$body$;

-- The first call records the retirement. Each later one takes the type's next versions, until there are none.
CREATE OR REPLACE FUNCTION everwas_internal.retire_batch(
    resource_name text,
    path text,
    batch_size integer,
    run retiring
) RETURNS retiring
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
SET enable_sort = off
SET enable_incremental_sort = off
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_rights('everwas_internal.retire_batch(text, text, integer, retiring)');
PERFORM check_no_row_is_hidden();
DECLARE
    v_checked retiring;
    v_ids uuid[];
    v_stored examination;
    v_damaged item_fault;
    v_changed uuid[];
BEGIN
    PERFORM take_writer_lock();
    v_checked := require_retirable(resource_name, path, batch_size);
    PERFORM outdate_entities(ARRAY[v_checked.schema_id]);
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    INSERT INTO everwas.retired_fields (schema_id, path, names)
    VALUES (v_checked.schema_id, path, v_checked.names) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        PERFORM drop_indexes(ARRAY(
            SELECT x.index_id FROM everwas.type_indexes x, unnest(x.paths) p
            WHERE x.schema_id = v_checked.schema_id AND starts_with(p || '/', path || '/')));
        PERFORM refill_index(x) FROM indexes_above_retired_fields(path) x WHERE x.schema_id = v_checked.schema_id;
        IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    END IF;
    IF run.schema_id IS DISTINCT FROM v_checked.schema_id THEN
        IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
        RETURN v_checked;
    END IF;

    v_ids := ARRAY(
        SELECT v.version_id FROM everwas.versions s, LATERAL (
            -- The row comparison keeps the planner off the primary key.
            SELECT v.version_id FROM everwas.versions v
            WHERE (v.schema_version_id, v.version_id) > (s.version_id, run.last_version_id)
              AND v.schema_version_id <= s.version_id
            ORDER BY v.schema_version_id, v.version_id LIMIT v_checked.batch_size) v
        WHERE s.entity_id = v_checked.schema_id
        ORDER BY v.version_id LIMIT v_checked.batch_size);

    IF cardinality(v_ids) = 0 THEN
        run.is_done := true;
    ELSE
        v_stored := examine_stored(v_ids);
        SELECT f.* INTO v_damaged FROM first_faults(v_stored.faults) f WHERE f.kind IN (
            'unknown_schema',
            'closed_schema',
            'undeclared_field',
            'omitted_field',
            'null_field',
            'bad_reference',
            'wrong_type',
            'breaks_enum',
            'breaks_minLength',
            'breaks_maxLength',
            'breaks_pattern',
            'breaks_format',
            'breaks_minimum',
            'breaks_maximum',
            'breaks_exclusiveMinimum',
            'breaks_exclusiveMaximum',
            'breaks_multipleOf',
            'breaks_minItems',
            'breaks_maxItems',
            'breaks_uniqueItems',
            'path_too_long',
            'member_not_object', 'too_deep') LIMIT 1;
        IF FOUND THEN
            PERFORM raise_problem(problem('damaged_version', v_ids[v_damaged.item_no]::text)
                                  || jsonb_build_object('versionId', v_ids[v_damaged.item_no]));
        END IF;

        WITH changed AS (
            UPDATE everwas.versions v SET content = without_field(v.content, v_checked.names)
            WHERE v.version_id = ANY (v_ids[:cardinality(v_stored.items)])
              AND v.content <> without_field(v.content, v_checked.names)
            RETURNING v.version_id
        )
        SELECT coalesce(array_agg(c.version_id), '{}') INTO v_changed FROM changed c;
        DELETE FROM everwas.version_references r WHERE r.ctid = ANY (ARRAY(
            SELECT p.ctid
            -- The empty path unpacks a large content once, and not for each of its references.
            FROM (SELECT v.version_id, v.content #> '{}' AS content FROM unnest(v_changed) id, version_by_id(id) v
                  OFFSET 0) v,
                 LATERAL (SELECT p.ctid, p.path FROM everwas.version_references p WHERE p.version_id = v.version_id
                          OFFSET 0) p
            WHERE v.content #> (parse_pointer(p.path, 'path'))[2:] IS NULL));
        DELETE FROM everwas.restraints r
        WHERE r.version_id = ANY (v_changed) AND NOT EXISTS (SELECT FROM reference_at(r.version_id, r.path));
        run.last_version_id := v_stored.last_version_id;
        run.versions_changed := run.versions_changed + cardinality(v_changed);
        RAISE NOTICE 'retire_field: % versions changed', run.versions_changed;
    END IF;
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
    RETURN run;
END;
END
$body$;

-- Removes the definition, and announces the retirement. It takes no caller's word that the field is gone, and
-- returns false if it is not.
CREATE OR REPLACE FUNCTION everwas_internal.finish_retirement(
    resource_name text,
    path text
) RETURNS boolean
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_rights('everwas_internal.finish_retirement(text, text)');
PERFORM check_no_row_is_hidden();
DECLARE
    v_run retiring;
    v_change record;
BEGIN
    PERFORM check_gate();
    v_run := require_retirable(resource_name, path, NULL);
    -- Once the retirement is recorded no version arrives with the field, so the search need not hold writers up.
    IF NOT EXISTS (SELECT FROM everwas.retired_fields f WHERE f.schema_id = v_run.schema_id AND f.path = path)
       OR EXISTS (SELECT FROM versions_with_field(v_run.schema_id, v_run.names)) THEN
        RETURN false;
    END IF;

    PERFORM take_writer_lock();
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    UPDATE everwas.versions v SET content = without_definition(v.content, v_run.names)
    WHERE v.entity_id = v_run.schema_id AND v.content <> without_definition(v.content, v_run.names);
    IF EXISTS (SELECT FROM unfinished_retirements() u WHERE u.schema_id = v_run.schema_id AND u.path = path) THEN
        v_change := announce_change(1);
        INSERT INTO everwas.removals (seq, entity_id, recorded_at, path)
        VALUES (v_change.base_seq + 1, v_run.schema_id, v_change.recorded_at, path);
    END IF;
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
    RETURN true;
END;
END
$body$;

CREATE FUNCTION everwas_internal.versions_with_field(
    schema_id uuid,
    names text[]
) RETURNS SETOF uuid
LANGUAGE sql STABLE AS $body$
SELECT v.version_id
FROM everwas.versions s,
     LATERAL (SELECT v.version_id, v.content FROM everwas.versions v
              WHERE v.schema_version_id = s.version_id OFFSET 0) v
WHERE s.entity_id = schema_id AND without_field(v.content, names) <> v.content
$body$;

-- ==== store/undo/archive_entity
-- Ending an entity, and keeping its history.

CREATE OR REPLACE FUNCTION everwas.archive_entity(
    entity_id uuid,
    previous_version_id uuid DEFAULT NULL
) RETURNS SETOF everwas.version
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.archive_entity(uuid, uuid)');
DECLARE
    v_entity everwas.entities;
    v_item item;
BEGIN
    PERFORM take_writer_lock(may_share => true);
    PERFORM lock_found(ARRAY[entity_id], NULL);
    v_entity := require_business_entity(entity_id);
    IF v_entity.current_ordinal > 0 AND previous_version_id <> v_entity.current_version_id THEN
        PERFORM raise_problem(problem('stale_previous', v_entity.current_version_id::text));
    END IF;
    IF v_entity.current_ordinal > 0 THEN
        v_item := item_like(v_entity.current_version_id, NULL, archives => true);
        PERFORM save_items(ARRAY[v_item]);
    END IF;
    RETURN NEXT require_version(coalesce(v_item.version_id, v_entity.current_version_id), 'version_id');
END;
END
$body$;
COMMENT ON ROUTINE everwas.archive_entity(uuid, uuid) IS
    '`archive_entity` ends a business entity and keeps its history. It saves a next version that is marked as archived, and returns that version. If you pass `previous_version_id`, that must still be the current version. For an entity that is archived already, the call saves nothing.';

-- ==== store/undo/next_items
-- The items that end an entity, or bring an earlier version of it back.

-- The item that follows a current version and has what `wanted` has. With archives, it keeps what the current one has.
CREATE OR REPLACE FUNCTION everwas_internal.item_like(
    current_id uuid,
    wanted_id uuid,
    archives boolean
) RETURNS item
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_wanted everwas.versions;
    v_item item;
BEGIN
    SELECT * INTO v_wanted FROM version_by_id(CASE WHEN archives THEN current_id ELSE wanted_id END);
    v_item := (read_item(version_json(
        v_wanted.entity_id, make_id(), current_id, v_wanted.category,
        CASE WHEN archives THEN v_wanted.schema_version_id ELSE open_schema_version(v_wanted.schema_version_id) END,
        CASE v_wanted.category
            WHEN 'entity_schema' THEN without_retired_fields(v_wanted.content, v_wanted.category, v_wanted.entity_id)
            ELSE v_wanted.content END), 1)).parsed;
    v_item.archives := archives;
    RETURN v_item;
END
$body$;

-- ==== store/undo/reverting
-- Bringing an earlier version of an entity back.

CREATE OR REPLACE FUNCTION everwas_internal.revert_to_version(
    version_id uuid
) RETURNS everwas.version
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_rights('everwas_internal.revert_to_version(uuid)');
DECLARE
    v_entity everwas.entities;
    v_item item;
BEGIN
    PERFORM take_writer_lock(may_share => true);
    PERFORM lock_for_next_version(version_id, NULL);
    PERFORM lock_found(ARRAY[(require_version(version_id, 'version_id')).entity_id], NULL);
    v_entity := require_entity((require_version(version_id, 'version_id')).entity_id);
    IF v_entity.current_ordinal > 0 OR NOT is_archived(version_id) THEN
        v_item := item_like(v_entity.current_version_id, version_id, is_archived(version_id));
        PERFORM save_items(ARRAY[v_item]);
    END IF;
    RETURN require_version(coalesce(v_item.version_id, v_entity.current_version_id), 'version_id');
END;
END
$body$;

-- ==== store/undo/undoing
-- Taking back what the calls with some context saved.

-- What becomes of an entity. wanted_id is the version to go back to, and is_needed says whether the current one differs
-- from that.
CREATE TYPE undoing AS (
    entity_id uuid, outcome text, current_id uuid, wanted_id uuid, archives boolean, is_needed boolean
);

-- Only the whole store keeps further calls with that context out. But a caller that holds other locks must share it, or
-- it would deadlock with a writer who waits for those. A dry run locks nothing, and judges what would be saved.
CREATE OR REPLACE FUNCTION everwas_internal.undo_entities(
    context_containing jsonb,
    dry_run boolean,
    holds_locks boolean
) RETURNS SETOF everwas.undone_entity
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_rights('everwas_internal.undo_entities(jsonb, boolean, boolean)');
DECLARE
    v_plan undoing[];
    v_locked uuid[];
    v_more uuid[];
    v_items item[];
    v_fault item_fault;
BEGIN
    IF holds_locks AND NOT EXISTS (SELECT FROM calls_with_context(context_containing)) THEN
        RETURN;
    ELSIF dry_run IS NOT TRUE THEN
        PERFORM take_writer_lock(may_share => holds_locks);
    END IF;
    LOOP
        v_plan := plan_undoing(context_containing);
        EXIT WHEN dry_run;
        v_more := lock_found(ARRAY(SELECT u.entity_id FROM unnest(v_plan) u), v_locked);
        EXIT WHEN v_more IS NULL;
        v_locked := v_locked || v_more;
    END LOOP;
    v_items := undoing_items(v_plan);
    IF v_items IS NOT NULL AND dry_run THEN
        SELECT * INTO v_fault FROM first_faults((settled_judgement(v_items, NULL, false)).faults) LIMIT 1;
        PERFORM raise_problem(entity_problem(v_fault, v_items[v_fault.item_no])) WHERE FOUND;
    ELSIF v_items IS NOT NULL THEN
        PERFORM save_items(v_items, names_entity => true);
    END IF;
    RETURN QUERY SELECT u.entity_id, u.outcome FROM unnest(v_plan) u;
END;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.plan_undoing(
    context_containing jsonb
) RETURNS undoing[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN ARRAY(
        SELECT ROW(e.entity_id, CASE WHEN j.is_left THEN 'left' WHEN s.first_ordinal = 1 THEN 'archived' ELSE 'reverted' END, e.current_version_id, w.version_id, j.archives, NOT j.is_left AND CASE
                WHEN j.archives OR e.current_ordinal < 0 THEN j.archives <> (e.current_ordinal < 0)
                ELSE (SELECT c.schema_version_id <> w.schema_version_id OR c.content::text <> w.content::text
                      FROM version_by_id(e.current_version_id) c) END)::undoing
        FROM (SELECT v.entity_id, min(v.ordinal) AS first_ordinal, count(*) AS versions
              FROM calls_with_context(context_containing) c, LATERAL (
                  SELECT v.entity_id, v.ordinal FROM everwas.versions v
                  WHERE v.seq BETWEEN c.first_seq AND c.last_seq OFFSET 0) v
              GROUP BY v.entity_id ORDER BY v.entity_id) s
        CROSS JOIN entity_by_id(s.entity_id) e
        LEFT JOIN LATERAL (SELECT * FROM everwas.versions w
                           WHERE w.entity_id = s.entity_id AND w.ordinal = s.first_ordinal - 1 OFFSET 0) w ON true
        CROSS JOIN LATERAL (
            SELECT e.category <> 'business' OR abs(e.current_ordinal) >= s.first_ordinal + s.versions AS is_left,
                   s.first_ordinal = 1 OR is_archived(w.version_id) AS archives OFFSET 0) j);
END
$body$;

-- All are judged as they stand after the last. Else two entities that had swapped their keys could never go back.
CREATE OR REPLACE FUNCTION everwas_internal.undoing_items(
    plan undoing[]
) RETURNS item[]
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_step undoing;
    v_item item;
    v_items item[];
BEGIN
    FOREACH v_step IN ARRAY ARRAY(
        SELECT u FROM unnest(plan) u WHERE u.is_needed ORDER BY NOT u.archives)
    LOOP
        v_item := item_like(v_step.current_id, v_step.wanted_id, v_step.archives);
        v_item.item_no := coalesce(cardinality(v_items), 0) + 1;
        v_item.judged_after := cardinality(plan);
        v_items := array_append(v_items, v_item);
    END LOOP;
    RETURN v_items;
END
$body$;

-- ==== store/redact/contexts
-- Overwriting members of the contexts of calls.

-- Each call's trace is a redaction of one entity that it changed. The caller holds the writer lock.
CREATE OR REPLACE FUNCTION everwas_internal.redact_calls(
    first_seqs bigint[],
    replacements jsonb
) RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_count bigint;
    v_entity_ids uuid[];
BEGIN
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    WITH changed AS (
        UPDATE everwas.calls c SET context = redacted_context(c.context, replacements)
        WHERE c.first_seq = ANY (first_seqs) AND c.context <> redacted_context(c.context, replacements)
        RETURNING coalesce(
            (SELECT v.entity_id FROM everwas.versions v WHERE v.seq BETWEEN c.first_seq AND c.last_seq
             ORDER BY v.seq LIMIT 1),
            (SELECT r.entity_id FROM everwas.removals r WHERE r.seq BETWEEN c.first_seq AND c.last_seq
             ORDER BY r.seq LIMIT 1)) AS entity_id
    )
    SELECT count(*), array_agg(DISTINCT c.entity_id) FILTER (WHERE c.entity_id IS NOT NULL)
    INTO v_count, v_entity_ids FROM changed c;
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
    PERFORM announce_redactions(v_entity_ids);
    RETURN v_count;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.check_context_replacements(
    replacements jsonb
) RETURNS void
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF jsonb_typeof(replacements) IS DISTINCT FROM 'object' THEN
        PERFORM raise_problem(problem('bad_replacements', NULL::text));
    END IF;
    PERFORM require_replacements(replacements);
END
$body$;

-- ==== store/redact/fields
-- Overwriting fields in one entity's past.

-- Returns how many versions it has changed.
CREATE OR REPLACE FUNCTION everwas_internal.redact_versions(
    entity_id uuid,
    replacements jsonb
) RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_entity everwas.entities;
    v_name text;
    v_changed uuid[];
BEGIN
    PERFORM take_writer_lock(), check_no_row_is_hidden();
    v_entity := require_business_entity(entity_id);
    replacements := require_replacements(replacements);
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    FOR v_name IN SELECT DISTINCT jsonb_object_keys(r) FROM jsonb_array_elements(replacements) r ORDER BY 1 LOOP
        v_changed := v_changed || redact_field(v_entity, v_name, ARRAY(
            SELECT r -> v_name FROM jsonb_array_elements(replacements) r WHERE r ? v_name));
    END LOOP;
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
    PERFORM announce_redactions(ARRAY[entity_id]) WHERE v_changed <> '{}';
    RETURN (SELECT count(DISTINCT id) FROM unnest(v_changed) id);
END
$body$;

-- Returns them as an array.
CREATE OR REPLACE FUNCTION everwas_internal.require_replacements(
    replacements jsonb
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF jsonb_typeof(replacements) IS DISTINCT FROM 'array' THEN
        replacements := jsonb_build_array(replacements);
    END IF;
    IF replacements = '[]' OR EXISTS (
        SELECT FROM jsonb_array_elements(replacements) r WHERE jsonb_typeof(r) <> 'object' OR r = '{}') THEN
        PERFORM raise_problem(problem('bad_replacements', NULL::text));
    END IF;
    PERFORM check_submission(replacements);
    IF EXISTS (SELECT FROM jsonb_array_elements(replacements) r WHERE is_too_deep(r)) THEN
        PERFORM raise_problem(problem('too_deep', NULL::text));
    END IF;
    RETURN replacements;
END
$body$;

-- Tells the feed's followers. The caller holds the writer lock.
CREATE OR REPLACE FUNCTION everwas_internal.announce_redactions(
    entity_ids uuid[]
) RETURNS void
LANGUAGE plpgsql VOLATILE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_change record;
BEGIN
    PERFORM outdate_entities(entity_ids);
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    v_change := announce_change(cardinality(entity_ids));
    INSERT INTO everwas.removals (seq, entity_id, recorded_at, path)
    SELECT v_change.base_seq + r.place, r.id, v_change.recorded_at, ''
    FROM unnest(entity_ids) WITH ORDINALITY r (id, place);
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
END
$body$;

-- Returns the versions that it has changed.
CREATE OR REPLACE FUNCTION everwas_internal.redact_field(
    entity everwas.entities,
    name text,
    candidates jsonb[]
) RETURNS uuid[]
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_path constant text := child_path('/content', name);
    v_schema_version_id uuid;
    v_member jsonb;
    v_changed uuid[];
BEGIN
    IF EXISTS (SELECT FROM everwas.versions v, references_of(v.version_id) r
               WHERE v.entity_id = entity.entity_id AND starts_with(r.path || '/', v_path || '/')) THEN
        PERFORM raise_problem(problem('field_refers', name, v_path));
    END IF;
    FOR v_schema_version_id IN
        SELECT v.schema_version_id FROM everwas.versions v WHERE v.entity_id = entity.entity_id AND v.content ? name
        GROUP BY v.schema_version_id ORDER BY min(v.ordinal)
    LOOP
        v_member := first_fitting(v_schema_version_id, name, candidates);
        WITH changed AS (
            UPDATE everwas.versions v SET content = (v.content - name) || v_member
            -- The casts keep the planner off the index of Schema versions.
            WHERE v.entity_id = entity.entity_id AND v.schema_version_id::text = v_schema_version_id::text
              AND v.content ? name AND v.content -> name IS DISTINCT FROM v_member -> name
            RETURNING v.version_id)
        SELECT v_changed || coalesce(array_agg(c.version_id), '{}') INTO v_changed FROM changed c;
    END LOOP;
    IF v_changed IS NULL THEN
        PERFORM raise_problem(problem('field_not_held', name, v_path));
    ELSIF entity.current_ordinal > 0 AND entity.current_version_id = ANY (v_changed) THEN
        PERFORM raise_problem(problem('current_not_redacted', name, v_path));
    END IF;
    RETURN v_changed;
END
$body$;

-- An object with the first of the values that a Schema version lets this field have.
CREATE OR REPLACE FUNCTION everwas_internal.first_fitting(
    schema_version_id uuid,
    name text,
    candidates jsonb[]
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_schema everwas.versions;
    v_definition jsonb;
    v_value jsonb;
    v_member jsonb;
    v_found container_findings;
BEGIN
    SELECT * INTO v_schema FROM version_by_id(schema_version_id);
    v_definition := jsonb_build_object('type', 'object', 'fields', jsonb_strip_nulls(jsonb_build_object(
        name, without_retired_fields(v_schema.content, v_schema.category, v_schema.entity_id) -> 'fields' -> name)));
    FOREACH v_value IN ARRAY candidates LOOP
        v_member := without_retired_fields(jsonb_build_object(name, v_value), 'business', v_schema.entity_id);
        v_found := examine_members(v_definition, '{1}', ARRAY[v_member]);
        IF v_found.refs <> '{}' THEN
            PERFORM raise_problem(problem('field_refers', name, child_path('/content', name)));
        ELSIF v_found.faults = '{}' THEN
            RETURN v_member;
        END IF;
    END LOOP;
    PERFORM raise_problem(p || jsonb_build_object('detail', format(
        'No replacement fits Schema version %s of the type, so nothing was redacted. %s', v_schema.ordinal,
        p ->> 'detail')))
    FROM unnest(v_found.faults) f, problem(f.kind, f.subject, '/content' || f.path) p;
    RETURN NULL;
END
$body$;

-- ==== store/redact/redact_context
-- Overwriting members of one call's context.

CREATE OR REPLACE FUNCTION everwas.redact_context(
    seq bigint,
    replacements jsonb
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.redact_context(bigint, jsonb)');
DECLARE
    v_call everwas.calls;
BEGIN
    PERFORM take_writer_lock(), check_no_row_is_hidden();
    IF seq IS NULL THEN PERFORM raise_problem(problem('null_argument', 'seq'::text)); END IF;
    PERFORM check_context_replacements(replacements);
    SELECT c.* INTO v_call FROM read_feed(greatest(seq, 1) - 1, 1, false) f LEFT JOIN call_of(f.row_seq) c ON true
    WHERE f.seq = seq;
    IF NOT FOUND THEN
        PERFORM raise_problem(problem('no_such_change', seq::text));
    END IF;
    PERFORM raise_problem(problem('member_not_held', k))
    FROM jsonb_object_keys(replacements) k WHERE (v_call.context ? k) IS NOT TRUE;
    PERFORM redact_calls(ARRAY[v_call.first_seq], replacements);
END;
END
$body$;
COMMENT ON ROUTINE everwas.redact_context(bigint, jsonb) IS
    '`redact_context` overwrites members of one stored context. You name the call by the `seq` of any change that it made. The feed gets a change of the kind `redacted` for the call''s first entity.';

-- ==== store/migrate/migrate_entities
-- One batch of a migration, with contents that the caller has converted.

CREATE OR REPLACE FUNCTION everwas.migrate_entities(
    schema_version_id uuid,
    contents jsonb
) RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.migrate_entities(uuid, jsonb)');
DECLARE
    v_read record;
    v_items item[];
BEGIN
    PERFORM take_writer_lock(), check_no_row_is_hidden();
    PERFORM close_earlier_versions(require_current_schema(schema_version_id));
    contents := contents #> '{}';
    v_read := migrated_items(schema_version_id, contents, require_migrated(contents));
    v_items := v_read.items;
    PERFORM raise_problem(entity_problem(f, v_items[f.item_no])) FROM unnest(v_read.faults) f;
    IF v_items IS NOT NULL THEN
        PERFORM save_items(v_items, names_entity => true);
    END IF;
    RETURN coalesce(cardinality(v_items), 0);
END;
END
$body$;
COMMENT ON ROUTINE everwas.migrate_entities(uuid, jsonb) IS
    '`migrate_entities` saves one batch of a migration that converts its records outside the database. `contents` is an array of objects, each with the `versionId` of an outdated version and its new `content`. The Schema version that you name must be the current one, and the call closes those before it. It saves the items whose version is still current, and returns how many those are. If one is refused, none is saved.';

-- ==== store/migrate/migrate_type
-- Migrating a type's entities with a function of the caller's: a trial of all, and then batches.

-- A run. `converting` is the query that calls the transform, and the arrays are its next batch.
CREATE TYPE migrating AS (
    schema_version_id uuid, converting text, batch_size integer,
    last_id uuid, version_ids uuid[], contents jsonb[], ordinals integer[]
);

CREATE OR REPLACE PROCEDURE everwas.migrate_type(
    resource_name text,
    transform regprocedure DEFAULT NULL,
    batch_size integer DEFAULT 1000,
    dry_run boolean DEFAULT false,
    context jsonb DEFAULT NULL,
    INOUT entities_migrated bigint DEFAULT NULL
)
LANGUAGE plpgsql AS $body$
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_start everwas_internal.migrating;
    v_run everwas_internal.migrating;
    v_converted pg_catalog.jsonb;
    v_one pg_catalog.jsonb;
    v_tally pg_catalog.jsonb;
BEGIN
    IF dry_run IS NOT TRUE THEN
        COMMIT; SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    v_start := everwas_internal.begin_migration(resource_name, transform, batch_size);
    BEGIN
        v_run := everwas_internal.next_outdated(v_start);
        WHILE v_run.version_ids IS NOT NULL LOOP
            BEGIN
                EXECUTE v_run.converting INTO v_converted USING v_run.version_ids, v_run.contents, v_run.ordinals;
            EXCEPTION WHEN OTHERS THEN
                v_converted := '[]';
                FOR v_no IN 1..pg_catalog.cardinality(v_run.version_ids) LOOP
                    BEGIN
                        EXECUTE v_run.converting INTO v_one
                        USING v_run.version_ids[v_no:v_no], v_run.contents[v_no:v_no], v_run.ordinals[v_no:v_no];
                    EXCEPTION WHEN OTHERS THEN
                        v_one := pg_catalog.jsonb_build_object('versionId', v_run.version_ids[v_no], 'error', SQLERRM);
                    END;
                    v_converted := pg_catalog.jsonb_concat(v_converted, v_one);
                END LOOP;
            END;
            v_tally := everwas_internal.try_batch(v_run.schema_version_id, v_converted, v_tally);
            v_run := everwas_internal.next_outdated(v_run);
        END LOOP;
        v_tally := everwas_internal.try_batch(v_run.schema_version_id, NULL, v_tally);
        -- This takes back what the transform has written, also in a transaction of the caller's.
        RAISE no_data_found;
    EXCEPTION WHEN no_data_found THEN
        NULL;
    END;
    IF dry_run THEN
        entities_migrated := pg_catalog.jsonb_extract_path_text(v_tally, 'entities')::pg_catalog.int8;
        RETURN;
    END IF;

    -- An empty batch closes the earlier Schema versions, so that no more entities become outdated.
    COMMIT; SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    entities_migrated := everwas_internal.migrate_batch(v_start.schema_version_id, '[]', 0);
    v_run := v_start;
    LOOP
        COMMIT; SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        IF context IS NOT NULL THEN
            PERFORM pg_catalog.set_config('everwas.context', context::pg_catalog.text, true);
        END IF;
        v_run := everwas_internal.next_outdated(v_run);
        EXIT WHEN v_run.version_ids IS NULL;
        BEGIN
            EXECUTE v_run.converting INTO v_converted USING v_run.version_ids, v_run.contents, v_run.ordinals;
        EXCEPTION WHEN OTHERS THEN
            v_converted := '[]';
            FOR v_no IN 1..pg_catalog.cardinality(v_run.version_ids) LOOP
                BEGIN
                    EXECUTE v_run.converting INTO v_one
                    USING v_run.version_ids[v_no:v_no], v_run.contents[v_no:v_no], v_run.ordinals[v_no:v_no];
                EXCEPTION WHEN OTHERS THEN
                    v_one := pg_catalog.jsonb_build_object('versionId', v_run.version_ids[v_no], 'error', SQLERRM);
                END;
                v_converted := pg_catalog.jsonb_concat(v_converted, v_one);
            END LOOP;
        END;
        entities_migrated := everwas_internal.migrate_batch(v_run.schema_version_id, v_converted, entities_migrated);
    END LOOP;
END
$body$;
COMMENT ON ROUTINE everwas.migrate_type(text, regprocedure, integer, boolean, jsonb, bigint) IS
    '`migrate_type` brings a type''s outdated entities to its current Schema version, by saving `transform(content)` as the next version of each. It first tries them all, and changes nothing if one would be refused. It closes the earlier Schema versions, and skips archived entities. The transform runs with your rights, and may take the ordinal of the old Schema version as a second argument.';

CREATE OR REPLACE FUNCTION everwas_internal.begin_migration(
    resource_name text,
    transform regprocedure,
    batch_size integer
) RETURNS migrating
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_no_row_is_hidden();
DECLARE
    v_call text := 'c';
BEGIN
    PERFORM check_gate();
    IF resource_name IS NULL THEN PERFORM raise_problem(problem('null_argument', 'resource_name'::text)); END IF;
    IF transform IS NOT NULL THEN
        SELECT format('%s.%I(%s)', p.pronamespace::regnamespace, p.proname,
                      CASE p.pronargs WHEN 1 THEN 'c' ELSE 'c, o' END)
        INTO v_call FROM pg_proc p
        WHERE p.oid = transform AND p.prokind = 'f' AND NOT p.proretset AND p.prorettype = 'jsonb'::regtype
          AND oidvectortypes(p.proargtypes) IN ('jsonb', 'jsonb, integer', 'jsonb, bigint');
        IF NOT FOUND THEN
            PERFORM raise_problem(problem('bad_transform', NULL::text));
        END IF;
    END IF;
    RETURN ROW(require_schema_version(require_type(resource_name), NULL), format(
            'SELECT pg_catalog.jsonb_agg(pg_catalog.jsonb_build_object(%L, v, %L, %s)) FROM ROWS FROM '
            '(pg_catalog.unnest($1), pg_catalog.unnest($2), pg_catalog.unnest($3)) b (v, c, o)',
            'versionId', 'content', v_call), require_batch_size(batch_size), '00000000-0000-0000-0000-000000000000'::uuid, NULL, NULL, NULL)::migrating;
END;
END
$body$;

-- The run with its next batch, which ends early where the contents are large.
CREATE OR REPLACE FUNCTION everwas_internal.next_outdated(
    run migrating
) RETURNS migrating
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
SET enable_sort = off
SET enable_incremental_sort = off
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_no_row_is_hidden();
DECLARE
    v_schema_id constant uuid := require_current_schema(run.schema_version_id);
    v_has_retired constant boolean := EXISTS (SELECT FROM unfinished_retirements());
    v_row record;
    v_version_ids uuid[];
    v_contents jsonb[];
    v_ordinals integer[];
    v_bytes bigint := 0;
BEGIN
    FOR v_row IN
        SELECT v.entity_id, v.version_id, v.content #> '{}' AS content, s.ordinal
        FROM live_entities_of_type(v_schema_id, run.last_id) e, version_by_id(e.current_version_id) v,
             version_by_id(v.schema_version_id) s
        WHERE v.schema_version_id <> run.schema_version_id LIMIT run.batch_size
    LOOP
        run.last_id := v_row.entity_id;
        v_version_ids := array_append(v_version_ids, v_row.version_id);
        v_ordinals := array_append(v_ordinals, v_row.ordinal);
        v_contents := array_append(v_contents, CASE
            WHEN v_has_retired THEN without_retired_fields(v_row.content, 'business', v_schema_id)
            ELSE v_row.content END);
        v_bytes := v_bytes + pg_column_size(v_row.content);
        EXIT WHEN v_bytes > 4000000;
    END LOOP;
    run.version_ids := v_version_ids;
    run.contents := v_contents;
    run.ordinals := v_ordinals;
    RETURN run;
END;
END
$body$;

-- These two are steps, so that the right to call migrate_type is enough.
CREATE OR REPLACE FUNCTION everwas_internal.try_batch(
    schema_version_id uuid,
    contents jsonb,
    tally jsonb
) RETURNS jsonb
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_rights('everwas_internal.try_batch(uuid, jsonb, jsonb)');
PERFORM check_no_row_is_hidden();
BEGIN
    RETURN everwas.try_migration(schema_version_id, contents, tally);
END;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.migrate_batch(
    schema_version_id uuid,
    contents jsonb,
    so_far bigint
) RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_rights('everwas_internal.migrate_batch(uuid, jsonb, bigint)');
PERFORM check_no_row_is_hidden();
BEGIN
    so_far := so_far + everwas.migrate_entities(schema_version_id, contents);
    RAISE NOTICE 'migrate_type: % entities migrated', so_far;
    RETURN so_far;
END;
END
$body$;

-- ==== store/migrate/migrated_items
-- From the new contents of outdated versions to the items that follow them.

-- Checks that a Schema version is its type's current one, and returns that type.
CREATE OR REPLACE FUNCTION everwas_internal.require_current_schema(
    schema_version_id uuid
) RETURNS uuid
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_type constant everwas.entities :=
        require_entity((require_version(schema_version_id, 'schema_version_id')).entity_id);
BEGIN
    IF v_type.current_version_id <> schema_version_id OR v_type.category <> 'entity_schema' THEN
        PERFORM raise_problem(problem('not_current_schema', schema_version_id::text));
    END IF;
    RETURN v_type.entity_id;
END
$body$;

-- A version that is no longer current, or not outdated, is left out, so that no entity is converted twice. new_ids has
-- an id for each content. The faults are those of contents that cannot even be read.
CREATE OR REPLACE FUNCTION everwas_internal.migrated_items(
    schema_version_id uuid,
    contents jsonb,
    new_ids uuid[],
    OUT items item[],
    OUT faults item_fault[]
) RETURNS record
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_schema_id constant uuid := require_current_schema(schema_version_id);
    v_row record;
    v_item item;
    v_no integer := 0;
BEGIN
    FOR v_row IN
        SELECT v.entity_id, v.version_id, c.given -> 'content' AS content, c.given ->> 'error' AS error
        FROM jsonb_array_elements(contents) c (given), version_by_id((c.given ->> 'versionId')::uuid) v,
             entity_by_id(v.entity_id) e
        WHERE e.current_version_id = v.version_id AND (CASE WHEN e.current_ordinal > 0 THEN e.schema_id END) = v_schema_id
          AND v.schema_version_id <> schema_version_id
    LOOP
        v_no := v_no + 1;
        v_item := ROW(v_no, true, v_row.entity_id, new_ids[v_no], v_row.version_id, 'business', schema_version_id, v_row.content, NULL, NULL, NULL, NULL)::item;
        IF v_row.error IS NOT NULL OR jsonb_typeof(v_row.content) IS DISTINCT FROM 'object' THEN
            faults := array_append(faults, ROW(v_no, 'transform_failed', NULL, coalesce(v_row.error, 'it returned no JSON object.')::text)::item_fault);
            v_item.content := '{}';
        ELSIF is_too_deep(v_row.content) THEN
            faults := array_append(faults, ROW(v_no, 'too_deep', '/content', NULL::text)::item_fault);
            v_item.content := '{}';
        END IF;
        items := array_append(items, v_item);
    END LOOP;
END
$body$;

-- Checks the shape and the size of the contents, and returns an id for each.
CREATE OR REPLACE FUNCTION everwas_internal.require_migrated(
    contents jsonb
) RETURNS uuid[]
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF jsonb_typeof(contents) IS DISTINCT FROM 'array'
       OR EXISTS (SELECT FROM jsonb_array_elements(contents) c WHERE is_id(c ->> 'versionId') IS NOT TRUE) THEN
        PERFORM raise_problem(problem('bad_migrated', NULL::text));
    END IF;
    -- The limit is on each content, so that a transform may make a full batch larger.
    IF pg_column_size(contents) > 1000000 THEN
        PERFORM check_submission(jsonb_build_array(c)) FROM jsonb_array_elements(contents) c;
    ELSIF contents <> '[]' THEN
        PERFORM check_submission(contents);
    END IF;
    RETURN ARRAY(SELECT make_id() FROM generate_series(1, jsonb_array_length(contents)));
END
$body$;

-- ==== store/migrate/try_migration
-- The trial of a migration, which saves nothing and holds no writer up.

CREATE OR REPLACE FUNCTION everwas.try_migration(
    schema_version_id uuid,
    contents jsonb,
    tally jsonb DEFAULT NULL
) RETURNS jsonb
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.try_migration(uuid, jsonb, jsonb)');
DECLARE
    v_refused constant bigint :=
        CASE WHEN is_count(tally -> 'refused') THEN (tally -> 'refused')::bigint ELSE 0 END;
    v_tried constant bigint :=
        CASE WHEN is_count(tally -> 'entities') THEN (tally -> 'entities')::bigint ELSE 0 END;
    -- One transaction may hold several trials.
    v_trial constant text := coalesce(tally ->> 'trial', gen_random_uuid()::text);
    v_judged judgement;
    v_items item[];
    v_keys item_key[];
    v_faults item_fault[];
BEGIN
    PERFORM check_gate(), check_no_row_is_hidden(), require_current_schema(schema_version_id);
    IF contents IS NULL THEN
        IF v_refused > 0 AND tally #>> '{problem,status}' IN ('400', '409') THEN
            PERFORM raise_problem(tally -> 'problem' || jsonb_build_object('more', v_refused - 1, 'detail', format(
                '%s Nothing was migrated, and %s more would be refused.', tally #>> '{problem,detail}',
                v_refused - 1)));
        END IF;
        RETURN jsonb_build_object('entities', v_tried, 'refused', v_refused);
    END IF;

    contents := contents #> '{}';
    v_judged := judge_migration(schema_version_id, contents, require_migrated(contents), v_tried > 0);
    v_items := v_judged.items;
    v_keys := ARRAY(SELECT k FROM unnest(v_judged.keys) k WHERE k.is_unique);
    -- The keys that earlier batches would have taken.
    v_faults := ARRAY(
        SELECT f FROM first_faults(v_judged.faults || ARRAY(
            SELECT ROW(k.item_no, 'key_taken', '/content' || x.paths[k.width], k.holder_id::text)::item_fault
            FROM ROWS FROM (unnest(v_keys), unnest(note_holders(
                ARRAY(SELECT trial_id_of(v_trial, k) FROM unnest(v_keys) k),
                ARRAY(SELECT (v_items[k.item_no]).entity_id FROM unnest(v_keys) k)))
            ) k (item_no, index_id, width, key, is_unique, holder_id), index_by_id(k.index_id) x
            WHERE k.holder_id <> (v_items[k.item_no]).entity_id)) f);
    RETURN jsonb_build_object(
        'trial', v_trial,
        'entities', v_tried + coalesce(cardinality(v_items), 0), 'refused', v_refused + cardinality(v_faults),
        'problem', CASE WHEN v_refused > 0 THEN tally -> 'problem'
                        WHEN v_faults <> '{}' THEN entity_problem(v_faults[1], v_items[(v_faults[1]).item_no]) END);
END;
END
$body$;
COMMENT ON ROUTINE everwas.try_migration(uuid, jsonb, jsonb) IS
    '`try_migration` tests one batch for `migrate_entities` without saving it, and returns a tally to pass with the next batch. Send all batches in one transaction, in the order of their entity ids. An item may have an `error` in place of its `content`. End with a call whose `contents` is NULL, which raises the first problem if there was one.';

-- Judges a batch by one snapshot. If it follows others, the outdated entities before it have given up their keys.
CREATE OR REPLACE FUNCTION everwas_internal.judge_migration(
    schema_version_id uuid,
    contents jsonb,
    new_ids uuid[],
    follows_others boolean
) RETURNS judgement
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_read record;
    v_judged judgement;
BEGIN
    v_read := migrated_items(schema_version_id, contents, new_ids);
    IF v_read.items IS NULL THEN
        RETURN NULL;
    END IF;
    v_judged := settled_judgement(v_read.items, NULL, false);
    v_judged.faults := v_read.faults || ARRAY(
        SELECT f FROM unnest(v_judged.faults) f
        WHERE f.item_no NOT IN (SELECT r.item_no FROM unnest(v_read.faults) r)
          AND CASE WHEN follows_others AND f.kind = 'key_taken' THEN NOT EXISTS (
              SELECT FROM entity_by_id(f.subject::uuid) e, version_by_id(e.current_version_id) v
              WHERE e.entity_id < (v_read.items[1]).entity_id AND v.schema_version_id <> schema_version_id)
              ELSE true END);
    RETURN v_judged;
END
$body$;

-- An id for a key in this trial. jsonb's own hash ignores a number's sign, so the key's text counts too, less the
-- characters in which equal numbers can differ.
CREATE FUNCTION everwas_internal.trial_id_of(
    trial text,
    key item_key
) RETURNS uuid
LANGUAGE sql STABLE AS $body$
SELECT claim_on(concat_ws(' ', pg_current_xact_id(), trial, key.index_id, translate(key.key::text, '0.', '')), key.key)
$body$;

-- ==== store/writers/notifies
-- Telling a follower of the feed whether it must poll.

CREATE OR REPLACE FUNCTION everwas.notifies() RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
    PERFORM check_gate();
    RETURN (SELECT m.notifies FROM writer_mode() m);
END
$body$;
COMMENT ON ROUTINE everwas.notifies() IS
    '`notifies` tells whether writers send a notification on the channel `everwas` when they commit.';

-- ==== store/writers/set_writers
-- Choosing whether writers take turns, and whether they send notifications.

CREATE OR REPLACE FUNCTION everwas.set_writers(
    mode text,
    notify boolean DEFAULT NULL
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.set_writers(text, boolean)');
BEGIN
    PERFORM check_gate();
    PERFORM change_writer_settings(mode, notify);
END;
END
$body$;
COMMENT ON ROUTINE everwas.set_writers(text, boolean) IS
    '`set_writers` chooses how writers share the store. With `serial`, the default, they take turns. With `parallel`, each waits only for those that it conflicts with. If `notify` is false, writers send no notifications, and followers of the feed must poll; NULL keeps the present setting. A call that changes a setting waits for all writers that are under way.';

-- ==== store/writers/writers
-- Showing who writes, and who waits.

-- It runs with its caller's rights, so that PostgreSQL shows as much of other sessions as that role may see.
CREATE OR REPLACE FUNCTION everwas.writers() RETURNS SETOF everwas.writer
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
    PERFORM pg_stat_clear_snapshot();
    RETURN QUERY
    SELECT a.pid, a.usename::text COLLATE "default", a.application_name, a.state, bool_or(NOT l.granted),
           coalesce(max(l.waitstart), a.xact_start), pg_blocking_pids(a.pid)
    FROM pg_locks l JOIN pg_stat_activity a ON a.pid = l.pid
    WHERE a.datname = current_database()
    GROUP BY a.pid, a.usename, a.application_name, a.state, a.xact_start
    HAVING bool_or(l.locktype = 'advisory' AND l.objsubid = 1
                   AND l.classid::bigint << 32 | l.objid::bigint = 28559150731977075)
    ORDER BY 5, 6, 1;
END
$body$;
COMMENT ON ROUTINE everwas.writers() IS
    '`writers` lists the sessions that hold the writers'' lock or wait for it. `since` is when the wait began, or for a holder when its transaction began. To see `since` and `state` of another role''s session, you need `pg_read_all_stats`.';

-- ==== tables/undoing/row_types
-- The values that pass between the parts of taking rows back.

-- All that a job did to one row. `before` is NULL if the job made the row, and `after` if it ended it.
--
-- From the log: `places` are its entries, and `moved_to` the rows that it became by a change of key. `overwritten` has
-- the columns that others changed between two of the job's changes.
--
-- From judging: `verb` is the statement that it needs, if any. A row that is left has a problem's name as its `cause`,
-- and `about` is the column or the table which that names.
CREATE TYPE row_change AS (
    row_id uuid, table_no integer, key jsonb, before jsonb, after jsonb, first_tick bigint, last_tick bigint,
    places tid[], moved_to uuid[], overwritten text[], is_new boolean,
    verb text, cause text, about text, holds_secret boolean
);

-- A plan is an array of these. It passes through the caller's hands, so no SQL that is made from its shape may run
-- with the store's rights.
CREATE TYPE table_plan AS (shape table_shape, rows row_change[]);

-- A row is left if the `other` is, or if that is NULL.
CREATE TYPE row_tie AS (row_id uuid, other uuid, cause text, about text);

-- A statement for the caller to run, whose one parameter is `inputs`. It must reach this many rows of its `tables`.
-- That of a single row has the values that it writes as its `change`.
CREATE TYPE callers_statement AS (sql text, inputs jsonb[], row_counts bigint[], tables regclass[], change jsonb);

-- ==== tables/undoing/filling
-- The values that a caller gives for deleted rows, where the history has none.

CREATE OR REPLACE FUNCTION everwas_internal.check_fill(
    fill jsonb
) RETURNS void
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF fill IS NULL THEN
        RETURN;
    ELSIF jsonb_typeof(fill) <> 'object' OR fill @? 'strict $.* ? (@.type() != "object")' THEN
        PERFORM raise_problem(problem('bad_fill', NULL::text));
    END IF;
    PERFORM raise_problem(problem('fill_without_table', name)) FROM jsonb_object_keys(fill) name
    WHERE NOT EXISTS (SELECT FROM everwas.table_histories h WHERE h.resource_name = name)
      AND NOT EXISTS (SELECT FROM pg_class c WHERE c.relname = name::name)
      AND name NOT IN (SELECT unnest(names_in_fill(c.oid)) FROM pg_class c WHERE c.relkind IN ('r', 'p'));
END
$body$;

-- From the least exact to the most.
CREATE OR REPLACE FUNCTION everwas_internal.names_in_fill(
    relation oid
) RETURNS text[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_names constant text[] := (pg_identify_object_as_address('pg_class'::regclass, relation, 0)).object_names;
BEGIN
    RETURN ARRAY[v_names[2], quote_ident(v_names[2]), array_to_string(v_names, '.'), relation::regclass::text];
END
$body$;

-- A table's part of `fill`, as the log would have it.
CREATE OR REPLACE FUNCTION everwas_internal.filled_values(
    shape table_shape,
    fill jsonb
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_given jsonb;
BEGIN
    IF fill IS NULL OR shape.relation IS NULL THEN
        RETURN '{}';
    END IF;
    SELECT merged(fill -> name) INTO v_given
    FROM history_by_no(shape.table_no) h, unnest(h.resource_name || names_in_fill(shape.relation)) name WHERE fill ? name;
    PERFORM raise_problem(problem('not_a_column', name, shape.relation::regclass::text))
    FROM jsonb_object_keys(v_given) name WHERE columns_in(shape, ARRAY[name]) = '{}';
    RETURN (
        SELECT coalesce(jsonb_object_agg(c.no, CASE
            WHEN v.value = 'null' THEN v.value WHEN c.base = 'jsonb'::regtype THEN jsonb_build_object('j', v.value)
            WHEN c.base = 'json'::regtype THEN to_jsonb(v.value::text) ELSE v.value END), '{}')
        FROM jsonb_each(v_given) v, unnest(columns_in(shape, ARRAY[v.key])) c
        WHERE (c.generated IN ('s', 'v')) IS NOT TRUE);
END
$body$;

-- Explains a NOT NULL violation, if it came from a value that the history lacks. A domain's names only the domain.
CREATE OR REPLACE FUNCTION everwas_internal.require_filled(
    plan table_plan[],
    table_name text,
    column_name text,
    type_name text
) RETURNS void
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
    PERFORM raise_problem(problem('value_is_missing', (p.shape).table_name, c.name))
    FROM unnest(plan) p, unnest((p.shape).columns) c
    WHERE c.dropped IS NULL
      AND (c.name = column_name AND table_name IN (
               SELECT t.relname FROM pg_class t
               WHERE t.oid = ANY ((p.shape).relation || numbers_in((p.shape).partitions)::oid[]))
           OR type_name = (SELECT t.typname FROM pg_type t WHERE t.oid = c.type_id))
      AND EXISTS (SELECT FROM unnest(p.rows) r WHERE r.verb = 'INSERT' AND NOT r.before ? c.no::text);
END
$body$;

-- ==== tables/undoing/jobs
-- What the log says that there is to take back. These steps show the log, so only those who may read it have them.

CREATE OR REPLACE FUNCTION everwas_internal.followed_by(
    earlier row_change,
    later row_change
) RETURNS row_change
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF (earlier.after IS NULL) <> (later.before IS NULL) THEN
        earlier.cause := 'left_between';
    ELSIF earlier.after IS NOT NULL THEN
        earlier.overwritten := earlier.overwritten || ARRAY(
            SELECT v.key FROM jsonb_each(later.before) v
            WHERE earlier.after ? v.key AND is_other_value(v.value, earlier.after -> v.key));
        earlier.before := later.before || earlier.before;
    END IF;
    earlier.after := coalesce(earlier.after, '{}') || later.after;
    IF earlier.before IS NOT NULL AND earlier.after IS NOT NULL THEN
        earlier.before := other_values(earlier.before, earlier.after - masked_in(earlier.after));
    END IF;
    earlier.last_tick := later.last_tick;
    earlier.places := earlier.places || later.places;
    earlier.moved_to := earlier.moved_to || later.moved_to;
    earlier.cause := coalesce(earlier.cause, later.cause);
    RETURN earlier;
END
$body$;

CREATE AGGREGATE as_one_change (row_change) (SFUNC = followed_by, STYPE = row_change);

CREATE OR REPLACE FUNCTION everwas_internal.masked_in(
    content jsonb
) RETURNS text[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF content @? 'strict $.* ? (@.type() == "object" && (exists(@.j)) is unknown)' THEN
        RETURN ARRAY(SELECT v.key FROM jsonb_each(content) v WHERE v.value = '{}'::jsonb);
    END IF;
    RETURN '{}';
END
$body$;

-- The deletes that a truncation implies, for the rows that its transaction could not see.
CREATE OR REPLACE FUNCTION everwas_internal.ended_by(
    truncation everwas.table_log
) RETURNS SETOF row_change
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_no constant integer := table_no_of(truncation.row_id);
    v_earlier constant bigint := truncated_at(v_no, NULL, truncation.tick - 1);
BEGIN
    RETURN QUERY SELECT (r).* FROM (
        SELECT ROW(id, v_no, c.key, c.content, NULL, c.tick + 1, truncation.tick, '{}', NULL, NULL, NULL, NULL, CASE WHEN NOT c.is_whole THEN 'left_unknown' END, NULL, NULL)::row_change
        FROM row_ids_of(v_no) id, live_content(id, NULL, truncation.tick, v_earlier) c
        WHERE (SELECT (n.operation, n.xid, n.began) = ('e', truncation.xid, truncation.began)
               FROM everwas.table_log n WHERE n.row_id = id AND n.tick > truncation.tick
               ORDER BY n.tick LIMIT 1) IS NOT TRUE
        OFFSET 0) s (r);
END
$body$;

-- What a job did to each row. A row that moves to another partition is deleted and inserted, so such a pair counts as
-- a change of key.
CREATE OR REPLACE FUNCTION everwas_internal.rows_of_job(
    context_containing jsonb,
    transaction_id text
) RETURNS row_change[]
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = on
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_no_row_is_hidden();
DECLARE
    v_transaction constant record := read_transaction_id(coalesce(transaction_id, '0-0'));
    v_places tid[];
BEGIN
    IF transaction_id IS NULL THEN
        v_places := ARRAY(SELECT e.ctid FROM everwas.table_log e WHERE e.context @> context_containing);
    END IF;
    RETURN changes_at(coalesce(v_places, places_of(v_transaction.xid, v_transaction.began)));
END;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.places_of(
    xid bigint,
    began timestamptz
) RETURNS tid[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET enable_seqscan = off
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN ARRAY(SELECT e.ctid FROM everwas.table_log e WHERE e.xid = xid AND e.began = began);
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.changes_at(
    places tid[]
) RETURNS row_change[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET enable_seqscan = off
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN ARRAY(
        SELECT as_one_change(s.change) FROM (
            SELECT * FROM (
                SELECT e.row_id, e.tick, ROW(e.row_id, table_no_of(e.row_id), e.key, e.before, e.after, e.tick, e.tick, ARRAY[e.ctid], CASE WHEN e.operation = 'k' OR e.operation = 'd'
                                          AND table_no_of(e.row_id) = ANY ((SELECT partitioned_histories())::integer[])
                                     THEN inserted_after(e.row_id, e.xid, e.began, e.tick) END, NULL, e.operation = 'i' AND NOT EXISTS (
                        SELECT FROM everwas.table_log b WHERE b.row_id = e.row_id AND b.tick < e.tick OFFSET 0), NULL, NULL, NULL, NULL)::row_change
                FROM everwas.table_log e WHERE e.ctid = ANY (places) AND e.operation IN ('i', 'u', 'w', 'd', 'k', 'e')
                UNION ALL
                SELECT c.row_id, c.first_tick, c FROM everwas.table_log e, ended_by(e) c
                WHERE e.ctid = ANY (places) AND e.operation = 't'
            ) s (row_id, tick, change) ORDER BY s.row_id, s.tick OFFSET 0) s
        GROUP BY s.row_id ORDER BY s.row_id);
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.partitioned_histories() RETURNS integer[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN ARRAY(SELECT h.table_no FROM everwas.table_histories h WHERE h.shape -> 'partitions' <> 'null');
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.inserted_after(
    row_id uuid,
    xid bigint,
    began timestamptz,
    tick bigint
) RETURNS uuid[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (SELECT CASE WHEN n.operation = 'i' AND n.row_id <> row_id
                             AND table_no_of(n.row_id) = table_no_of(row_id) THEN ARRAY[n.row_id] END
            FROM everwas.table_log n WHERE n.xid = xid AND n.began = began AND n.tick > tick ORDER BY n.tick LIMIT 1);
END
$body$;

-- A version as what is to come back. A value that its content lacks is the one that the next change of it found.
CREATE OR REPLACE FUNCTION everwas_internal.row_as_version(
    row_id uuid,
    version_id uuid
) RETURNS row_change
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
DECLARE
    v_no constant integer := table_no_of(row_id);
    v_tick constant bigint := tick_in(version_id);
    v_change row_change;
BEGIN
    SELECT row_id, v_no, e.key, c.content, v_tick, (
               SELECT array_agg(l.ctid) FROM everwas.table_log l WHERE l.row_id = row_id AND l.tick <= v_tick)
    INTO v_change.row_id, v_change.table_no, v_change.key, v_change.before, v_change.first_tick, v_change.places
    FROM last_entry(row_id, NULL, v_tick) e
    LEFT JOIN live_content(row_id, NULL, v_tick, truncated_at(v_no, NULL, v_tick)) c ON true;
    SELECT jsonb_object_agg(c.no, l.value) INTO v_change.after
    FROM history_by_no(v_no) h, unnest((shape_of(h)).columns) c, LATERAL (
        SELECT l.before -> c.no::text FROM everwas.table_log l
        WHERE NOT v_change.before ? c.no::text AND is_logged(c) AND (c.added > v_tick) IS NOT TRUE
          AND l.row_id = row_id AND l.tick > v_tick AND l.operation IN ('i', 'u', 'w', 'd', 'k', 'e') AND l.before ? c.no::text
        ORDER BY l.tick LIMIT 1) l (value);
    v_change.before := v_change.before || coalesce(v_change.after, '{}');
    v_change.after := NULL;
    RETURN v_change;
END
$body$;

-- ==== tables/undoing/judging
-- Locking the rows, and deciding for each by itself whether it can go back, and by which statement.

-- A table's columns by what they mean for taking back, as numbers. `made` are those that PostgreSQL computes.
CREATE TYPE column_kinds AS (
    secret text[], dropped text[], made text[], always text[], ignored text[], not_null text[], uncompared text[],
    retyped jsonb, last_retyped bigint, last_added bigint, has_masks boolean, needs_cleaning boolean, legend legend
);

CREATE OR REPLACE FUNCTION everwas_internal.kinds_of(
    shape table_shape
) RETURNS column_kinds
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (SELECT ROW(coalesce(array_agg(c.no::text) FILTER (WHERE c.secret IS NOT NULL), '{}'), coalesce(array_agg(c.no::text) FILTER (WHERE c.dropped IS NOT NULL), '{}'), coalesce(array_agg(c.no::text) FILTER (WHERE c.generated IN ('s', 'v')), '{}'), coalesce(array_agg(c.no::text) FILTER (WHERE c.generated = 'a'), '{}'), coalesce(array_agg(c.no::text) FILTER (WHERE c.is_ignored), '{}'), coalesce(array_agg(c.no::text) FILTER (WHERE a.attnotnull), '{}'), coalesce(array_agg(c.no::text) FILTER (
            WHERE c.secret IS NOT NULL OR c.dropped IS NOT NULL OR c.generated IN ('s', 'v') OR c.is_ignored), '{}'), jsonb_object_agg(c.no, c.retyped) FILTER (WHERE c.retyped IS NOT NULL), max(c.retyped), max(c.added), bool_or(c.secret IS NOT NULL), bool_or(c.retired IS NOT NULL OR c.relabelled IS NOT NULL), legend_of(shape))::column_kinds
    FROM unnest(shape.columns) c LEFT JOIN pg_attribute a ON a.attrelid = shape.relation AND a.attnum = c.attnum);
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.left_for(
    r row_change,
    cause text,
    about text DEFAULT NULL
) RETURNS row_change
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    r.verb := NULL;
    r.cause := cause;
    r.about := about;
    RETURN r;
END
$body$;

-- The name of one of these columns that the content has.
CREATE OR REPLACE FUNCTION everwas_internal.name_among(
    content jsonb,
    nos text[],
    kinds column_kinds
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (SELECT (kinds.legend).names ->> no FROM unnest(nos) no WHERE content ? no LIMIT 1);
END
$body$;

-- The columns that have changed their type since a tick, so that earlier values may be in other units.
CREATE OR REPLACE FUNCTION everwas_internal.retyped_since(
    kinds column_kinds,
    tick bigint
) RETURNS text[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF kinds.last_retyped > tick THEN
        RETURN ARRAY(SELECT v.key FROM jsonb_each(kinds.retyped) v WHERE v.value::bigint > tick);
    END IF;
    RETURN '{}';
END
$body$;

-- What the history has for inserting a deleted row. `fill` or a default must give the rest.
CREATE OR REPLACE FUNCTION everwas_internal.values_to_insert(
    content jsonb,
    kinds column_kinds
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_no text;
BEGIN
    FOREACH v_no IN ARRAY kinds.not_null LOOP
        IF content -> v_no = 'null' THEN
            content := content - v_no;
        END IF;
    END LOOP;
    RETURN content - (kinds.secret || kinds.dropped || kinds.made || masked_in(content));
END
$body$;

-- A column that others have written since the job made the row, and whose value cannot be compared with the job's.
CREATE OR REPLACE FUNCTION everwas_internal.written_by_others(
    r row_change,
    kinds column_kinds
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT (kinds.legend).names ->> v.key FROM (
            SELECT DISTINCT ON (v.key) v.* FROM everwas.table_log e, jsonb_each(e.after) v
            WHERE e.row_id = r.row_id AND e.tick > r.first_tick AND e.operation IN ('i', 'u', 'w', 'd', 'k', 'e')
              AND e.ctid <> ALL (r.places) AND v.key <> ALL (kinds.dropped || kinds.made || kinds.ignored)
              AND (NOT r.after ? v.key OR v.key = ANY (kinds.secret) AND e.operation <> 'i')
            ORDER BY v.key, e.tick DESC) v
        WHERE v.value <> coalesce((kinds.legend).blank -> v.key, 'null') LIMIT 1);
END
$body$;

-- Afterwards `before` has the values to write, and `after` those of the job that were compared.
CREATE OR REPLACE FUNCTION everwas_internal.judged(
    r row_change,
    live jsonb,
    kinds column_kinds
) RETURNS row_change
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_changed jsonb;
    v_column text;
BEGIN
    r.holds_secret := live -> 'secret';
    IF r.cause IS NOT NULL THEN
        RETURN r;
    ELSIF (r.after IS NULL) <> (live IS NULL) THEN
        RETURN left_for(r, CASE WHEN live IS NULL THEN 'left_gone' ELSE 'left_back' END);
    ELSIF r.before IS NULL AND r.after IS NULL THEN
        RETURN r;
    ELSIF r.before IS NULL THEN
        r.verb := 'DELETE';
        v_changed := r.after - kinds.uncompared;
        IF kinds.has_masks OR kinds.last_added > r.first_tick THEN
            v_column := written_by_others(r, kinds);
        END IF;
    ELSIF r.after IS NULL THEN
        r.verb := 'INSERT';
        r.before := values_to_insert(r.before, kinds);
        v_changed := r.before;
    ELSE
        r.before := r.before - kinds.made;
        r.verb := CASE WHEN r.before <> '{}' THEN 'UPDATE' END;
        v_changed := r.before;
        IF v_changed ?| kinds.dropped THEN
            RETURN left_for(r, 'left_dropped', name_among(v_changed, kinds.dropped, kinds));
        END IF;
        IF v_changed ?| (kinds.secret || masked_in(v_changed)) THEN
            RETURN left_for(r, 'left_secret', name_among(v_changed, (kinds.secret || masked_in(v_changed)), kinds));
        END IF;
        IF v_changed ?| kinds.always THEN
            RETURN left_for(r, 'left_identity', name_among(v_changed, kinds.always, kinds));
        END IF;
    END IF;
    IF kinds.last_retyped > r.first_tick THEN
        IF v_changed ?| retyped_since(kinds, r.first_tick) THEN
            RETURN left_for(r, 'left_retyped', name_among(v_changed, retyped_since(kinds, r.first_tick), kinds));
        END IF;
    END IF;
    IF kinds.needs_cleaning THEN
        r.before := cleaned(r.before, kinds.legend);
        r.after := cleaned(r.after, kinds.legend);
    END IF;
    r.after := r.after - kinds.uncompared;
    IF r.overwritten <> '{}' THEN
        v_column := coalesce(v_column, name_among(coalesce(r.after, r.before - kinds.ignored), r.overwritten, kinds));
    END IF;
    IF (live || r.after)::text <> live::text THEN
        v_column := name_among(r.after, numbers_in(other_values(r.after, live)), kinds);
    END IF;
    IF v_column IS NOT NULL THEN
        RETURN left_for(r, 'left_changed', v_column);
    END IF;
    RETURN r;
END
$body$;

-- The lock that the statements would take. The strong one also keeps new rows from referring to these.
CREATE OR REPLACE FUNCTION everwas_internal.locking_for(
    shape table_shape,
    rows row_change[]
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN CASE WHEN EXISTS (SELECT FROM unnest(rows) r WHERE r.before IS NULL) OR EXISTS (
        SELECT FROM foreign_keys_to(shape) f, unnest(columns_in(shape, f.parent_names)) c, unnest(rows) r
        WHERE c.no <> ALL (shape.key) AND r.before ? c.no::text)
    THEN 'FOR UPDATE OF t' ELSE 'FOR NO KEY UPDATE OF t' END;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.judge_rows(
    job row_change[]
) RETURNS table_plan[]
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
SET intervalstyle = postgres
SET extra_float_digits = 1
SET bytea_output = hex
SET lc_monetary = 'C'
SET xmloption = content
SET array_nulls = on
SET quote_all_identifiers = off
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_rights('everwas_internal.judge_rows(row_change[])');
PERFORM check_no_row_is_hidden();
DECLARE
    v_no integer;
    v_rows row_change[];
    v_shape table_shape;
    v_kinds column_kinds;
    v_live jsonb[];
    v_outdated uuid[];
    v_plan table_plan[];
BEGIN
    FOR v_no, v_rows IN SELECT r.table_no, array_agg(r) FROM unnest(job) r GROUP BY 1 ORDER BY 1 LOOP
        v_shape := held_shape(v_no);
        v_rows := with_keys(v_shape, v_rows);
        IF v_shape.relation IS NOT NULL AND NOT v_shape.is_keyless THEN
            v_kinds := kinds_of(v_shape);
            v_live := live_values(v_shape, v_rows, ARRAY(
                SELECT jsonb_object_keys(r.after) FROM unnest(v_rows) r
                UNION SELECT 'secret' FROM unnest(v_rows) r WHERE r.moved_to IS NOT NULL), locking_for(v_shape, v_rows));
            v_outdated := outdated_rows(v_rows);
            FOR v_at IN 1..cardinality(v_rows) LOOP
                v_rows[v_at] := CASE WHEN v_rows[v_at].row_id = ANY (v_outdated)
                                     THEN left_for(v_rows[v_at], 'left_unknown')
                                     ELSE judged(v_rows[v_at], v_live[v_at], v_kinds) END;
            END LOOP;
        END IF;
        v_plan := v_plan || ROW(v_shape, v_rows)::table_plan;
    END LOOP;
    RETURN v_plan;
END;
END
$body$;

-- The plan that makes a row what `before` has, whoever has changed it since. NULL if its history must be read again.
CREATE OR REPLACE FUNCTION everwas_internal.judge_version(
    r row_change
) RETURNS table_plan[]
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
SET intervalstyle = postgres
SET extra_float_digits = 1
SET bytea_output = hex
SET lc_monetary = 'C'
SET xmloption = content
SET array_nulls = on
SET quote_all_identifiers = off
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_rights('everwas_internal.judge_version(row_change)');
DECLARE
    v_shape constant table_shape := held_shape(r.table_no);
    v_kinds constant column_kinds := kinds_of(v_shape);
    v_live jsonb;
    v_column text;
BEGIN
    r := (with_keys(v_shape, ARRAY[r]))[1];
    IF v_shape.relation IS NULL THEN
        PERFORM raise_problem(problem('version_without_table', v_shape.table_name::text));
    ELSIF r.cause IS NOT NULL THEN
        PERFORM raise_problem(problem('version_of_other_key', v_shape.relation::regclass::text));
    END IF;
    r.before := cleaned(r.before, v_kinds.legend);
    v_live := (live_values(v_shape, ARRAY[r], numbers_in(r.before), locking_for(v_shape, ARRAY[r])))[1];
    IF outdated_rows(ARRAY[r]) <> '{}' THEN
        RETURN NULL;
    ELSIF r.before IS NULL THEN
        r.verb := CASE WHEN v_live IS NOT NULL THEN 'DELETE' END;
    ELSIF v_live IS NULL THEN
        r.verb := 'INSERT';
        r.before := values_to_insert(r.before, v_kinds);
    ELSE
        r.before := other_values(r.before - (v_kinds.uncompared || v_kinds.always || masked_in(r.before)), v_live);
        r.verb := CASE WHEN r.before <> '{}' THEN 'UPDATE' END;
    END IF;
    v_column := name_among(jsonb_strip_nulls(r.before) - v_shape.key::text[], retyped_since(v_kinds, r.first_tick),
                           v_kinds);
    IF v_column IS NOT NULL THEN
        PERFORM raise_problem(problem('version_of_other_type', v_shape.relation::regclass::text, v_column));
    END IF;
    RETURN ARRAY[ROW(v_shape, ARRAY[r])::table_plan];
END;
END
$body$;

-- ==== tables/undoing/live_rows
-- Finding the table's own rows for those of the log.

-- A query that has these columns' values by name, in their types. `source` reads objects that have them as the log does.
CREATE OR REPLACE FUNCTION everwas_internal.logged_values_sql(
    columns table_column[],
    source text
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT format('SELECT %s FROM %s r (%s)', string_agg(format(f.value || ' AS %2$I', c.no, c.name), ', '),
                      source, string_agg(format('"%s" %s', c.no, f.type), ', '))
        FROM unnest(columns) c, LATERAL (SELECT
            CASE WHEN 'jsonb'::regtype IN (c.base, c.element) THEN 'jsonb' WHEN c.base = 'json'::regtype THEN 'text'
                 WHEN c.element = 'json'::regtype THEN 'text[]' ELSE format_type(c.base, -1) END,
            CASE WHEN c.base = 'jsonb'::regtype THEN 'pg_catalog.jsonb_object_field(r.%1$I, ''j'')'
                 WHEN c.element = 'jsonb'::regtype THEN
                     'CASE WHEN pg_catalog.texteq(pg_catalog.jsonb_typeof(r.%1$I), ''array'') '
                     'THEN ARRAY(SELECT pg_catalog.jsonb_array_elements(r.%1$I)) '
                     'ELSE pg_catalog.jsonb_array_element_text(r.%1$I, 0)::jsonb[] END'
                 ELSE 'r.%1$I' END || '::' || replace(format_type(c.base, -1), '%', '%%')) f (type, value));
END
$body$;

-- For each row, in order, the values that the table has in these columns, or NULL if it has no such row. The member
-- `secret` says whether it holds one. A key that is spelt in another way, as 1.0 for 1.00, is another row's.
CREATE OR REPLACE FUNCTION everwas_internal.live_values(
    shape table_shape,
    rows row_change[],
    nos text[],
    locking text
) RETURNS jsonb[]
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
SET enable_seqscan = on
SET enable_bitmapscan = on
AS $body$
#variable_conflict use_variable
DECLARE
    v_pairs constant text[] := ARRAY(
        SELECT pair_sql(c, 't') FROM unnest(shape.columns) c
        WHERE c.no::text = ANY (nos) AND is_logged(c) AND c.secret IS NULL
        UNION ALL
        SELECT format('''secret'', %s', string_agg(format('num_nonnulls(t.%I) > 0', c.name), ' OR '))
        FROM unnest(shape.columns) c
        WHERE 'secret' = ANY (nos) AND c.dropped IS NULL AND (c.secret IS NOT NULL OR c.retired IS NOT NULL)
          AND (c.generated IN ('s', 'v')) IS NOT TRUE HAVING count(*) > 0);
    v_values jsonb[];
BEGIN
    EXECUTE format(
        'SELECT ARRAY(SELECT (SELECT %s FROM (%s) k, %s t WHERE %s AND %s %s) FROM unnest($1) u (key))',
        object_sql(v_pairs), logged_values_sql(key_columns(shape), 'jsonb_to_record(u.key)'), table_sql(shape),
        same_key_sql(shape),
        CASE WHEN is_counted(shape) THEN 'true' ELSE format('(%s)::text = u.key::text', key_sql(shape, 't')) END, locking)
    INTO v_values USING ARRAY(SELECT CASE WHEN r.cause IS DISTINCT FROM 'left_other_key' THEN r.key END
                              FROM unnest(rows) r);
    RETURN v_values;
END
$body$;

-- A history's shape, which holds until the transaction ends. Its relation is NULL if it has no table.
CREATE OR REPLACE FUNCTION everwas_internal.held_shape(
    table_no integer
) RETURNS table_shape
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_relation constant regclass := (SELECT table_of(h) FROM history_by_no(table_no) h);
    v_shape table_shape;
BEGIN
    IF v_relation IS NOT NULL THEN
        PERFORM require_readable(v_relation);
        EXECUTE format('LOCK TABLE ONLY %s IN ROW EXCLUSIVE MODE', v_relation);
    END IF;
    v_shape := (SELECT shape_of(h) FROM history_by_no(table_no) h);
    IF v_shape.relation <> v_relation THEN
        RETURN held_shape(table_no);
    END IF;
    -- A table that was rewritten or emptied looks empty to an older snapshot, which also misses what the store noted.
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') AND EXISTS (
        SELECT FROM pg_class c
        WHERE c.oid = ANY (v_shape.relation || numbers_in(v_shape.partitions)::oid[])
          AND (c.relfilenode <> pg_relation_filenode(c.oid) OR c.oid = v_shape.relation AND c.relnatts <> v_shape.width))
    THEN
        RAISE serialization_failure USING MESSAGE = format(
            'The table %s was altered or truncated after this transaction''s snapshot; try again.', v_relation);
    END IF;
    RETURN v_shape;
END
$body$;

-- The rows with their whole keys and today's labels. One whose key the table cannot have any more gets that cause.
CREATE OR REPLACE FUNCTION everwas_internal.with_keys(
    shape table_shape,
    rows row_change[]
) RETURNS row_change[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_legend constant legend := legend_of(shape);
    v_columns constant table_column[] := key_columns(shape);
    v_nos constant text[] := shape.key;
    v_retyped constant bigint := (SELECT max(c.retyped) FROM unnest(v_columns) c);
    v_counted_no constant integer := shape.counted_no;
    v_has_key constant boolean := shape.relation IS NOT NULL AND NOT shape.is_keyless;
    v_row row_change;
    v_rows row_change[];
BEGIN
    FOREACH v_row IN ARRAY rows LOOP
        v_row.key := key_of(v_row.row_id, v_row.key, v_counted_no);
        IF v_legend.relabelled IS NOT NULL THEN
            v_row.key := cleaned(v_row.key, v_legend);
        END IF;
        IF NOT v_has_key OR NOT v_row.key ?& v_nos OR v_row.key - v_nos <> '{}' OR v_retyped > v_row.first_tick
           AND is_other_value(as_logged(v_columns, named(v_row.key, v_legend.names)), v_row.key) THEN
            v_row.cause := CASE WHEN shape.relation IS NULL THEN 'left_untracked'
                                ELSE 'left_other_key' END;
        END IF;
        v_rows := array_append(v_rows, v_row);
    END LOOP;
    RETURN v_rows;
END
$body$;

-- Those rows whose entries were erased, redacted or pruned after they were read, as while a lock was awaited.
CREATE OR REPLACE FUNCTION everwas_internal.outdated_rows(
    rows row_change[]
) RETURNS uuid[]
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN ARRAY(SELECT r.row_id FROM unnest(rows) r WHERE cardinality(r.places) <> (
        SELECT count(*) FROM everwas.table_log e WHERE e.ctid = ANY (r.places)));
END
$body$;

-- ==== tables/undoing/side_effects
-- What the tables' own triggers have made of the rows that were taken back.

CREATE OR REPLACE FUNCTION everwas_internal.has_own_triggers(
    shape table_shape
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN EXISTS (
        SELECT FROM unnest(shape.relation || numbers_in(shape.partitions)::oid[]) r (relation)
        WHERE (SELECT c.relhasrules FROM pg_class c WHERE c.oid = r.relation) OR EXISTS (
            SELECT FROM pg_trigger t WHERE t.tgrelid = r.relation AND NOT t.tgisinternal AND t.tgenabled <> 'D'
              AND t.oid NOT IN (SELECT o.trigger_id FROM triggers_of(r.relation) o)));
END
$body$;

-- A table's trigger may stamp each write with a time, or count it. Such a value is not meant to come back.
CREATE FUNCTION everwas_internal.is_stamp(
    c table_column,
    wanted jsonb,
    jobs jsonb,
    live jsonb
) RETURNS boolean
LANGUAGE sql STABLE AS $body$
SELECT c.base IN ('timestamptz'::regtype, 'timestamp'::regtype, 'date'::regtype)
    OR is_integer(c) AND wanted < jobs AND jobs < live
$body$;

-- The plan for the values that are not back after the statements have run, or NULL if all are. A trigger that keeps a
-- total changes a row that is reverted already. A row that is missing, or has come back, has no verb.
CREATE OR REPLACE FUNCTION everwas_internal.disturbed_rows(
    plan table_plan[]
) RETURNS table_plan[]
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
SET intervalstyle = postgres
SET extra_float_digits = 1
SET bytea_output = hex
SET lc_monetary = 'C'
SET xmloption = content
SET array_nulls = on
SET quote_all_identifiers = off
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_rights('everwas_internal.disturbed_rows(table_plan[])');
PERFORM check_no_row_is_hidden();
DECLARE
    v_part table_plan;
    v_stamps boolean;
    v_rows row_change[];
    v_ignored text[];
    v_next table_plan[];
BEGIN
    IF NOT EXISTS (SELECT FROM unnest(plan) p WHERE has_own_triggers(p.shape)) THEN
        RETURN NULL;
    END IF;
    FOREACH v_part IN ARRAY plan LOOP
        v_rows := ARRAY(SELECT r FROM unnest(v_part.rows) r WHERE r.cause IS NULL);
        CONTINUE WHEN v_rows = '{}';
        v_part.shape := held_shape((v_part.shape).table_no);
        v_stamps := has_own_triggers(v_part.shape);
        v_ignored := (legend_of(v_part.shape)).ignored;
        v_part.rows := ARRAY(
            SELECT ROW(r.row_id, NULL, r.key, d.wanted, NULL, r.first_tick, r.last_tick, NULL, NULL, NULL, NULL, CASE WHEN d.wanted IS NOT NULL THEN 'UPDATE' END, NULL, d.name, NULL)::row_change
            FROM live_values(v_part.shape, v_rows, ARRAY(
                     SELECT DISTINCT jsonb_object_keys(coalesce(r.after, '{}') || r.before) FROM unnest(v_rows) r), '') a (lives),
                 LATERAL ROWS FROM (unnest(a.lives)) WITH ORDINALITY l (live, no)
                 JOIN unnest(v_rows) WITH ORDINALITY r ON r.ordinality = l.no, LATERAL (
                SELECT jsonb_object_agg(v.key, v.value), min(c.name)
                FROM jsonb_each((coalesce(r.after, '{}') || r.before) - v_ignored) v
                JOIN unnest((v_part.shape).columns) c ON c.no::text = v.key
                WHERE (l.live || coalesce(r.after, '{}') || r.before)::text <> l.live::text
                  AND is_other_value(v.value, l.live -> v.key)
                  AND (v_stamps AND is_stamp(c, v.value, coalesce(r.after -> v.key, l.live -> v.key), l.live -> v.key))
                      IS NOT TRUE) d (wanted, name)
            WHERE d.wanted IS NOT NULL OR (r.before IS NULL) <> (l.live IS NULL));
        IF v_part.rows <> '{}' THEN
            v_next := v_next || v_part;
        END IF;
    END LOOP;
    RETURN v_next;
END;
END
$body$;

-- Whether totals may be set to what they were. A row that is left may count in one, so its trigger knows better.
CREATE OR REPLACE FUNCTION everwas_internal.may_set_totals(
    plan table_plan[]
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_no_row_is_hidden();
BEGIN
    RETURN NOT EXISTS (SELECT FROM unnest(plan) p
                       WHERE has_own_triggers(p.shape) AND EXISTS (SELECT FROM unnest(p.rows) r WHERE r.cause IS NOT NULL));
END;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.ties_to_triggers(
    disturbed table_plan[]
) RETURNS row_tie[]
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_no_row_is_hidden();
BEGIN
    PERFORM refuse_missed_row((p.shape).relation, false) FROM unnest(disturbed) p, unnest(p.rows) r WHERE r.verb IS NULL;
    RETURN ARRAY(SELECT ROW(r.row_id, NULL, 'left_to_trigger', r.about)::row_tie
                 FROM unnest(disturbed) p, unnest(p.rows) r);
END;
END
$body$;

-- ==== tables/undoing/statements
-- The statements that carry a plan out.

-- Reads an input. That can run a domain's checks, so the caller does it, but under the settings that the log has.
CREATE OR REPLACE FUNCTION everwas_internal.typed_input(
    sql text,
    input jsonb
) RETURNS SETOF record
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET intervalstyle = postgres
SET extra_float_digits = 1
SET bytea_output = hex
SET lc_monetary = 'C'
SET xmloption = content
SET array_nulls = on
SET quote_all_identifiers = off
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN QUERY EXECUTE sql USING input;
END
$body$;

-- A FROM item k with these columns of an input. The limit only tells the planner how many rows there are.
CREATE OR REPLACE FUNCTION everwas_internal.input_sql(
    columns table_column[],
    input_no integer,
    most bigint
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN format('(SELECT * FROM everwas_internal.typed_input(%s, $1[%s]) k (%s) LIMIT %s) k',
                  quote_literal(logged_values_sql(columns, 'pg_catalog.jsonb_to_recordset($1)')), input_no,
                  (SELECT string_agg(format('%I %s', c.name, format_type(c.base, -1)), ', ') FROM unnest(columns) c), most);
END
$body$;

-- An INSERT passes over a key that has come back meanwhile, which above READ COMMITTED is PostgreSQL's own 40001.
CREATE OR REPLACE FUNCTION everwas_internal.statement_sql(
    shape table_shape,
    verb text,
    nos text[],
    input_no integer,
    most bigint
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_input constant text := input_sql(ARRAY(
        SELECT c FROM unnest(shape.columns) c WHERE c.no::text = ANY (nos) OR c.no = ANY (shape.key)), input_no, most);
    v_names text;
    v_settings text;
BEGIN
    SELECT string_agg(quote_ident(c.name), ', '), string_agg(format('%I = %s', c.name, reverted_value_sql(c)), ', ')
    INTO v_names, v_settings FROM unnest(shape.columns) c WHERE c.no::text = ANY (nos);
    RETURN CASE verb
        WHEN 'DELETE' THEN format('DELETE FROM %s t USING %s WHERE %s', table_sql(shape), v_input, same_key_sql(shape))
        WHEN 'UPDATE' THEN
            format('UPDATE %s t SET %s FROM %s WHERE %s', table_sql(shape), v_settings, v_input, same_key_sql(shape))
        ELSE format('INSERT INTO %1$s (%2$s) OVERRIDING SYSTEM VALUE SELECT %2$s FROM %3$s%4$s',
                    shape.relation::regclass, v_names, v_input, (
            SELECT format(' ON CONFLICT (%s) DO NOTHING', string_agg(quote_ident(c.name), ', '))
            FROM unnest(key_columns(shape)) c
            HAVING NOT (SELECT r.relhasrules FROM pg_class r WHERE r.oid = shape.relation))) END;
END
$body$;

-- The rows that one statement can write. Deletes come first and inserts last, which frees unique values in time.
CREATE FUNCTION everwas_internal.batches_of(
    plan table_plan[],
    fill jsonb
) RETURNS TABLE (shape table_shape, verb text, nos text[], inputs jsonb[], turns bigint[])
LANGUAGE sql STABLE AS $body$
SELECT p.shape, b.verb, b.nos, b.inputs, b.turns
FROM unnest(plan) p, filled_values(p.shape, fill) f (filled), LATERAL (
    SELECT r.verb, ARRAY(SELECT jsonb_object_keys(v.written)), array_agg(r.key || v.written),
           array_agg(CASE r.verb WHEN 'DELETE' THEN r.first_tick ELSE r.last_tick END)
    FROM unnest(p.rows) r, LATERAL (
        SELECT CASE r.verb WHEN 'DELETE' THEN '{}' WHEN 'INSERT' THEN f.filled || r.before ELSE r.before END) v (written)
    WHERE r.verb IS NOT NULL GROUP BY 1, 2) b (verb, nos, inputs, turns)
ORDER BY array_position('{DELETE, UPDATE, INSERT}', b.verb), b.turns[1] DESC
$body$;

-- All in one. Foreign keys are checked at its end, and act only then, so no order of the tables matters.
CREATE OR REPLACE FUNCTION everwas_internal.whole_statement(
    plan table_plan[],
    fill jsonb
) RETURNS callers_statement
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT ROW('WITH ' || string_agg(format('"everwas %s" AS (%s RETURNING 1)', b.no, statement_sql(
                       b.shape, b.verb, b.nos, b.no::integer, cardinality(b.inputs))), ', ') || ' SELECT ARRAY['
                   || string_agg(format('(SELECT pg_catalog.count(*) FROM "everwas %s")', b.no), ', ') || ']', array_agg(to_jsonb(b.inputs)), array_agg(cardinality(b.inputs)), array_agg((b.shape).relation), NULL)::callers_statement
        FROM batches_of(plan, fill) WITH ORDINALITY b (shape, verb, nos, inputs, turns, no));
END
$body$;

-- One for each row, from the last change back. A row that is to go waits for all that changed since it came.
CREATE OR REPLACE FUNCTION everwas_internal.row_statements(
    plan table_plan[],
    fill jsonb
) RETURNS callers_statement[]
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN ARRAY(
        SELECT ROW(s.sql, ARRAY[jsonb_build_array(r.input)], '{1}', ARRAY[(b.shape).relation], values_at(r.input, b.nos))::callers_statement
        FROM batches_of(plan, fill) b, statement_sql(b.shape, b.verb, b.nos, 1, 1) s (sql),
             unnest(b.inputs, b.turns) r (input, turn)
        ORDER BY r.turn DESC);
END
$body$;

-- The table still has the members that were retired from its history, and must not lose them.
CREATE OR REPLACE FUNCTION everwas_internal.reverted_value_sql(
    c table_column
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN format(CASE
        WHEN c.retired IS NULL THEN 'k.%1$I'
        WHEN c.base = 'jsonb'::regtype THEN 'everwas_internal.with_retired_members(k.%1$I, t.%1$I, %2$L)'
        WHEN c.element = 'jsonb'::regtype THEN
            'CASE WHEN pg_catalog.texteq(pg_catalog.to_jsonb(t.%1$I)::text, everwas_internal.with_retired_members('
            'pg_catalog.to_jsonb(k.%1$I), pg_catalog.to_jsonb(t.%1$I), %2$L)::text) THEN t.%1$I ELSE k.%1$I END'
        ELSE 'k.%1$I' END, c.name, c.retired);
END
$body$;

-- The wanted value with those members of the live one. In an array that has changed, nothing says which element a
-- member belongs to.
CREATE OR REPLACE FUNCTION everwas_internal.with_retired_members(
    wanted jsonb,
    live jsonb,
    paths jsonb
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
DECLARE
    v_member record;
BEGIN
    IF NOT is_other_value(wanted, without_paths(live, paths)) THEN
        RETURN live;
    END IF;
    FOR v_member IN
        SELECT p ->> 0 AS name, jsonb_agg(p - 0) AS paths, bool_or(p -> 1 IS NULL) AS is_retired
        FROM jsonb_array_elements(paths) p
        WHERE jsonb_typeof(wanted) = 'object' AND live -> (p ->> 0) IS NOT NULL GROUP BY 1
    LOOP
        IF v_member.is_retired THEN
            wanted := jsonb_set(wanted, ARRAY[v_member.name], live -> v_member.name);
        ELSIF wanted ? v_member.name THEN
            wanted := jsonb_set(wanted, ARRAY[v_member.name],
                                with_retired_members(wanted -> v_member.name, live -> v_member.name, v_member.paths));
        END IF;
    END LOOP;
    RETURN wanted;
END
$body$;

-- ==== tables/undoing/taking_back
-- Taking back a job's rows, or one row to a version, from judging to the outcome.

-- Returns the plan that it has carried out. It takes back its own statements if a trigger keeps a value from coming
-- back, and goes again without that row.
CREATE OR REPLACE FUNCTION everwas_internal.take_back(
    job row_change[],
    fill jsonb
) RETURNS table_plan[]
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_judged everwas_internal.table_plan[] := everwas_internal.judge_rows(job);
    v_plan everwas_internal.table_plan[];
    v_disturbed everwas_internal.table_plan[];
    v_kept everwas_internal.row_tie[];
BEGIN
    LOOP
        v_plan := everwas_internal.with_tied_rows_left(
            v_judged, pg_catalog.array_cat(v_kept, everwas_internal.ties_to_children(v_judged)));
        BEGIN
            PERFORM everwas_internal.write_rows(v_plan, fill);
            v_disturbed := everwas_internal.disturbed_rows(v_plan);
            -- One total may feed another, so each table gets a round, and no more, since two may feed each other.
            FOR v_round IN 1..pg_catalog.cardinality(v_plan) LOOP
                EXIT WHEN v_disturbed IS NULL OR NOT everwas_internal.may_set_totals(v_plan);
                PERFORM everwas_internal.write_rows(v_disturbed, NULL);
                v_disturbed := everwas_internal.disturbed_rows(v_plan);
            END LOOP;
            IF v_disturbed IS NULL THEN
                RETURN v_plan;
            END IF;
            RAISE SQLSTATE 'PTUND';
        EXCEPTION WHEN SQLSTATE 'PTUND' THEN
            v_kept := pg_catalog.array_cat(v_kept, everwas_internal.ties_to_triggers(v_disturbed));
        WHEN SQLSTATE 'PT409' OR insufficient_privilege THEN
            v_plan := v_judged;
            v_judged := everwas_internal.judge_rows(job);
            IF pg_catalog.array_eq(v_judged, v_plan) THEN
                RAISE;
            END IF;
        END;
    END LOOP;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.undo_rows(
    job row_change[],
    fill jsonb,
    dry_run boolean
) RETURNS table_plan[]
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_plan everwas_internal.table_plan[];
BEGIN
    v_plan := everwas_internal.take_back(job, fill);
    IF dry_run THEN
        SET CONSTRAINTS ALL IMMEDIATE;
        RAISE SQLSTATE 'PTUND';
    END IF;
    PERFORM everwas_internal.advance_sequences(v_plan);
    RETURN v_plan;
EXCEPTION WHEN SQLSTATE 'PTUND' THEN
    RETURN v_plan;
END
$body$;

-- Warns of each row that is left.
CREATE OR REPLACE FUNCTION everwas_internal.outcomes_of(
    plan table_plan[]
) RETURNS everwas.undone_entity[]
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_no_row_is_hidden();
BEGIN
    PERFORM warn_of_problem(problem(r.cause, format('%s of %s', named(r.key, l.names), (p.shape).table_name), r.about)
                            - 'path' || jsonb_build_object('entityId', r.row_id))
    FROM unnest(plan) p, legend_of(p.shape) l, unnest(p.rows) r WHERE r.cause IS NOT NULL;
    RETURN ARRAY(
        SELECT ROW(r.row_id, CASE WHEN r.cause IS NOT NULL THEN 'left'
                   WHEN r.is_new THEN 'archived' ELSE 'reverted' END)::everwas.undone_entity
        FROM unnest(plan) p, unnest(p.rows) r);
END;
END
$body$;

-- Returns false, having changed nothing, if the row or its history changed first.
CREATE OR REPLACE FUNCTION everwas_internal.revert_row(
    wanted row_change,
    fill jsonb
) RETURNS boolean
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_plan constant everwas_internal.table_plan[] := everwas_internal.judge_version(wanted);
BEGIN
    BEGIN
        PERFORM everwas_internal.write_rows(v_plan, fill);
    EXCEPTION WHEN SQLSTATE 'PT409' OR insufficient_privilege THEN
        IF pg_catalog.array_eq(everwas_internal.judge_version(wanted), v_plan) THEN
            RAISE;
        END IF;
        RETURN false;
    END;
    PERFORM everwas_internal.advance_sequences(v_plan);
    RETURN v_plan IS NOT NULL;
END
$body$;

-- ==== tables/undoing/ties
-- Which rows must be left because of others: those that foreign keys join, and the halves of a change of key.

-- The foreign keys that refer to a table or to one of its partitions.
CREATE OR REPLACE FUNCTION everwas_internal.foreign_keys_to(
    shape table_shape
) RETURNS TABLE (id oid, child regclass, child_root oid, parent_names text[], child_names text[], acts_on_delete boolean, acts_on_update boolean)
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN QUERY
    SELECT f.oid, f.conrelid::regclass, coalesce(pg_partition_root(f.conrelid), f.conrelid)::oid,
           ARRAY(SELECT (SELECT a.attname::text COLLATE "default" FROM pg_attribute a
                         WHERE a.attrelid = f.confrelid AND a.attnum = n) FROM unnest(f.confkey) n),
           ARRAY(SELECT (SELECT a.attname::text COLLATE "default" FROM pg_attribute a
                         WHERE a.attrelid = f.conrelid AND a.attnum = n) FROM unnest(f.conkey) n),
           f.confdeltype NOT IN ('a', 'r'), f.confupdtype NOT IN ('a', 'r')
    FROM pg_constraint f WHERE f.contype = 'f' AND f.conparentid = 0 AND f.oid = ANY (ARRAY(
        SELECT d.objid FROM pg_depend d
        WHERE d.refclassid = 'pg_class'::regclass AND d.classid = 'pg_constraint'::regclass
          AND d.refobjid = ANY (shape.relation || numbers_in(shape.partitions)::oid[])))
      AND f.confrelid = ANY (shape.relation || numbers_in(shape.partitions)::oid[]);
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.columns_in(
    shape table_shape,
    names text[]
) RETURNS table_column[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN ARRAY(SELECT c FROM unnest(shape.columns) c WHERE c.name = ANY (names) AND c.dropped IS NULL
                 ORDER BY array_position(names, c.name));
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.numbers_of(
    shape table_shape,
    names text[]
) RETURNS text[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN ARRAY(SELECT c.no::text FROM unnest(columns_in(shape, names)) c);
END
$body$;

-- The condition by which a row c refers to a row t, with the foreign key's own operators.
CREATE OR REPLACE FUNCTION everwas_internal.refers_sql(
    foreign_key oid
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT string_agg(format(
            't.%I::%s OPERATOR(%s.%s) c.%I::%s%s', p.attname, format_type((without_domains(p.atttypid, -1)).base, -1),
            o.oprnamespace::regnamespace, o.oprname, c.attname, format_type((without_domains(c.atttypid, -1)).base, -1),
            CASE WHEN p.attcollation NOT IN (0, c.attcollation) THEN ' COLLATE ' || p.attcollation::regcollation END),
            ' AND ')
        FROM pg_constraint f CROSS JOIN unnest(f.confkey, f.conkey, f.conpfeqop) k (parent, child, operator)
        JOIN pg_attribute p ON p.attrelid = f.confrelid AND p.attnum = k.parent
        JOIN pg_attribute c ON c.attrelid = f.conrelid AND c.attnum = k.child
        JOIN pg_operator o ON o.oid = k.operator
        WHERE f.oid = foreign_key);
END
$body$;

-- The keys in an input, with the rows' ids as "everwas id".
CREATE OR REPLACE FUNCTION everwas_internal.keys_sql(
    shape table_shape,
    input_no integer,
    most bigint
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN input_sql(key_columns(shape) || ROW(0, 'everwas id', NULL, NULL, NULL, 'uuid'::regtype, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)::table_column,
                     input_no, most);
END
$body$;

-- A query of the ties from the rows that are to go, or to lose a value that others refer to, to the rows that refer to
-- them. `otherwise` has the ties that stand in for those if the caller cannot read the `child` table in full.
CREATE TYPE tie_query AS (sql text, inputs jsonb[], child regclass, child_names text[], otherwise row_tie[]);

-- A foreign key that acts may reach only the rows that let go of the parent anyway. One that does not act will refuse
-- the statement by itself, so it counts only for the job's rows.
CREATE OR REPLACE FUNCTION everwas_internal.tie_queries(
    plan table_plan[]
) RETURNS tie_query[]
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_no_row_is_hidden();
DECLARE
    v_link record;
    v_child table_plan;
    v_nos text[];
    v_children jsonb;
    v_queries tie_query[] := '{}';
BEGIN
    FOR v_link IN
        SELECT p.shape, f.*, g.* FROM unnest(plan) p, foreign_keys_to(p.shape) f,
            numbers_of(p.shape, f.parent_names) n (nos), LATERAL (
            SELECT CASE r.verb WHEN 'DELETE' THEN f.acts_on_delete ELSE f.acts_on_update END AS acts,
                   array_agg(r.row_id) AS ids, jsonb_agg(r.key || jsonb_build_object('0', r.row_id)) AS keys
            FROM unnest(p.rows) r WHERE r.verb = 'DELETE' OR r.verb = 'UPDATE' AND (
                r.before ?| n.nos OR EXISTS (SELECT FROM unnest(columns_in(p.shape, f.parent_names)) c
                                             WHERE c.generated IN ('s', 'v')))
            GROUP BY 1) g
    LOOP
        v_child := (SELECT p FROM unnest(plan) p WHERE (p.shape).relation = v_link.child_root);
        v_nos := numbers_of(v_child.shape, v_link.child_names);
        v_children := (
            SELECT jsonb_agg(r.key || jsonb_build_object('0', r.row_id)) FROM unnest(v_child.rows) r
            WHERE r.cause IS DISTINCT FROM 'left_other_key' AND r.verb IS DISTINCT FROM 'INSERT'
              AND (NOT v_link.acts OR r.verb = 'DELETE' OR r.verb = 'UPDATE' AND r.before ?| v_nos));
        CONTINUE WHEN v_children IS NULL AND NOT v_link.acts;
        v_queries := v_queries || ROW(format(
                'SELECT DISTINCT k."everwas id", c."everwas id", %L::text, %L::text FROM %s JOIN %s t ON %s '
                'JOIN (SELECT %s, %s AS "everwas id" FROM %s%s t %s) c ON %s',
                'left_referred_to', v_link.child, keys_sql(v_link.shape, 1, cardinality(v_link.ids)),
                table_sql(v_link.shape), same_key_sql(v_link.shape),
                (SELECT string_agg(DISTINCT format('t.%I', n), ', ') FROM unnest(v_link.child_names) n),
                CASE WHEN v_children IS NULL THEN 'NULL::uuid' ELSE 'k."everwas id"' END,
                (SELECT 'ONLY ' FROM pg_class c WHERE c.oid = v_link.child AND c.relkind <> 'p'), v_link.child,
                CASE WHEN v_children IS NOT NULL THEN format(
                    '%sJOIN %s ON %s', CASE WHEN v_link.acts THEN 'LEFT ' END,
                    keys_sql(v_child.shape, 2, jsonb_array_length(v_children)), same_key_sql(v_child.shape)) END,
                refers_sql(v_link.id)), ARRAY[v_link.keys, v_children], v_link.child, v_link.child_names || CASE WHEN v_children IS NOT NULL THEN ARRAY(
                SELECT c.name FROM unnest(key_columns(v_child.shape)) c) END, ARRAY(
                SELECT ROW(id, NULL, 'left_unreadable', v_link.child::text)::row_tie
                FROM unnest(v_link.ids) id WHERE v_link.acts))::tie_query;
    END LOOP;
    RETURN v_queries;
END;
END
$body$;

-- The store may have no right to read the tables that refer to its own, so the caller does.
CREATE OR REPLACE FUNCTION everwas_internal.ties_to_children(
    plan table_plan[]
) RETURNS row_tie[]
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_query everwas_internal.tie_query;
    v_found everwas_internal.row_tie[];
    v_ties everwas_internal.row_tie[];
BEGIN
    FOREACH v_query IN ARRAY everwas_internal.tie_queries(plan) LOOP
        v_found := v_query.otherwise;
        IF NOT pg_catalog.row_security_active(v_query.child) AND pg_catalog.has_schema_privilege(
            (pg_catalog.pg_identify_object_as_address('pg_catalog.pg_class'::pg_catalog.regclass, v_query.child, 0))
                .object_names[1], 'USAGE')
           AND (SELECT pg_catalog.every(pg_catalog.has_column_privilege(v_query.child, n, 'SELECT'))
                FROM pg_catalog.unnest(v_query.child_names) n) THEN
            EXECUTE pg_catalog.format('SELECT ARRAY(SELECT ROW(t.*)::everwas_internal.row_tie FROM (%s) t (a, b, c, d))',
                                      v_query.sql)
            INTO v_found USING v_query.inputs;
        END IF;
        v_ties := pg_catalog.array_cat(v_ties, v_found);
    END LOOP;
    RETURN v_ties;
END
$body$;

-- From the rows that are to refer to a parent again, to that parent if it has yet to get those values back.
CREATE OR REPLACE FUNCTION everwas_internal.ties_to_parents(
    plan table_plan[]
) RETURNS SETOF row_tie
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN QUERY
    SELECT t.row_id, t.other, 'left_parent'::text, (p.shape).relation::regclass::text
    FROM unnest(plan) p, foreign_keys_to(p.shape) f, unnest(plan) c,
         numbers_of(p.shape, f.parent_names) pn (nos), numbers_of(c.shape, f.child_names) cn (nos), LATERAL (
        WITH children AS MATERIALIZED (
            SELECT r.row_id, v.* FROM unnest(c.rows) r, LATERAL (
                SELECT array_agg(n.place), jsonb_agg((r.key || r.before) -> n.no)
                FROM unnest(cn.nos) WITH ORDINALITY n (no, place) WHERE (r.key || r.before) ? n.no) v (places, wanted)
            WHERE (c.shape).relation = f.child_root AND r.verb IS NOT NULL AND r.before ?| cn.nos
        )
        SELECT h.row_id, o.row_id FROM children h JOIN (
            SELECT r.row_id, s.places, (SELECT jsonb_agg((r.key || r.before) -> pn.nos[n]) FROM unnest(s.places) n)
            FROM (SELECT DISTINCT h.places FROM children h) s, unnest(p.rows) r WHERE r.before ?| pn.nos OFFSET 0
        ) o (row_id, places, wanted) USING (places, wanted) OFFSET 0) t (row_id, other);
END
$body$;

-- A row that came by a change of key from one that was there before the job would take its secret with it.
CREATE OR REPLACE FUNCTION everwas_internal.ties_of_keys(
    rows row_change[]
) RETURNS SETOF row_tie
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN QUERY
    WITH RECURSIVE moves AS (
        SELECT r.row_id, unnest(r.moved_to) AS other, r.before IS NOT NULL AS was_there FROM unnest(rows) r
    ), reached (row_id) AS (
        SELECT m.other FROM moves m WHERE m.was_there UNION SELECT m.other FROM reached JOIN moves m USING (row_id)
    )
    SELECT h.*, 'left_other_half'::text, NULL::text
    FROM moves m, LATERAL (VALUES (m.row_id, m.other), (m.other, m.row_id)) h
    UNION ALL
    SELECT r.row_id, NULL, 'left_key_secret', NULL FROM reached JOIN unnest(rows) r USING (row_id)
    WHERE r.holds_secret;
END
$body$;

-- The plan in which every row is left that these ties, or those that the plan shows by itself, lead to a left one.
CREATE OR REPLACE FUNCTION everwas_internal.with_tied_rows_left(
    plan table_plan[],
    ties row_tie[]
) RETURNS table_plan[]
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_custom_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
SET enable_nestloop = off
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_no_row_is_hidden();
DECLARE
    v_left uuid[];
    v_causes jsonb;
BEGIN
    ties := ties || ARRAY(SELECT t FROM unnest(plan) p, ties_of_keys(p.rows) t);
    v_left := ARRAY(SELECT r.row_id FROM unnest(plan) p, unnest(p.rows) r WHERE r.cause IS NOT NULL);
    IF v_left = '{}' AND NOT EXISTS (SELECT FROM unnest(ties) t WHERE t.other IS NULL) THEN
        RETURN plan;
    END IF;
    ties := ties || ARRAY(SELECT t FROM ties_to_parents(plan) t);
    WITH RECURSIVE kept (row_id) AS (
        SELECT unnest(v_left) UNION SELECT t.row_id FROM unnest(ties) t WHERE t.other IS NULL
        UNION SELECT t.row_id FROM kept k JOIN unnest(ties) t ON t.other = k.row_id
    )
    SELECT jsonb_object_agg(t.row_id, ARRAY[t.cause, t.about] ORDER BY t.other IS NULL) INTO v_causes
    FROM unnest(ties) t WHERE t.other IS NULL OR t.other IN (SELECT k.row_id FROM kept k);
    RETURN ARRAY(
        SELECT ROW(p.shape, ARRAY(
            SELECT CASE WHEN r.cause IS NULL AND v_causes ? r.row_id::text
                        THEN left_for(r, v_causes -> r.row_id::text ->> 0, v_causes -> r.row_id::text ->> 1) ELSE r END
            FROM unnest(p.rows) r))::table_plan FROM unnest(plan) p);
END;
END
$body$;

-- ==== tables/undoing/writing
-- Carrying a plan out with the caller's rights, so that a table's grants, policies, triggers and constraints all apply.

CREATE OR REPLACE FUNCTION everwas_internal.write_rows(
    plan table_plan[],
    fill jsonb
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_whole constant everwas_internal.callers_statement := everwas_internal.whole_statement(plan, fill);
    v_counts pg_catalog.int8[];
    v_table pg_catalog.text;
    v_column pg_catalog.text;
    v_type pg_catalog.text;
BEGIN
    IF v_whole.sql IS NULL THEN
        RETURN;
    END IF;
    BEGIN
        EXECUTE v_whole.sql INTO v_counts USING v_whole.inputs;
        PERFORM everwas_internal.require_reached(v_whole, v_counts);
    EXCEPTION WHEN not_null_violation THEN
        RAISE;
    WHEN integrity_constraint_violation OR insufficient_privilege OR raise_exception OR SQLSTATE 'PT409'
         OR triggered_data_change_violation OR feature_not_supported THEN
        PERFORM everwas_internal.run_in_any_order(everwas_internal.row_statements(plan, fill));
    END;
EXCEPTION WHEN not_null_violation THEN
    GET STACKED DIAGNOSTICS v_table = TABLE_NAME, v_column = COLUMN_NAME, v_type = PG_DATATYPE_NAME;
    PERFORM everwas_internal.require_filled(plan, v_table, v_column, v_type);
    RAISE;
END
$body$;

-- A statement that is refused waits for the others. When none can run, the first one's error stands.
CREATE OR REPLACE FUNCTION everwas_internal.run_in_any_order(
    statements callers_statement[]
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_statement everwas_internal.callers_statement;
    v_waiting everwas_internal.callers_statement[];
    v_has_run pg_catalog.bool;
    v_is_rising pg_catalog.bool := false;
BEGIN
    WHILE statements IS NOT NULL LOOP
        v_waiting := NULL;
        v_has_run := false;
        FOREACH v_statement IN ARRAY statements LOOP
            BEGIN
                PERFORM everwas_internal.run_statement(v_statement);
                v_has_run := true;
            EXCEPTION WHEN integrity_constraint_violation OR insufficient_privilege OR raise_exception OR SQLSTATE 'PT409'
                OR triggered_data_change_violation OR feature_not_supported THEN
                v_waiting := pg_catalog.array_append(v_waiting, v_statement);
            END;
        END LOOP;
        IF NOT v_has_run THEN
            PERFORM everwas_internal.run_statement(v_waiting[1]);
            v_waiting := (SELECT pg_catalog.array_agg(w) FROM pg_catalog.unnest(v_waiting[2:]) w);
        END IF;
        -- Where each waits for its neighbour, as shifted positions do, one of these two orders takes them all.
        v_is_rising := NOT v_is_rising;
        statements := (SELECT pg_catalog.array_agg(w ORDER BY CASE WHEN v_is_rising THEN w.change END, w.change DESC)
                       FROM pg_catalog.unnest(v_waiting) w);
    END LOOP;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.run_statement(
    statement callers_statement
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_count pg_catalog.int8;
BEGIN
    EXECUTE statement.sql USING statement.inputs;
    GET DIAGNOSTICS v_count = ROW_COUNT;
    PERFORM everwas_internal.require_reached(statement, ARRAY[v_count]);
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.require_reached(
    statement callers_statement,
    counts bigint[]
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    PERFORM everwas_internal.refuse_missed_row(statement.tables[n], pg_catalog.row_security_active(statement.tables[n]))
    FROM pg_catalog.generate_subscripts(counts, 1) n WHERE pg_catalog.int8ne(counts[n], statement.row_counts[n]);
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.refuse_missed_row(
    tracked regclass,
    has_policies boolean
) RETURNS void
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
    IF has_policies THEN
        RAISE insufficient_privilege USING MESSAGE = format('A policy on %s hides a row that must change.', tracked);
    END IF;
    PERFORM raise_problem(problem('row_was_skipped', tracked::text));
END
$body$;

-- Advances the tables' own sequences past the values that have come back, as the rows now have them.
CREATE OR REPLACE FUNCTION everwas_internal.advance_sequences(
    plan table_plan[]
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
SET intervalstyle = postgres
SET extra_float_digits = 1
SET bytea_output = hex
SET lc_monetary = 'C'
SET xmloption = content
SET array_nulls = on
SET quote_all_identifiers = off
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_rights('everwas_internal.advance_sequences(table_plan[])');
DECLARE
    v_own record;
    v_next numeric;
    v_rows row_change[];
    v_shape table_shape;
BEGIN
    FOR v_own IN
        SELECT (p.shape).table_no, p.rows, c.no::text, c.attnum, d.refobjid, s.*, sign(s.seqincrement::numeric) AS way
        FROM unnest(plan) p CROSS JOIN unnest((p.shape).columns) c
        JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = (p.shape).relation
                            AND d.refobjsubid = c.attnum AND d.classid = 'pg_class'::regclass
        JOIN pg_sequence s ON s.seqrelid = d.objid
        WHERE is_integer(c) AND EXISTS (SELECT FROM unnest(p.rows) r WHERE r.verb <> 'DELETE' AND r.before ? c.no::text)
    LOOP
        EXECUTE format('SELECT last_value::numeric + is_called::integer * $1 FROM %s', v_own.seqrelid::regclass)
        INTO v_next USING v_own.way;
        v_rows := ARRAY(
            SELECT r FROM unnest(v_own.rows) r, LATERAL (SELECT (r.before ->> v_own.no)::numeric) v (value)
            WHERE CASE WHEN r.verb <> 'DELETE' THEN (v.value - v_next) * v_own.way >= 0
                                                    AND v.value BETWEEN v_own.seqmin AND v_own.seqmax END
            ORDER BY v.value * v_own.way DESC LIMIT 1);
        CONTINUE WHEN v_rows = '{}';
        v_shape := held_shape(v_own.table_no);
        PERFORM setval(v_own.seqrelid, (l.live ->> c.no::text)::bigint)
        FROM unnest(v_shape.columns) c, unnest(live_values(v_shape, v_rows, ARRAY[c.no::text], '')) l (live)
        WHERE v_shape.relation = v_own.refobjid AND c.attnum = v_own.attnum
          AND ((l.live ->> c.no::text)::numeric - coalesce(pg_sequence_last_value(v_own.seqrelid), v_next - v_own.way))
              * v_own.way > 0;
    END LOOP;
END;
END
$body$;

-- ==== tables/upkeep/auditing
-- Counting the log, and finding damage in it.

CREATE OR REPLACE FUNCTION everwas_internal.log_counts() RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'trackedTables', coalesce(jsonb_object_agg(h.resource_name, t.relation::regclass::text)
                                          FILTER (WHERE t.relation IS NOT NULL), '{}'),
            'tableChanges', coalesce(jsonb_object_agg(h.resource_name, coalesce(c.changes, 0)), '{}'),
            'redactions', coalesce(sum(c.redactions), 0),
            'unfinishedRetirements', ARRAY(
                SELECT jsonb_build_object('resourceName', r.resource_name, 'path', p)
                FROM everwas.table_histories r, unnest(r.retiring) p ORDER BY r.resource_name, p))
        FROM everwas.table_histories h CROSS JOIN table_of(h) t (relation)
        LEFT JOIN LATERAL (
            SELECT count(*) FILTER (WHERE e.operation IN ('i', 'u', 'w', 'd', 'k', 'e', 't', 'f', 'g', 'r', 'x', 'y', 'p')) AS changes,
                   count(*) FILTER (WHERE e.operation = 'r') AS redactions
            FROM everwas.table_log e WHERE e.row_id BETWEEN table_id(h.table_no, 0) AND last_row_id(h.table_no)) c ON true);
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.log_faults() RETURNS SETOF everwas.fault
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET intervalstyle = postgres
SET extra_float_digits = 1
SET bytea_output = hex
SET lc_monetary = 'C'
SET xmloption = content
SET array_nulls = on
SET quote_all_identifiers = off
SET enable_seqscan = on
SET enable_bitmapscan = on
AS $body$
#variable_conflict use_variable
DECLARE
    v_history everwas.table_histories;
BEGIN
    RETURN QUERY
    SELECT 'table_log', min(e.row_id::text)::uuid, NULL::uuid, problem('entries_without_history') ->> 'detail'
    FROM everwas.table_log e WHERE table_no_of(e.row_id) NOT IN (SELECT h.table_no FROM everwas.table_histories h)
    GROUP BY table_no_of(e.row_id);
    FOR v_history IN SELECT * FROM everwas.table_histories h WHERE h.unmoved IS NULL ORDER BY h.resource_name LOOP
        RETURN QUERY SELECT * FROM entry_faults(v_history, shape_of(v_history));
        RETURN QUERY SELECT * FROM row_faults(v_history, shape_of(v_history));
    END LOOP;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.entry_faults(
    history everwas.table_histories,
    shape table_shape
) RETURNS SETOF everwas.fault
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_retired constant legend := retired_in(stored_shape(history.shape));
    v_nos constant text[] := ARRAY(SELECT c.no::text FROM unnest(shape.columns) c);
BEGIN
    RETURN QUERY
    SELECT 'table_log', f.row_id, version_id_of(f.row_id, f.xid, f.tick),
           problem(f.kind, history.resource_name) ->> 'detail'
    FROM (SELECT e.row_id, e.xid, e.tick, CASE
        WHEN e.operation NOT IN ('i', 'u', 'w', 'd', 'k', 'e', 't', 'f', 'g', 'b', 's', 'r', 'x', 'y', 'p')
          OR e.beat <> (e.tick >> 16)
                       - CASE e.operation WHEN 'b' THEN 1152921504606846976 ELSE 0 END
          OR 'object' <> ANY (ARRAY[jsonb_typeof(e.key), jsonb_typeof(e.before), jsonb_typeof(e.after),
                                    jsonb_typeof(e.seen), jsonb_typeof(e.context)])
          OR (e.operation IN ('i', 'u', 'w', 'f', 'b') AND e.after IS NULL)
          OR (e.operation IN ('u', 'w', 'd', 'k', 'e', 'g')
              AND e.before IS NULL)
          OR (e.operation = 'w' AND e.seen IS NULL) THEN 'malformed_entry'
        WHEN e.operation NOT IN ('i', 'u', 'w', 'f', 'b', 'd', 'k', 'e', 'g') THEN NULL
        WHEN '{}' <> ANY (ARRAY[e.before - v_nos, e.after - v_nos, e.seen - v_nos]) THEN
            'unknown_column_logged'
        -- Retiring a column of an earlier key leaves only a part of that key.
        WHEN e.key ?& shape.key::text[] AND v_retired.hidden = '{}'
         AND e.row_id <> row_id_of(history.table_no, shape.counted_no, e.key) THEN 'entry_of_other_row'
        WHEN (v_retired.hidden <> '{}' OR v_retired.retired IS NOT NULL) AND history.retiring = '{}'
         AND has_retired(e, v_retired) THEN 'retired_logged'
        END AS kind
        FROM everwas.table_log e WHERE e.row_id BETWEEN table_id(history.table_no, 0) AND last_row_id(history.table_no) OFFSET 0) f
    WHERE f.kind IS NOT NULL;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.row_faults(
    history everwas.table_histories,
    shape table_shape
) RETURNS SETOF everwas.fault
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN;
END
$body$;

-- ==== tables/upkeep/erasing_rows
-- Erasing one row's past, or some of its values. No writer locks an entry, so none waits for this.

CREATE OR REPLACE FUNCTION everwas_internal.require_row_history(
    row_id uuid
) RETURNS everwas.table_histories
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_history everwas.table_histories;
BEGIN
    SELECT * INTO v_history FROM history_by_no(table_no_of(row_id)) h
    WHERE row_id > table_id(h.table_no, 2) AND row_id <= last_row_id(h.table_no);
    IF NOT FOUND THEN
        PERFORM raise_problem(problem('no_such_entity', row_id::text));
    END IF;
    RETURN v_history;
END
$body$;

-- A row's content today, if it is in a table that is tracked. Otherwise no statement could change that content.
CREATE FUNCTION everwas_internal.tracked_content(
    history everwas.table_histories,
    id uuid
) RETURNS SETOF jsonb
LANGUAGE sql STABLE AS $body$
SELECT c.content
FROM live_content(id, NULL, 4611686018427387904, truncated_at(history.table_no, NULL, 4611686018427387904)) c
WHERE table_of(history) IS NOT NULL
$body$;

-- Nothing is left that could tell an erased row from one that never was, since its id holds its key.
CREATE OR REPLACE FUNCTION everwas_internal.erase_row(
    row_id uuid
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_history constant everwas.table_histories := require_row_history(row_id);
    v_row record;
BEGIN
    PERFORM lock_entries(ARRAY[row_id]);
    -- One snapshot, so that a row which takes the key meanwhile keeps its past.
    SELECT array_agg(e.ctid) AS places, EXISTS (SELECT FROM tracked_content(v_history, row_id)) AS is_live,
           (SELECT version_id_of(l.row_id, l.xid, l.tick)
            FROM last_entry(row_id, NULL, 4611686018427387904) l) AS last_id,
           array_agg((SELECT CASE WHEN k.operation = 'k' THEN k.ctid END FROM everwas.table_log k
                      WHERE e.operation = 'i' AND k.xid = e.xid AND k.began = e.began
                        AND k.tick < e.tick ORDER BY k.tick DESC LIMIT 1)) AS old_keys
    INTO v_row FROM everwas.table_log e WHERE e.row_id = row_id;
    IF v_row.is_live THEN
        PERFORM raise_problem(problem('row_is_live', table_of(v_history)::regclass::text));
    ELSIF v_row.places IS NOT NULL THEN
        PERFORM remove_entries(v_row.places);
        -- A change to this key would otherwise seem to lead to its transaction's next row.
        IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
        UPDATE everwas.table_log e SET operation = 'd' WHERE e.ctid = ANY (v_row.old_keys);
        IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
        PERFORM leave_trace(table_id(v_history.table_no, 0), 'x', NULL,
                            jsonb_build_object('versionId', v_row.last_id));
    END IF;
END
$body$;

-- `replacements` is an array of objects by name. Returns how many versions have changed.
CREATE OR REPLACE FUNCTION everwas_internal.redact_row(
    row_id uuid,
    replacements jsonb
) RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_history constant everwas.table_histories := require_row_history(row_id);
    v_shape constant table_shape := shape_of(v_history);
    v_last everwas.table_log;
    v_current jsonb;
    v_named record;
    v_values jsonb := '{}';
    v_count bigint;
BEGIN
    PERFORM lock_entries(ARRAY[row_id]);
    SELECT * INTO v_last FROM last_entry(row_id, NULL, 4611686018427387904);
    IF NOT FOUND THEN
        PERFORM raise_problem(problem('no_such_entity', row_id::text));
    END IF;
    v_current := (SELECT (legend_of(v_shape)).blank || c FROM tracked_content(v_history, row_id) c);
    FOR v_named IN
        SELECT n.name, n.candidates, c AS held
        FROM (SELECT m.key AS name, array_agg(m.value ORDER BY r.place) AS candidates
              FROM jsonb_array_elements(replacements) WITH ORDINALITY r (members, place), jsonb_each(r.members) m
              GROUP BY m.key) n
        LEFT JOIN unnest(columns_named(v_shape, column_of(n.name))) c ON true ORDER BY n.name
    LOOP
        IF (v_named.held).no IS NULL THEN
            PERFORM raise_problem(problem('field_not_held', v_named.name,
                                          child_path('/content', v_named.name)));
        ELSIF key_of(row_id, v_last.key, v_shape.counted_no) ? (v_named.held).no::text THEN
            PERFORM raise_problem(problem('key_is_kept', v_named.name::text));
        END IF;
        v_values := v_values || replacement_of(v_named.held, v_named.candidates, v_current);
    END LOOP;

    SELECT count(*) INTO v_count FROM values_in_versions(row_id, numbers_in(v_values)) v
    WHERE is_other_value(v, replaced(v, v_values));
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    UPDATE everwas.table_log e
    SET before = replaced(e.before, v_values), after = replaced(e.after, v_values), seen = replaced(e.seen, v_values)
    WHERE e.row_id = row_id AND e.operation IN ('i', 'u', 'w', 'f', 'b', 'd', 'k', 'e', 'g')
      AND EXISTS (SELECT FROM unnest(ARRAY[e.before, e.after, e.seen]) v
                  WHERE is_other_value(v, replaced(v, v_values)));
    IF FOUND THEN
        PERFORM leave_trace(row_id, 'r', v_last.key,
                            jsonb_build_object('columns', numbers_in(v_values)::integer[]));
    END IF;
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
    RETURN v_count;
END
$body$;

-- The first candidate that a column can hold, as the log would keep it, under the column's number.
CREATE OR REPLACE FUNCTION everwas_internal.replacement_of(
    c table_column,
    candidates jsonb[],
    current jsonb
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_no constant text := c.no;
    -- An update of any other column saves nothing, so it could not bring the current version up to date.
    v_is_saved constant boolean := is_logged(c) AND c.secret IS NULL AND c.is_ignored IS NOT TRUE;
    v_value jsonb;
BEGIN
    c.secret := NULL;
    FOREACH v_value IN ARRAY candidates LOOP
        -- The type of a dropped column, or of a dropped table's, may be gone too.
        IF v_value <> 'null' AND to_regtype(c.plain_type) IS NOT NULL THEN
            v_value := as_logged(ARRAY[c], jsonb_build_object(c.name, v_value)) -> v_no;
        ELSIF jsonb_typeof(v_value) = 'object' THEN
            v_value := jsonb_build_object('j', v_value);
        END IF;
        EXIT WHEN v_value IS NOT NULL;
    END LOOP;
    IF v_value IS NULL THEN
        PERFORM raise_problem(problem('unfit_replacement', c.name, c.type));
    ELSIF v_is_saved AND replaced(current, jsonb_build_object(v_no, v_value)) -> v_no <> current -> v_no THEN
        PERFORM raise_problem(problem('row_not_redacted', c.name, child_path('/content', field_of(c.name))));
    END IF;
    RETURN jsonb_build_object(v_no, v_value);
END
$body$;

-- NULL and a masked value say nothing, and stay.
CREATE OR REPLACE FUNCTION everwas_internal.replaced(
    content jsonb,
    replacements jsonb
) RETURNS jsonb
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN content || (SELECT coalesce(jsonb_object_agg(r.key, r.value), '{}') FROM jsonb_each(replacements) r
                       WHERE content -> r.key NOT IN ('null', '{}'::jsonb));
END
$body$;

-- What each version of a row has in some columns.
CREATE FUNCTION everwas_internal.values_in_versions(
    id uuid,
    nos text[]
) RETURNS SETOF jsonb
LANGUAGE sql STABLE AS $body$
SELECT merged(values_at(e.content, nos)) OVER (PARTITION BY e.last_whole ORDER BY e.tick)
FROM (SELECT e.tick, CASE WHEN e.operation IN ('d', 'k', 'e', 'g') THEN e.before
                          ELSE coalesce(e.after, '{}') || coalesce(e.seen, '{}') END AS content,
             max(e.tick) FILTER (WHERE e.operation <> <built-in method update of dict object at 0x7f20c178be40>) OVER (ORDER BY e.tick) AS last_whole
      FROM everwas.table_log e WHERE e.row_id = id AND e.operation IN ('i', 'u', 'w', 'f', 'b', 'd', 'k', 'e', 'g')) e
$body$;

-- Returns how many entries have changed.
CREATE OR REPLACE FUNCTION everwas_internal.redact_logged_contexts(
    contained jsonb,
    replacements jsonb
) RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
SET enable_seqscan = on
AS $body$
#variable_conflict use_variable
DECLARE
    v_count bigint;
    v_table_nos integer[];
BEGIN
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    WITH changed AS (
        UPDATE everwas.table_log e SET context = redacted_context(e.context, replacements)
        WHERE CASE WHEN e.context @> contained THEN e.context <> redacted_context(e.context, replacements) END
        RETURNING table_no_of(e.row_id) AS table_no
    )
    SELECT coalesce(sum(t.entries), 0), array_agg(t.table_no ORDER BY t.table_no) INTO v_count, v_table_nos
    FROM (SELECT c.table_no, count(*) AS entries FROM changed c GROUP BY c.table_no) t;
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
    PERFORM leave_trace(table_id(no, 0), 'r', NULL,
                        jsonb_build_object('members', numbers_in(replacements)))
    FROM unnest(v_table_nos) no;
    RETURN v_count;
END
$body$;

-- ==== tables/upkeep/findings
-- What needs attention in tracking, by the catalog alone. The sentences are in problems.toml, under the checks' names.

CREATE OR REPLACE FUNCTION everwas_internal.finding(
    check_name text,
    subject text,
    path text DEFAULT NULL
) RETURNS everwas.finding
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN ROW(check_name, subject, problem(check_name, subject, path) ->> 'detail')::everwas.finding;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.tracking_findings() RETURNS SETOF everwas.finding
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN QUERY
    SELECT f.* FROM (SELECT h FROM everwas.table_histories h ORDER BY h.resource_name) h, history_findings(h.h) f;
    RETURN QUERY
    SELECT f.* FROM tracked_tables() t, finding('unknown_trigger', t.relation::regclass::text) f
    WHERE NOT EXISTS (SELECT FROM history_by_no(t.table_no) h WHERE table_of(h) = t.relation OFFSET 0);
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.history_findings(
    history everwas.table_histories
) RETURNS SETOF everwas.finding
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_relation constant oid := table_of(history);
    v_name constant text := history.shape ->> 'schema_name';
    v_namesake oid;
BEGIN
    RETURN QUERY SELECT f.* FROM unnest(history.retiring) p, finding('retirement', history.resource_name, p) f;
    -- untrack_table drops the function, and DROP TABLE does not.
    IF to_regproc('everwas_triggers.save_' || history.table_no) IS NULL THEN
        RETURN;
    END IF;
    SELECT c.oid INTO v_namesake FROM pg_class c
    WHERE c.relname = (history.shape ->> 'table_name')::name AND c.relnamespace = to_regnamespace(quote_ident(v_name))
      AND c.relkind IN ('r', 'p') AND NOT EXISTS (SELECT FROM triggers_of(c.oid));
    IF v_namesake::text = history.shape ->> 'relation' THEN
        RETURN NEXT finding('triggers_off', v_namesake::regclass::text);
    ELSIF v_namesake IS NOT NULL THEN
        RETURN NEXT finding('table_swapped', v_namesake::regclass::text, history.resource_name);
    ELSIF v_relation IS NULL THEN
        RETURN NEXT finding('table_gone', concat_ws('.', quote_ident(v_name), quote_ident(
            history.shape ->> 'table_name')), history.resource_name);
    END IF;
    RETURN QUERY SELECT f.* FROM failed_checks(history, v_relation) c, finding(c, v_relation::regclass::text) f;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.failed_checks(
    history everwas.table_histories,
    relation oid
) RETURNS SETOF text
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_shape constant table_shape := shape_of(history, relation);
    v_tables constant oid[] := relation || numbers_in(v_shape.partitions)::oid[];
BEGIN
    RETURN QUERY SELECT c.name FROM (VALUES
        ('triggers_off', NOT has_its_triggers(relation, history.table_no)),
        ('not_caught_up', history.caught_up IS NULL),
        ('key_lost', v_shape.is_keyless),
        ('behind', history.caught_up IS NOT NULL AND is_behind(history, v_shape) AND NOT v_shape.is_keyless),
        ('columns_unmatched', v_shape.unmatched IS NOT NULL),
        ('slow_trigger', NOT is_compiled_for(history.table_no, relation)),
        -- A subscriber that also gets the log has the changes from there.
        ('not_replicated', EXISTS (SELECT FROM pg_subscription_rel s WHERE s.srrelid = ANY (v_tables))
            AND NOT EXISTS (SELECT FROM pg_subscription_rel s WHERE s.srrelid = 'everwas.table_log'::regclass)
            AND NOT is_replicated(relation)),
        ('inherited', EXISTS (SELECT FROM pg_inherits i WHERE i.inhrelid = relation)
            OR (v_shape.partitions IS NULL AND EXISTS (SELECT FROM pg_inherits i WHERE i.inhparent = relation))),
        ('unreadable', NOT is_readable(relation))
    ) c (name, has_failed) WHERE c.has_failed;
END
$body$;

-- ==== tables/upkeep/prune
-- Removing the changes before a time, oldest first and in batches.
--
-- What a row's removed changes came to stays as its base, unless they ended the row.

-- The next batch starts at this entry of the index by time.
CREATE TYPE pruning AS (
    before timestamptz, beat bigint, xid bigint, began timestamptz, changes_removed bigint, is_done boolean
);

CREATE TYPE old_entry AS (
    place tid, row_id uuid, tick bigint, beat bigint, xid bigint, began timestamptz, operation "char"
);

CREATE OR REPLACE PROCEDURE everwas.prune(
    before timestamptz,
    resource_name text DEFAULT NULL,
    batch_size integer DEFAULT 1000,
    dry_run boolean DEFAULT false,
    INOUT changes_removed bigint DEFAULT NULL,
    context jsonb DEFAULT NULL
)
LANGUAGE plpgsql AS $body$
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_run everwas_internal.pruning;
BEGIN
    WHILE v_run.is_done IS NOT TRUE LOOP
        IF dry_run IS NOT TRUE THEN
            COMMIT; SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
            IF context IS NOT NULL THEN
                PERFORM pg_catalog.set_config('everwas.context', context::pg_catalog.text, true);
            END IF;
        END IF;
        v_run := everwas_internal.prune_batch(before, resource_name, batch_size, dry_run, v_run);
    END LOOP;
    changes_removed := v_run.changes_removed;
END
$body$;
COMMENT ON ROUTINE everwas.prune(timestamptz, text, integer, boolean, bigint, jsonb) IS
    '`prune` removes the changes before a time, of one tracked table or of all, and the rows that were deleted before it. Reads of that time and later stay the same. Because it commits as it goes, it takes its context as the argument `context`.';

CREATE OR REPLACE FUNCTION everwas_internal.prune_batch(
    before timestamptz,
    resource_name text,
    batch_size integer,
    dry_run boolean,
    run pruning
) RETURNS pruning
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
SET enable_sort = off
SET enable_incremental_sort = off
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_rights('everwas_internal.prune_batch(timestamptz, text, integer, boolean, pruning)');
PERFORM check_no_row_is_hidden();
DECLARE
    v_table_no integer;
    v_batch old_entry[];
    v_entries old_entry[];
    v_last old_entry;
BEGIN
    PERFORM check_gate();
    IF before IS NULL THEN PERFORM raise_problem(problem('null_argument', 'before'::text)); END IF;
    batch_size := require_batch_size(batch_size);
    v_table_no := (require_history(NULL, resource_name)).table_no;
    IF run.before IS NULL THEN
        -- The present must stay readable, and the run must not chase the writers.
        run := ROW(least(before, clock_timestamp()), -576460752303423488, -1152921504606846976, '-infinity', 0, NULL)::pruning;
    END IF;
    IF dry_run THEN
        SELECT count(*), true INTO run.changes_removed, run.is_done FROM old_entries(run, v_table_no, NULL);
        RETURN run;
    END IF;

    PERFORM pg_advisory_xact_lock(28559150731977079);
    v_batch := ARRAY(SELECT e FROM old_entries(run, v_table_no, batch_size) e);
    BEGIN
        v_entries := lock_with_earlier(v_batch);
        PERFORM note_pruning(v_entries, run.before);
    EXCEPTION WHEN lock_not_available THEN
        -- A batch that waited could deadlock with an application that is erasing.
        PERFORM pg_sleep(0.05);
        RETURN run;
    END;
    PERFORM leave_bases(v_entries);
    PERFORM remove_entries(ARRAY(SELECT e.place FROM unnest(v_entries) e));

    v_last := v_batch[cardinality(v_batch)];
    SELECT v_last.beat, v_last.xid, v_last.began, run.changes_removed + count(*), cardinality(v_batch) < batch_size
    INTO run.beat, run.xid, run.began, run.changes_removed, run.is_done
    FROM unnest(v_entries) e WHERE e.operation <> 'b';
    RAISE NOTICE 'prune: % changes removed', run.changes_removed;
    RETURN run;
END;
END
$body$;

CREATE FUNCTION everwas_internal.old_entries(
    run pruning,
    only_no integer,
    most integer
) RETURNS SETOF old_entry
LANGUAGE sql STABLE AS $body$
SELECT e.ctid, e.row_id, e.tick, e.beat, e.xid, e.began, e.operation FROM everwas.table_log e
WHERE (e.beat, e.xid, e.began) >= (run.beat, run.xid, run.began)
  AND e.beat <= (SELECT (tick_of(run.before) + max(h.slack)) >> 16 FROM everwas.table_histories h)
  AND CASE WHEN e.operation IN ('i', 'u', 'w', 'd', 'k', 'e', 't', 'f', 'g', 'r', 'x', 'y', 'p')
                AND (only_no IS NULL OR e.row_id BETWEEN table_id(only_no, 0) AND last_row_id(only_no))
           THEN CASE WHEN e.is_dated THEN e.began WHEN (e.xid = (SELECT pg_current_xact_id_if_assigned()::text::bigint) AND e.began = now()) IS TRUE THEN time_of(e.tick)
                     ELSE time_of((SELECT z.tick FROM everwas.table_log z WHERE z.xid = e.xid AND z.began = e.began
                 ORDER BY z.tick DESC LIMIT 1)) END < run.before END
ORDER BY e.beat, e.xid, e.began LIMIT most
$body$;

-- A batch, with all that must go at once with it: its rows' earlier entries, and those that a truncation has ended.
CREATE OR REPLACE FUNCTION everwas_internal.lock_with_earlier(
    batch old_entry[]
) RETURNS old_entry[]
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
SET enable_sort = on
AS $body$
#variable_conflict use_variable
DECLARE
    v_places constant tid[] := ARRAY(
        SELECT b.place FROM unnest(batch) b
        UNION ALL
        SELECT l.ctid
        FROM (SELECT b.row_id, max(b.tick) AS tick FROM unnest(batch) b WHERE b.operation IN ('i', 'u', 'w', 'f', 'b', 'd', 'k', 'e', 'g')
              GROUP BY b.row_id) b,
             LATERAL (SELECT e.ctid FROM everwas.table_log e
                      WHERE e.row_id = b.row_id AND e.tick < b.tick AND e.operation <> 'r' OFFSET 0) l
        UNION ALL
        SELECT l.ctid FROM unnest(batch) b,
             LATERAL (SELECT e.ctid FROM everwas.table_log e
                      WHERE b.operation = 't'
                        AND e.row_id > table_id(table_no_of(b.row_id), 2) AND e.row_id <= last_row_id(table_no_of(b.row_id))
                        AND e.tick < b.tick AND e.operation <> 'r' OFFSET 0) l);
    v_entries constant old_entry[] := ARRAY(
        SELECT (e.ctid, e.row_id, e.tick, e.beat, e.xid, e.began, e.operation) FROM everwas.table_log e WHERE e.ctid = ANY (v_places) FOR UPDATE NOWAIT);
BEGIN
    -- An erasure has just changed one of them.
    IF cardinality(v_entries) <> (SELECT count(DISTINCT p) FROM unnest(v_places) p) THEN
        RAISE lock_not_available;
    END IF;
    RETURN v_entries;
END
$body$;

-- A base has the time and the version id of the last entry that it stands for. A row that the history knows only in
-- part gets none, and catching up finds it.
CREATE OR REPLACE FUNCTION everwas_internal.leave_bases(
    entries old_entry[]
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
SET enable_sort = on
AS $body$
#variable_conflict use_variable
BEGIN
    INSERT INTO everwas.table_log (row_id, tick, beat, xid, began, is_dated, operation, key, after)
    SELECT e.row_id, e.tick, e.beat - 1152921504606846976, e.xid - 1152921504606846976,
           CASE WHEN e.is_dated THEN e.began WHEN (e.xid = (SELECT pg_current_xact_id_if_assigned()::text::bigint) AND e.began = now()) IS TRUE THEN time_of(e.tick)
                ELSE time_of((SELECT z.tick FROM everwas.table_log z WHERE z.xid = e.xid AND z.began = e.began
            ORDER BY z.tick DESC LIMIT 1)) END,
           true, 'b', c.key, c.content
    FROM (SELECT o.row_id, max(o.tick) AS tick FROM unnest(entries) o WHERE o.operation IN ('i', 'u', 'w', 'f', 'b', 'd', 'k', 'e', 'g')
          GROUP BY o.row_id) r,
         LATERAL (SELECT * FROM last_entry(r.row_id, NULL, r.tick) OFFSET 0) e,
         live_content(r.row_id, NULL, r.tick, -4611686018427387904) c
    WHERE c.is_whole AND NOT EXISTS (
        SELECT FROM (SELECT * FROM unnest(entries) t WHERE t.operation = 't' OFFSET 0) t
        WHERE table_no_of(t.row_id) = table_no_of(r.row_id) AND t.tick > r.tick);
END
$body$;

-- Tells readers and followers what is gone. A table gets its trace once, however often the call is repeated.
CREATE OR REPLACE FUNCTION everwas_internal.note_pruning(
    entries old_entry[],
    before timestamptz
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
SET enable_sort = on
AS $body$
#variable_conflict use_variable
DECLARE
    v_table record;
    v_history everwas.table_histories;
BEGIN
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    FOR v_table IN
        SELECT t.table_no, jsonb_agg(jsonb_build_array((SELECT z.tick FROM everwas.table_log z WHERE z.xid = t.xid AND z.began = t.began
                                                        ORDER BY z.tick DESC LIMIT 1),
                                                       t.xid, tick_of(t.began))) AS transactions
        FROM (SELECT DISTINCT table_no_of(e.row_id) AS table_no, e.xid, e.began FROM unnest(entries) e
              WHERE e.operation <> 'b') t
        GROUP BY t.table_no ORDER BY t.table_no
    LOOP
        SELECT * INTO v_history FROM everwas.table_histories h WHERE h.table_no = v_table.table_no FOR UPDATE NOWAIT;
        UPDATE everwas.table_histories h SET pruned_before = greatest(h.pruned_before, before), pruned = to_jsonb(ARRAY(
            SELECT t FROM jsonb_array_elements(coalesce(h.pruned, '[]') || v_table.transactions) t
            GROUP BY t ORDER BY (t -> 0)::bigint DESC, t LIMIT 100))
        WHERE h.table_no = v_table.table_no;
        IF (v_history.pruned_before >= before) IS NOT TRUE THEN
            PERFORM leave_trace(table_id(v_table.table_no, 0), 'p', NULL,
                                jsonb_build_object('before', time_value(before)));
        END IF;
    END LOOP;
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
END
$body$;

-- ==== tables/upkeep/retiring_columns
-- Removing a column, or a member of one, from the past of every row.
--
-- First the triggers stop saving it. Then the writers that may still have the old triggers get time to end, and last
-- the log is swept. A sweep removes all that the table has ever retired, so it finishes earlier calls too.

-- `paths` has the retirements that the sweep will finish. It is empty if an earlier writer is still open.
CREATE TYPE column_sweep AS (
    retired legend, paths text[], last_id uuid, versions_changed bigint, is_done boolean
);

-- Each call does one transaction's part.
CREATE OR REPLACE FUNCTION everwas_internal.retire_column(
    table_no integer,
    path text,
    batch_size integer,
    run column_sweep
) RETURNS column_sweep
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_rights('everwas_internal.retire_column(integer, text, integer, column_sweep)');
PERFORM check_no_row_is_hidden();
DECLARE
    v_history everwas.table_histories;
BEGIN
    PERFORM check_gate();
    IF run.versions_changed IS NULL THEN
        PERFORM stop_saving(table_no, path);
        run.versions_changed := 0;
    ELSIF run.last_id IS NULL THEN
        SELECT * INTO v_history FROM history_by_no(table_no);
        run.retired := retired_in(stored_shape(v_history.shape));
        run.paths := CASE WHEN outlasts_writers(table_no) THEN v_history.retiring ELSE '{}' END;
        run.last_id := table_id(table_no, 2);
    ELSE
        run := sweep_rows(table_no, require_batch_size(batch_size), run);
    END IF;
    IF run.is_done THEN
        PERFORM finish_sweep(table_no, run.paths);
        PERFORM warn_of_problem(problem('writers_remain', h.resource_name, path))
        FROM history_by_no(table_no) h WHERE path = ANY (h.retiring);
    END IF;
    RETURN run;
END;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.count_column_versions(
    table_no integer,
    path text
) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_no_row_is_hidden();
DECLARE
    v_retired constant legend := (SELECT retired_in(with_retired(shape_of(h), path, 4611686018427387904))
                                  FROM history_by_no(table_no) h);
BEGIN
    RETURN (SELECT count(*) FROM row_ids_of(table_no) id, versions_with_retired(id, v_retired));
END;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.with_retired(
    shape table_shape,
    path text,
    tick bigint
) RETURNS table_shape
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_names constant text[] := parse_pointer(path, 'path');
    v_nos constant integer[] := ARRAY(
        SELECT c.no FROM unnest(columns_named(shape, column_of(v_names[1]))) c
        WHERE cardinality(v_names) = 1 OR 'jsonb'::regtype IN (c.base, c.element) OR c.retyped IS NOT NULL);
    v_column table_column;
BEGIN
    IF v_nos = '{}' THEN
        PERFORM raise_problem(problem('column_not_held', path::text));
    ELSIF v_nos && shape.key THEN
        PERFORM raise_problem(problem('key_is_kept', column_of(v_names[1])::text));
    END IF;
    FOR v_place IN 1..cardinality(shape.columns) LOOP
        v_column := shape.columns[v_place];
        CONTINUE WHEN v_column.no <> ALL (v_nos);
        IF cardinality(v_names) = 1 THEN
            v_column := with_secret(v_column, 'retired', tick);
            -- A name that another column has taken is that column's now.
            shape.secrets := coalesce(shape.secrets, '{}') || (
                SELECT coalesce(jsonb_object_agg(n.name, 'retired'), '{}')
                FROM (SELECT unnest(v_column.former_names || v_column.name)
                      EXCEPT SELECT c.name FROM unnest(shape.columns) c WHERE c.dropped IS NULL AND c.no <> ALL (v_nos)
                ) n (name));
        ELSE
            v_column.retired := (SELECT jsonb_agg(DISTINCT p) FROM jsonb_array_elements(
                coalesce(v_column.retired, '[]') || jsonb_build_array(v_names[2:])) p);
            v_column.fallback := without_members(v_column.fallback, v_column.retired);
        END IF;
        shape.columns[v_place] := v_column;
    END LOOP;
    RETURN shape;
END
$body$;

-- A legend that hides what is retired, and nothing else.
CREATE OR REPLACE FUNCTION everwas_internal.retired_in(
    shape table_shape
) RETURNS legend
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (SELECT ROW(NULL, coalesce(array_agg(c.no::text) FILTER (WHERE c.secret = 'retired'), '{}'), NULL, NULL, jsonb_object_agg(c.no, c.retired) FILTER (WHERE c.retired IS NOT NULL), NULL, NULL, NULL)::legend
    FROM unnest(shape.columns) c);
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.without_retired(
    content jsonb,
    retired legend
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_text record;
BEGIN
    content := cleaned(content, retired);
    -- A column may have had its JSON as text before it became jsonb.
    FOR v_text IN
        SELECT r.key AS no, r.value AS paths, content ->> r.key AS written FROM jsonb_each(retired.retired) r
        WHERE jsonb_typeof(content -> r.key) = 'string'
    LOOP
        BEGIN
            IF without_paths(v_text.written::jsonb, v_text.paths) <> v_text.written::jsonb THEN
                content := content || jsonb_build_object(
                    v_text.no, without_paths(v_text.written::jsonb, v_text.paths)::text);
            END IF;
        EXCEPTION WHEN data_exception THEN
            NULL;
        END;
    END LOOP;
    RETURN content;
END
$body$;

CREATE FUNCTION everwas_internal.has_retired(
    e everwas.table_log,
    retired legend
) RETURNS boolean
LANGUAGE sql STABLE AS $body$
SELECT CASE WHEN e.operation IN ('i', 'u', 'w', 'f', 'b', 'd', 'k', 'e', 'g') THEN false
    OR e.key <> without_retired(e.key, retired)
    OR e.before <> without_retired(e.before, retired)
    OR e.after <> without_retired(e.after, retired)
    OR e.seen <> without_retired(e.seen, retired)
END
$body$;

CREATE FUNCTION everwas_internal.versions_with_retired(
    id uuid,
    retired legend
) RETURNS SETOF jsonb
LANGUAGE sql STABLE AS $body$
SELECT v FROM values_in_versions(id, retired.hidden || numbers_in(retired.retired)) v
WHERE jsonb_strip_nulls(v) ?| retired.hidden OR v - retired.hidden <> without_retired(v, retired)
$body$;

-- Replacing a trigger's function takes no lock on its table.
CREATE OR REPLACE FUNCTION everwas_internal.stop_saving(
    table_no integer,
    path text
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_history everwas.table_histories;
    v_tick bigint;
    v_shape table_shape;
BEGIN
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    UPDATE everwas.table_histories h SET retiring = array_remove(h.retiring, path) || path WHERE h.table_no = table_no
    RETURNING * INTO v_history;
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
    v_tick := next_tick();
    v_shape := with_retired(shape_of(v_history, tick => v_tick), path, v_tick);
    PERFORM take_in(v_history, v_shape);
    PERFORM warn_of_problem(problem('column_remains', v_shape.relation::regclass::text, path))
    FROM unnest(columns_named(v_shape, column_of((parse_pointer(path, 'path'))[1]))) c
    WHERE c.dropped IS NULL AND v_shape.relation IS NOT NULL;
END
$body$;

-- The open transactions that may have written a table. One that locks it for writing later sees its new triggers.
CREATE FUNCTION everwas_internal.writers_of(
    no integer
) RETURNS TABLE (transaction text, is_prepared boolean)
LANGUAGE sql VOLATILE AS $body$
SELECT l.virtualtransaction, l.pid IS NULL FROM pg_locks l
WHERE l.database = (SELECT d.oid FROM pg_database d WHERE d.datname = current_database()) AND l.granted
  AND l.pid IS DISTINCT FROM pg_backend_pid()
  AND l.mode NOT IN ('AccessShareLock', 'ShareUpdateExclusiveLock', 'SIReadLock')
  AND l.relation IN (SELECT unnest(t.relation || ARRAY(SELECT p.partition FROM partitions_of(t.relation) p))
                     FROM tracked_tables() t WHERE t.table_no = no)
$body$;

-- Waits a while for the writers of now, and returns whether they have ended. One that is prepared meanwhile gets
-- another name, so those have a second round.
CREATE OR REPLACE FUNCTION everwas_internal.outlasts_writers(
    table_no integer
) RETURNS boolean
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_deadline constant timestamptz := clock_timestamp() + interval '10 s';
    v_open text[];
BEGIN
    FOR v_round IN 1..2 LOOP
        v_open := ARRAY(SELECT w.transaction FROM writers_of(table_no) w WHERE v_round = 1 OR w.is_prepared);
        WHILE EXISTS (SELECT FROM writers_of(table_no) w WHERE w.transaction = ANY (v_open)) LOOP
            IF clock_timestamp() > v_deadline THEN
                RETURN false;
            END IF;
            PERFORM pg_sleep(0.05);
        END LOOP;
    END LOOP;
    RETURN true;
END
$body$;

-- Takes whole rows, since pruning moves values between a row's entries.
CREATE OR REPLACE FUNCTION everwas_internal.sweep_rows(
    table_no integer,
    batch_size integer,
    run column_sweep
) RETURNS column_sweep
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_ids constant uuid[] := ARRAY(SELECT DISTINCT e.row_id FROM (
        SELECT e.row_id FROM everwas.table_log e WHERE e.row_id > run.last_id AND e.row_id <= last_row_id(table_no)
        ORDER BY e.row_id LIMIT batch_size) e ORDER BY e.row_id);
BEGIN
    run.is_done := v_ids = '{}';
    PERFORM pg_advisory_xact_lock(28559150731977079);
    IF run.is_done OR NOT try_lock_entries(v_ids) THEN
        RETURN run;
    END IF;
    SELECT run.versions_changed + count(*) INTO run.versions_changed
    FROM unnest(v_ids) id, versions_with_retired(id, run.retired);
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    UPDATE everwas.table_log e
    SET key = without_retired(e.key, run.retired), before = without_retired(e.before, run.retired),
        after = without_retired(e.after, run.retired), seen = without_retired(e.seen, run.retired)
    WHERE e.row_id = ANY (v_ids) AND has_retired(e, run.retired);
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
    run.last_id := v_ids[cardinality(v_ids)];
    RAISE NOTICE 'retire_field: % versions changed', run.versions_changed;
    RETURN run;
END
$body$;

-- A call that is repeated leaves no second trace.
CREATE OR REPLACE FUNCTION everwas_internal.finish_sweep(
    table_no integer,
    paths text[]
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    UPDATE everwas.table_histories h SET retiring = ARRAY(SELECT p FROM unnest(h.retiring) p WHERE p <> ALL (paths))
    WHERE h.table_no = table_no;
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
    PERFORM leave_trace(table_id(table_no, 0), 'y', NULL, jsonb_build_object('path', p))
    FROM unnest(paths) p WHERE NOT EXISTS (
        SELECT FROM everwas.table_log e WHERE e.row_id = table_id(table_no, 0)
          AND e.operation = 'y' AND e.seen ->> 'path' = p);
END
$body$;

-- ==== joint/format/format_version
-- The format that the store has.

CREATE OR REPLACE FUNCTION everwas.format_version() RETURNS integer
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
    RETURN (SELECT max(s.step) FROM everwas.format_steps s WHERE s.applied_at IS NOT NULL);
END
$body$;
COMMENT ON ROUTINE everwas.format_version() IS
    '`format_version` returns the store''s format, which is the number of the last upgrade that was completed.';

-- ==== joint/format/last_breaking_step
-- The oldest client that the store works with.

CREATE OR REPLACE FUNCTION everwas.last_breaking_step() RETURNS integer
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
    RETURN (SELECT max(s.step) FROM everwas.format_steps s WHERE s.breaking);
END
$body$;
COMMENT ON ROUTINE everwas.last_breaking_step() IS
    '`last_breaking_step` returns the newest format that clients of earlier formats cannot work with. A client may connect if it was made for this format or a later one.';

-- ==== joint/rights/grants
-- The grants on the store's routines and tables, which the installer sets and verify checks.

CREATE FUNCTION everwas_internal.grantee_name(
    grantee oid
) RETURNS text
LANGUAGE sql STABLE AS $body$
SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
$body$;

-- Who, besides the owner, was granted a right to write one of the store's tables.
CREATE FUNCTION everwas_internal.table_writers() RETURNS TABLE (written regclass, grantee oid, is_reader boolean)
LANGUAGE sql STABLE AS $body$
SELECT DISTINCT c.oid, a.grantee, a.grantee = 0 OR pg_has_role(a.grantee, to_regrole('everwas_reader'), 'MEMBER')
FROM pg_class c, aclexplode(c.relacl) a
WHERE c.relnamespace = 'everwas'::regnamespace AND c.relname = ANY (ARRAY['format_steps', 'entities', 'versions', 'version_tombstones', 'current_observations', 'version_references', 'superseded_observations', 'retired_fields', 'removals', 'writer_turn', 'time_zones', 'staged_records', 'calls', 'claims', 'type_indexes', 'index_keys', 'restraints', 'thinned_calls', 'last_jobs', 'archived_versions', 'closed_versions', 'summaries', 'summary_totals', 'summary_sources', 'outdated_summaries', 'notes', 'table_histories', 'table_log', 'table_notes', 'kept_rows'])
  AND a.grantee <> c.relowner AND a.privilege_type IN ('INSERT', 'UPDATE', 'DELETE', 'TRUNCATE', 'TRIGGER')
$body$;

-- The public routines of an earlier release whose signature this one no longer has.
CREATE FUNCTION everwas_internal.outdated_routines() RETURNS TABLE (name text, routine regprocedure)
LANGUAGE sql STABLE AS $body$
SELECT p.proname, p.oid FROM pg_proc p
WHERE p.pronamespace = 'everwas'::regnamespace AND strpos(p.prosrc, '-- Part of Everwas: an upgrade replaces this routine.') > 0
  AND p.oid NOT IN (SELECT g.routine FROM granted_routines() g)
$body$;

-- Gives a routine exactly the grants of some others. Without any, only its owner may call it.
CREATE OR REPLACE FUNCTION everwas_internal.copy_rights(
    sources regprocedure[],
    heir regprocedure
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_grant record;
BEGIN
    FOR v_grant IN
        SELECT p.oid = heir AS is_revoked, grantee_name(a.grantee) AS grantee, a.is_grantable
        FROM pg_proc p, aclexplode(coalesce(p.proacl, acldefault('f', p.proowner))) a
        WHERE p.oid = ANY ((sources || heir)::oid[]) AND a.grantee <> p.proowner
        ORDER BY 1 DESC, 2
    LOOP
        EXECUTE format(CASE WHEN v_grant.is_revoked THEN 'REVOKE ALL ON ROUTINE %s FROM %s CASCADE'
                            WHEN v_grant.is_grantable THEN 'GRANT EXECUTE ON ROUTINE %s TO %s WITH GRANT OPTION'
                            ELSE 'GRANT EXECUTE ON ROUTINE %s TO %s' END, heir, v_grant.grantee);
    END LOOP;
END
$body$;

-- What is wrong with the store's rights or routines. Installing again mends all of it.
CREATE OR REPLACE FUNCTION everwas_internal.rights_faults() RETURNS SETOF text
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN QUERY
    SELECT format('The routine %s is missing', g.name) FROM granted_routines() g WHERE g.routine IS NULL
    UNION ALL
    SELECT format('Readers may call %s, which writes', g.routine::regproc)
    FROM granted_routines() g WHERE g.writes AND is_open_to_readers(g.routine)
    UNION ALL
    SELECT format('%s may write the table %s', grantee_name(w.grantee), w.written)
    FROM table_writers() w WHERE w.is_reader
    UNION ALL
    SELECT format('%s was granted every routine', grantee_name(e.grantee)) FROM (
        SELECT a.grantee FROM pg_proc p, aclexplode(p.proacl) a
        WHERE p.pronamespace = to_regnamespace('everwas_internal') AND p.proname = 'save' AND a.grantee <> p.proowner) e
    UNION ALL
    SELECT 'The rights of the roles were stripped'
    WHERE EXISTS (SELECT FROM pg_namespace n JOIN pg_proc p ON p.pronamespace = n.oid AND p.proname = 'save'
                  WHERE n.nspname = 'everwas_internal'
                    AND (has_function_privilege('public', p.oid, 'EXECUTE')
                         OR NOT EXISTS (SELECT FROM aclexplode(n.nspacl) a WHERE a.grantee = to_regrole('everwas_admin'))));
END
$body$;

-- Every routine of this release that a role may call; `routine` is NULL for one that is missing.
CREATE FUNCTION everwas_internal.granted_routines() RETURNS TABLE (name text, routine regprocedure, role text, writes boolean, serves text)
LANGUAGE sql STABLE AS $body$
VALUES
    ('create_entity', to_regprocedure('everwas.create_entity(text, jsonb, uuid, uuid, uuid)'),
     'everwas_writer', true,
     NULL),
    ('new_id', to_regprocedure('everwas.new_id()'),
     'everwas_reader', false,
     NULL),
    ('observe', to_regprocedure('everwas.observe(uuid, uuid, timestamptz, timestamptz, text, uuid, uuid, uuid)'),
     'everwas_writer', true,
     NULL),
    ('submit', to_regprocedure('everwas.submit(jsonb, boolean, boolean)'),
     'everwas_writer', true,
     NULL),
    ('update_entity', to_regprocedure('everwas.update_entity(uuid, jsonb, uuid, uuid, boolean)'),
     'everwas_writer', true,
     NULL),
    ('close_schema_versions', to_regprocedure('everwas.close_schema_versions(text)'),
     'everwas_admin', true,
     NULL),
    ('define_type', to_regprocedure('everwas.define_type(text, jsonb, text, text, boolean)'),
     'everwas_writer', true,
     NULL),
    ('fields_of', to_regprocedure('everwas.fields_of(jsonb)'),
     'everwas_reader', false,
     NULL),
    ('forget', to_regprocedure('everwas.forget(timestamptz, timestamptz, text, jsonb, jsonpath, uuid, uuid, integer, boolean, bigint, bigint, bigint, jsonb, uuid[])'),
     'everwas_admin', true,
     NULL),
    ('forget_batch', to_regprocedure('everwas_internal.forget_batch(timestamptz, timestamptz, text, jsonb, jsonpath, uuid, uuid, integer, forgetting, uuid[])'),
     'everwas_admin', true,
     'forget'),
    ('forget_dry_run', to_regprocedure('everwas_internal.forget_dry_run(timestamptz, timestamptz, text, jsonb, jsonpath, uuid, uuid, integer, uuid[])'),
     'everwas_admin', false,
     'forget'),
    ('count_live', to_regprocedure('everwas_internal.count_live(uuid[])'),
     'everwas_admin', false,
     'forget'),
    ('define_index', to_regprocedure('everwas.define_index(text, text[], boolean)'),
     'everwas_writer', true,
     NULL),
    ('drop_index', to_regprocedure('everwas.drop_index(text, text[])'),
     'everwas_admin', true,
     NULL),
    ('find_entity', to_regprocedure('everwas.find_entity(text, jsonb)'),
     'everwas_reader', false,
     NULL),
    ('list_indexes', to_regprocedure('everwas.list_indexes(text)'),
     'everwas_reader', false,
     NULL),
    ('put_entities', to_regprocedure('everwas.put_entities(text, text[], jsonb, uuid, boolean, boolean)'),
     'everwas_writer', true,
     NULL),
    ('entity_id_of', to_regprocedure('everwas.entity_id_of(uuid)'),
     'everwas_reader', false,
     NULL),
    ('get_entity', to_regprocedure('everwas.get_entity(uuid, timestamptz, text, boolean)'),
     'everwas_reader', false,
     NULL),
    ('get_version', to_regprocedure('everwas.get_version(uuid)'),
     'everwas_reader', false,
     NULL),
    ('list_entities', to_regprocedure('everwas.list_entities(text, text, integer, text, timestamptz, jsonb, jsonpath, uuid, text, boolean, jsonb, jsonb, boolean, boolean)'),
     'everwas_reader', false,
     NULL),
    ('list_observations', to_regprocedure('everwas.list_observations(timestamptz, timestamptz, text, integer, text, timestamptz, jsonb, jsonpath, uuid, uuid, boolean, uuid[])'),
     'everwas_reader', false,
     NULL),
    ('list_references', to_regprocedure('everwas.list_references(uuid)'),
     'everwas_reader', false,
     NULL),
    ('list_referrers', to_regprocedure('everwas.list_referrers(uuid, text, integer, text)'),
     'everwas_reader', false,
     NULL),
    ('list_versions', to_regprocedure('everwas.list_versions(uuid)'),
     'everwas_reader', false,
     NULL),
    ('audit_log', to_regprocedure('everwas.audit_log(bigint, integer, boolean, text, uuid, jsonb, timestamptz, timestamptz)'),
     'everwas_reader', false,
     NULL),
    ('changes', to_regprocedure('everwas.changes(bigint, integer)'),
     'everwas_reader', false,
     NULL),
    ('diff', to_regprocedure('everwas.diff(uuid, uuid)'),
     'everwas_reader', false,
     NULL),
    ('history', to_regprocedure('everwas.history(uuid)'),
     'everwas_reader', false,
     NULL),
    ('observed_range', to_regprocedure('everwas.observed_range(timestamptz, timestamptz, text)'),
     'everwas_reader', false,
     NULL),
    ('summarize', to_regprocedure('everwas.summarize(timestamptz, timestamptz, text, text, text, text, time, jsonb, jsonpath, uuid, uuid, text, jsonb, uuid, uuid[], uuid[], interval)'),
     'everwas_reader', false,
     NULL),
    ('trace', to_regprocedure('everwas.trace(uuid, integer)'),
     'everwas_reader', false,
     NULL),
    ('view_sql', to_regprocedure('everwas.view_sql(text, boolean)'),
     'everwas_reader', false,
     NULL),
    ('retire_dry_run', to_regprocedure('everwas_internal.retire_dry_run(text, text, integer)'),
     'everwas_admin', false,
     'retire_field'),
    ('retire_batch', to_regprocedure('everwas_internal.retire_batch(text, text, integer, retiring)'),
     'everwas_admin', true,
     'retire_field'),
    ('finish_retirement', to_regprocedure('everwas_internal.finish_retirement(text, text)'),
     'everwas_admin', true,
     'retire_field'),
    ('archive_entity', to_regprocedure('everwas.archive_entity(uuid, uuid)'),
     'everwas_writer', true,
     NULL),
    ('revert_to_version', to_regprocedure('everwas_internal.revert_to_version(uuid)'),
     'everwas_admin', true,
     'revert_entity'),
    ('undo_entities', to_regprocedure('everwas_internal.undo_entities(jsonb, boolean, boolean)'),
     'everwas_admin', true,
     'undo'),
    ('redact_context', to_regprocedure('everwas.redact_context(bigint, jsonb)'),
     'everwas_admin', true,
     NULL),
    ('migrate_entities', to_regprocedure('everwas.migrate_entities(uuid, jsonb)'),
     'everwas_admin', true,
     NULL),
    ('migrate_type', to_regprocedure('everwas.migrate_type(text, regprocedure, integer, boolean, jsonb, bigint)'),
     'everwas_admin', true,
     NULL),
    ('begin_migration', to_regprocedure('everwas_internal.begin_migration(text, regprocedure, integer)'),
     'everwas_admin', false,
     'migrate_type'),
    ('next_outdated', to_regprocedure('everwas_internal.next_outdated(migrating)'),
     'everwas_admin', false,
     'migrate_type'),
    ('try_batch', to_regprocedure('everwas_internal.try_batch(uuid, jsonb, jsonb)'),
     'everwas_admin', true,
     'migrate_type'),
    ('migrate_batch', to_regprocedure('everwas_internal.migrate_batch(uuid, jsonb, bigint)'),
     'everwas_admin', true,
     'migrate_type'),
    ('try_migration', to_regprocedure('everwas.try_migration(uuid, jsonb, jsonb)'),
     'everwas_admin', true,
     NULL),
    ('notifies', to_regprocedure('everwas.notifies()'),
     'everwas_reader', false,
     NULL),
    ('set_writers', to_regprocedure('everwas.set_writers(text, boolean)'),
     'everwas_admin', true,
     NULL),
    ('writers', to_regprocedure('everwas.writers()'),
     'everwas_writer', false,
     NULL),
    ('require_filled', to_regprocedure('everwas_internal.require_filled(table_plan[], text, text, text)'),
     'everwas_admin', false,
     'undo revert_entity'),
    ('rows_of_job', to_regprocedure('everwas_internal.rows_of_job(jsonb, text)'),
     'everwas_admin', false,
     'table_changes'),
    ('row_as_version', to_regprocedure('everwas_internal.row_as_version(uuid, uuid)'),
     'everwas_admin', false,
     'table_changes'),
    ('judge_rows', to_regprocedure('everwas_internal.judge_rows(row_change[])'),
     'everwas_admin', true,
     'undo'),
    ('judge_version', to_regprocedure('everwas_internal.judge_version(row_change)'),
     'everwas_admin', true,
     'revert_entity'),
    ('disturbed_rows', to_regprocedure('everwas_internal.disturbed_rows(table_plan[])'),
     'everwas_admin', true,
     'undo'),
    ('may_set_totals', to_regprocedure('everwas_internal.may_set_totals(table_plan[])'),
     'everwas_admin', false,
     'undo'),
    ('ties_to_triggers', to_regprocedure('everwas_internal.ties_to_triggers(table_plan[])'),
     'everwas_admin', false,
     'undo'),
    ('typed_input', to_regprocedure('everwas_internal.typed_input(text, jsonb)'),
     'everwas_admin', false,
     'undo revert_entity'),
    ('whole_statement', to_regprocedure('everwas_internal.whole_statement(table_plan[], jsonb)'),
     'everwas_admin', false,
     'undo revert_entity'),
    ('row_statements', to_regprocedure('everwas_internal.row_statements(table_plan[], jsonb)'),
     'everwas_admin', false,
     'undo revert_entity'),
    ('with_retired_members', to_regprocedure('everwas_internal.with_retired_members(jsonb, jsonb, jsonb)'),
     'everwas_admin', false,
     'revert_entity undo'),
    ('take_back', to_regprocedure('everwas_internal.take_back(row_change[], jsonb)'),
     'everwas_admin', false,
     'undo'),
    ('undo_rows', to_regprocedure('everwas_internal.undo_rows(row_change[], jsonb, boolean)'),
     'everwas_admin', false,
     'undo'),
    ('outcomes_of', to_regprocedure('everwas_internal.outcomes_of(table_plan[])'),
     'everwas_admin', false,
     'undo'),
    ('revert_row', to_regprocedure('everwas_internal.revert_row(row_change, jsonb)'),
     'everwas_admin', false,
     'revert_entity'),
    ('tie_queries', to_regprocedure('everwas_internal.tie_queries(table_plan[])'),
     'everwas_admin', false,
     'undo'),
    ('ties_to_children', to_regprocedure('everwas_internal.ties_to_children(table_plan[])'),
     'everwas_admin', false,
     'undo'),
    ('with_tied_rows_left', to_regprocedure('everwas_internal.with_tied_rows_left(table_plan[], row_tie[])'),
     'everwas_admin', false,
     'undo'),
    ('write_rows', to_regprocedure('everwas_internal.write_rows(table_plan[], jsonb)'),
     'everwas_admin', false,
     'undo revert_entity'),
    ('run_in_any_order', to_regprocedure('everwas_internal.run_in_any_order(callers_statement[])'),
     'everwas_admin', false,
     'undo revert_entity'),
    ('run_statement', to_regprocedure('everwas_internal.run_statement(callers_statement)'),
     'everwas_admin', false,
     'undo revert_entity'),
    ('require_reached', to_regprocedure('everwas_internal.require_reached(callers_statement, bigint[])'),
     'everwas_admin', false,
     'undo revert_entity'),
    ('refuse_missed_row', to_regprocedure('everwas_internal.refuse_missed_row(regclass, boolean)'),
     'everwas_admin', false,
     'undo revert_entity'),
    ('advance_sequences', to_regprocedure('everwas_internal.advance_sequences(table_plan[])'),
     'everwas_admin', true,
     'undo revert_entity'),
    ('prune', to_regprocedure('everwas.prune(timestamptz, text, integer, boolean, bigint, jsonb)'),
     'everwas_admin', true,
     NULL),
    ('prune_batch', to_regprocedure('everwas_internal.prune_batch(timestamptz, text, integer, boolean, pruning)'),
     'everwas_admin', true,
     'prune'),
    ('retire_column', to_regprocedure('everwas_internal.retire_column(integer, text, integer, column_sweep)'),
     'everwas_admin', true,
     'retire_field'),
    ('count_column_versions', to_regprocedure('everwas_internal.count_column_versions(integer, text)'),
     'everwas_admin', false,
     'retire_field'),
    ('format_version', to_regprocedure('everwas.format_version()'),
     'everwas_reader', false,
     NULL),
    ('last_breaking_step', to_regprocedure('everwas.last_breaking_step()'),
     'everwas_reader', false,
     NULL),
    ('rebuild', to_regprocedure('everwas.rebuild(integer, bigint)'),
     'everwas_admin', true,
     NULL),
    ('rebuild_batch', to_regprocedure('everwas_internal.rebuild_batch(integer, rebuilding)'),
     'everwas_admin', true,
     'rebuild'),
    ('revert_entity', to_regprocedure('everwas.revert_entity(uuid, jsonb)'),
     'everwas_writer', true,
     NULL),
    ('begin_reverting', to_regprocedure('everwas_internal.begin_reverting(uuid, jsonb)'),
     'everwas_admin', true,
     'revert_entity'),
    ('last_version_of', to_regprocedure('everwas_internal.last_version_of(uuid)'),
     'everwas_admin', false,
     'revert_entity'),
    ('undo', to_regprocedure('everwas.undo(jsonb, boolean, text, jsonb)'),
     'everwas_writer', true,
     NULL),
    ('begin_undoing', to_regprocedure('everwas_internal.begin_undoing(jsonb, text, jsonb)'),
     'everwas_admin', true,
     'undo'),
    ('delete_entity', to_regprocedure('everwas.delete_entity(uuid)'),
     'everwas_writer', true,
     NULL),
    ('redact', to_regprocedure('everwas.redact(uuid, jsonb)'),
     'everwas_admin', true,
     NULL),
    ('redact_contexts', to_regprocedure('everwas.redact_contexts(jsonb, jsonb)'),
     'everwas_admin', true,
     NULL),
    ('retire_field', to_regprocedure('everwas.retire_field(text, text, integer, boolean, bigint, jsonb)'),
     'everwas_admin', true,
     NULL),
    ('plan_retirement', to_regprocedure('everwas_internal.plan_retirement(text, text, integer)'),
     'everwas_admin', false,
     'retire_field'),
    ('health', to_regprocedure('everwas.health()'),
     'everwas_reader', false,
     NULL),
    ('stats', to_regprocedure('everwas.stats()'),
     'everwas_admin', false,
     NULL),
    ('verify', to_regprocedure('everwas.verify()'),
     'everwas_admin', false,
     NULL),
    ('export', to_regprocedure('everwas.export()'),
     'everwas_admin', false,
     NULL),
    ('restore', to_regprocedure('everwas.restore(regclass)'),
     'everwas_admin', true,
     NULL),
    ('begin_restore', to_regprocedure('everwas_internal.begin_restore(regclass)'),
     'everwas_admin', true,
     'restore'),
    ('stage_records', to_regprocedure('everwas_internal.stage_records(text[], bigint)'),
     'everwas_admin', true,
     'restore'),
    ('restore_staged', to_regprocedure('everwas_internal.restore_staged()'),
     'everwas_admin', true,
     'restore'),
    ('activity_entries', to_regprocedure('everwas.activity_entries(timestamptz, timestamptz, boolean)'),
     'everwas_reader', false,
     NULL),
    ('activity_observers', to_regprocedure('everwas.activity_observers()'),
     'everwas_reader', false,
     NULL),
    ('activity_periods', to_regprocedure('everwas.activity_periods(timestamptz, timestamptz, text, text)'),
     'everwas_reader', false,
     NULL),
    ('activity_report', to_regprocedure('everwas.activity_report(timestamptz, timestamptz, text, text, text, time, text, text)'),
     'everwas_reader', false,
     NULL),
    ('activity_status', to_regprocedure('everwas.activity_status()'),
     'everwas_reader', false,
     NULL),
    ('activity_timesheet', to_regprocedure('everwas.activity_timesheet(timestamptz, timestamptz, interval, boolean, text, text, text, time, text, text)'),
     'everwas_reader', false,
     NULL),
    ('activity_unwatched_days', to_regprocedure('everwas.activity_unwatched_days(timestamptz, timestamptz, text, time, text)'),
     'everwas_reader', false,
     NULL),
    ('add_category', to_regprocedure('everwas.add_category(text, text, boolean, integer, integer, text[])'),
     'everwas_writer', true,
     NULL),
    ('add_presence_rule', to_regprocedure('everwas.add_presence_rule(text, boolean)'),
     'everwas_writer', true,
     NULL),
    ('add_privacy_rule', to_regprocedure('everwas.add_privacy_rule(text, text, boolean, bigint, integer, jsonb)'),
     'everwas_admin', true,
     NULL),
    ('count_private', to_regprocedure('everwas_internal.count_private(text, text)'),
     'everwas_admin', false,
     'add_privacy_rule'),
    ('privacy_batch', to_regprocedure('everwas_internal.privacy_batch(text, text, integer, applying)'),
     'everwas_admin', true,
     'add_privacy_rule'),
    ('assign_category', to_regprocedure('everwas.assign_category(timestamptz, timestamptz, text, text, text)'),
     'everwas_writer', true,
     NULL),
    ('export_categories', to_regprocedure('everwas.export_categories()'),
     'everwas_reader', false,
     NULL),
    ('export_events', to_regprocedure('everwas.export_events(timestamptz, timestamptz, text)'),
     'everwas_reader', false,
     NULL),
    ('matching_buckets', to_regprocedure('everwas.matching_buckets(text, text, text)'),
     'everwas_reader', false,
     NULL),
    ('note_pull', to_regprocedure('everwas.note_pull(text, boolean, jsonb)'),
     'everwas_writer', true,
     NULL),
    ('preview_assignment', to_regprocedure('everwas.preview_assignment(timestamptz, timestamptz, text, text)'),
     'everwas_reader', false,
     NULL),
    ('preview_category', to_regprocedure('everwas.preview_category(timestamptz, timestamptz, text, text, boolean, integer, integer, text[], text)'),
     'everwas_reader', false,
     NULL),
    ('pull_start', to_regprocedure('everwas.pull_start(text)'),
     'everwas_reader', false,
     NULL),
    ('record_events', to_regprocedure('everwas.record_events(jsonb, jsonb, boolean, boolean)'),
     'everwas_writer', true,
     NULL),
    ('refresh_activity', to_regprocedure('everwas.refresh_activity(integer)'),
     'everwas_writer', true,
     NULL),
    ('refresh_batch', to_regprocedure('everwas_internal.refresh_batch(integer, refreshing)'),
     'everwas_admin', true,
     'refresh_activity'),
    ('remove_category', to_regprocedure('everwas.remove_category(text)'),
     'everwas_writer', true,
     NULL),
    ('remove_entry', to_regprocedure('everwas.remove_entry(text)'),
     'everwas_writer', true,
     NULL),
    ('remove_presence_rule', to_regprocedure('everwas.remove_presence_rule(text)'),
     'everwas_writer', true,
     NULL),
    ('remove_privacy_rule', to_regprocedure('everwas.remove_privacy_rule(text)'),
     'everwas_writer', true,
     NULL),
    ('rename_device', to_regprocedure('everwas.rename_device(text, text, text)'),
     'everwas_writer', true,
     NULL),
    ('search_activity', to_regprocedure('everwas.search_activity(text, timestamptz, timestamptz, integer, text, boolean, text, text)'),
     'everwas_reader', false,
     NULL),
    ('set_categories', to_regprocedure('everwas.set_categories(jsonb, boolean)'),
     'everwas_writer', true,
     NULL)
$body$;

-- ==== store/audit/chains
-- Auditing how stored versions hang together.

-- The faults in how stored versions hang together, which saving rules out by construction.
CREATE OR REPLACE FUNCTION everwas_internal.check_chains(
    items item[],
    refs resolved_reference[]
) RETURNS item_fault[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET enable_sort = off
SET enable_incremental_sort = off
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN ARRAY(SELECT ROW(j.item_no, j.fault, j.path, NULL)::item_fault FROM (
        SELECT i.item_no, NULL AS path, CASE
            WHEN CASE WHEN v.previous_version_id IS NULL THEN v.ordinal <> 1
                      ELSE (SELECT p.entity_id = v.entity_id AND p.ordinal = v.ordinal::bigint - 1
                                   AND (feed_seq_of(p.seq) < feed_seq_of(v.seq)) IS NOT FALSE
                            FROM version_by_id(v.previous_version_id) p) IS NOT TRUE END THEN 'broken_chain'
            WHEN EXISTS (SELECT FROM tombstone_by_id(v.version_id))
              OR EXISTS (SELECT FROM everwas.version_tombstones t WHERE t.entity_id = v.entity_id OFFSET 0) THEN
                  'stored_and_deleted'
            WHEN feed_seq_of(v.seq) NOT BETWEEN 1 AND 1000000000000000000 OR NOT isfinite(v.recorded_at)
              OR has_lost_its_place(v.seq)
              OR v.recorded_at < (SELECT p.recorded_at FROM version_by_id(v.previous_version_id) p)
              OR v.recorded_at < (SELECT s.recorded_at FROM version_by_id(v.schema_version_id) s)
              OR EXISTS (SELECT FROM everwas.removals r WHERE r.seq = v.seq OFFSET 0) THEN 'out_of_order'
            WHEN (SELECT has_lost_versions(e.entity_id, (SELECT l.ordinal FROM version_as_of(v.entity_id, NULL) l))
                  FROM entity_by_id(v.entity_id) e WHERE abs(e.current_ordinal) > v.ordinal) THEN
                'versions_lost'
            WHEN EXISTS (SELECT FROM everwas.archived_versions a WHERE a.version_id = v.version_id OFFSET 0)
                 AND (v.category <> 'business' OR v.ordinal = 1)
              OR EXISTS (SELECT FROM everwas.closed_versions c WHERE c.version_id = v.version_id OFFSET 0)
                 AND (v.category <> 'entity_schema'
                      OR v.ordinal = (SELECT l.ordinal FROM version_as_of(v.entity_id, NULL) l))
                THEN 'wrongly_marked'
        END AS fault
        FROM unnest(items) i, version_by_id(i.version_id) v
        UNION ALL
        SELECT r.item_no, r.path, 'refers_forward'
        FROM unnest(refs) r, version_by_id((items[r.item_no]).version_id) v, version_by_id(r.target_version_id) t
        WHERE feed_seq_of(t.seq) >= feed_seq_of(v.seq) OR t.recorded_at > v.recorded_at
        OFFSET 0
    ) j WHERE j.fault IS NOT NULL);
END
$body$;

-- Whether an entity's row remembers versions after the last one that is stored. Two columns must
-- agree on that; where only one is off, the row itself is what is damaged.
CREATE FUNCTION everwas_internal.has_lost_versions(
    id uuid,
    last_ordinal integer
) RETURNS boolean
LANGUAGE sql STABLE AS $body$
SELECT EXISTS (
    SELECT FROM entity_by_id(id) e
    WHERE abs(e.current_ordinal) > coalesce(last_ordinal, 0)
      AND NOT EXISTS (SELECT FROM version_by_id(e.current_version_id)))
$body$;

-- ==== store/audit/counts
-- Counts and sizes.

CREATE OR REPLACE FUNCTION everwas_internal.store_counts() RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (
        WITH counted AS (
            SELECT v.category, v.schema_version_id, count(*) FILTER (WHERE v.ordinal = 1) AS entities,
                   count(*) AS versions, sum(pg_column_size(v.content)) AS bytes
            FROM everwas.versions v GROUP BY v.category, v.schema_version_id
        )
        SELECT jsonb_build_object(
            'formatVersion', everwas.format_version(), 'writers', (SELECT m.mode FROM writer_mode() m),
            'notify', everwas.notifies(),
            'categories', (
                SELECT jsonb_object_agg(n.name, (SELECT jsonb_build_object('entities', coalesce(sum(c.entities), 0), 'versions', coalesce(sum(c.versions), 0),
                   'contentBytes', coalesce(sum(c.bytes), 0)) FROM counted c WHERE c.category = n.name))
                FROM unnest(ARRAY['entity_schema', 'business', 'observation', 'input_set']) n (name)),
            'types', (
                SELECT coalesce(jsonb_object_agg(t.resource_name, t.totals), '{}') FROM (
                    SELECT c.resource_name, jsonb_build_object('entities', coalesce(sum(c.entities), 0), 'versions', coalesce(sum(c.versions), 0),
                                                               'contentBytes', coalesce(sum(c.bytes), 0)) AS totals
                    FROM (SELECT e.resource_name, c.entities, c.versions, c.bytes
                          FROM counted c, version_by_id(c.schema_version_id) s, entity_by_id(s.entity_id) e
                          UNION ALL
                          SELECT e.resource_name, 0, 0, 0 FROM everwas.entities e) c
                    WHERE c.resource_name IS NOT NULL GROUP BY c.resource_name) t),
            'tombstones', (
                SELECT jsonb_build_object('entities', count(DISTINCT t.entity_id), 'versions', count(*))
                FROM everwas.version_tombstones t),
            'tables', (
                SELECT jsonb_object_agg(c.relname,
                    jsonb_build_object('tableBytes', pg_table_size(c.oid), 'indexBytes', pg_indexes_size(c.oid)))
                FROM pg_class c
                WHERE c.relnamespace = 'everwas'::regnamespace AND c.relkind = 'r' AND c.relpersistence = 'p'),
            'indexes', ARRAY(
                SELECT jsonb_build_object('resourceName', x.resource_name, 'paths', x.paths, 'isUnique', x.is_unique)
                FROM everwas.list_indexes() x),
            'archived', (
                SELECT coalesce(jsonb_object_agg(t.resource_name, a.entities), '{}')
                FROM (SELECT e.schema_id, count(*) AS entities FROM everwas.entities e WHERE e.current_ordinal < 0
                      GROUP BY e.schema_id) a, entity_by_id(a.schema_id) t),
            'closedSchemaVersions', ARRAY(SELECT c.version_id FROM everwas.closed_versions c ORDER BY 1),
            'redactions', (SELECT count(*) FROM everwas.removals r WHERE r.path = ''),
            'unfinishedRetirements', ARRAY(
                SELECT jsonb_build_object('resourceName', t.resource_name, 'path', u.path)
                FROM unfinished_retirements() u, entity_by_id(u.schema_id) t ORDER BY t.resource_name, u.path)));
END
$body$;

-- ==== store/audit/entities
-- Auditing the table entities against the versions and tombstones, and mending it.

CREATE TYPE entity_row AS (
    entity_id uuid, category text, schema_id uuid, resource_name text, current_version_id uuid,
    deleted_at timestamptz, current_ordinal integer
);

-- What a batch of an audit found. Besides damage, each holds the derived rows that need mending, as they should be.
CREATE TYPE entity_audit AS (
    next_id uuid, damage everwas.fault[], entities entity_row[],
    stray_entities uuid[], stray_observations uuid[], stray_removals uuid[], missing_removals uuid[]
);

-- Compares the entities from `first_id` on with what their versions and tombstones say.
-- next_id is NULL after the last entity.
CREATE OR REPLACE FUNCTION everwas_internal.audit_entities(
    first_id uuid,
    batch_size integer
) RETURNS entity_audit
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET enable_sort = off
SET enable_incremental_sort = off
AS $body$
#variable_conflict use_variable
DECLARE
    v_audit entity_audit;
    v_damaged uuid[];
BEGIN
    v_audit.next_id := least(
        (SELECT t.entity_id FROM everwas.entities t WHERE t.entity_id > first_id
         ORDER BY t.entity_id OFFSET batch_size - 1 LIMIT 1),
        (SELECT t.entity_id FROM everwas.versions t WHERE t.entity_id > first_id
         ORDER BY t.entity_id OFFSET batch_size - 1 LIMIT 1));

    WITH ids AS (
        SELECT t.entity_id FROM everwas.entities t WHERE t.entity_id BETWEEN first_id AND coalesce(v_audit.next_id, 'ffffffff-ffff-ffff-ffff-ffffffffffff'::uuid)
    AND t.entity_id IS DISTINCT FROM v_audit.next_id
        UNION
        SELECT t.entity_id FROM everwas.versions t WHERE t.entity_id BETWEEN first_id AND coalesce(v_audit.next_id, 'ffffffff-ffff-ffff-ffff-ffffffffffff'::uuid)
    AND t.entity_id IS DISTINCT FROM v_audit.next_id
        UNION
        SELECT t.entity_id FROM everwas.version_tombstones t WHERE t.entity_id BETWEEN first_id AND coalesce(v_audit.next_id, 'ffffffff-ffff-ffff-ffff-ffffffffffff'::uuid)
    AND t.entity_id IS DISTINCT FROM v_audit.next_id
        UNION
        SELECT t.entity_id FROM everwas.current_observations t WHERE t.entity_id BETWEEN first_id AND coalesce(v_audit.next_id, 'ffffffff-ffff-ffff-ffff-ffffffffffff'::uuid)
    AND t.entity_id IS DISTINCT FROM v_audit.next_id
        UNION
        SELECT t.entity_id FROM everwas.removals t WHERE t.entity_id BETWEEN first_id AND coalesce(v_audit.next_id, 'ffffffff-ffff-ffff-ffff-ffffffffffff'::uuid)
    AND t.entity_id IS DISTINCT FROM v_audit.next_id
        
    ), facts AS (
        SELECT i.entity_id, l.category, l.version_id, l.ordinal,
               EXISTS (SELECT FROM everwas.archived_versions a
                       WHERE a.version_id = l.version_id OFFSET 0) AS is_archived,
               ROW(e.entity_id, e.category, e.schema_id, e.resource_name, e.current_version_id, e.deleted_at, e.current_ordinal)::entity_row AS actual,
               CASE l.category
                   WHEN 'business' THEN
                       coalesce((SELECT s.entity_id FROM version_by_id(l.schema_version_id) s),
                                e.schema_id) END AS schema_id,
               CASE l.category WHEN 'entity_schema' THEN l.content ->> 'resourceName' END AS resource_name,
               EXISTS (SELECT FROM everwas.version_tombstones t
                       WHERE t.entity_id = i.entity_id OFFSET 0) AS has_tombstones,
               EXISTS (SELECT FROM everwas.current_observations o
                       WHERE o.entity_id = i.entity_id OFFSET 0) AS has_observation,
               (SELECT r.recorded_at FROM everwas.removals r
                WHERE r.entity_id = i.entity_id AND r.path IS NULL) AS removed_at
        FROM ids i LEFT JOIN entity_by_id(i.entity_id) e ON true LEFT JOIN version_as_of(i.entity_id, NULL) l ON true
        OFFSET 0
    ), judged AS (
        SELECT f.*, CASE
            WHEN f.version_id IS NULL AND f.has_tombstones THEN 'deleted'
            WHEN f.version_id IS NULL THEN CASE WHEN (f.actual).current_ordinal IS NULL AND f.removed_at IS NULL THEN
                'absent' ELSE 'lost' END
            -- audit_versions names these.
            WHEN f.has_tombstones THEN 'damaged'
            WHEN abs((f.actual).current_ordinal) > f.ordinal AND has_lost_versions(f.entity_id, f.ordinal)
                 THEN 'damaged'
            ELSE 'live'
        END AS state
        FROM facts f OFFSET 0
    ), compared AS (
        SELECT j.*, ROW(j.entity_id, j.category, j.schema_id, j.resource_name, j.version_id, CASE j.state WHEN 'deleted' THEN coalesce(j.removed_at, (j.actual).deleted_at, now()) END, CASE WHEN j.is_archived THEN -j.ordinal ELSE j.ordinal END)::entity_row AS expected
        FROM judged j WHERE j.state <> 'damaged'
    )
    SELECT array_agg(ROW('versions_lost', c.entity_id, (c.actual).current_version_id, problem('versions_lost') ->> 'detail')::everwas.fault)
               FILTER (WHERE c.state = 'lost'),
           array_agg(c.expected) FILTER (WHERE c.state IN ('live', 'deleted') AND c.expected IS DISTINCT FROM c.actual),
           array_agg(c.entity_id) FILTER (WHERE c.state = 'absent' AND (c.actual).entity_id IS NOT NULL),
           array_agg(c.entity_id)
               FILTER (WHERE c.state <> 'lost' AND c.has_observation AND c.category IS DISTINCT FROM 'observation'),
           array_agg(c.entity_id) FILTER (WHERE c.state = 'live' AND c.removed_at IS NOT NULL),
           array_agg(c.entity_id) FILTER (WHERE c.state = 'deleted' AND c.removed_at IS NULL)
    INTO v_audit.damage, v_audit.entities, v_audit.stray_entities, v_audit.stray_observations, v_audit.stray_removals,
         v_audit.missing_removals
    FROM compared c;

    -- Where a row differs from a damaged version, the row may be the one that is right.
    v_damaged := entities_of_damaged(ARRAY(
        SELECT x.current_version_id FROM unnest(v_audit.entities) x, entity_by_id(x.entity_id)
        WHERE x.deleted_at IS NULL));
    IF cardinality(v_damaged) > 0 THEN
        v_audit.entities := ARRAY(SELECT x FROM unnest(v_audit.entities) x WHERE x.entity_id <> ALL (v_damaged));
        v_audit.stray_observations := ARRAY(SELECT id FROM unnest(v_audit.stray_observations) id
                                            WHERE id <> ALL (v_damaged));
    END IF;
    RETURN v_audit;
END
$body$;

-- The entities of those among these versions that are damaged.
CREATE OR REPLACE FUNCTION everwas_internal.entities_of_damaged(
    version_ids uuid[]
) RETURNS uuid[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_stored examination;
    v_entity_ids uuid[] := '{}';
BEGIN
    WHILE cardinality(version_ids) > 0 LOOP
        v_stored := examine_stored(version_ids);
        v_entity_ids := v_entity_ids || ARRAY(
            SELECT v.entity_id
            FROM unnest(v_stored.faults || check_chains(v_stored.items, v_stored.refs)) f,
                 version_by_id(version_ids[f.item_no]) v);
        version_ids := version_ids[cardinality(v_stored.items) + 1:];
    END LOOP;
    RETURN v_entity_ids;
END
$body$;

-- Writes what audit_entities found, and returns how many rows that was.
CREATE OR REPLACE FUNCTION everwas_internal.mend_entities(
    audit entity_audit
) RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_change record;
BEGIN
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    DELETE FROM everwas.current_observations o WHERE o.entity_id = ANY (audit.stray_observations);
    DELETE FROM everwas.removals r WHERE r.entity_id = ANY (audit.stray_removals) AND r.path IS NULL;
    -- A reference to a stray entity is wrong too. It is derived again with its version.
    DELETE FROM everwas.version_references r WHERE r.target_entity_id = ANY (audit.stray_entities);
    DELETE FROM everwas.entities e WHERE e.entity_id = ANY (audit.stray_entities);

    -- A name may sit on the wrong row, whose own turn is yet to come.
    UPDATE everwas.entities e SET resource_name = NULL
    WHERE e.resource_name = ANY (ARRAY(SELECT x.resource_name FROM unnest(audit.entities) x));
    INSERT INTO everwas.entities (
        entity_id, category, schema_id, resource_name, current_version_id, deleted_at, current_ordinal)
    SELECT * FROM unnest(audit.entities)
    ON CONFLICT ON CONSTRAINT pk_entities DO UPDATE
    SET category = excluded.category, schema_id = excluded.schema_id, resource_name = excluded.resource_name,
        current_version_id = excluded.current_version_id, deleted_at = excluded.deleted_at,
        current_ordinal = excluded.current_ordinal;

    IF audit.missing_removals IS NOT NULL THEN
        v_change := announce_change(cardinality(audit.missing_removals));
        INSERT INTO everwas.removals (seq, entity_id, recorded_at)
        SELECT v_change.base_seq + m.place, m.id, e.deleted_at
        FROM unnest(audit.missing_removals) WITH ORDINALITY m (id, place), entity_by_id(m.id) e;
    END IF;
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
    RETURN coalesce(cardinality(audit.entities), 0)
         + coalesce(cardinality(audit.stray_entities || audit.stray_observations || audit.stray_removals
                                || audit.missing_removals), 0);
END
$body$;

-- ==== store/audit/faults
-- Reporting what the audits find.

CREATE OR REPLACE FUNCTION everwas_internal.store_faults() RETURNS SETOF everwas.fault
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_entities entity_audit;
    v_versions version_audit;
BEGIN
    PERFORM check_no_row_is_hidden();
    v_entities.next_id := '00000000-0000-0000-0000-000000000000'::uuid;
    v_versions.next_id := '00000000-0000-0000-0000-000000000000'::uuid;
    RETURN QUERY
    SELECT 'rights', NULL::uuid, NULL::uuid, (f.detail || '; installing Everwas again mends it.') COLLATE "default"
    FROM rights_faults() f (detail);

    WHILE v_entities.next_id IS NOT NULL LOOP
        v_entities := audit_entities(v_entities.next_id, 2000);
        RETURN QUERY
        SELECT * FROM unnest(v_entities.damage)
        UNION ALL SELECT 'entities', e.entity_id, e.current_version_id, 'The row is missing, or differs from what its versions or tombstones say; CALL everwas.rebuild() mends it.'
            FROM unnest(v_entities.entities) e
        UNION ALL SELECT 'entities', id, NULL, 'The row has neither versions nor tombstones; CALL everwas.rebuild() mends it.'
            FROM unnest(v_entities.stray_entities) id
        UNION ALL SELECT 'current_observations', id, NULL, 'The row is for something that is not a live observation; CALL everwas.rebuild() mends it.'
            FROM unnest(v_entities.stray_observations) id
        UNION ALL SELECT 'removals', id, NULL, 'The change feed is wrong about whether the entity was deleted; CALL everwas.rebuild() mends it.'
            FROM unnest(v_entities.stray_removals || v_entities.missing_removals) id;
    END LOOP;

    WHILE v_versions.next_id IS NOT NULL LOOP
        v_versions := audit_versions(v_versions.next_id, 2000);
        RETURN QUERY
        SELECT * FROM unnest(v_versions.damage)
        UNION ALL SELECT 'version_references', (SELECT v.entity_id FROM version_by_id(r.version_id) v), r.version_id,
                         format('The row for %s is missing, wrong or extra; CALL everwas.rebuild() mends it.',
                                r.path COLLATE "default")
            FROM unnest(v_versions.refs) r
        UNION ALL SELECT 'index_keys', v.entity_id, r.version_id, 'A row is missing, wrong or extra; CALL everwas.rebuild() mends it.'
            FROM unnest(v_versions.index_keys) r LEFT JOIN version_by_id(r.version_id) v ON true
        UNION ALL SELECT 'restraints', v.entity_id, r.version_id, 'A row is missing, wrong or extra; CALL everwas.rebuild() mends it.'
            FROM unnest(v_versions.restraints) r LEFT JOIN version_by_id(r.version_id) v ON true
        UNION ALL SELECT 'current_observations', o.entity_id, o.version_id, 'The row is missing, or differs from what its version says; CALL everwas.rebuild() mends it.'
            FROM unnest(v_versions.current_observations) o
        UNION ALL SELECT 'superseded_observations', o.entity_id, o.version_id, 'The row is missing, or differs from what its version says; CALL everwas.rebuild() mends it.'
            FROM unnest(v_versions.superseded_observations) o;
    END LOOP;

    RETURN QUERY
    SELECT 'calls', NULL::uuid, NULL::uuid, 'A context has outlived its versions; CALL everwas.rebuild() mends it.'
    FROM spent_contexts()
    UNION ALL
    SELECT 'calls', r.entity_id, NULL, 'A removal has lost its place in the feed; CALL everwas.rebuild() mends it.'
    FROM everwas.removals r WHERE has_lost_its_place(r.seq);
END
$body$;

-- ==== store/audit/rebuild
-- Mending what the audits find, in batches.

-- What a procedure carries from one batch to the next.
CREATE TYPE rebuilding AS (has_entities boolean, next_id uuid, rows_mended bigint, is_done boolean);

CREATE OR REPLACE PROCEDURE everwas.rebuild(
    batch_size integer DEFAULT 1000,
    INOUT rows_mended bigint DEFAULT NULL
)
LANGUAGE plpgsql AS $body$
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_run everwas_internal.rebuilding;
BEGIN
    WHILE v_run.is_done IS NOT TRUE LOOP
        COMMIT; SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        v_run := everwas_internal.rebuild_batch(batch_size, v_run);
    END LOOP;
    rows_mended := v_run.rows_mended;
END
$body$;
COMMENT ON ROUTINE everwas.rebuild(integer, bigint) IS
    '`rebuild` mends every derived row, by deriving it again from the versions and tombstones. If a version itself is damaged, it warns, and leaves that version and its derived rows alone.';

-- Entities go first, because the other derived rows have foreign keys to them.
CREATE OR REPLACE FUNCTION everwas_internal.rebuild_batch(
    batch_size integer,
    run rebuilding
) RETURNS rebuilding
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_rights('everwas_internal.rebuild_batch(integer, rebuilding)');
PERFORM check_no_row_is_hidden();
DECLARE
    v_first_id constant uuid := coalesce(run.next_id, '00000000-0000-0000-0000-000000000000'::uuid);
    v_entities entity_audit;
    v_versions version_audit;
    v_fault everwas.fault;
    v_spent bigint[];
    v_lost int8range[];
    v_seqs int8range;
BEGIN
    -- Before the lock, since they read every call. One that is spent or lost stays so.
    IF run IS NULL THEN
        v_spent := ARRAY(SELECT * FROM spent_contexts());
        v_lost := lost_places();
    END IF;
    PERFORM take_writer_lock(is_remedy => true);
    -- Summaries may have been made from rows that this mends, or be damaged themselves.
    PERFORM outdate_everything();
    IF v_spent IS NOT NULL THEN
        IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
        PERFORM drop_spent_calls(v_spent);
        FOREACH v_seqs IN ARRAY v_lost LOOP
            PERFORM place_again(v_seqs);
        END LOOP;
        IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
        run.rows_mended := cardinality(v_spent) + cardinality(v_lost);
    END IF;
    IF run.has_entities THEN
        v_versions := audit_versions(v_first_id, require_batch_size(batch_size));
        run := ROW(true, v_versions.next_id, run.rows_mended + mend_versions(v_versions), v_versions.next_id IS NULL)::rebuilding;
    ELSE
        v_entities := audit_entities(v_first_id, require_batch_size(batch_size));
        run := ROW(v_entities.next_id IS NULL, v_entities.next_id, coalesce(run.rows_mended, 0) + mend_entities(v_entities), false)::rebuilding;
    END IF;
    FOR v_fault IN SELECT * FROM unnest(v_entities.damage || v_versions.damage) LOOP
        RAISE WARNING 'rebuild cannot mend the version % of the entity %: %', v_fault.version_id, v_fault.entity_id,
            v_fault.detail;
    END LOOP;
    RAISE NOTICE 'rebuild: % rows mended, at % %', run.rows_mended,
        CASE WHEN run.has_entities THEN 'version' ELSE 'entity' END, coalesce(run.next_id, v_first_id);
    RETURN run;
END;
END
$body$;

-- ==== store/audit/versions
-- Auditing stored versions and the rows that derive from them, and mending those rows.

CREATE TYPE reference_row AS (version_id uuid, path text COLLATE "C", target_version_id uuid, target_entity_id uuid);
CREATE TYPE key_row AS (
    version_id uuid, index_id bigint, width integer, key jsonb, entity_id uuid, tie_break uuid
);
CREATE TYPE restraint_row AS (version_id uuid, path text COLLATE "C", target_version_id uuid);

-- As entity_audit.
CREATE TYPE version_audit AS (
    next_id uuid, damage everwas.fault[], refs reference_row[],
    current_observations observation_row[], superseded_observations superseded_row[],
    index_keys key_row[], restraints restraint_row[]
);

-- Examines the versions from `first_id` on, and compares the rows that derive from them with what
-- they should be. A damaged version is named, and its derived rows are left out of the comparison.
-- next_id is NULL after the last version.
CREATE OR REPLACE FUNCTION everwas_internal.audit_versions(
    first_id uuid,
    batch_size integer
) RETURNS version_audit
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET enable_sort = off
SET enable_incremental_sort = off
AS $body$
#variable_conflict use_variable
DECLARE
    v_ids constant uuid[] := ARRAY(
        SELECT v.version_id FROM everwas.versions v WHERE v.version_id >= first_id ORDER BY v.version_id
        LIMIT batch_size + 1::bigint);
    v_stored examination;
    v_items item[];
    v_refs resolved_reference[];
    v_faults item_fault[];
    v_damaged uuid[];
    v_current_nos integer[];
    v_keys record;
    v_restraints record;
    v_audit version_audit;
BEGIN
    IF cardinality(v_ids) > 0 THEN
        v_stored := examine_stored(v_ids[:batch_size]);
        v_items := v_stored.items;
        v_refs := v_stored.refs;
        v_audit.next_id := v_ids[cardinality(v_items) + 1];
        v_faults := v_stored.faults || check_chains(v_items, v_refs);
    END IF;
    v_damaged := ARRAY(SELECT v_ids[f.item_no] FROM unnest(v_faults) f);

    IF EXISTS (SELECT FROM everwas.type_indexes) OR EXISTS (SELECT FROM unnest(v_refs) r WHERE r.restricts) THEN
        v_current_nos := ARRAY(
            SELECT i.item_no FROM unnest(v_items) i
            WHERE i.category = 'business' AND i.version_id NOT IN (SELECT unnest(v_damaged))
              AND i.version_id = (SELECT e.current_version_id FROM entity_by_id(i.entity_id) e)
              AND NOT is_archived(i.version_id));
    END IF;
    v_keys := audit_keys(v_items, v_current_nos, v_damaged, first_id, v_audit.next_id);
    v_restraints := audit_restraints(v_items, v_refs, v_current_nos, v_damaged, first_id, v_audit.next_id);
    v_audit.index_keys := v_keys.mended;
    v_audit.restraints := v_restraints.mended;
    v_audit.damage := as_damage(v_faults || v_keys.faults || v_restraints.faults, v_ids);

    WITH expected AS (
        SELECT (v_items[r.item_no]).version_id, r.path COLLATE "C", r.target_version_id, r.target_entity_id
        FROM unnest(v_refs) r
    ), actual AS (
        SELECT * FROM everwas.version_references r WHERE r.version_id BETWEEN first_id AND coalesce(v_audit.next_id, 'ffffffff-ffff-ffff-ffff-ffffffffffff'::uuid)
    AND r.version_id IS DISTINCT FROM v_audit.next_id
    )
    SELECT array_agg(ROW(coalesce(e.version_id, a.version_id), coalesce(e.path, a.path), e.target_version_id, e.target_entity_id)::reference_row)
    INTO v_audit.refs
    FROM expected e FULL JOIN actual a ON a.version_id = e.version_id AND a.path = e.path
    WHERE (e.target_version_id, e.target_entity_id) IS DISTINCT FROM (a.target_version_id, a.target_entity_id)
      AND coalesce(e.version_id, a.version_id) NOT IN (SELECT unnest(v_damaged));

    WITH expected AS (
        SELECT o.entity_id, o.version_id,
               -- The type of deleted content is known only from the row itself.
               coalesce(o.content_schema_id,
                   (SELECT * FROM noted_type(o.entity_id, o.version_id, o.content_version_id)),
                   '00000000-0000-0000-0000-000000000000'::uuid) AS content_schema_id,
               o.fact_range, o.content_version_id,
               (SELECT n.recorded_at FROM version_by_id(o.version_id) v, LATERAL (
                    SELECT n.recorded_at FROM everwas.versions n
                    WHERE n.entity_id = v.entity_id AND n.ordinal > v.ordinal
                    ORDER BY n.ordinal LIMIT 1) n) AS superseded_at
        FROM observation_rows(v_items, v_refs) o
        WHERE o.version_id NOT IN (SELECT unnest(v_damaged))
    ), superseded AS (
        SELECT entity_id, version_id, content_schema_id, fact_range, content_version_id, superseded_at FROM everwas.superseded_observations s
        WHERE s.version_id BETWEEN first_id AND coalesce(v_audit.next_id, 'ffffffff-ffff-ffff-ffff-ffffffffffff'::uuid)
    AND s.version_id IS DISTINCT FROM v_audit.next_id
          AND s.version_id NOT IN (SELECT unnest(v_damaged))
    )
    SELECT ARRAY(SELECT ROW(e.entity_id, e.version_id, e.content_schema_id, e.fact_range, e.content_version_id)::observation_row
                 FROM expected e
                 WHERE e.superseded_at IS NULL
                   AND NOT EXISTS (SELECT FROM everwas.current_observations c WHERE c.entity_id = e.entity_id
                                   AND (c.version_id, c.content_schema_id, c.fact_range, c.content_version_id)
                                       IS NOT DISTINCT FROM (e.version_id, e.content_schema_id, e.fact_range,
                                                             e.content_version_id) OFFSET 0)),
           ARRAY(SELECT ROW(coalesce(e.entity_id, s.entity_id), coalesce(e.version_id, s.version_id), e.content_schema_id, e.fact_range, e.content_version_id, e.superseded_at)::superseded_row
                 FROM (SELECT * FROM expected x WHERE x.superseded_at IS NOT NULL) e
                 FULL JOIN superseded s ON s.version_id = e.version_id
                 WHERE ROW(e.*) IS DISTINCT FROM ROW(s.*))
    INTO v_audit.current_observations, v_audit.superseded_observations;
    RETURN v_audit;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.as_damage(
    faults item_fault[],
    version_ids uuid[]
) RETURNS everwas.fault[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN ARRAY(
        SELECT ROW(coalesce(p.problem ->> 'rule', f.kind), v.entity_id, v.version_id, p.problem ->> 'detail')::everwas.fault
        FROM first_faults(faults) f, version_by_id(version_ids[f.item_no]) v,
             problem(f.kind, f.subject, f.path) p (problem));
END
$body$;

-- The type that was noted for an observation's content when this version of it was saved.
CREATE FUNCTION everwas_internal.noted_type(
    observation_id uuid,
    id uuid,
    content_id uuid
) RETURNS SETOF uuid
LANGUAGE sql STABLE AS $body$
SELECT s.content_schema_id FROM everwas.superseded_observations s WHERE s.version_id = id
UNION ALL
SELECT c.content_schema_id FROM everwas.current_observations c
WHERE c.entity_id = observation_id AND (c.version_id = id OR c.content_version_id = content_id)
LIMIT 1
$body$;

-- Compares index_keys, for the versions from first_id to before next_id, with the keys of those items that are
-- current and sound. `mended` has the rows as they should be; an extra one has no key.
CREATE OR REPLACE FUNCTION everwas_internal.audit_keys(
    items item[],
    current_nos integer[],
    damaged uuid[],
    first_id uuid,
    next_id uuid,
    OUT mended key_row[],
    OUT faults item_fault[]
) RETURNS record
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_keys constant item_key[] := keys_of(without_unfinished_retirements(items), current_nos, NULL);
    v_missing item_key[];
BEGIN
    WITH actual AS (
        SELECT version_id, index_id, width, key, entity_id, tie_break FROM everwas.index_keys k
        WHERE k.version_id BETWEEN first_id AND coalesce(next_id, 'ffffffff-ffff-ffff-ffff-ffffffffffff'::uuid)
    AND k.version_id IS DISTINCT FROM next_id AND k.version_id NOT IN (SELECT unnest(damaged))
    )
    SELECT array_agg(ROW(coalesce(e.version_id, a.version_id), coalesce(e.index_id, a.index_id), coalesce(e.width, a.width), e.key, e.entity_id, e.tie_break)::key_row),
           array_agg(ROW(e.item_no, e.index_id, e.width, e.key, e.tie_break = '00000000-0000-0000-0000-000000000000'::uuid)::item_key)
               FILTER (WHERE e.item_no IS NOT NULL)
    INTO mended, v_missing
    FROM key_rows(v_keys, items) e FULL JOIN actual a USING (version_id, index_id, width)
    WHERE (e.key, e.entity_id, e.tie_break) IS DISTINCT FROM (a.key, a.entity_id, a.tie_break);
    IF v_missing IS NULL THEN
        RETURN;
    END IF;

    -- A row in the way of a missing one may be wrong itself. Only one that is right makes a duplicate.
    faults := ARRAY(
        SELECT f FROM unnest(check_keys(v_missing, items, NULL)) f
        WHERE f.kind <> 'key_taken' OR NOT EXISTS (
            SELECT FROM unnest(v_missing) k, key_holder(k.index_id, k.key) h
            WHERE k.item_no = f.item_no
              AND f.subject IS NOT DISTINCT FROM entity_of(h.version_id, NULL, NULL, NULL)::text
              AND k.key NOT IN (
                  SELECT r.key
                  FROM entity_by_id(h.entity_id) e,
                       unnest(keys_of(stored_items(ARRAY[e.current_version_id]), '{1}', NULL, k.index_id)) r
                  WHERE e.current_version_id = h.version_id)));
    mended := ARRAY(SELECT m FROM unnest(mended) m
                    WHERE m.version_id NOT IN (SELECT (items[f.item_no]).version_id FROM unnest(faults) f));
END
$body$;

-- Like audit_keys, for restraints. An extra row has no target.
CREATE OR REPLACE FUNCTION everwas_internal.audit_restraints(
    items item[],
    refs resolved_reference[],
    current_nos integer[],
    damaged uuid[],
    first_id uuid,
    next_id uuid,
    OUT mended restraint_row[],
    OUT faults item_fault[]
) RETURNS record
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    WITH expected AS (
        SELECT r.item_no, r.version_id, r.path COLLATE "C", r.target_version_id,
               coalesce((SELECT is_archived(l.version_id) FROM version_by_id(r.target_version_id) t,
                                version_as_of(t.entity_id, NULL) l),
                        EXISTS (SELECT FROM tombstone_by_id(r.target_version_id))) AS is_gone
        FROM restraint_rows(items, refs) r WHERE r.item_no IN (SELECT unnest(current_nos))
    ), actual AS (
        SELECT * FROM everwas.restraints r
        WHERE r.version_id BETWEEN first_id AND coalesce(next_id, 'ffffffff-ffff-ffff-ffff-ffffffffffff'::uuid)
    AND r.version_id IS DISTINCT FROM next_id AND r.version_id NOT IN (SELECT unnest(damaged))
    )
    SELECT array_agg(ROW(version_id, path, e.target_version_id)::restraint_row) FILTER (WHERE e.is_gone IS NOT TRUE),
           array_agg(ROW(e.item_no, 'restricted_target_gone', e.path, NULL::text)::item_fault) FILTER (WHERE e.is_gone)
    INTO mended, faults
    FROM expected e FULL JOIN actual a USING (version_id, path)
    WHERE e.is_gone OR e.target_version_id IS DISTINCT FROM a.target_version_id;
END
$body$;

-- Writes what audit_versions found, and returns how many rows that was. An extra row has only its key.
CREATE OR REPLACE FUNCTION everwas_internal.mend_versions(
    audit version_audit
) RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    DELETE FROM everwas.version_references r
    WHERE r.version_id = ANY (ARRAY(SELECT x.version_id FROM unnest(audit.refs) x))
      AND ((r.version_id, r.path) IN (SELECT x.version_id, x.path FROM unnest(audit.refs) x)) IS TRUE;
    INSERT INTO everwas.version_references (version_id, path, target_version_id, target_entity_id)
    SELECT * FROM unnest(audit.refs) x WHERE x.target_version_id IS NOT NULL;

    DELETE FROM everwas.superseded_observations s
    WHERE s.version_id = ANY (ARRAY(SELECT x.version_id FROM unnest(audit.superseded_observations) x));
    INSERT INTO everwas.superseded_observations (entity_id, version_id, content_schema_id, fact_range, content_version_id, superseded_at)
    SELECT * FROM unnest(audit.superseded_observations) x WHERE x.superseded_at IS NOT NULL;

    DELETE FROM everwas.current_observations o
    WHERE o.entity_id = ANY (ARRAY(SELECT x.entity_id FROM unnest(audit.current_observations) x));
    INSERT INTO everwas.current_observations (entity_id, version_id, content_schema_id, fact_range, content_version_id)
    SELECT * FROM unnest(audit.current_observations);

    DELETE FROM everwas.restraints r WHERE r.ctid = ANY (ARRAY(
        SELECT s.ctid FROM unnest(audit.restraints) x, LATERAL (
            SELECT s.ctid FROM everwas.restraints s WHERE s.version_id = x.version_id AND s.path = x.path OFFSET 0) s));
    INSERT INTO everwas.restraints (version_id, path, target_version_id)
    SELECT * FROM unnest(audit.restraints) x WHERE x.target_version_id IS NOT NULL;

    -- A wrong row that has the key of a right one goes too. It is derived again in its own turn.
    DELETE FROM everwas.index_keys k WHERE k.ctid = ANY (ARRAY(
        SELECT s.ctid FROM unnest(audit.index_keys) x, LATERAL (
            SELECT s.ctid FROM everwas.index_keys s
            WHERE s.version_id = x.version_id AND s.index_id = x.index_id AND s.width = x.width
            UNION ALL
            SELECT s.ctid FROM everwas.index_keys s
            WHERE s.index_id = x.index_id AND s.key = x.key AND s.tie_break = x.tie_break OFFSET 0) s));
    INSERT INTO everwas.index_keys (version_id, index_id, width, key, entity_id, tie_break) SELECT * FROM unnest(audit.index_keys) x WHERE x.key IS NOT NULL;
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
    RETURN coalesce(cardinality(audit.refs), 0) + coalesce(cardinality(audit.current_observations), 0)
         + coalesce(cardinality(audit.superseded_observations), 0)
         + coalesce(cardinality(audit.restraints), 0) + coalesce(cardinality(audit.index_keys), 0);
END
$body$;

-- ==== joint/undoing/revert_entity
-- Bringing an earlier version of an entity or a row back.

CREATE OR REPLACE FUNCTION everwas.revert_entity(
    version_id uuid,
    fill jsonb DEFAULT NULL
) RETURNS SETOF everwas.version
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_row_id pg_catalog.uuid;
BEGIN
    IF NOT everwas_internal.begin_reverting(version_id, fill) THEN
        RETURN NEXT everwas_internal.revert_to_version(version_id);
        RETURN;
    END IF;
    LOOP
        v_row_id := everwas.entity_id_of(version_id);
        EXIT WHEN everwas_internal.revert_row(everwas_internal.row_as_version(v_row_id, version_id), fill);
    END LOOP;
    RETURN QUERY SELECT * FROM everwas.get_version(everwas_internal.last_version_of(v_row_id));
END
$body$;
COMMENT ON ROUTINE everwas.revert_entity(uuid, jsonb) IS
    '`revert_entity` saves the content of an earlier version again, as its entity''s next version. If that version''s Schema version is closed, the type''s current one is used. Reverting to an archived version archives the entity. For a row of a tracked table, the call runs a statement on the table with your rights, and `fill` is as for `undo`.';

-- Returns whether the version is a row's.
CREATE OR REPLACE FUNCTION everwas_internal.begin_reverting(
    version_id uuid,
    fill jsonb
) RETURNS boolean
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_rights('everwas_internal.begin_reverting(uuid, jsonb)');
BEGIN
    PERFORM check_gate();
    PERFORM check_fill(fill);
    RETURN (get_byte(uuid_send(version_id), 6) >> 4 = 8) IS TRUE;
END;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.last_version_of(
    row_id uuid
) RETURNS uuid
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (SELECT version_id_of(e.row_id, e.xid, e.tick) FROM last_entry(row_id, NULL, 4611686018427387904) e);
END
$body$;

-- ==== joint/undoing/undo
-- Taking back what a job did to rows and to entities.

CREATE OR REPLACE FUNCTION everwas.undo(
    context_containing jsonb DEFAULT NULL,
    dry_run boolean DEFAULT false,
    transaction_id text DEFAULT NULL,
    fill jsonb DEFAULT NULL
) RETURNS SETOF everwas.undone_entity
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_job everwas_internal.row_change[];
    v_plan everwas_internal.table_plan[];
    v_has_rows pg_catalog.bool := everwas_internal.begin_undoing(context_containing, transaction_id, fill);
BEGIN
    IF v_has_rows THEN
        v_job := everwas_internal.rows_of_job(context_containing, transaction_id);
        v_has_rows := v_job[1].row_id IS NOT NULL;
    END IF;
    IF v_has_rows THEN
        v_plan := everwas_internal.undo_rows(v_job, fill, dry_run);
    END IF;
    IF context_containing IS NOT NULL THEN
        RETURN QUERY SELECT * FROM everwas_internal.undo_entities(context_containing, dry_run, v_has_rows);
    END IF;
    IF v_has_rows THEN
        RETURN QUERY SELECT * FROM pg_catalog.unnest(everwas_internal.outcomes_of(v_plan));
    END IF;
END
$body$;
COMMENT ON ROUTINE everwas.undo(jsonb, boolean, text, jsonb) IS
    '`undo` takes back what a job saved. The job is all writes whose context contains the given object, or one transaction''s changes to tracked tables. Each entity or row is reverted, archived if the job made it, or left. If one change is refused, none is made. For a tracked table, the call runs statements with your rights, and a dry run rolls those back. `fill` gives, by table and column, the values that a deleted row needs and its history lacks.';

-- Returns whether the job can have changed rows.
CREATE OR REPLACE FUNCTION everwas_internal.begin_undoing(
    context_containing jsonb,
    transaction_id text,
    fill jsonb
) RETURNS boolean
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_rights('everwas_internal.begin_undoing(jsonb, text, jsonb)');
BEGIN
    PERFORM check_gate();
    IF num_nonnulls(context_containing, transaction_id) <> 1 THEN
        PERFORM raise_problem(problem('no_single_job', NULL::text));
    ELSIF jsonb_typeof(context_containing) <> 'object' OR context_containing = '{}' THEN
        PERFORM raise_problem(problem('bad_context_filter', NULL::text));
    END IF;
    PERFORM check_fill(fill);
    RETURN transaction_id IS NOT NULL OR EXISTS (SELECT FROM everwas.table_histories);
END;
END
$body$;

-- ==== joint/erasing/delete_entity
-- Deleting one entity, or one row's past, for good.

CREATE OR REPLACE FUNCTION everwas.delete_entity(
    entity_id uuid
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.delete_entity(uuid)');
BEGIN
    IF is_of_log(entity_id) IS NOT TRUE THEN
        IF delete_stored_entity(entity_id) IS NULL THEN END IF;
        RETURN;
    END IF;
    PERFORM check_gate(), check_no_row_is_hidden();
    IF NOT has_function_privilege(caller_role(), 'everwas.redact'::regproc::oid, 'EXECUTE') THEN
        RAISE insufficient_privilege USING MESSAGE = 'Erasing the past of a table''s row needs the role everwas_admin.';
    END IF;
    PERFORM erase_row(entity_id), delete_kept_entities(entity_id);
END;
END
$body$;
COMMENT ON ROUTINE everwas.delete_entity(uuid) IS
    '`delete_entity` deletes every version of an entity for good, and leaves only tombstones with their ids. Deleting the same entity again succeeds. Given a deleted row of a tracked table, it erases that row''s past and its key, and needs `everwas_admin`.';

-- ==== joint/erasing/kept_rows
-- Erasing the copies of rows that the upgrade to format 4 left in the entity store, for the references to them.

CREATE FUNCTION everwas_internal.kept_entities(
    first_id uuid,
    last_id uuid
) RETURNS SETOF everwas.entities
LANGUAGE sql STABLE AS $body$
SELECT e.* FROM everwas.kept_rows k, entity_by_id(k.entity_id) e
WHERE k.row_id BETWEEN first_id AND last_id AND e.deleted_at IS NULL
$body$;

-- A copy has a column under the name that it had at the time.
CREATE FUNCTION everwas_internal.fields_named(
    shape table_shape,
    field text
) RETURNS SETOF text
LANGUAGE sql STABLE AS $body$
SELECT DISTINCT field_of(name)
FROM unnest(columns_named(shape, column_of(field))) c, unnest(c.former_names || c.name) name
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.delete_kept_entities(
    row_id uuid
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    PERFORM delete_stored_entity(e.entity_id) FROM kept_entities(row_id, row_id) e;
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    DELETE FROM everwas.kept_rows k WHERE k.row_id = row_id;
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
END
$body$;

-- A copy no longer follows its row, so it loses the fields in its current version too. None of them is required.
CREATE OR REPLACE FUNCTION everwas_internal.redact_kept_entities(
    row_id uuid,
    replacements jsonb
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_entity everwas.entities;
    v_fields text[];
BEGIN
    FOR v_entity IN SELECT * FROM kept_entities(row_id, row_id) LOOP
        PERFORM take_writer_lock();
        v_fields := ARRAY(SELECT f FROM history_by_no(table_no_of(row_id)) h, jsonb_array_elements(replacements) r,
                                        jsonb_object_keys(r) name, fields_named(shape_of(h), name) f);
        IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
        UPDATE everwas.versions v SET content = v.content - v_fields
        WHERE v.entity_id = v_entity.entity_id AND v.content ?| v_fields;
        IF FOUND THEN
            PERFORM refill_index(x) FROM everwas.type_indexes x WHERE x.schema_id = v_entity.schema_id;
            PERFORM announce_redactions(ARRAY[v_entity.entity_id]);
        END IF;
        IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
    END LOOP;
END
$body$;

-- The types and paths under which copies have a table's column, or a member of it.
CREATE OR REPLACE FUNCTION everwas_internal.kept_fields(
    history everwas.table_histories,
    path text
) RETURNS SETOF text[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN QUERY
    SELECT ARRAY[t.resource_name COLLATE "default", p.path]
    FROM (SELECT DISTINCT e.schema_id
          FROM kept_entities(table_id(history.table_no, 0), last_row_id(history.table_no)) e) k,
         entity_by_id(k.schema_id) t, fields_named(shape_of(history), (parse_pointer(path, 'path'))[1]) f,
         concat(child_path('', f), substring(path FROM '^/[^/]*(.*)$')) p (path)
    WHERE is_retirable(k.schema_id, p.path);
END
$body$;

-- ==== joint/erasing/redact
-- Overwriting fields in the past of one entity, or of one row.

CREATE OR REPLACE FUNCTION everwas.redact(
    entity_id uuid,
    replacements jsonb
) RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
SET intervalstyle = postgres
SET extra_float_digits = 1
SET bytea_output = hex
SET lc_monetary = 'C'
SET xmloption = content
SET array_nulls = on
SET quote_all_identifiers = off
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.redact(uuid, jsonb)');
BEGIN
    IF is_of_log(entity_id) IS NOT TRUE THEN
        RETURN redact_versions(entity_id, replacements);
    END IF;
    PERFORM check_gate(), check_no_row_is_hidden();
    replacements := require_replacements(replacements);
    PERFORM redact_kept_entities(entity_id, replacements);
    RETURN redact_row(entity_id, replacements);
END;
END
$body$;
COMMENT ON ROUTINE everwas.redact(uuid, jsonb) IS
    '`redact` overwrites top-level fields in every version of one business entity or one row of a tracked table, and returns how many versions changed. The entity must be archived, or its current version must have the new values already. If you pass an array of replacements, then in each version a field takes the first of its replacements that fits that version.';

-- ==== joint/erasing/redact_contexts
-- Overwriting members of every context that names something.

CREATE OR REPLACE FUNCTION everwas.redact_contexts(
    context_containing jsonb,
    replacements jsonb
) RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.redact_contexts(jsonb, jsonb)');
DECLARE
    v_count bigint;
BEGIN
    PERFORM check_gate(), check_no_row_is_hidden(), check_context_replacements(replacements);
    IF jsonb_typeof(context_containing) IS DISTINCT FROM 'object' OR context_containing = '{}' THEN
        PERFORM raise_problem(problem('bad_context_filter', NULL::text));
    END IF;
    -- The traces would otherwise bring back what they record the removal of.
    PERFORM set_config('everwas.context', redacted_context(current_context(), replacements)::text, true)
    WHERE current_context() @> context_containing;

    -- The log goes first, since its search is long and holds nobody up.
    v_count := redact_logged_contexts(context_containing, replacements);
    IF EXISTS (SELECT FROM calls_with_context(context_containing)) THEN
        PERFORM take_writer_lock();
        v_count := v_count + redact_calls(ARRAY(SELECT c.first_seq FROM calls_with_context(context_containing) c),
                                          replacements);
    END IF;
    RETURN v_count;
END;
END
$body$;
COMMENT ON ROUTINE everwas.redact_contexts(jsonb, jsonb) IS
    '`redact_contexts` overwrites members in every committed context that contains the given object. It returns how many contexts changed, counting one for each change of a tracked table and one for each call that saved or deleted entities.';

-- ==== joint/erasing/retire_field
-- Removing one field from the whole history of a type or of a table, in batches.

-- `fields` has a row of a type's name and a path for each field that the entity store must retire.
CREATE TYPE retirement_plan AS (table_no integer, fields text[]);

CREATE OR REPLACE PROCEDURE everwas.retire_field(
    resource_name text,
    path text,
    batch_size integer DEFAULT 1000,
    dry_run boolean DEFAULT false,
    INOUT versions_changed bigint DEFAULT NULL,
    context jsonb DEFAULT NULL
)
LANGUAGE plpgsql AS $body$
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_plan everwas_internal.retirement_plan := everwas_internal.plan_retirement(resource_name, path, batch_size);
    v_sweep everwas_internal.column_sweep;
    v_run everwas_internal.retiring;
    v_field pg_catalog.text[];
BEGIN
    IF dry_run THEN
        versions_changed := CASE WHEN v_plan.table_no IS NULL
                                 THEN everwas_internal.retire_dry_run(resource_name, path, batch_size)
                                 ELSE everwas_internal.count_column_versions(v_plan.table_no, path) END;
        RETURN;
    END IF;
    WHILE v_plan.table_no IS NOT NULL AND v_sweep.is_done IS NOT TRUE LOOP
        COMMIT; SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        IF context IS NOT NULL THEN
            PERFORM pg_catalog.set_config('everwas.context', context::pg_catalog.text, true);
        END IF;
        v_sweep := everwas_internal.retire_column(v_plan.table_no, path, batch_size, v_sweep);
    END LOOP;
    versions_changed := v_sweep.versions_changed;
    IF v_plan.fields IS NULL THEN
        RETURN;
    END IF;
    FOREACH v_field SLICE 1 IN ARRAY v_plan.fields LOOP
        v_run := NULL;
        LOOP
            COMMIT; SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
            IF context IS NOT NULL THEN
                PERFORM pg_catalog.set_config('everwas.context', context::pg_catalog.text, true);
            END IF;
            IF v_run.is_done THEN
                EXIT WHEN everwas_internal.finish_retirement(v_field[1], v_field[2]);
                v_run := NULL;
            END IF;
            v_run := everwas_internal.retire_batch(v_field[1], v_field[2], batch_size, v_run);
        END LOOP;
    END LOOP;
    versions_changed := coalesce(versions_changed, v_run.versions_changed);
END
$body$;
COMMENT ON ROUTINE everwas.retire_field(text, text, integer, boolean, bigint, jsonb) IS
    '`retire_field` removes one field from the whole history of a type or of a tracked table, and from every version that arrives later. It returns how many business versions had the field.';

CREATE OR REPLACE FUNCTION everwas_internal.plan_retirement(
    resource_name text,
    path text,
    batch_size integer
) RETURNS retirement_plan
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_no_row_is_hidden();
DECLARE
    v_history everwas.table_histories;
BEGIN
    PERFORM check_gate();
    IF resource_name IS NULL THEN PERFORM raise_problem(problem('null_argument', 'resource_name'::text)); END IF;
    IF path IS NULL THEN PERFORM raise_problem(problem('null_argument', 'path'::text)); END IF;
    PERFORM require_batch_size(batch_size);
    SELECT * INTO v_history FROM everwas.table_histories h WHERE h.resource_name = resource_name;
    RETURN ROW(v_history.table_no, CASE WHEN FOUND THEN (SELECT array_agg(f) FROM kept_fields(v_history, path) f)
                              ELSE ARRAY[[resource_name, path]] END)::retirement_plan;
END;
END
$body$;

-- ==== joint/checking/health
-- The check that is cheap enough for monitoring.

CREATE OR REPLACE FUNCTION everwas.health() RETURNS SETOF everwas.finding
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
    RETURN QUERY SELECT f.* FROM rights_faults() r, finding('rights', 'everwas', r COLLATE "default") f;
    IF EXISTS (SELECT FROM everwas.format_steps s WHERE s.applied_at IS NULL) THEN
        RETURN NEXT finding('upgrade', 'everwas');
        RETURN;
    END IF;
    RETURN QUERY
    SELECT f.* FROM unfinished_retirements() u, entity_by_id(u.schema_id) t,
                    finding('retirement', t.resource_name COLLATE "default", u.path COLLATE "default") f;
    RETURN QUERY SELECT * FROM tracking_findings();
END
$body$;
COMMENT ON ROUTINE everwas.health() IS
    '`health` returns a row for each thing that needs attention, with its remedy, and none for a healthy store. It reads catalogs and settings, and never the data. The role `pg_monitor` may call it too.';

-- ==== joint/checking/stats
-- Counts and sizes.

CREATE OR REPLACE FUNCTION everwas.stats() RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = on
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_store jsonb;
    v_log jsonb;
BEGIN
    PERFORM check_gate();
    v_store := store_counts();
    v_log := log_counts();
    RETURN v_store || v_log || jsonb_build_object(
        'redactions', (v_store -> 'redactions')::bigint + (v_log -> 'redactions')::bigint,
        'unfinishedRetirements', (v_store -> 'unfinishedRetirements') || (v_log -> 'unfinishedRetirements'));
END
$body$;
COMMENT ON ROUTINE everwas.stats() IS
    '`stats` returns the store''s counts and sizes as JSON, for each category, each type and each table. It also reports the format version, the writers'' settings, indexes, tracked tables and their changes, tombstones, archived entities, closed Schema versions, redactions and unfinished retirements.';

-- ==== joint/checking/verify
-- Checking everything that is stored.

CREATE OR REPLACE FUNCTION everwas.verify() RETURNS SETOF everwas.fault
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
    RETURN QUERY SELECT * FROM store_faults();
    RETURN QUERY SELECT * FROM log_faults();
END
$body$;
COMMENT ON ROUTINE everwas.verify() IS
    '`verify` checks the whole store, and compares each tracked table with its history. It returns one row for each fault, and none for a sound store. The check only reads, and sees one snapshot.';

-- ==== store/transfer/export
-- Writing the whole store as JSON records.

CREATE OR REPLACE FUNCTION everwas.export() RETURNS SETOF jsonb
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
SET enable_sort = off
SET enable_incremental_sort = off
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_counts jsonb := '{"version": 0, "deletion": 0, "retirement": 0}';
    v_count bigint;
BEGIN
    PERFORM check_gate(is_remedy => true), check_no_row_is_hidden();
    -- A store that has nothing but what an earlier format had is written so that that one can read it.
    RETURN NEXT jsonb_build_object(
        'record', 'header', 'formatVersion', everwas.format_version(), 'everwasExport',
        CASE WHEN EXISTS (SELECT FROM everwas.archived_versions) OR EXISTS (SELECT FROM everwas.closed_versions)
                  OR EXISTS (SELECT FROM everwas.removals r WHERE r.path = '')
                  OR EXISTS (SELECT FROM everwas.table_types) THEN 3
             WHEN EXISTS (SELECT FROM everwas.calls) OR EXISTS (SELECT FROM everwas.type_indexes) THEN 2 ELSE 1 END)
        || writer_settings();

    RETURN QUERY
    SELECT version_json(v.entity_id, v.version_id, v.previous_version_id, v.category, v.schema_version_id, v.content)
           || jsonb_strip_nulls(jsonb_build_object(
               'record', 'version', 'ordinal', v.ordinal, 'recordedAt', format_time(v.recorded_at),
               'seq', v.seq,
               'archived', (SELECT true FROM everwas.archived_versions a WHERE a.version_id = v.version_id),
               'closed', (SELECT true FROM everwas.closed_versions c WHERE c.version_id = v.version_id),
               'contentSchemaId', (
                   SELECT coalesce((SELECT * FROM noted_type(v.entity_id, v.version_id, t.version_id)), '00000000-0000-0000-0000-000000000000'::uuid)
                   FROM reference_at(v.version_id, '/content/contentVersionId') r,
                        tombstone_by_id(r.target_version_id) t
                   WHERE v.category = 'observation')))
    FROM placed_versions() v;
    GET DIAGNOSTICS v_count = ROW_COUNT;
    v_counts := v_counts || jsonb_strip_nulls(jsonb_build_object('version', nullif(v_count, 0)));

    RETURN QUERY
    SELECT jsonb_build_object(
        'record', 'deletion', 'entityId', d.entity_id, 'recordedAt', format_time(r.recorded_at),
        'seq', feed_seq_of(r.seq), 'versionIds', d.version_ids)
    FROM (SELECT t.entity_id, array_agg(t.version_id ORDER BY t.version_id) AS version_ids
          FROM everwas.version_tombstones t GROUP BY t.entity_id) d
    LEFT JOIN LATERAL (SELECT * FROM everwas.removals r WHERE r.entity_id = d.entity_id AND r.path IS NULL OFFSET 0) r
        ON true;
    GET DIAGNOSTICS v_count = ROW_COUNT;
    v_counts := v_counts || jsonb_strip_nulls(jsonb_build_object('deletion', nullif(v_count, 0)));

    RETURN QUERY
    SELECT jsonb_build_object('record', 'retirement', 'entityId', f.schema_id, 'path', f.path,
                              'recordedAt', format_time(r.recorded_at), 'seq', feed_seq_of(r.seq))
    FROM everwas.retired_fields f
    LEFT JOIN LATERAL (SELECT * FROM everwas.removals r WHERE r.entity_id = f.schema_id AND r.path = f.path OFFSET 0) r
        ON true
    ORDER BY f.schema_id, f.path;
    GET DIAGNOSTICS v_count = ROW_COUNT;
    v_counts := v_counts || jsonb_strip_nulls(jsonb_build_object('retirement', nullif(v_count, 0)));

    RETURN QUERY
    SELECT jsonb_build_object('record', 'redaction', 'entityId', r.entity_id,
                              'recordedAt', format_time(r.recorded_at), 'seq', feed_seq_of(r.seq))
    FROM everwas.removals r WHERE r.path = '' ORDER BY feed_seq_of(r.seq);
    GET DIAGNOSTICS v_count = ROW_COUNT;
    v_counts := v_counts || jsonb_strip_nulls(jsonb_build_object('redaction', nullif(v_count, 0)));

    RETURN QUERY
    SELECT jsonb_build_object('record', 'index', 'entityId', x.schema_id, 'paths', x.paths, 'isUnique', x.is_unique)
    FROM everwas.type_indexes x ORDER BY x.index_id;
    GET DIAGNOSTICS v_count = ROW_COUNT;
    v_counts := v_counts || jsonb_strip_nulls(jsonb_build_object('index', nullif(v_count, 0)));

    RETURN QUERY
    SELECT jsonb_build_object('record', 'table', 'entityId', t.schema_id, 'keyColumns', t.key_columns,
                              'excluded', t.excluded, 'renamed', t.renamed)
    FROM everwas.table_types t ORDER BY t.schema_id;
    GET DIAGNOSTICS v_count = ROW_COUNT;
    v_counts := v_counts || jsonb_strip_nulls(jsonb_build_object('table', nullif(v_count, 0)));

    RETURN QUERY
    SELECT jsonb_build_object('record', 'call', 'firstSeq', c.first_seq, 'lastSeq', c.last_seq,
                              'savedBy', c.saved_by, 'context', c.context)
    FROM placed_calls() c;
    GET DIAGNOSTICS v_count = ROW_COUNT;
    v_counts := v_counts || jsonb_strip_nulls(jsonb_build_object('call', nullif(v_count, 0)));

    RETURN NEXT jsonb_build_object('record', 'end', 'counts', v_counts);
END
$body$;
COMMENT ON ROUTINE everwas.export() IS
    '`export` returns the whole store, as of one snapshot, as the records that `restore` loads.';

-- ==== store/transfer/loading
-- Copying a staged export into the tables.

-- Copies the staged records into the tables, unchecked but for their constraints.
CREATE OR REPLACE FUNCTION everwas_internal.load_staged() RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_row record;
    v_written_time text;
    v_recorded_at timestamptz;
    v_batch version_row[] := '{}';
    v_bytes bigint := 0;
BEGIN
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    -- Each entity as its first version has it. The audit that follows moves those with more versions on.
    WITH types AS MATERIALIZED (
        SELECT jsonb_object_agg((s.record ->> 'versionId')::uuid, (s.record ->> 'entityId')::uuid) AS of_version
        FROM everwas.staged_records s WHERE s.record ->> 'record' = 'version' AND s.record ->> 'category' = 'entity_schema'
    )
    INSERT INTO everwas.entities (entity_id, category, schema_id, resource_name, current_version_id, current_ordinal)
    SELECT (s.record ->> 'entityId')::uuid,
           s.record ->> 'category', ((SELECT t.of_version FROM types t) ->> (s.record ->> 'schemaVersionId')::uuid::text)::uuid,
           CASE s.record ->> 'category' WHEN 'entity_schema' THEN s.record #>> '{content,resourceName}' END,
           (s.record ->> 'versionId')::uuid, 1
    FROM everwas.staged_records s WHERE s.record ->> 'record' = 'version' AND s.record ->> 'previousVersionId' IS NULL;

    INSERT INTO everwas.entities (entity_id, deleted_at) SELECT (s.record ->> 'entityId')::uuid, parse_time(s.record ->> 'recordedAt')
    FROM everwas.staged_records s WHERE s.record ->> 'record' = 'deletion';
    INSERT INTO everwas.version_tombstones (version_id, entity_id)
    SELECT jsonb_array_elements_text(s.record -> 'versionIds')::uuid, (s.record ->> 'entityId')::uuid
    FROM everwas.staged_records s WHERE s.record ->> 'record' = 'deletion';
    INSERT INTO everwas.retired_fields (schema_id, path, names)
    SELECT (SELECT t.entity_id FROM entity_by_id((s.record ->> 'entityId')::uuid) t WHERE t.category = 'entity_schema'),
           s.record ->> 'path', nullif(parse_pointer(s.record ->> 'path', 'path'), '{}')
    FROM everwas.staged_records s WHERE s.record ->> 'record' = 'retirement';
    INSERT INTO everwas.removals (seq, entity_id, recorded_at, path)
    SELECT (s.record -> 'seq')::bigint, (s.record ->> 'entityId')::uuid, parse_time(s.record ->> 'recordedAt'), NULL FROM everwas.staged_records s WHERE s.record ->> 'record' = 'deletion'
    UNION ALL
    SELECT (s.record -> 'seq')::bigint, (s.record ->> 'entityId')::uuid, parse_time(s.record ->> 'recordedAt'), s.record ->> 'path'
    FROM everwas.staged_records s WHERE s.record ->> 'record' = 'retirement' AND s.record ->> 'seq' IS NOT NULL
    UNION ALL
    SELECT (s.record -> 'seq')::bigint,
           (SELECT e.entity_id FROM entity_by_id((s.record ->> 'entityId')::uuid) e WHERE e.category = 'business'),
           parse_time(s.record ->> 'recordedAt'), ''
    FROM everwas.staged_records s WHERE s.record ->> 'record' = 'redaction';

    INSERT INTO everwas.type_indexes (index_id, schema_id, paths, is_unique)
    SELECT index_id_of((s.record ->> 'entityId')::uuid, p.paths),
           (SELECT t.entity_id FROM entity_by_id((s.record ->> 'entityId')::uuid) t WHERE t.category = 'entity_schema'),
           CASE WHEN is_index_paths(s.record -> 'paths') THEN p.paths END, (s.record -> 'isUnique')::boolean
    FROM (SELECT s.record FROM everwas.staged_records s WHERE s.record ->> 'record' = 'index' OFFSET 0) s,
         LATERAL (SELECT ARRAY(SELECT jsonb_array_elements_text(s.record -> 'paths'))) p (paths);

    INSERT INTO everwas.table_types (schema_id, key_columns, excluded, renamed)
    SELECT (SELECT t.entity_id FROM entity_by_id((s.record ->> 'entityId')::uuid) t
            WHERE t.category = 'entity_schema' AND malformed_member(s.record) IS NULL),
           ARRAY(SELECT jsonb_array_elements_text(s.record -> 'keyColumns')),
           ARRAY(SELECT jsonb_array_elements_text(s.record -> 'excluded')), s.record -> 'renamed'
    FROM (SELECT s.record FROM everwas.staged_records s WHERE s.record ->> 'record' = 'table' OFFSET 0) s;

    INSERT INTO everwas.calls (first_seq, last_seq, saved_by, context)
    SELECT (s.record -> 'firstSeq')::bigint, (s.record -> 'lastSeq')::bigint, s.record ->> 'savedBy',
           nullif(s.record -> 'context', 'null')
    FROM everwas.staged_records s WHERE s.record ->> 'record' = 'call';

    -- In batches, because each row's foreign key checks wait in memory until its statement ends.
    FOR v_row IN
        SELECT (s.record ->> 'versionId')::uuid AS version_id, (s.record ->> 'entityId')::uuid AS entity_id,
               (s.record -> 'ordinal')::integer AS ordinal,
               (s.record ->> 'previousVersionId')::uuid AS previous_id, (s.record ->> 'schemaVersionId')::uuid AS schema_id,
               s.record ->> 'category' AS category,
               s.record ->> 'recordedAt' AS written_time, s.record -> 'content' AS content,
               (s.record -> 'seq')::bigint AS seq
        FROM everwas.staged_records s WHERE s.record ->> 'record' = 'version' ORDER BY 9
    LOOP
        -- The versions of one call share their time, so it is parsed once.
        IF v_row.written_time IS DISTINCT FROM v_written_time THEN
            v_written_time := v_row.written_time;
            v_recorded_at := parse_time(v_written_time);
        END IF;
        v_batch := array_append(v_batch,
            ROW(v_row.version_id, v_row.entity_id, v_row.ordinal, v_row.previous_id, v_row.schema_id, v_row.category, v_recorded_at, v_row.content, v_row.seq)::version_row);
        v_bytes := v_bytes + pg_column_size(v_batch[cardinality(v_batch)]);
        IF v_bytes > 1000000 THEN
            INSERT INTO everwas.versions (
                version_id, entity_id, ordinal, previous_version_id, schema_version_id, category, recorded_at, content, seq)
            SELECT * FROM unnest(v_batch);
            v_batch := '{}';
            v_bytes := 0;
        END IF;
    END LOOP;
    INSERT INTO everwas.versions (
        version_id, entity_id, ordinal, previous_version_id, schema_version_id, category, recorded_at, content, seq)
    SELECT * FROM unnest(v_batch);

    INSERT INTO everwas.archived_versions (version_id)
    SELECT (s.record ->> 'versionId')::uuid FROM everwas.staged_records s WHERE s.record ->> 'record' = 'version' AND (s.record -> 'archived')::boolean;
    INSERT INTO everwas.closed_versions (version_id)
    SELECT (s.record ->> 'versionId')::uuid FROM everwas.staged_records s WHERE s.record ->> 'record' = 'version' AND (s.record -> 'closed')::boolean;

    -- The type of deleted content cannot be derived. The audit finds it here, and moves the row to where it belongs.
    INSERT INTO everwas.superseded_observations (entity_id, version_id, content_schema_id, superseded_at)
    SELECT (s.record ->> 'entityId')::uuid, (s.record ->> 'versionId')::uuid, (s.record ->> 'contentSchemaId')::uuid, '-infinity'
    FROM everwas.staged_records s WHERE s.record ->> 'record' = 'version' AND s.record ->> 'contentSchemaId' IS NOT NULL;
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;
END
$body$;

-- Servers differ in the zones that they know: a newer Debian lacks old names such as Asia/Calcutta. So a restored
-- store knows those of its export too, if they are in one of IANA's areas or among its names without one.
CREATE OR REPLACE FUNCTION everwas_internal.learn_time_zones() RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
SET enable_seqscan = on
AS $body$
#variable_conflict use_variable
BEGIN
    INSERT INTO everwas.time_zones (name)
    SELECT z.name
    FROM (SELECT DISTINCT v.content ->> 'timeZone' FROM everwas.versions v WHERE v.category = 'observation') z (name)
    WHERE z.name COLLATE "C" ~ (
        '^((Africa|America|Antarctica|Arctic|Asia|Atlantic|Australia|Brazil|Canada|Chile|Etc|Europe|Indian|Mexico|'
        'Pacific|US)(/[A-Z][A-Za-z0-9_+-]{0,30}){1,2}|[CEMW]ET|[EHM]ST|EST5EDT|CST6CDT|MST7MDT|PST8PDT|GMT[+-]?0|Cuba|'
        'Egypt|Eire|GB|GB-Eire|Greenwich|Hongkong|Iceland|Iran|Israel|Jamaica|Japan|Kwajalein|Libya|NZ|NZ-CHAT|Navajo|'
        'PRC|Poland|Portugal|ROC|ROK|Singapore|Turkey|UCT|Universal|W-SU|Zulu|'
        -- Format 1 took this file of conda's for a zone.
        'build/etc/localtime)$')
    ON CONFLICT DO NOTHING;
END
$body$;

-- ==== store/transfer/refusals
-- Why an export cannot be restored, and on which line.

CREATE OR REPLACE FUNCTION everwas_internal.refuse_line(
    line_no bigint,
    cause text
) RETURNS void
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    PERFORM raise_problem(problem('bad_export', concat('see line ' || line_no || '. ', cause)::text));
END
$body$;

-- The last staged line that has this value: as the named member if any has, or else anywhere among its ids.
CREATE OR REPLACE FUNCTION everwas_internal.line_with(
    member text,
    value text
) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET enable_seqscan = on
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT coalesce(max(s.line_no) FILTER (WHERE s.record ->> member = value), max(s.line_no))
        FROM everwas.staged_records s
        WHERE value IN (s.record ->> 'entityId', s.record ->> 'versionId', s.record ->> 'previousVersionId',
                        s.record ->> 'schemaVersionId', s.record ->> 'seq', s.record ->> 'firstSeq',
                        s.record #>> '{content,resourceName}')
           OR s.record -> 'versionIds' ? value);
END
$body$;

-- Checks that the staged export is whole, and returns its counts of changes.
CREATE OR REPLACE FUNCTION everwas_internal.check_staged() RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET enable_seqscan = on
AS $body$
#variable_conflict use_variable
DECLARE
    v_found jsonb;
    v_header jsonb;
    v_end jsonb;
    v_counts jsonb;
BEGIN
    SELECT jsonb_object_agg(k.kind, k.records), (array_agg(k.sample) FILTER (WHERE k.kind = 'header'))[1],
           (array_agg(k.sample) FILTER (WHERE k.kind = 'end'))[1]
    INTO v_found, v_header, v_end
    FROM (SELECT coalesce(s.record ->> 'record', '') AS kind, count(*) AS records,
                 (array_agg(s.record) FILTER (WHERE s.record ->> 'record' IN ('header', 'end')))[1] AS sample
          FROM everwas.staged_records s GROUP BY 1) k;
    v_counts := '{"version": 0, "deletion": 0, "retirement": 0}' || (v_found - 'header' - 'end');

    IF v_found -> 'header' IS DISTINCT FROM '1' THEN
        PERFORM raise_problem(problem('bad_export', 'it needs exactly one header record, as everwas export writes it.'::text));
    ELSIF (v_header -> 'everwasExport' IN ('1', '2', '3')) IS NOT TRUE THEN
        PERFORM raise_problem(problem('bad_export', 'its format is not one that this release knows; upgrade the store first.'::text));
    ELSIF v_found -> 'end' IS DISTINCT FROM '1' THEN
        PERFORM raise_problem(problem('bad_export', 'it needs exactly one closing record; the file may be cut short.'::text));
    ELSIF v_counts IS DISTINCT FROM v_end -> 'counts'
        OR v_counts - ARRAY['version', 'deletion', 'retirement', 'redaction', 'call', 'index', 'table'] <> '{}' THEN
        PERFORM raise_problem(problem('bad_export', 'its records are not those that its closing record counts.'::text));
    END IF;
    RETURN v_counts - 'call' - 'index' - 'table';
END
$body$;

CREATE FUNCTION everwas_internal.is_index_paths(
    paths jsonb
) RETURNS boolean
LANGUAGE sql STABLE AS $body$
SELECT paths @@ 'strict $.size() >= 1 && $.size() <= 4'
   AND NOT paths @? '$[*] ? (@.type() != "string" || !(@ like_regex "^/") || @ like_regex "~([^01]|$)")'
$body$;

-- The member of an export's record that cannot be loaded, if any.
CREATE OR REPLACE FUNCTION everwas_internal.malformed_member(
    line jsonb
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT m.name
        FROM unnest(CASE line ->> 'record'
                WHEN 'version' THEN '{entityId, versionId, previousVersionId, schemaVersionId, contentSchemaId, '
                                    'category, content, ordinal, recordedAt, seq, archived, closed}'::text[]
                WHEN 'deletion' THEN '{entityId, versionIds, recordedAt, seq}'
                WHEN 'retirement' THEN '{entityId, path, recordedAt, seq}'
                WHEN 'redaction' THEN '{entityId, recordedAt, seq}'
                WHEN 'index' THEN '{entityId, paths, isUnique}'
                WHEN 'table' THEN '{entityId, keyColumns, excluded, renamed}'
                WHEN 'call' THEN '{firstSeq, lastSeq, savedBy, context}'
             END) m (name),
             LATERAL (SELECT line ->> m.name) v (value)
        WHERE CASE
            WHEN m.name IN ('previousVersionId', 'schemaVersionId', 'contentSchemaId') THEN NOT is_id(v.value)
            WHEN m.name IN ('recordedAt', 'seq') AND line ->> 'record' = 'retirement' AND line ->> 'seq' IS NULL THEN
                false
            WHEN m.name = 'context' THEN jsonb_typeof(line -> m.name) NOT IN ('object', 'null')
            WHEN m.name IN ('archived', 'closed') THEN jsonb_typeof(line -> m.name) <> 'boolean'
            WHEN v.value IS NULL THEN true
            WHEN m.name = 'paths' THEN is_index_paths(line -> m.name) IS NOT TRUE
            WHEN m.name IN ('keyColumns', 'excluded') THEN
                NOT is_list_of(line -> m.name, 'string') AND (m.name = 'keyColumns' OR v.value <> '[]')
            WHEN m.name = 'renamed' THEN jsonb_typeof(line -> m.name) <> 'object' OR line -> m.name @? (
                'strict $.keyvalue() ? (!(@.key like_regex "^[1-9][0-9]{0,8}$") || @.value.type() != "object"'
                '|| !exists(@.value.*) || exists(@.value.* ? (@.type() != "string")))')
            WHEN m.name = 'isUnique' THEN jsonb_typeof(line -> m.name) <> 'boolean'
            WHEN m.name = 'firstSeq' THEN NOT line @? '$.firstSeq ? (@ >= 1 && @ <= 1000000000000000000)'
            WHEN m.name = 'lastSeq' THEN NOT line @? '$.lastSeq ? (@ >= $.firstSeq && @ <= 1000000000000000000)'
            WHEN m.name = 'entityId' AND line ->> 'record' IN ('retirement', 'index', 'redaction', 'table')
            THEN NOT EXISTS (
                SELECT FROM everwas.staged_records s
                WHERE s.record -> 'entityId' = line -> 'entityId' AND s.record ->> 'category'
                      = CASE line ->> 'record' WHEN 'redaction' THEN 'business' ELSE 'entity_schema' END)
            WHEN m.name IN ('entityId', 'versionId') THEN NOT is_id(v.value)
            WHEN m.name = 'versionIds' THEN NOT is_id_array(line -> m.name)
            WHEN m.name = 'recordedAt' THEN parse_time(v.value) IS NULL
            WHEN m.name = 'ordinal' THEN NOT line @? '$.ordinal ? (@ >= 1 && @ < 2147483647)'
            WHEN m.name = 'seq' THEN NOT line @? '$.seq ? (@ >= 1 && @ <= 1000000000000000000)'
            WHEN m.name = 'path' THEN v.value !~ '^/' OR v.value ~ '~([^01]|$)'
        END
        LIMIT 1);
END
$body$;

-- Every later save would have to come after a time or a seq in the future. Returns the latest time.
CREATE OR REPLACE FUNCTION everwas_internal.check_not_ahead() RETURNS timestamptz
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET enable_seqscan = on
AS $body$
#variable_conflict use_variable
DECLARE
    -- A day allows for a clock that is off.
    v_limit constant timestamptz := clock_timestamp() + interval '1 day';
    v_seq bigint;
    v_latest timestamptz;
BEGIN
    SELECT min(c.seq)
        FILTER (WHERE c.recorded_at > v_limit OR c.seq NOT BETWEEN 1 AND extract(epoch FROM v_limit) * 1000000),
           max(c.recorded_at)
    INTO v_seq, v_latest
    FROM (SELECT seq, recorded_at FROM everwas.versions
          UNION ALL SELECT seq, recorded_at FROM everwas.removals
          UNION ALL SELECT first_seq, NULL FROM everwas.calls) c;
    IF v_seq < 1 THEN
        PERFORM refuse_line(line_with('seq', v_seq::text), 'Its seq is missing or malformed.');
    ELSIF v_seq IS NOT NULL THEN
        PERFORM refuse_line(line_with('seq', v_seq::text),
                            'Its recordedAt or seq is more than a day ahead of this server''s clock.');
    END IF;
    RETURN v_latest;
END
$body$;

-- An audit cannot derive a contentSchemaId. It names a type, which may be deleted too, or is the nil UUID.
CREATE OR REPLACE FUNCTION everwas_internal.check_noted_types() RETURNS void
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET enable_seqscan = on
AS $body$
#variable_conflict use_variable
DECLARE
    v_line_no bigint;
BEGIN
    SELECT min(s.line_no) INTO v_line_no
    FROM (SELECT s.line_no, (s.record ->> 'contentSchemaId')::uuid AS type_id,
                 s.record #>> '{content,contentVersionId}' AS content_id
          FROM everwas.staged_records s WHERE s.record ->> 'category' = 'observation' OR s.record ? 'contentSchemaId'
          OFFSET 0) s
    LEFT JOIN tombstone_by_id(CASE WHEN is_id(s.content_id) THEN s.content_id::uuid END) t ON true
    WHERE (t.entity_id IS NULL) <> (s.type_id IS NULL)
       OR (s.type_id <> '00000000-0000-0000-0000-000000000000'::uuid AND NOT EXISTS (
               SELECT FROM entity_by_id(s.type_id) e
               WHERE e.category = 'entity_schema' OR (e.deleted_at IS NOT NULL AND e.entity_id <> t.entity_id)));
    IF v_line_no IS NOT NULL THEN
        PERFORM refuse_line(v_line_no, 'Exactly an observation of deleted content has a contentSchemaId, '
                                       'which is the id of that content''s type.');
    END IF;
END
$body$;

-- ==== store/transfer/restore
-- Reading an export into an empty store: stage its lines, load them, and audit the result.

-- It runs with its caller's rights: reading a caller's table or view as the owner would run the caller's code as
-- the owner.
CREATE OR REPLACE FUNCTION everwas.restore(
    records regclass
) RETURNS jsonb
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_lines text[] := '{}';
    v_line text;
    v_bytes bigint := 0;
    v_staged bigint := 0;
BEGIN
    PERFORM begin_restore(records);
    FOR v_line IN EXECUTE format('SELECT r.line::text FROM %s r (line)', records) LOOP
        v_lines := array_append(v_lines, v_line);
        v_bytes := v_bytes + coalesce(octet_length(v_line), 0) + 4;
        IF v_bytes > 4000000 THEN
            PERFORM stage_records(v_lines, v_staged);
            v_staged := v_staged + cardinality(v_lines);
            v_lines := '{}';
            v_bytes := 0;
        END IF;
    END LOOP;
    PERFORM stage_records(v_lines, v_staged);
    RETURN restore_staged();
END
$body$;
COMMENT ON ROUTINE everwas.restore(regclass) IS
    '`restore` loads an export into an empty store, checks it as `verify` does, and returns its counts. `records` names a table that has one text or jsonb column, with one record in each row.';

CREATE OR REPLACE FUNCTION everwas_internal.begin_restore(
    records regclass
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_rights('everwas_internal.begin_restore(regclass)');
PERFORM check_no_row_is_hidden();
BEGIN
    PERFORM lock_writer_settings();
    IF records IS NULL THEN PERFORM raise_problem(problem('null_argument', 'records'::text)); END IF;
    IF NOT EXISTS (SELECT FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid
                   WHERE c.oid = records AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND a.attnum > 0
                     AND NOT a.attisdropped) THEN
        PERFORM raise_problem(problem('bad_export', 'records must be a table or view with one column.'::text));
    END IF;
    PERFORM require_empty_store();
    TRUNCATE everwas.staged_records;
END;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.require_empty_store() RETURNS void
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF EXISTS (SELECT FROM everwas.entities) THEN
        PERFORM raise_problem(problem('store_not_empty', NULL::text));
    END IF;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.stage_records(
    lines text[],
    lines_before bigint
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_rights('everwas_internal.stage_records(text[], bigint)');
PERFORM check_no_row_is_hidden();
DECLARE
    v_line text;
    v_line_no bigint := lines_before;
BEGIN
    INSERT INTO everwas.staged_records (line_no, record)
    SELECT lines_before + l.no, l.record
    FROM (SELECT l.no, parse_record(l.line) FROM unnest(lines) WITH ORDINALITY l (line, no) OFFSET 0) l (no, record)
    WHERE l.record IS NOT NULL;
EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
    BEGIN
        FOREACH v_line IN ARRAY lines LOOP
            v_line_no := v_line_no + 1;
            PERFORM parse_record(v_line);
        END LOOP;
    EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
        PERFORM refuse_line(v_line_no, 'It is not JSON that PostgreSQL can store; the file may be cut short.');
    END;
    RAISE;
END;
END
$body$;

-- An editor may have added a byte-order mark, or blank lines.
CREATE FUNCTION everwas_internal.parse_record(
    line text
) RETURNS jsonb
LANGUAGE sql STABLE AS $body$
SELECT CASE WHEN starts_with(line, U&'\FEFF') THEN substr(line, 2)
            WHEN starts_with(line, '{') OR line !~ '^[ \t\r\n]*$' THEN line END::jsonb
$body$;

-- Loads the versions, tombstones and retirements. All else is derived as in a rebuild, whose audit
-- is the one that verify makes.
CREATE OR REPLACE FUNCTION everwas_internal.restore_staged() RETURNS jsonb
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_rights('everwas_internal.restore_staged()');
PERFORM check_no_row_is_hidden();
DECLARE
    v_counts jsonb;
    v_entities entity_audit;
    v_versions version_audit;
    v_fault everwas.fault;
    v_constraint text;
    v_detail text;
    v_latest timestamptz;
    v_later_indexes everwas.type_indexes[];
BEGIN
    PERFORM take_writer_lock(), require_empty_store();
    v_counts := check_staged();
    BEGIN
        PERFORM load_staged();
    EXCEPTION WHEN data_exception OR integrity_constraint_violation OR program_limit_exceeded THEN
        -- The error's own text could quote content.
        GET STACKED DIAGNOSTICS v_constraint = CONSTRAINT_NAME, v_detail = PG_EXCEPTION_DETAIL;
        PERFORM refuse_line(m.line_no, format('Its %s is missing or malformed.', m.name))
        FROM (SELECT s.line_no, malformed_member(s.record) AS name FROM everwas.staged_records s OFFSET 0) m
        WHERE m.name IS NOT NULL;
        PERFORM refuse_line(line_with(NULL, substring(v_detail FROM '\)=\(([^,)]*)')),
                            coalesce('It breaks the constraint ' || nullif(v_constraint, '') || '.',
                                     'A record is malformed.'));
    END;
    v_latest := check_not_ahead();
    PERFORM learn_time_zones();
    -- Format 2 let a retirement make equal keys in a unique index, so such an index is filled as that does it now.
    v_later_indexes := ARRAY(SELECT x FROM indexes_above_retired_fields() x);
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    PERFORM drop_indexes(ARRAY(SELECT x.index_id FROM unnest(v_later_indexes) x));

    v_entities.next_id := '00000000-0000-0000-0000-000000000000'::uuid;
    v_versions.next_id := '00000000-0000-0000-0000-000000000000'::uuid;
    WHILE v_entities.next_id IS NOT NULL AND v_fault.detail IS NULL LOOP
        v_entities := audit_entities(v_entities.next_id, 2000);
        v_fault := v_entities.damage[1];
        PERFORM mend_entities(v_entities);
    END LOOP;
    WHILE v_versions.next_id IS NOT NULL AND v_fault.detail IS NULL LOOP
        v_versions := audit_versions(v_versions.next_id, 2000);
        v_fault := v_versions.damage[1];
        PERFORM mend_versions(v_versions);
    END LOOP;
    IF v_fault.detail IS NOT NULL THEN
        PERFORM refuse_line(
            coalesce(line_with('versionId', v_fault.version_id::text), line_with('entityId', v_fault.entity_id::text)),
            'It is unsound. ' || v_fault.detail);
    END IF;

    PERFORM check_noted_types();
    PERFORM refill_index(x) FROM unnest(v_later_indexes) x;
    -- Of what parallel writers saved, the last row need not have the latest time.
    PERFORM catch_up_sequences(v_latest);
    PERFORM wake_followers(), adopt_writer_settings(staged_header());
    TRUNCATE everwas.staged_records;
    RETURN v_counts;
END;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.staged_header() RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET enable_seqscan = on
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (SELECT s.record FROM everwas.staged_records s WHERE s.record ->> 'record' = 'header' LIMIT 1);
END
$body$;

-- ==== joint/upgrade/forwarders
-- Keeping users' views and functions working when a routine gains arguments.
--
-- They hold a routine by its OID, and to PostgreSQL one with more arguments is another routine. So the old one stays,
-- under a name such as summarize_with_14_arguments, and passes each call on.

-- Drops each outdated routine, or makes it a forwarder if something uses it.
CREATE OR REPLACE FUNCTION everwas_internal.forward_outdated_routines() RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_outdated constant regprocedure[] := ARRAY(SELECT o.routine FROM outdated_routines() o);
    v_routine regprocedure;
BEGIN
    FOREACH v_routine IN ARRAY v_outdated LOOP
        EXECUTE (SELECT format('ALTER ROUTINE %s RENAME TO %s_with_%s_arguments', v_routine, p.proname, p.pronargs)
                 FROM pg_proc p WHERE p.oid = v_routine);
    END LOOP;
    -- Earlier forwarders go first. Else they would keep outdated routines in use, and calls would go along a chain.
    PERFORM forward_to_newest(p.oid)
    FROM pg_proc p JOIN granted_routines() g ON p.proname = format('%s_with_%s_arguments', g.name, p.pronargs)
    WHERE p.pronamespace = 'everwas'::regnamespace AND p.prosqlbody IS NOT NULL;
    FOREACH v_routine IN ARRAY v_outdated LOOP
        BEGIN
            EXECUTE format('DROP ROUTINE %s', v_routine);
        EXCEPTION WHEN dependent_objects_still_exist THEN
            PERFORM forward_to_newest(v_routine);
        END;
    END LOOP;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.forward_to_newest(
    forwarder regprocedure
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_old record;
BEGIN
    SELECT p.proname, regexp_replace(p.proname, '_with_[0-9]+_arguments$', '') AS newest,
           CASE p.provolatile WHEN 'v' THEN 'VOLATILE' ELSE 'STABLE' END AS volatility,
           -- Unless it is inlined, a void function in SQL gives NULL, where the routine gives an empty value.
           CASE WHEN p.prorettype <> 'void'::regtype THEN '* FROM' END AS columns,
           (SELECT string_agg('$' || n, ', ') FROM generate_series(1, p.pronargs) n) AS passed
    INTO v_old FROM pg_proc p WHERE p.oid = forwarder;
    -- It runs with its caller's rights, so those on the newest routine decide.
    EXECUTE format('CREATE OR REPLACE FUNCTION everwas.%I(%s) RETURNS %s LANGUAGE sql %s SECURITY INVOKER '
                   'BEGIN ATOMIC SELECT %s everwas.%I(%s); END',
                   v_old.proname, pg_get_function_arguments(forwarder), pg_get_function_result(forwarder),
                   v_old.volatility, v_old.columns, v_old.newest, v_old.passed);
    EXECUTE format('COMMENT ON FUNCTION %s IS %L', forwarder,
                   format('Passes calls from older views and functions on to everwas.%s.', v_old.newest));
END
$body$;

-- ==== joint/upgrade/steps
-- Converting data for a step, and recording the step at the end.

-- Each batch of a step's conversion starts here. It takes turns with other installers and with rebuild, and may write.
CREATE OR REPLACE FUNCTION everwas_internal.begin_conversion_batch() RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
    PERFORM pg_advisory_xact_lock(28559150731977076), take_writer_lock(is_remedy => true);
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
END
$body$;

-- Records the steps that have begun, which opens the gate. Returns the format version.
CREATE OR REPLACE FUNCTION everwas_internal.finish_upgrade() RETURNS integer
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
DECLARE
    v_fault everwas.fault;
BEGIN
    IF EXISTS (SELECT FROM everwas.format_steps s WHERE s.applied_at IS NULL AND s.converts_data) THEN
        SELECT * INTO v_fault FROM store_faults() LIMIT 1;
        IF FOUND THEN
            RAISE data_corrupted USING MESSAGE = format(
                'The upgrade is not recorded, because everwas.verify() finds faults; '
                'mend them and run it again. The first is in entity %s: %s',
                v_fault.entity_id, v_fault.detail);
        END IF;
    END IF;
    UPDATE everwas.format_steps s SET applied_at = now() WHERE s.applied_at IS NULL;
    IF FOUND THEN
        -- A writer whose snapshot is older than the upgrade must fail, as after any other write.
        PERFORM take_writer_lock();
    END IF;
    RETURN everwas.format_version();
END
$body$;

-- ==== activity/row_types
-- The row types that activity's files share.

-- Patterns and searches ignore case in any alphabet, whatever the database's own locale.
DO $$
BEGIN
    EXECUTE format('CREATE COLLATION any_alphabet FROM pg_catalog.%I', (
        SELECT w.name
        FROM unnest(ARRAY['pg_c_utf8', 'C.utf8', 'C.UTF-8', 'und-x-icu', 'en_US.utf8', 'en_US.UTF-8', 'C'])
             WITH ORDINALITY w (name, place)
        WHERE to_regcollation(format('pg_catalog.%I', w.name)) IS NOT NULL ORDER BY w.place LIMIT 1));
END
$$;

-- bucket and host are as ActivityWatch named them. The device is the host that it has now.
CREATE TYPE observer AS (observer_id uuid, version_id uuid, bucket text, host text, device text);

-- An observation, or the part of it that counts.
CREATE TYPE stretch AS (observer_id uuid, observation_id uuid, start_at timestamptz, end_at timestamptz, content jsonb);

CREATE TYPE doing AS (
    device text COLLATE "C", start_at timestamptz, end_at timestamptz, app text COLLATE "C", title text COLLATE "C",
    url text COLLATE "C", observation_id uuid, browser text COLLATE "C"
);

-- Without a device it is for all of them.
CREATE TYPE assignment AS (observation_id uuid, during tstzrange, category text, device text, note text);

-- What one privacy rule or several match: text by a regular expression, and perhaps every private tab.
CREATE TYPE matcher AS (regex text, incognito boolean);

-- The privacy rules that skip, and all of them. `unusable` names one that is in neither.
CREATE TYPE privacy_rules AS (skip matcher, either matcher, unusable text);

-- An event on its way in. `given` is its content as it came, and `content` what may be stored.
-- ids: of its content entity and version, and of its observation and that one's version.
CREATE TYPE event AS (
    event_no integer, start_at timestamptz, end_at timestamptz, given jsonb, content jsonb, is_hidden boolean,
    outcome text, ids uuid[], other_ids uuid[]
);

-- ==== activity/activity_entries
-- Listing entries by hand and assignments.

CREATE OR REPLACE FUNCTION everwas.activity_entries(
    from_at timestamptz DEFAULT '-infinity',
    to_at timestamptz DEFAULT 'infinity',
    with_overlap boolean DEFAULT false
) RETURNS SETOF everwas.activity_entry
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
    PERFORM check_gate();
    from_at := coalesce(from_at, '-infinity');
    to_at := coalesce(to_at, 'infinity');
    PERFORM check_range(from_at, to_at);
    RETURN QUERY
    SELECT e.entry_id, short_id(e.entry_id), e.kind, e.device, lower(e.during), upper(e.during), e.label, e.category,
           e.note, CASE WHEN with_overlap THEN covered_by_others(e.entry_id, e.during) END
    FROM entries(from_at, to_at) e
    ORDER BY e.during, e.entry_id;
END
$body$;
COMMENT ON ROUTINE everwas.activity_entries(timestamptz, timestamptz, boolean) IS
    '`activity_entries` lists the entries by hand and the assignments that overlap a range, in the order of their starts. It does not cut them to the range. `kind` is `entry` or `assignment`. With `with_overlap`, `overlap` says how much of each is covered by other activity.';

CREATE OR REPLACE FUNCTION everwas_internal.covered_by_others(
    entry_id uuid,
    during tstzrange
) RETURNS interval
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT in_hours(coalesce(sum(upper(part) - lower(part)), '0'))
        FROM unnest((
            SELECT range_agg(tstzrange(d.start_at, d.end_at))
            FROM doings(coalesce(lower(during), '-infinity'), coalesce(upper(during), 'infinity'), NULL, false) d
            WHERE d.observation_id <> entry_id)) part);
END
$body$;

-- ==== activity/activity_observers
-- Listing the buckets.

CREATE OR REPLACE FUNCTION everwas.activity_observers() RETURNS SETOF everwas.activity_observer
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
    PERFORM check_gate();
    RETURN QUERY
    SELECT o.*, lower(newest_period(o.observer_id, may_be_ahead => true)) FROM typed_observers() o
    ORDER BY o.device, o.bucket, o.host;
END
$body$;
COMMENT ON ROUTINE everwas.activity_observers() IS
    '`activity_observers` lists the ActivityWatch buckets that the store knows. Each row has the bucket''s device, the name and host that it came with, the type of its events, and the starts of its first and last events.';

-- ==== activity/activity_periods
-- The timeline.

CREATE OR REPLACE FUNCTION everwas.activity_periods(
    from_at timestamptz,
    to_at timestamptz,
    device text DEFAULT NULL,
    category text DEFAULT NULL
) RETURNS SETOF everwas.activity_period
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
    PERFORM check_gate(), check_range(from_at, to_at);
    RETURN QUERY
    SELECT p.device, p.start_at, p.end_at, p.app, p.title, p.url, domain_of(p.url), p.category, p.observation_id
    FROM categorized_doings(from_at, to_at, device, true, true) p
    WHERE is_in_category(p.category, category)
    ORDER BY p.start_at, p.end_at, p.observation_id;
END
$body$;
COMMENT ON ROUTINE everwas.activity_periods(timestamptz, timestamptz, text, text) IS
    '`activity_periods` lists the periods of activity that count, in the order of their starts. These are the entries by hand, and the windows with their gaps filled, without away time, and split by their browser''s tabs. `category` works as in `activity_report`.';

-- ==== activity/activity_report
-- Totals of time: from summaries where there are some, and from the periods elsewhere.

CREATE TYPE bucket_total AS (no integer, key text COLLATE "C", covered interval);

CREATE OR REPLACE FUNCTION everwas.activity_report(
    from_at timestamptz,
    to_at timestamptz,
    group_by text DEFAULT NULL,
    bucket text DEFAULT NULL,
    time_zone text DEFAULT 'UTC',
    day_start time DEFAULT '00:00',
    device text DEFAULT NULL,
    category text DEFAULT NULL
) RETURNS SETOF everwas.activity_total
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_starts timestamptz[];
    v_summaries everwas.summaries[];
    v_needs_categories constant boolean := category IS NOT NULL OR group_by IS NOT DISTINCT FROM 'category';
BEGIN
    PERFORM check_gate(), check_range(from_at, to_at);
    IF group_by NOT IN ('app', 'title', 'domain', 'category', 'device') THEN
        PERFORM raise_problem(problem('bad_group_by', NULL::text));
    END IF;
    v_starts := bucket_starts(from_at, to_at, bucket, coalesce(time_zone, 'UTC'), coalesce(day_start, '00:00'));
    -- The refusal and the warnings come once, however the range is read.
    PERFORM require_device(device), presence_regexes();
    PERFORM FROM categorize('{}', '{}', NULL) WHERE v_needs_categories;
    v_summaries := ARRAY(SELECT s FROM sound_summaries(from_at, to_at) s);
    RETURN QUERY
    SELECT v_starts[t.no], t.key COLLATE "default", in_hours(t.covered)
    FROM (
        SELECT t.no, t.key, sum(t.covered) AS covered FROM (
            SELECT * FROM totals_from_summaries(v_summaries, from_at, to_at, v_starts, group_by, device, category)
            UNION ALL
            SELECT t.* FROM unsummarized(from_at, to_at, v_summaries) r,
                 totals_from_periods(lower(r), upper(r), v_starts, group_by, device, category, v_needs_categories) t
        ) t GROUP BY t.no, t.key
    ) t
    ORDER BY t.no, 3 DESC, t.key;
END
$body$;
COMMENT ON ROUTINE everwas.activity_report(timestamptz, timestamptz, text, text, text, time, text, text) IS
    '`activity_report` adds up the time that `activity_periods` covers, for each bucket of time and each key. `group_by` is `app`, `title`, `domain`, `category` or `device`. The argument `category` keeps only that category and those below it. If it is the empty text, it keeps only the time that has no category.';

CREATE OR REPLACE FUNCTION everwas_internal.totals_from_periods(
    from_at timestamptz,
    to_at timestamptz,
    starts timestamptz[],
    group_by text,
    device text,
    category text,
    with_categories boolean
) RETURNS SETOF bucket_total
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET client_min_messages = error
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN QUERY
    WITH buckets AS MATERIALIZED (
        SELECT starts
    ), spread AS (
        SELECT p.start_at, p.end_at,
               CASE group_by WHEN 'app' THEN p.app WHEN 'title' THEN p.title WHEN 'domain' THEN domain_of(p.url)
                             WHEN 'category' THEN p.category WHEN 'device' THEN p.device END COLLATE "C" AS key,
               generate_series(width_bucket(p.start_at, (SELECT b.starts FROM buckets b)),
                               width_bucket(p.end_at - interval '1 microsecond', (SELECT b.starts FROM buckets b))) AS no
        FROM categorized_doings(from_at, to_at, device, with_categories OR group_by IS NOT DISTINCT FROM 'domain',
                                with_categories) p
        WHERE is_in_category(p.category, category)
    ), grouped AS (
        SELECT s.no, s.key,
               range_agg(tstzrange(greatest(s.start_at, starts[s.no]), least(s.end_at, starts[s.no + 1]))) AS periods
        FROM spread s GROUP BY s.no, s.key
    )
    SELECT g.no, g.key, (SELECT sum(upper(p) - lower(p)) FROM unnest(g.periods) p) FROM grouped g;
END
$body$;

-- The rows of one summary that a report asks for.
CREATE FUNCTION everwas_internal.summary_rows(
    id bigint,
    group_by text,
    of_device text,
    of_category text
) RETURNS TABLE (key text, covered interval, periods tstzmultirange)
LANGUAGE sql STABLE AS $body$
SELECT CASE group_by WHEN 'category' THEN t.category WHEN 'device' THEN t.device ELSE t.key END, t.covered, t.periods
FROM everwas.summary_totals t
WHERE t.summary_id = id AND t.dimension = CASE WHEN group_by IN ('app', 'title', 'domain') THEN group_by ELSE '' END
  AND (of_device IS NULL OR t.device = of_device) AND is_in_category(t.category, of_category)
OFFSET 0
$body$;

-- The stored lengths serve where a summary lies inside one bucket, and its rows do not overlap. Otherwise each key's
-- periods are joined, and cut at the buckets' starts.
CREATE OR REPLACE FUNCTION everwas_internal.totals_from_summaries(
    summaries everwas.summaries[],
    from_at timestamptz,
    to_at timestamptz,
    starts timestamptz[],
    group_by text,
    device text,
    category text
) RETURNS SETOF bucket_total
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_starts constant timestamptz[] := from_at || starts[2:cardinality(starts) - 1] || to_at;
BEGIN
    RETURN QUERY
    WITH buckets AS MATERIALIZED (
        SELECT v_starts AS starts
    ), placed AS MATERIALIZED (
        SELECT s.summary_id, s.has_overlaps, no, (s.end_at <= v_starts[no + 1] AND no > 0) IS TRUE AS is_inside
        FROM unnest(summaries) s, width_bucket(s.start_at, (SELECT b.starts FROM buckets b)) no
    ), joined AS (
        SELECT t.key, t.periods
        FROM placed s, summary_rows(s.summary_id, group_by, device, category) t
        WHERE NOT s.is_inside AND NOT s.has_overlaps
        UNION ALL
        SELECT t.key, range_agg(t.periods)
        FROM placed s, summary_rows(s.summary_id, group_by, device, category) t
        WHERE s.has_overlaps GROUP BY s.summary_id, t.key
    ), spread AS (
        SELECT j.key, j.periods, generate_series(width_bucket(lower(j.periods), (SELECT b.starts FROM buckets b)),
                                                 width_bucket(upper(j.periods) - interval '1 microsecond', (SELECT b.starts FROM buckets b))) AS no
        FROM joined j
    )
    SELECT t.no, t.key COLLATE "C", sum(t.covered) FROM (
        SELECT s.no, t.key, t.covered
        FROM placed s, summary_rows(s.summary_id, group_by, device, category) t
        WHERE s.is_inside AND NOT s.has_overlaps
        UNION ALL
        SELECT s.no, s.key,
               (SELECT sum(upper(p) - lower(p)) FROM unnest(s.periods * multirange(tstzrange(v_starts[s.no], v_starts[s.no + 1]))) p)
        FROM spread s WHERE s.no BETWEEN 1 AND cardinality(v_starts) - 1 OFFSET 0
    ) t (no, key, covered)
    WHERE t.covered IS NOT NULL GROUP BY 1, 2;
END
$body$;

-- ==== activity/activity_status
-- Whether events still arrive.

CREATE OR REPLACE FUNCTION everwas.activity_status() RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
    PERFORM check_gate();
    RETURN jsonb_build_object(
        'devices', ARRAY(
            SELECT jsonb_build_object(
                'device', o.device, 'newestAt', format_time(max(upper(p.period))),
                -- An entry by hand shows nothing about the watchers.
                'isSilent', (max(upper(p.period)) FILTER (WHERE o.resource_name <> 'stopwatch')
                             < statement_timestamp() - interval '3 days') IS TRUE)
            FROM typed_observers() o, newest_period(o.observer_id, may_be_ahead => false) p (period)
            GROUP BY o.device ORDER BY o.device),
        'bytes', (SELECT sum(pg_total_relation_size(('everwas.' || t)::regclass)) FROM unnest(ARRAY[
            'format_steps', 'entities', 'versions', 'version_tombstones', 'current_observations',
            'version_references', 'superseded_observations', 'retired_fields', 'removals', 'writer_turn',
            'time_zones', 'staged_records', 'calls', 'claims', 'type_indexes', 'index_keys', 'restraints',
            'thinned_calls', 'last_jobs', 'archived_versions', 'closed_versions', 'summaries', 'summary_totals',
            'summary_sources', 'outdated_summaries', 'notes', 'table_histories', 'table_log', 'table_notes',
            'kept_rows'
        ]) t),
        'lastPull', (SELECT '{"workedAt": null}' || (n.members - 'marks') FROM everwas.notes n
                     WHERE n.name LIKE 'pull %' ORDER BY (n.members ->> 'triedAt')::timestamptz DESC LIMIT 1));
END
$body$;
COMMENT ON ROUTINE everwas.activity_status() IS
    '`activity_status` says whether events still arrive. `devices` has each `device` with the end of its newest event, `newestAt`, and `isSilent` if its watchers have sent nothing for three days. `bytes` is the size of the store''s tables. `lastPull` has the `server`, `triedAt`, `hasWorked` and `workedAt` of the last pull, if one was noted.';

-- ==== activity/activity_timesheet
-- A report whose rows are rounded, as an invoice has them.

CREATE OR REPLACE FUNCTION everwas.activity_timesheet(
    from_at timestamptz,
    to_at timestamptz,
    round_to interval,
    round_up boolean DEFAULT false,
    group_by text DEFAULT NULL,
    bucket text DEFAULT NULL,
    time_zone text DEFAULT 'UTC',
    day_start time DEFAULT '00:00',
    device text DEFAULT NULL,
    category text DEFAULT NULL
) RETURNS SETOF everwas.activity_total
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_step numeric;
BEGIN
    PERFORM check_gate();
    IF round_to IS NULL THEN PERFORM raise_problem(problem('null_argument', 'round_to'::text)); END IF;
    IF round_to NOT BETWEEN '1 second' AND '24 hours' THEN
        PERFORM raise_problem(problem('bad_rounding', NULL::text));
    END IF;
    v_step := extract(epoch FROM round_to);
    RETURN QUERY
    SELECT r.bucket_start, r.key,
           make_interval(secs => v_step * CASE WHEN round_up THEN ceil(steps) ELSE round(steps) END)
    FROM everwas.activity_report(from_at, to_at, group_by, bucket, time_zone, day_start, device, category) r,
         LATERAL (SELECT extract(epoch FROM r.covered) / v_step) s (steps);
END
$body$;
COMMENT ON ROUTINE everwas.activity_timesheet(timestamptz, timestamptz, interval, boolean, text, text, text, time, text, text) IS
    '`activity_timesheet` gives the rows of `activity_report`, each rounded to the nearest multiple of `round_to`, or with `round_up` to the next. A half rounds up, and a row that rounds to zero is still returned.';

-- ==== activity/activity_unwatched_days
-- The days whose windows a report leaves out.

CREATE OR REPLACE FUNCTION everwas.activity_unwatched_days(
    from_at timestamptz,
    to_at timestamptz,
    time_zone text DEFAULT 'UTC',
    day_start time DEFAULT '00:00',
    device text DEFAULT NULL
) RETURNS SETOF everwas.unwatched_day
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_starts timestamptz[];
    v_windows_id constant uuid := (SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = 'app-windows');
    v_away_id constant uuid := (SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = 'afk-status');
BEGIN
    PERFORM check_gate(), check_range(from_at, to_at);
    v_starts := bucket_starts(from_at, to_at, 'day', coalesce(time_zone, 'UTC'), coalesce(day_start, '00:00'));
    RETURN QUERY
    SELECT w.device, lower(d.day)
    FROM (SELECT w.device, w.away_ids, array_agg(w.observer_id) AS window_ids FROM watched_observers() w
          WHERE w.device = coalesce(device, w.device) GROUP BY w.device, w.away_ids) w,
         (SELECT tstzrange(v_starts[n], v_starts[n + 1]) FROM generate_series(1, cardinality(v_starts) - 1) n) d (day)
    WHERE CASE WHEN NOT EXISTS (SELECT FROM everwas.current_observations o
                                WHERE o.content_schema_id = v_away_id AND o.fact_range && d.day
                                  AND (SELECT r.target_entity_id FROM reference_at(o.version_id, '/content/observerVersionId') r) = ANY (w.away_ids)
                                  AND EXISTS (SELECT FROM version_by_id(o.content_version_id)) OFFSET 0)
               THEN EXISTS (SELECT FROM everwas.current_observations o
                            WHERE o.content_schema_id = v_windows_id AND o.fact_range && d.day
                              AND (SELECT r.target_entity_id FROM reference_at(o.version_id, '/content/observerVersionId') r) = ANY (w.window_ids)
                              AND EXISTS (SELECT FROM version_by_id(o.content_version_id)) OFFSET 0) END
    ORDER BY 1, 2;
END
$body$;
COMMENT ON ROUTINE everwas.activity_unwatched_days(timestamptz, timestamptz, text, time, text) IS
    '`activity_unwatched_days` lists the days on which a device''s windows do not count, because its away watcher recorded nothing on that day.';

-- ==== activity/add_category
-- Adding a rule for a category.

CREATE OR REPLACE FUNCTION everwas.add_category(
    name text,
    pattern text,
    ignore_case boolean DEFAULT true,
    priority integer DEFAULT NULL,
    "position" integer DEFAULT NULL,
    fields text[] DEFAULT NULL
) RETURNS uuid
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.add_category(text, text, boolean, integer, integer, text[])');
BEGIN
    PERFORM take_writer_lock();
    RETURN ensure_rule('{"resourceName": "activity-categories", "displayName": "Categories", "description": "A rule that puts activity into a category.", "fields": {"name": {"type": "string", "nullable": false, "required": true}, "pattern": {"type": "string", "nullable": false, "required": true}, "ignoreCase": {"type": "boolean", "nullable": false, "required": false}, "priority": {"type": "integer", "nullable": false, "required": false}, "position": {"type": "integer", "nullable": false, "required": false}, "fields": {"type": "array", "nullable": false, "required": false, "items": {"type": "string", "nullable": false, "enum": ["app", "title", "url", "tab", "domain"]}}}}',
                       require_category_rule(name, pattern, ignore_case, priority, "position", fields));
END;
END
$body$;
COMMENT ON ROUTINE everwas.add_category(text, text, boolean, integer, integer, text[]) IS
    '`add_category` checks and saves a rule for a category, unless an equal one is there, and returns its entity''s id. A category can have several rules. If several rules match, the highest `priority` wins, and then the highest `position`. The default priority is 10 for each level of the name. `fields` has any of `app`, `title`, `url`, `tab` and `domain`, and by default the first four. To pass `position` by name, put it in double quotes.';

-- ==== activity/add_presence_rule
-- Adding a rule for windows that count though the keyboard is idle.

CREATE OR REPLACE FUNCTION everwas.add_presence_rule(
    pattern text,
    ignore_case boolean DEFAULT true
) RETURNS uuid
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.add_presence_rule(text, boolean)');
BEGIN
    PERFORM take_writer_lock(), require_pattern(pattern);
    RETURN ensure_rule('{"resourceName": "activity-presence-rules", "displayName": "Presence rules", "description": "A rule for windows that count though the keyboard is idle.", "fields": {"pattern": {"type": "string", "nullable": false, "required": true}, "ignoreCase": {"type": "boolean", "nullable": false, "required": false}}}',
                       jsonb_build_object('pattern', pattern, 'ignoreCase', ignore_case IS NOT FALSE));
END;
END
$body$;
COMMENT ON ROUTINE everwas.add_presence_rule(text, boolean) IS
    '`add_presence_rule` checks and saves a rule for windows that count whole, such as those of calls, unless an equal one is there. It returns the rule''s entity id. The pattern is tried on `app` and `title`.';

-- ==== activity/add_privacy_rule
-- Adding a privacy rule, and applying it to what is stored, in batches.

CREATE TYPE applying AS (schema_id uuid, last_id uuid, matched bigint, restricted bigint, is_done boolean);

CREATE OR REPLACE PROCEDURE everwas.add_privacy_rule(
    pattern text,
    action text DEFAULT 'hide',
    dry_run boolean DEFAULT false,
    INOUT events_matched bigint DEFAULT NULL,
    batch_size integer DEFAULT 1000,
    context jsonb DEFAULT NULL
)
LANGUAGE plpgsql AS $body$
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_run everwas_internal.applying;
BEGIN
    IF dry_run THEN
        events_matched := everwas_internal.count_private(pattern, action);
        RETURN;
    END IF;
    WHILE v_run.is_done IS NOT TRUE LOOP
        COMMIT; SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        IF context IS NOT NULL THEN
            PERFORM pg_catalog.set_config('everwas.context', context::pg_catalog.text, true);
        END IF;
        v_run := everwas_internal.privacy_batch(pattern, action, batch_size, v_run);
    END LOOP;
    events_matched := v_run.matched;
END
$body$;
COMMENT ON ROUTINE everwas.add_privacy_rule(text, text, boolean, bigint, integer, jsonb) IS
    '`add_privacy_rule` checks and saves a privacy rule, whose action is `hide` or `skip`, and applies it to what is stored. The pattern `(?incognito)` matches private tabs.';

CREATE OR REPLACE FUNCTION everwas_internal.require_privacy_rule(
    pattern text,
    action text
) RETURNS matcher
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF action NOT IN ('hide', 'skip') THEN
        PERFORM raise_problem(problem('bad_action', NULL::text));
    END IF;
    RETURN require_matcher(pattern);
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.count_private(
    pattern text,
    action text
) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_no_row_is_hidden();
DECLARE
    v_matcher matcher;
BEGIN
    PERFORM check_gate();
    v_matcher := require_privacy_rule(pattern, action);
    RETURN (SELECT count(*)
            FROM event_types() t, entities_of_type(t, '00000000-0000-0000-0000-000000000000'::uuid) e, has_private_version(e.entity_id, v_matcher));
END;
END
$body$;

CREATE FUNCTION everwas_internal.has_private_version(
    id uuid,
    wanted matcher
) RETURNS SETOF boolean
LANGUAGE sql STABLE AS $body$
SELECT true FROM everwas.versions v WHERE v.entity_id = id AND is_private(v.content, wanted) LIMIT 1
$body$;

-- The first call saves the rule, so that nothing more arrives. Each later one takes the next contents of a type.
CREATE OR REPLACE FUNCTION everwas_internal.privacy_batch(
    pattern text,
    action text,
    batch_size integer,
    run applying
) RETURNS applying
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
SET enable_sort = off
SET enable_incremental_sort = off
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_rights('everwas_internal.privacy_batch(text, text, integer, applying)');
PERFORM check_no_row_is_hidden();
DECLARE
    v_matcher matcher;
    v_ids uuid[];
    v_private uuid[];
    v_tabs_id uuid;
    v_periods tstzmultirange;
BEGIN
    PERFORM take_writer_lock();
    v_matcher := require_privacy_rule(pattern, action);
    action := coalesce(action, 'hide');
    batch_size := require_batch_size(batch_size);
    v_tabs_id := (SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = 'browser-tabs');
    IF run.schema_id IS NULL THEN
        PERFORM read_privacy_rules();
        PERFORM ensure_rule('{"resourceName": "activity-privacy-rules", "displayName": "Privacy rules", "description": "A rule that keeps text, or whole events, out of the store.", "fields": {"pattern": {"type": "string", "nullable": false, "required": true}, "action": {"type": "string", "nullable": false, "required": true, "enum": ["hide", "skip"]}}}',
                            jsonb_build_object('pattern', pattern, 'action', action));
        run := ROW('00000000-0000-0000-0000-000000000000'::uuid, NULL, 0, 0, false)::applying;
    ELSE
        v_ids := ARRAY(SELECT e.entity_id FROM entities_of_type(run.schema_id, run.last_id) e LIMIT batch_size);
        v_private := ARRAY(SELECT id FROM unnest(v_ids) id, has_private_version(id, v_matcher));
        run.last_id := v_ids[batch_size];
        run.matched := run.matched + cardinality(v_private);
        v_periods := CASE WHEN run.schema_id = v_tabs_id THEN periods_of_tabs(v_ids, v_matcher) END;
        IF v_private <> '{}' THEN
            run.restricted := run.restricted
                + remove_private(v_private, CASE action WHEN 'skip' THEN v_matcher END, hides_all => false);
        END IF;
        run.restricted := run.restricted + coalesce(hide_private_windows(v_periods), 0);
        RAISE NOTICE 'add_privacy_rule: % events matched', run.matched;
    END IF;

    IF run.last_id IS NULL THEN
        -- Tabs come last, so that no window is merely hidden for its tab's sake before the rule could skip it.
        run.schema_id := CASE WHEN run.schema_id IS DISTINCT FROM v_tabs_id THEN (
            SELECT t FROM event_types() t WHERE t > run.schema_id OR t = v_tabs_id
            ORDER BY t = v_tabs_id, t LIMIT 1) END;
        run.last_id := '00000000-0000-0000-0000-000000000000'::uuid;
        run.is_done := run.schema_id IS NULL;
    END IF;
    IF run.is_done THEN
        PERFORM warn_of_restricted(run.restricted);
    END IF;
    RETURN run;
END;
END
$body$;

-- The periods of the tabs with these contents that match, or that an earlier rule has hidden.
CREATE OR REPLACE FUNCTION everwas_internal.periods_of_tabs(
    content_ids uuid[],
    wanted matcher
) RETURNS tstzmultirange
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_by_blanks constant boolean := is_hidden_by_blanks('browser-tabs');
BEGIN
    RETURN (SELECT range_agg(o.fact_range) FROM observations_of(content_ids) o, version_by_id(o.content_version_id) c
            WHERE is_hidden(c.content, v_by_blanks) OR is_private(c.content, wanted));
END
$body$;

-- ==== activity/assign_category
-- Saying whose a stretch of time was.

CREATE OR REPLACE FUNCTION everwas.assign_category(
    from_at timestamptz,
    to_at timestamptz,
    category text,
    device text DEFAULT NULL,
    note text DEFAULT NULL
) RETURNS uuid
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.assign_category(timestamptz, timestamptz, text, text, text)');
DECLARE
    v_version_id uuid;
BEGIN
    PERFORM take_writer_lock(), check_assignment(from_at, to_at, category, device);
    PERFORM ensure_type('{"resourceName": "activity-assignments", "displayName": "Assignments", "description": "A stretch of time that has a category whatever the rules say.", "fields": {"category": {"type": "string", "nullable": false, "required": true}, "device": {"type": "string", "nullable": false, "required": false}, "note": {"type": "string", "nullable": false, "required": false}}}');
    SELECT c.version_id INTO v_version_id
    FROM everwas.create_entity('activity-assignments', jsonb_strip_nulls(
        jsonb_build_object('category', category, 'device', device, 'note', note))) c;
    RETURN (SELECT o.entity_id FROM everwas.observe(v_version_id, v_version_id, from_at, to_at) o);
END;
END
$body$;
COMMENT ON ROUTINE everwas.assign_category(timestamptz, timestamptz, text, text, text) IS
    '`assign_category` gives a category to what counts in a range, on one device or on all, whatever the rules say. The empty text means no category. An assignment adds no time, and the one saved last wins. The function returns its observation''s entity id, and deleting that entity undoes it.';

-- ==== activity/assignments
-- Assignments: stretches of time that have a category whatever the rules say.
--
-- An assignment's content is also its observer. So, as with any observation, its device is the one that its observer
-- has now, and renaming a device does not change which assignment was saved last.

-- Those that reach into a range, the latest saved first. Like a rule, one whose content is archived applies nowhere.
CREATE OR REPLACE FUNCTION everwas_internal.assignments(
    from_at timestamptz,
    to_at timestamptz
) RETURNS SETOF assignment
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET enable_bitmapscan = on
AS $body$
#variable_conflict use_variable
DECLARE
    v_type_id constant uuid := (SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = 'activity-assignments');
BEGIN
    RETURN QUERY
    SELECT o.entity_id, o.fact_range, coalesce(c.content ->> 'category', ''), n.content ->> 'device',
           c.content ->> 'note'
    FROM (SELECT * FROM everwas.current_observations o
          WHERE o.content_schema_id = v_type_id AND o.fact_range && tstzrange(from_at, to_at) OFFSET 0) o,
         version_by_id(o.content_version_id) c, version_by_id(o.version_id) v,
         entity_by_id(c.entity_id) e, version_by_id(e.current_version_id) n
    WHERE NOT is_archived(n.version_id) AND lower(o.fact_range) IS DISTINCT FROM upper(o.fact_range)
    ORDER BY v.recorded_at DESC, v.seq DESC;
END
$body$;

-- All of a device's time, shared out among the categories that some assignments give it. The first assignment wins.
-- The empty text is no category, and NULL has the time that is left to the rules.
CREATE OR REPLACE FUNCTION everwas_internal.shares_of_time(
    assignments assignment[],
    device text
) RETURNS TABLE (category text, times tstzmultirange)
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_assignment assignment;
    v_left tstzmultirange := '{(,)}';
    v_during tstzmultirange;
    v_categories text[];
    v_won tstzmultirange[];
BEGIN
    FOREACH v_assignment IN ARRAY assignments LOOP
        CONTINUE WHEN v_assignment.device <> device;
        v_during := multirange(v_assignment.during);
        v_categories := array_append(v_categories, v_assignment.category);
        v_won := array_append(v_won, v_left * v_during);
        v_left := v_left - v_during;
    END LOOP;
    RETURN QUERY
    SELECT w.category, range_agg(w.times) FROM unnest(v_categories, v_won) w (category, times) GROUP BY w.category
    UNION ALL
    SELECT NULL, v_left;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.check_assignment(
    from_at timestamptz,
    to_at timestamptz,
    category text,
    device text
) RETURNS void
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    PERFORM check_range(from_at, to_at), require_device(device);
    IF category IS NULL THEN PERFORM raise_problem(problem('null_argument', 'category'::text)); END IF;
    IF from_at < '0001-01-01Z' OR to_at >= '10000-01-01Z' THEN
        PERFORM raise_problem(problem('endless_assignment', NULL::text));
    ELSIF category <> '' AND NOT is_category_name(category) THEN
        PERFORM raise_problem(problem('bad_category_name', NULL::text));
    END IF;
END
$body$;

-- Assignments follow a device once nothing else is left under its old name.
CREATE OR REPLACE FUNCTION everwas_internal.move_assignments(
    old_name text,
    new_name text
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    PERFORM everwas.update_entity(v.version_id, v.content || jsonb_build_object('device', new_name))
    FROM live_entities_of_type((SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = 'activity-assignments'), '00000000-0000-0000-0000-000000000000'::uuid) e,
         version_by_id(e.current_version_id) v
    WHERE v.content ->> 'device' = old_name AND NOT EXISTS (SELECT FROM observers() o WHERE o.device = old_name);
END
$body$;

-- ==== activity/browsers
-- Which applications are browsers, and whose tabs their windows can show.

-- The browser that an application's name, or that part of a bucket's, stands for, and the one that it is built on.
-- There is no row for any other name. The first that fits counts, so "Brave Browser Nightly" is not Firefox Nightly.
CREATE FUNCTION everwas_internal.browser_named(
    name text
) RETURNS TABLE (browser text, built_on text)
LANGUAGE sql STABLE AS $body$
SELECT b.browser, b.built_on FROM (VALUES
    ('brave', 'chrome', 'brave(browser)?'), ('edge', 'chrome', '(ms|microsoft)?edge(dev)?'),
    ('opera', 'chrome', 'opera(gx)?'), ('vivaldi', 'chrome', 'vivaldi'), ('arc', 'chrome', 'arc'),
    ('yandex', 'chrome', 'yandex(browser)?'), ('helium', 'chrome', 'helium'),
    ('zen', 'firefox', 'zen(browser)?'), ('floorp', 'firefox', 'floorp'),
    ('orion', NULL, 'orion'), ('safari', NULL, 'safari'),
    ('chrome', NULL, '(google)?chrome(dev)?|chromium'), ('firefox', NULL, 'firefox[a-z]*|librewolf|waterfox|nightly')
) b (browser, built_on, names)
WHERE name COLLATE "C" ~* ('(^|[^a-z])(' || b.names || ')($|[^a-z])') LIMIT 1
$body$;

-- For each of a device's applications, the observers whose tabs its windows can show, and until when. An application
-- that is no browser has no row.
--
-- A bucket serves the browser that it names, or every browser if it names none. It also stands in for those that are
-- built on its browser, and a bucket of the unknown host stands in for every device. A stand-in serves until the first
-- event of a better bucket, so a new bucket changes nothing before its time.
CREATE OR REPLACE FUNCTION everwas_internal.tab_sources(
    device text,
    apps text[]
) RETURNS TABLE (app text, observer_id uuid, serves_until timestamptz)
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN QUERY
    WITH buckets AS MATERIALIZED (
        SELECT o.observer_id, o.device <> device AS is_foreign, o.first_at, n.name, b.browser
        FROM typed_observers() o,
             nullif(lower(substring(split_part(o.bucket, '-synced-from-', 1)
                                    FROM '^aw-watcher-(?:android-)?web-([^_-]+)') COLLATE any_alphabet),
                    'unknown') n (name)
        LEFT JOIN browser_named(n.name) b ON true
        WHERE o.resource_name = 'browser-tabs' AND o.device IN (device, 'unknown')
    ), applications AS MATERIALIZED (
        SELECT a.name, b.browser, b.built_on
        FROM (SELECT DISTINCT unnest(apps)) a (name) LEFT JOIN browser_named(a.name) b ON true
    )
    SELECT a.name COLLATE "default", b.observer_id, coalesce(min(b.first_at) OVER (
               PARTITION BY a.name ORDER BY (b.browser = a.built_on) IS TRUE, b.is_foreign
               GROUPS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 'infinity')
    FROM buckets b, applications a
    WHERE CASE WHEN b.name IS NULL THEN a.browser IS NOT NULL
               WHEN b.browser IS NULL THEN strpos(lower(a.name COLLATE any_alphabet), b.name) > 0
               ELSE b.browser IN (a.browser, a.built_on) END;
END
$body$;

-- ==== activity/case_flags
-- Patterns that ignore case in a part, as in Mail|(?i:acme). PostgreSQL can do that only for a whole pattern.

-- The pattern with each letter of such a part in all its cases. (?i) reaches to the end of its group.
CREATE OR REPLACE FUNCTION everwas_internal.without_case_flags(
    pattern text
) RETURNS text
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_token text;
    -- For each open group, the innermost first: whether it ignores case.
    v_ignores boolean[] := '{false}';
    v_parts text[] := '{}';
BEGIN
    IF pattern COLLATE "C" !~ '\(\?i[:)]' THEN
        RETURN pattern;
    END IF;
    FOR v_token IN
        SELECT (regexp_matches(pattern COLLATE "C", '\[(?:\[:\w+:\]|\\.|[^]\\[]|\[(?!:\w+:\]))*\]'
                                                    '|\(\?(?:i[:)]|P?<\w+>)|\\u....|\\x..|\\.|.', 'g'))[1]
    LOOP
        IF v_token = '(?i)' THEN
            v_ignores[1] := true;
            CONTINUE;
        ELSIF v_token LIKE '(%' THEN
            v_ignores := (v_token = '(?i:' OR v_ignores[1]) || v_ignores;
            v_token := replace(v_token, '(?i:', '(?:');
        ELSIF v_token = ')' THEN
            v_ignores := v_ignores[2:];
        ELSIF v_ignores[1] AND v_token LIKE '[_%' THEN
            v_token := (
                SELECT '[' || string_agg(concat(m.part[1], other_cases(m.part[2], coalesce(m.part[3], m.part[2]))), ''
                                         ORDER BY m.no) || ']'
                FROM regexp_matches(substr(left(v_token, -1), 2) COLLATE "C", replace(
                    '(\[:\w+:\]|(ONE)(?:-(ONE))?)', 'ONE', '\\u....|\\x..|\\.|.'), 'g') WITH ORDINALITY m (part, no));
        ELSIF v_ignores[1] THEN
            v_token := coalesce('[' || v_token || other_cases(v_token, v_token) || ']', v_token);
        END IF;
        v_parts := array_append(v_parts, v_token);
    END LOOP;
    RETURN array_to_string(v_parts, '');
END
$body$;

-- The other cases of the characters in a range, such as ABC for a to c. NULL if there are none.
CREATE OR REPLACE FUNCTION everwas_internal.other_cases(
    first_written text,
    last_written text
) RETURNS text
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_first constant integer := code_point(first_written);
    v_last constant integer := code_point(last_written);
BEGIN
    RETURN (
        SELECT string_agg(o.letter, '')
        FROM generate_series(greatest(v_first, ascii('A')), least(v_last, x'1E943'::integer)) n,
             LATERAL (SELECT chr(n) COLLATE any_alphabet WHERE n NOT BETWEEN x'D800'::integer AND x'DFFF'::integer
                      OFFSET 0) c (letter),
             unnest(ARRAY[lower(c.letter), upper(c.letter)]) o (letter)
        WHERE length(o.letter) = 1 AND ascii(o.letter) NOT BETWEEN v_first AND v_last AND v_first + v_last > 0);
END
$body$;

-- Of a character as a pattern writes it. NULL for an escape such as \d.
CREATE FUNCTION everwas_internal.code_point(
    written text
) RETURNS integer
LANGUAGE sql STABLE AS $body$
SELECT CASE WHEN length(written) = 1 THEN ascii(written)
            WHEN written COLLATE "C" ~ '^\\[ux][0-9A-Fa-f]+$'
            THEN ('x' || lpad(substr(written, 3), 8, '0'))::bit(32)::integer END
$body$;

-- ==== activity/categories
-- Putting what the person was doing into categories.

-- For each of these texts that a rule for its field matches: the category that wins, and its place among the rules.
-- It takes one rule at a time, because PostgreSQL keeps only 32 compiled regular expressions.
CREATE OR REPLACE FUNCTION everwas_internal.categorize(
    fields text[],
    texts text[],
    tried_rule jsonb
) RETURNS TABLE (field text, matched text, place bigint, category text)
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_rule record;
    v_fields text[];
    v_matched text[];
BEGIN
    FOR v_rule IN
        SELECT r.*, regex_of_rule(r.content) AS regex FROM ranked_category_rules(tried_rule) r ORDER BY r.place
    LOOP
        IF v_rule.regex IS NULL OR v_rule.name IS NULL THEN
            PERFORM warn_of_problem(problem('unusable_category', v_rule.name));
            CONTINUE;
        END IF;
        SELECT array_agg(t.field) FILTER (WHERE t.matches), array_agg(t.value) FILTER (WHERE t.matches),
               array_agg(t.field) FILTER (WHERE NOT t.matches), array_agg(t.value) FILTER (WHERE NOT t.matches)
        INTO v_fields, v_matched, fields, texts
        FROM (SELECT u.field, u.value, v_rule.fields ? u.field
                     AND as_read_by(v_rule.regex, u.value) COLLATE any_alphabet ~ v_rule.regex AS matches
              FROM (SELECT unnest(fields), unnest(texts)) u (field, value) OFFSET 0) t;
        RETURN QUERY SELECT unnest(v_fields), unnest(v_matched), v_rule.place, v_rule.name;
    END LOOP;
END
$body$;

-- Each distinct text is matched once, however often it was on the screen. An assignment overrules the rules, and
-- splits what reaches over its start or end.
CREATE OR REPLACE FUNCTION everwas_internal.categorized_doings(
    from_at timestamptz,
    to_at timestamptz,
    device text,
    with_urls boolean,
    with_categories boolean,
    tried_rule jsonb DEFAULT NULL
) RETURNS SETOF everwas.activity_period
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_needs_domains constant boolean := EXISTS (
        SELECT FROM ranked_category_rules(tried_rule) r WHERE r.fields ? 'domain');
    v_assignments constant assignment[] := ARRAY(SELECT a FROM assignments(from_at, to_at) a WHERE with_categories);
    v_assigned constant tstzmultirange := (SELECT coalesce(range_agg(a.during), '{}') FROM unnest(v_assignments) a);
BEGIN
    PERFORM require_device(device);
    RETURN QUERY
    WITH done AS MATERIALIZED (
        SELECT * FROM doings(from_at, to_at, device, with_urls)
    ), winners AS MATERIALIZED (
        -- Maps, and not a join, whose plan would rest on a guess at the number of rows.
        SELECT jsonb_object_agg(c.place, c.category) AS names
               , jsonb_object_agg(c.matched, c.place) FILTER (WHERE c.field = 'app') AS app
               , jsonb_object_agg(c.matched, c.place) FILTER (WHERE c.field = 'title') AS title
               , jsonb_object_agg(c.matched, c.place) FILTER (WHERE c.field = 'url') AS url
               , jsonb_object_agg(c.matched, c.place) FILTER (WHERE c.field = 'tab') AS tab
               , jsonb_object_agg(c.matched, c.place) FILTER (WHERE c.field = 'domain') AS domain
        FROM (SELECT array_agg(t.field) AS fields, array_agg(t.value) AS texts FROM (
                  SELECT DISTINCT 'app' AS field, d.app AS value FROM done d
                  UNION ALL
                  SELECT DISTINCT 'title' AS field, d.title AS value FROM done d
                  UNION ALL
                  SELECT DISTINCT 'url' AS field, CASE WHEN d.browser IS NULL THEN d.url END AS value FROM done d
                  UNION ALL
                  SELECT DISTINCT 'tab' AS field, CASE WHEN d.browser IS NOT NULL THEN d.url END AS value FROM done d
                  UNION ALL
                  SELECT DISTINCT 'domain' AS field, CASE WHEN v_needs_domains THEN domain_of(d.url) END AS value FROM done d
                  ) t WHERE t.value IS NOT NULL) t,
             categorize(t.fields, t.texts, tried_rule) c
        WHERE with_categories
    ), ruled AS NOT MATERIALIZED (
        SELECT d.*, tstzrange(d.start_at, d.end_at) AS during, (SELECT w.names FROM winners w) ->> least(
                   (SELECT w.app FROM winners w) -> d.app,
                   (SELECT w.title FROM winners w) -> d.title,
                   (SELECT w.url FROM winners w) -> CASE WHEN d.browser IS NULL THEN d.url END,
                   (SELECT w.tab FROM winners w) -> CASE WHEN d.browser IS NOT NULL THEN d.url END,
                   (SELECT w.domain FROM winners w) -> CASE WHEN v_needs_domains THEN domain_of(d.url) END
               )::text AS category
        FROM done d
    ), shares AS MATERIALIZED (
        SELECT d.device, s.* FROM (SELECT DISTINCT d.device FROM done d) d, shares_of_time(v_assignments, d.device) s
    )
    SELECT d.device COLLATE "default", d.start_at, d.end_at,
           d.app COLLATE "default", d.title COLLATE "default", d.url COLLATE "default", NULL::text,
           d.category, d.observation_id
    FROM ruled d WHERE v_assigned = '{}' OR NOT d.during && v_assigned
    UNION ALL
    SELECT d.device COLLATE "default", lower(p.part), upper(p.part),
           d.app COLLATE "default", d.title COLLATE "default", d.url COLLATE "default", NULL::text,
           nullif(coalesce(p.category, d.category), ''), d.observation_id
    FROM ruled d, LATERAL (
        SELECT s.category,
               unnest(CASE WHEN s.times @> d.during THEN multirange(d.during) ELSE s.times * multirange(d.during) END)
        FROM shares s WHERE s.device = d.device AND s.times && d.during) p (category, part)
    WHERE v_assigned <> '{}' AND d.during && v_assigned;
END
$body$;

-- Whether a category is the chosen one or below it. Empty text chooses what has none, and NULL everything.
CREATE FUNCTION everwas_internal.is_in_category(
    category text,
    chosen text
) RETURNS boolean
LANGUAGE sql STABLE AS $body$
SELECT chosen IS NULL OR starts_with(coalesce(category, '') || '/', rtrim(chosen, '/') || '/')
$body$;

-- ==== activity/category_rules
-- The rules for categories: which are sound, and in which order they win.

CREATE FUNCTION everwas_internal.is_category_name(
    name text
) RETURNS boolean
LANGUAGE sql STABLE AS $body$
SELECT (name !~ '(^|/)\s*(/|$)') IS TRUE
$body$;

-- Why a rule's content cannot be used, or NULL.
CREATE OR REPLACE FUNCTION everwas_internal.category_rule_problem(
    rule jsonb
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN CASE
        WHEN rule_regex(rule ->> 'pattern') IS NULL
            THEN problem('bad_pattern', concat('"', rule ->> 'pattern', '"'))
        WHEN NOT is_category_name(rule ->> 'name') THEN problem('bad_category_name')
        WHEN jsonb_path_query_array(rule, '$.priority') || jsonb_path_query_array(rule, '$.position')
             @? 'strict $[*] ? (@.type() != "number" || @ != @.floor())'
            THEN problem('bad_rank')
        WHEN rule -> 'fields' = '[]' OR jsonb_typeof(rule -> 'fields') <> 'array'
             OR NOT rule -> 'fields' <@ '["app", "title", "url", "tab", "domain"]' THEN problem('bad_rule_fields')
    END;
END
$body$;

-- A sound rule as it is stored: without what the defaults say, so that equal rules have equal content.
CREATE OR REPLACE FUNCTION everwas_internal.plain_category_rule(
    rule jsonb
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN jsonb_strip_nulls(rule || jsonb_build_object(
        'position', nullif(rule -> 'position', '0'),
        'fields', nullif((SELECT jsonb_agg(f.name ORDER BY f.no)
                          FROM unnest(ARRAY['app', 'title', 'url', 'tab', 'domain']) WITH ORDINALITY f (name, no)
                          WHERE rule -> 'fields' ? f.name), '["app", "title", "url", "tab"]')));
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.require_category_rule(
    name text,
    pattern text,
    ignore_case boolean DEFAULT true,
    priority integer DEFAULT NULL,
    "position" integer DEFAULT NULL,
    fields text[] DEFAULT NULL
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_rule constant jsonb := jsonb_strip_nulls(jsonb_build_object(
        'name', name, 'pattern', pattern, 'ignoreCase', ignore_case IS NOT FALSE, 'priority', priority,
        'position', "position", 'fields', fields));
BEGIN
    PERFORM raise_problem(p) FROM category_rule_problem(v_rule) p WHERE p IS NOT NULL;
    RETURN plain_category_rule(v_rule);
END
$body$;

-- The rules, and one more that is only being tried. The first place wins.
CREATE FUNCTION everwas_internal.ranked_category_rules(
    tried_rule jsonb
) RETURNS TABLE (place bigint, name text, fields jsonb, "position" numeric, content jsonb)
LANGUAGE sql STABLE AS $body$
SELECT row_number() OVER (ORDER BY r.priority DESC, r.position DESC, r.name COLLATE "C" DESC),
       r.name, coalesce(r.content -> 'fields', '["app", "title", "url", "tab"]'), r.position, r.content
FROM (SELECT r.content, r.content ->> 'name' AS name,
             CASE jsonb_typeof(r.content -> 'priority') WHEN 'number' THEN (r.content -> 'priority')::numeric
                  ELSE 10 * cardinality(string_to_array(r.content ->> 'name', '/')) END
                 AS priority,
             CASE jsonb_typeof(r.content -> 'position') WHEN 'number' THEN (r.content -> 'position')::numeric
                  ELSE 0 END AS position
      FROM (SELECT r.content FROM rules_of('activity-categories') r
            UNION ALL SELECT tried_rule WHERE tried_rule IS NOT NULL) r) r
$body$;

-- ==== activity/edits
-- Following the edits that someone has made in ActivityWatch, such as a stopwatch's new label or end.

-- Settles each open event that its bucket has under the same start, also from before the host was named. If its data or
-- its end differs from what was last recorded, the observation takes both. So a correction in the store stands until
-- the next edit at the source. The caller has the whole store.
--
-- A recorded version's id begins with the event's start, and a correction's with the time of the correction. New data
-- takes the ids that derive from it, so data that was hidden, redacted or deleted does not come back.
CREATE OR REPLACE FUNCTION everwas_internal.followed_edits(
    events event[],
    source jsonb
) RETURNS event[]
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_type_id constant uuid := (SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = source #>> '{type,resourceName}');
    v_observer_ids constant uuid[] := ARRAY(
        SELECT o.observer_id FROM observers() o WHERE o.bucket = source ->> 'bucket'
        INTERSECT SELECT * FROM observers_like(source ->> 'bucket', source ->> 'host'));
    v_event event;
    v_stored everwas.current_observations;
    v_recorded jsonb;
    v_content_version_id uuid;
    v_versions jsonb[];
BEGIN
    FOREACH v_event IN ARRAY ARRAY(
        SELECT events[min(e.event_no)] FROM unnest(events) e GROUP BY e.start_at HAVING count(*) = 1
        ORDER BY e.start_at)
    LOOP
        CONTINUE WHEN v_event.outcome IS NOT NULL OR cardinality(v_event.ids) = 0;
        SELECT o.entity_id, o.version_id, o.content_schema_id, o.fact_range, o.content_version_id INTO v_stored
        FROM (SELECT o.*, count(*) OVER () AS rivals FROM everwas.current_observations o
              WHERE o.content_schema_id = v_type_id AND lower(o.fact_range) = v_event.start_at
                AND (SELECT r.target_entity_id FROM reference_at(o.version_id, '/content/observerVersionId') r) = ANY (v_observer_ids)) o,
             version_by_id(o.content_version_id)
        WHERE o.rivals = 1 OR o.entity_id = ANY (v_event.ids[3] || v_event.other_ids)
        ORDER BY o.entity_id <> v_event.ids[3], o.entity_id;
        CONTINUE WHEN NOT FOUND;
        -- This very data came first under the other host, and got its ids from that.
        IF v_stored.entity_id = ANY (v_event.other_ids) THEN
            v_event.ids[2] := (SELECT v.content ->> 'contentVersionId' FROM everwas.versions v
                               WHERE v.entity_id = v_stored.entity_id AND v.ordinal = 1);
        END IF;

        SELECT v.content INTO v_recorded FROM everwas.versions v
        WHERE v.entity_id = v_stored.entity_id
          AND (v.ordinal = 1 OR left(v.version_id::text, 13) = left(make_id(v_event.start_at)::text, 13))
        ORDER BY v.ordinal DESC LIMIT 1;
        IF NOT EXISTS (SELECT FROM version_by_id((v_recorded ->> 'contentVersionId')::uuid)) THEN
            v_recorded := v_recorded || jsonb_build_object('contentVersionId', v_stored.content_version_id);
        END IF;
        v_content_version_id := (v_recorded ->> 'contentVersionId')::uuid;
        IF NOT EXISTS (SELECT FROM tombstone_by_id(v_event.ids[2])) AND NOT EXISTS (
            SELECT FROM version_by_id(v_content_version_id) c
            WHERE without_blanks(c.content)
                  = without_blanks(without_retired_fields(v_event.content, 'business', v_type_id))) THEN
            v_content_version_id := v_event.ids[2];
        END IF;
        v_event.outcome := CASE
            WHEN v_content_version_id = (v_recorded ->> 'contentVersionId')::uuid
                 AND v_event.end_at = (v_recorded ->> 'endAt')::timestamptz THEN 'already_there'
            WHEN v_content_version_id <> v_stored.content_version_id THEN 'relabelled'
            WHEN v_event.end_at > upper(v_stored.fact_range) THEN 'grown'
            WHEN v_event.end_at < upper(v_stored.fact_range) THEN 'shrunk'
            ELSE 'already_there' END;
        events[v_event.event_no] := v_event;
        CONTINUE WHEN v_event.outcome = 'already_there';

        IF v_content_version_id = v_event.ids[2] AND NOT EXISTS (SELECT FROM version_by_id(v_event.ids[2])) THEN
            v_versions := array_append(v_versions, version_json(
                v_event.ids[1], v_event.ids[2], NULL, 'business', ensure_type(source -> 'type'), v_event.content));
        END IF;
        v_versions := array_append(v_versions, version_json(
            v_stored.entity_id, make_id(v_event.start_at), v_stored.version_id, 'observation', NULL,
            (require_version(v_stored.version_id, 'version_id')).content || jsonb_build_object(
                'contentVersionId', v_content_version_id, 'endAt', format_time(v_event.end_at))));
    END LOOP;
    IF v_versions IS NOT NULL THEN
        PERFORM save(to_jsonb(v_versions), atomic => true, skip_deleted => true);
    END IF;
    RETURN events;
END
$body$;

-- ==== activity/entries
-- What the person entered: entries by hand, and assignments.

CREATE OR REPLACE FUNCTION everwas_internal.entries(
    from_at timestamptz,
    to_at timestamptz
) RETURNS TABLE (entry_id uuid, kind text, device text, during tstzrange, label text, category text, note text)
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET enable_bitmapscan = on
AS $body$
#variable_conflict use_variable
DECLARE
    v_type_id constant uuid := (SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = 'stopwatch');
BEGIN
    RETURN QUERY
    SELECT o.entity_id, 'entry', coalesce(w.device, 'unknown'), o.fact_range, c.content ->> 'label',
           NULL, NULL
    FROM (SELECT o.*, (SELECT r.target_entity_id FROM reference_at(o.version_id, '/content/observerVersionId') r) AS observer_id
          FROM everwas.current_observations o
          WHERE o.content_schema_id = v_type_id AND o.fact_range && tstzrange(from_at, to_at) OFFSET 0) o
    LEFT JOIN observers() w USING (observer_id), version_by_id(o.content_version_id) c
    UNION ALL
    SELECT a.observation_id, 'assignment', a.device, a.during, NULL, a.category, a.note
    FROM assignments(from_at, to_at) a;
END
$body$;

-- The end of an id, because its start is a time that many share.
CREATE FUNCTION everwas_internal.short_id(
    id uuid
) RETURNS text
LANGUAGE sql STABLE AS $body$
SELECT right(id::text, 8)
$body$;

-- ==== activity/event_types
-- Which types hold events with text of the person's.

-- Whether recording has made this type, or uses it. `definition` is the content of one of its Schema versions, which
-- need not be saved yet. The away status has no text of the person's, and so does not count.
CREATE OR REPLACE FUNCTION everwas_internal.is_event_type(
    type_id uuid,
    definition jsonb
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET enable_sort = off
SET enable_incremental_sort = off
AS $body$
#variable_conflict use_variable
DECLARE
    v_name constant text := definition ->> 'resourceName';
BEGIN
    IF v_name = ANY (ARRAY['activity-observers', 'activity-categories', 'activity-presence-rules',
                           'activity-assignments', 'activity-skipped-tabs', 'activity-privacy-rules'])
       OR v_name = 'afk-status' THEN
        RETURN false;
    END IF;
    -- The field `extra` tells the importer's types from a user's own of such a name.
    IF v_name = ANY (ARRAY['afk-status', 'app-windows', 'browser-tabs', 'editor-activity', 'stopwatch', 'input-activity'])
       OR v_name LIKE 'aw-%' THEN
        IF definition #>> '{fields,extra,type}' = 'json'
           OR EXISTS (SELECT FROM everwas.retired_fields f WHERE f.schema_id = type_id AND f.path = '/extra')
           OR EXISTS (SELECT FROM everwas.versions s
                      WHERE s.entity_id = type_id AND s.content #>> '{fields,extra,type}' = 'json') THEN
            RETURN true;
        END IF;
    END IF;
    -- A watcher's own type: a bucket has its first or its last observation, or began with it.
    RETURN EXISTS (
        SELECT FROM unnest(ARRAY[false, true]) d (descending), LATERAL (
            SELECT * FROM observations_by_start(
                type_id, false, ROW('-infinity', '00000000-0000-0000-0000-000000000000'::uuid)::sort_key,
                ROW('infinity', '00000000-0000-0000-0000-000000000000'::uuid)::sort_key, d.descending) LIMIT 1) o,
            entity_by_id((SELECT r.target_entity_id FROM reference_at(o.version_id, '/content/observerVersionId') r)) e
        WHERE type_id IS NOT NULL AND (
            e.schema_id = (SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = 'activity-observers')
            OR v_name IN (SELECT b.resource_name FROM typed_observers() b)));
END
$body$;

CREATE FUNCTION everwas_internal.event_types() RETURNS SETOF uuid
LANGUAGE sql STABLE AS $body$
SELECT t.entity_id FROM everwas.entities t, version_by_id(t.current_version_id) s
WHERE t.resource_name >= '' AND is_event_type(t.entity_id, s.content)
$body$;

-- ==== activity/events
-- Events on their way in: reading them, and telling a new one from a copy.

-- What becomes of an event. The rest is its stored observation, if it has one.
CREATE TYPE event_verdict AS (event_no integer, outcome text, entity_id uuid, version_id uuid, content jsonb);

CREATE OR REPLACE FUNCTION everwas_internal.read_events(
    events jsonb
) RETURNS event[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_json jsonb;
    v_event event;
    v_events event[] := '{}';
BEGIN
    FOR v_no IN 1..jsonb_array_length(events) LOOP
        v_json := events -> v_no - 1;
        v_event := ROW(v_no, parse_time(v_json ->> 'startAt'), parse_time(v_json ->> 'endAt'), v_json -> 'content', v_json -> 'content', false, NULL, as_ids(v_json -> 'ids'), as_ids(v_json -> 'otherIds'))::event;
        IF (v_event.start_at <= v_event.end_at AND jsonb_typeof(v_event.content) = 'object'
            AND cardinality(v_event.ids) IN (0, 4) AND v_event.other_ids IS NOT NULL) IS NOT TRUE THEN
            PERFORM raise_problem(problem('bad_event') || jsonb_build_object('index', v_no - 1));
        END IF;
        v_events := array_append(v_events, v_event);
    END LOOP;
    RETURN v_events;
END
$body$;

-- A JSON array of ids, which may be absent. NULL if it is anything else.
CREATE OR REPLACE FUNCTION everwas_internal.as_ids(
    list jsonb
) RETURNS uuid[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_id text;
    v_ids uuid[] := '{}';
BEGIN
    IF jsonb_typeof(list) <> 'array' THEN
        RETURN NULL;
    END IF;
    FOR v_no IN 0..coalesce(jsonb_array_length(list), 0) - 1 LOOP
        v_id := list ->> v_no;
        IF is_id(v_id) IS NOT TRUE THEN
            RETURN NULL;
        END IF;
        v_ids := array_append(v_ids, v_id::uuid);
    END LOOP;
    RETURN v_ids;
END
$body$;

-- Judges the events, once no other writer can change what the verdicts rest on: the observers, the type, and the
-- observations that the events are copies of, with their contents.
CREATE OR REPLACE FUNCTION everwas_internal.settled_verdicts(
    events event[],
    source jsonb,
    correct_ends boolean
) RETURNS event_verdict[]
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_verdicts event_verdict[];
    v_locked uuid[];
    v_more uuid[];
BEGIN
    LOOP
        CONTINUE WHEN NOT hold_versions(ARRAY(
            SELECT e.current_version_id
            FROM (SELECT * FROM observers_like(source ->> 'bucket', source ->> 'host')
                  UNION ALL SELECT (SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = source #>> '{type,resourceName}')
                 ) g (id), entity_by_id(g.id) e));
        v_verdicts := ARRAY(SELECT j FROM judge_events(events, source, correct_ends) j);
        v_more := lock_found(ARRAY(
            SELECT unnest(ARRAY[j.entity_id, r.target_entity_id])
            FROM unnest(v_verdicts) j, reference_at(j.version_id, '/content/contentVersionId') r), v_locked);
        EXIT WHEN v_more IS NULL;
        v_locked := v_locked || v_more;
    END LOOP;
    RETURN v_verdicts;
END
$body$;

-- What becomes of each event that is still open, oldest first, which keeps the indexes dense. Of the copies of one
-- event, the longest counts. It grows an observation only past the end of every version of that, so that a user's
-- correction is not undone.
CREATE OR REPLACE FUNCTION everwas_internal.judge_events(
    events event[],
    source jsonb,
    correct_ends boolean
) RETURNS SETOF event_verdict
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_type_id constant uuid := (SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = source #>> '{type,resourceName}');
    v_own_id constant uuid := (
        SELECT o.observer_id FROM observers() o WHERE o.bucket = source ->> 'bucket' AND o.host = source ->> 'host'
        LIMIT 1);
    -- NULL stands for any observer.
    v_observer_ids constant uuid[] := CASE WHEN NOT starts_with(source ->> 'bucket', 'everwas-no-bucket-')
        THEN ARRAY(SELECT * FROM observers_like(source ->> 'bucket', source ->> 'host')) END;
BEGIN
    RETURN QUERY
    WITH matched AS (
        SELECT e.event_no, e.start_at, e.end_at, s.entity_id, v.version_id, v.content,
               CASE WHEN s.entity_id IS NULL THEN without_blanks(e.given) END AS data,
               s.entity_id IS NOT NULL AND NOT EXISTS (
                   SELECT FROM version_by_id((v.content ->> 'contentVersionId')::uuid)) AS is_deleted,
               (SELECT max((l.content ->> 'endAt')::timestamptz) FROM everwas.versions l
                WHERE l.entity_id = s.entity_id AND (l.version_id = v.version_id OR NOT correct_ends)) AS stored_end
        FROM unnest(events) e
        LEFT JOIN same_event(e, v_type_id, v_own_id, v_observer_ids) s ON true
        LEFT JOIN version_by_id(s.current_version_id) v ON true
        WHERE e.outcome IS NULL
        OFFSET 0
    )
    SELECT m.event_no, CASE
               WHEN m.is_deleted THEN 'deleted'
               WHEN row_number() OVER copies > 1 THEN
                   CASE WHEN m.end_at < greatest(first_value(m.end_at) OVER copies, m.stored_end) THEN 'shorter'
                        ELSE 'already_there' END
               WHEN m.entity_id IS NULL THEN 'added'
               WHEN m.end_at > m.stored_end THEN 'grown'
               WHEN m.end_at < m.stored_end THEN CASE WHEN correct_ends THEN 'shrunk' ELSE 'shorter' END
               ELSE 'already_there'
           END, m.entity_id, m.version_id, m.content
    FROM matched m
    WINDOW copies AS (PARTITION BY m.start_at, m.entity_id, m.data ORDER BY m.end_at DESC, m.event_no)
    ORDER BY m.start_at;
END
$body$;

-- The observation that is the same event as this one: by one of its ids, or else by its type, start and data, among
-- those of some observers. Only another observer's is compared without what was hidden or retired; ids tell
-- an observer's own apart, where there are any.
CREATE FUNCTION everwas_internal.same_event(
    e event,
    type_id uuid,
    own_observer_id uuid,
    observer_ids uuid[]
) RETURNS TABLE (entity_id uuid, current_version_id uuid)
LANGUAGE sql STABLE AS $body$
(SELECT k.entity_id, k.current_version_id
 FROM (SELECT unnest(e.ids[3:3] || e.other_ids)) i (id), entity_by_id(i.id) k
 WHERE k.deleted_at IS NOT NULL OR EXISTS (
     SELECT FROM everwas.current_observations o
     WHERE o.entity_id = k.entity_id AND (o.content_schema_id = type_id OR i.id = e.ids[3]) OFFSET 0)
 ORDER BY k.deleted_at NULLS FIRST LIMIT 1)
UNION ALL
SELECT o.entity_id, o.version_id
FROM (SELECT o.*, (SELECT r.target_entity_id FROM reference_at(o.version_id, '/content/observerVersionId') r) AS observer_id
      FROM everwas.current_observations o WHERE o.content_schema_id = type_id AND lower(o.fact_range) = e.start_at
      OFFSET 0) o,
     version_by_id(o.content_version_id) c
WHERE (observer_ids IS NULL OR o.observer_id = ANY (observer_ids))
  AND (without_blanks(c.content) = without_blanks(e.given)
       OR ((o.observer_id IS DISTINCT FROM own_observer_id OR cardinality(e.ids) = 0)
           AND without_blanks(c.content) = without_blanks(without_retired_fields(e.content, 'business', type_id))))
LIMIT 1
$body$;

-- Content as the identity of events sees it. A CSV file has an empty cell for a missing key, for null and for "".
CREATE OR REPLACE FUNCTION everwas_internal.without_blanks(
    content jsonb
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF NOT content @? '$.**{1 to 2} ? (@ == "" || @ == null)' THEN
        RETURN content;
    END IF;
    RETURN (
        SELECT coalesce(jsonb_object_agg(m.key, m.value), '{}')
        FROM (SELECT m.key, CASE WHEN m.key = 'extra' AND jsonb_typeof(m.value) = 'object'
                                 THEN nullif(without_blanks(m.value), '{}') ELSE m.value END AS value
              FROM jsonb_each(content) m) m
        WHERE m.value NOT IN ('""', 'null'));
END
$body$;

-- ==== activity/export_categories
-- Writing the rules for categories as ActivityWatch exports its own.

CREATE OR REPLACE FUNCTION everwas.export_categories() RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
    PERFORM check_gate();
    RETURN jsonb_build_object('categories', ARRAY(
        SELECT jsonb_build_object(
            'name', ARRAY(SELECT replace(string_to_table(r.name, '/'), '∕', '/')),
            'rule', jsonb_strip_nulls(jsonb_build_object(
                'type', 'regex', 'regex', r.content -> 'pattern', 'ignore_case', r.content @> '{"ignoreCase": true}',
                'priority', r.content -> 'priority', 'position', r.position, 'fields', r.fields,
                -- The nearest that ActivityWatch has to a tab's address or a domain is the window's own address.
                'select_keys', nullif(ARRAY(
                    SELECT f FROM unnest(ARRAY['app', 'title', 'url']) f
                    WHERE r.fields ? f OR (f = 'url' AND r.fields ?| '{tab, domain}')
                ), ARRAY['app', 'title', 'url']))))
        FROM ranked_category_rules(NULL) r
        -- There, the last of equal rank wins.
        ORDER BY r.position, r.name COLLATE "C", r.content));
END
$body$;
COMMENT ON ROUTINE everwas.export_categories() IS
    '`export_categories` gives the rules as ActivityWatch exports its categories. Each also has its `fields` and `position`, so that `set_categories` reads back the same rules.';

-- ==== activity/export_events
-- Writing the current events as ActivityWatch's export.

CREATE OR REPLACE FUNCTION everwas.export_events(
    from_at timestamptz DEFAULT '-infinity',
    to_at timestamptz DEFAULT 'infinity',
    device text DEFAULT NULL
) RETURNS SETOF text
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_buckets constant jsonb := (SELECT jsonb_object_agg(o.observer_id, to_jsonb(o)) FROM observers() o);
    v_type record;
    v_event record;
    v_observer_id uuid;
    v_is_open boolean;
    v_device text;
    v_name text;
    v_names text[] := '{}';
BEGIN
    PERFORM check_gate(), check_no_row_is_hidden();
    from_at := coalesce(from_at, '-infinity');
    to_at := coalesce(to_at, 'infinity');
    PERFORM check_range(from_at, to_at), require_device(device);
    RETURN NEXT '{"buckets": {';
    FOR v_type IN
        SELECT t.entity_id, t.resource_name, bucket_type(s.content) AS bucket_type
        FROM everwas.entities t, version_by_id(t.current_version_id) s
        WHERE t.resource_name >= '' AND (is_event_type(t.entity_id, s.content) OR (
            t.resource_name = 'afk-status'
            AND t.resource_name IN (SELECT o.resource_name FROM typed_observers() o)))
        ORDER BY t.resource_name
    LOOP
        v_is_open := false;
        FOR v_event IN
            SELECT o.*, c.content
            FROM (SELECT CASE WHEN v_buckets ? r.target_entity_id::text THEN r.target_entity_id END AS observer_id,
                         lower(o.fact_range) AS start_at, upper(o.fact_range) AS end_at, o.content_version_id
                  FROM everwas.current_observations o, reference_at(o.version_id, '/content/observerVersionId') r
                  WHERE o.content_schema_id = v_type.entity_id AND o.fact_range && tstzrange(from_at, to_at)
                  ORDER BY 1, 2, o.entity_id OFFSET 0) o,
                 version_by_id(o.content_version_id) c
        LOOP
            v_device := coalesce(v_buckets #>> ARRAY[v_event.observer_id::text, 'device'], 'unknown');
            CONTINUE WHEN v_device <> device AND NOT (
                v_device = 'unknown' AND v_type.resource_name = 'browser-tabs');
            IF v_is_open AND v_event.observer_id IS NOT DISTINCT FROM v_observer_id THEN
                RETURN NEXT ',' || exported_event(v_event.start_at, v_event.end_at, v_event.content);
                CONTINUE;
            END IF;
            v_name := unused_name(coalesce(v_buckets #>> ARRAY[v_event.observer_id::text, 'bucket'],
                                           'everwas-no-bucket-' || v_type.resource_name), v_device, v_names);
            RETURN NEXT format(
                '%s%s: {"client": "everwas", "id": %2$s, "type": %s, "hostname": %s, "created": %s, "events": [',
                CASE WHEN v_names <> '{}' THEN ']}, ' END, to_json(v_name), to_json(v_type.bucket_type),
                to_json(v_device), to_json(format_time(v_event.start_at)));
            RETURN NEXT ' ' || exported_event(v_event.start_at, v_event.end_at, v_event.content);
            v_names := v_names || v_name;
            v_observer_id := v_event.observer_id;
            v_is_open := true;
        END LOOP;
    END LOOP;
    RETURN NEXT CASE WHEN v_names = '{}' THEN '}}' ELSE ']}}}' END;
END
$body$;
COMMENT ON ROUTINE everwas.export_events(timestamptz, timestamptz, text) IS
    '`export_events` returns the lines of a JSON file that ActivityWatch and Everwas both import. It has each current event that overlaps the range, whole. `device` keeps that device''s events, and the tabs of an unknown host.';

-- The type of bucket that an import takes back to the type with this definition.
CREATE OR REPLACE FUNCTION everwas_internal.bucket_type(
    definition jsonb
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_name constant text := definition ->> 'resourceName';
BEGIN
    RETURN CASE
        WHEN v_name = 'afk-status' THEN 'afkstatus'
        WHEN v_name = 'app-windows' THEN 'currentwindow'
        WHEN v_name = 'browser-tabs' THEN 'web.tab.current'
        WHEN v_name = 'editor-activity' THEN 'app.editor.activity'
        WHEN v_name = 'stopwatch' THEN 'general.stopwatch'
        WHEN v_name = 'input-activity' THEN 'os.hid.input'
        WHEN v_name LIKE 'aw-%' AND (definition -> 'fields') - 'extra' = '{}' THEN replace(substr(v_name, 4), '-', '.')
        ELSE 'everwas.' || v_name END;
END
$body$;

-- ActivityWatch knows a bucket by its name alone, so namesakes on other hosts are named as its syncing would.
-- The name is part of an address there, and so can have no slash.
CREATE OR REPLACE FUNCTION everwas_internal.unused_name(
    bucket text,
    device text,
    used text[]
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT c.name FROM generate_series(0, cardinality(used)) n,
            LATERAL (SELECT replace(concat(bucket, CASE WHEN n > 0 THEN '-synced-from-' || device END,
                                           CASE WHEN n > 1 THEN '-' || n END), '/', '-')) c (name)
        WHERE c.name <> ALL (used) ORDER BY n LIMIT 1);
END
$body$;

-- An import has put the keys that the type lacks under `extra`, and this takes them out again.
CREATE FUNCTION everwas_internal.exported_event(
    start_at timestamptz,
    end_at timestamptz,
    content jsonb
) RETURNS text
LANGUAGE sql STABLE AS $body$
SELECT format('{"timestamp": "%s", "duration": %s, "data": %s}', format_time(start_at),
              trim_scale(extract(epoch FROM end_at) - extract(epoch FROM start_at)),
              CASE WHEN jsonb_typeof(content -> 'extra') = 'object' THEN content -> 'extra' || (content - 'extra')
                   ELSE content END)
$body$;

-- ==== activity/folding
-- Folding the case of text fully, so that STRASSE is Straße and İstanbul is istanbul.

-- The way through upper case joins the letters that share a capital, such as ı and i. Left are the letters that fold
-- to several. Most text is ASCII, for which there is a much quicker way.
CREATE OR REPLACE FUNCTION everwas_internal.folded(
    value text
) RETURNS text
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_text text COLLATE "C" := value;
BEGIN
    -- Dashes and quotation marks have no case.
    IF octet_length(value) = length(value) OR v_text !~ '[^\u0001-\u007f\u2010-\u2027]' THEN
        RETURN lower(v_text);
    END IF;
    v_text := replace(replace(lower(upper(normalize(value, NFD) COLLATE any_alphabet)), U&'i\0307', 'i'), 'ς', 'σ');
    IF v_text ~ '[ßŉẚﬀﬁﬂﬃﬄﬅﬆևﬓﬔﬕﬖﬗ]' THEN
        v_text := replace(v_text, 'ß', 'ss');
        v_text := replace(v_text, 'ŉ', 'ʼn');
        v_text := replace(v_text, 'ẚ', 'aʾ');
        v_text := replace(v_text, 'ﬀ', 'ff');
        v_text := replace(v_text, 'ﬁ', 'fi');
        v_text := replace(v_text, 'ﬂ', 'fl');
        v_text := replace(v_text, 'ﬃ', 'ffi');
        v_text := replace(v_text, 'ﬄ', 'ffl');
        v_text := replace(v_text, 'ﬅ', 'st');
        v_text := replace(v_text, 'ﬆ', 'st');
        v_text := replace(v_text, 'և', 'եւ');
        v_text := replace(v_text, 'ﬓ', 'մն');
        v_text := replace(v_text, 'ﬔ', 'մե');
        v_text := replace(v_text, 'ﬕ', 'մի');
        v_text := replace(v_text, 'ﬖ', 'վն');
        v_text := replace(v_text, 'ﬗ', 'մխ');
    END IF;
    RETURN normalize(v_text);
END
$body$;

-- ==== activity/hiding
-- What hiding leaves of an event, and hiding or removing events that are stored.

-- An event's content without its text, but for an app that the rules do not match. `fields` are those of its type.
-- NULL if the type allows no content that the rules leave alone; such an event is skipped.
CREATE OR REPLACE FUNCTION everwas_internal.hidden(
    content jsonb,
    wanted matcher,
    fields jsonb
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_definition constant jsonb := jsonb_build_object('type', 'object', 'fields', fields);
    v_hidden jsonb := without_text(content - CASE WHEN wanted.incognito THEN 'incognito' ELSE '' END, v_definition,
                                   wanted);
BEGIN
    IF jsonb_typeof(content -> 'app') = 'string' AND is_private(content -> 'app', wanted) IS NOT TRUE THEN
        v_hidden := v_hidden || jsonb_build_object('app', content -> 'app');
    END IF;
    IF fields #>> '{extra,type}' = 'json' THEN
        v_hidden := v_hidden || '{"extra": {"hiddenByRule": true}}'::jsonb;
    END IF;
    IF fields @? '$.* ? (@.required == true)' THEN
        IF is_private(v_hidden, wanted) OR (examine_members(v_definition, '{1}', ARRAY[v_hidden])).faults <> '{}' THEN
            RETURN NULL;
        END IF;
    END IF;
    RETURN v_hidden;
END
$body$;

-- A value with only its numbers and booleans, and with the emptiest value that fits wherever one is required.
CREATE OR REPLACE FUNCTION everwas_internal.without_text(
    value jsonb,
    definition jsonb,
    wanted matcher
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF definition ->> 'type' = 'object' AND jsonb_typeof(value) = 'object' THEN
        RETURN (
            SELECT coalesce(jsonb_object_agg(m.key, CASE
                       WHEN jsonb_typeof(m.value) IN ('number', 'boolean') THEN m.value
                       ELSE without_text(m.value, definition -> 'fields' -> m.key, wanted) END), '{}')
            FROM jsonb_each(value) m
            WHERE jsonb_typeof(m.value) IN ('number', 'boolean')
               OR definition #> ARRAY['fields', m.key, 'required'] = 'true');
    ELSIF definition -> 'nullable' = 'true' THEN
        RETURN 'null';
    ELSIF jsonb_typeof(definition -> 'enum') = 'array' THEN
        RETURN (SELECT e.choice FROM jsonb_array_elements(definition -> 'enum') WITH ORDINALITY e (choice, place)
                ORDER BY is_private(e.choice, wanted), e.choice <> value, e.place LIMIT 1);
    END IF;
    RETURN CASE definition ->> 'type'
        WHEN 'reference' THEN value
        WHEN 'array' THEN '[]'
        WHEN 'json' THEN '{}'
        ELSE to_jsonb(repeat('-', least(coalesce((definition ->> 'minLength')::numeric, 0), 1000)::integer)) END;
END
$body$;

-- The fields that content under a Schema version can have.
CREATE OR REPLACE FUNCTION everwas_internal.live_fields(
    schema_version_id uuid
) RETURNS jsonb
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (SELECT without_retired_fields(s.content, s.category, s.entity_id) -> 'fields'
            FROM version_by_id(schema_version_id) s);
END
$body$;

-- Whether a window or a tab is hidden. `by_blanks` is what is_hidden_by_blanks says of its type.
CREATE FUNCTION everwas_internal.is_hidden(
    content jsonb,
    by_blanks boolean
) RETURNS boolean
LANGUAGE sql STABLE AS $body$
SELECT content @> '{"extra": {"hiddenByRule": true}}'::jsonb
    OR (by_blanks AND coalesce(content ->> 'title', '') = '' AND coalesce(content ->> 'url', '') = '')
$body$;

-- Whether the type of windows or of tabs cannot hold the mark, so that a missing text is the only sign of hiding.
CREATE OR REPLACE FUNCTION everwas_internal.is_hidden_by_blanks(
    resource_name text
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN EXISTS (
        SELECT FROM everwas.entities t, live_fields(t.current_version_id) f (fields)
        WHERE t.resource_name = resource_name
          AND (f.fields ? 'title' OR (f.fields ? 'url' AND resource_name = 'browser-tabs'))
          AND (f.fields #>> '{extra,type}' IS DISTINCT FROM 'json' OR EXISTS (
              SELECT FROM everwas.retired_fields r
              WHERE r.schema_id = t.entity_id AND r.path = '/extra/hiddenByRule')));
END
$body$;

-- The current observations of some contents.
CREATE FUNCTION everwas_internal.observations_of(
    content_ids uuid[]
) RETURNS SETOF everwas.current_observations
LANGUAGE sql STABLE AS $body$
SELECT o.*
FROM unnest(content_ids) id,
     LATERAL (SELECT * FROM everwas.version_references r WHERE r.target_entity_id = id OFFSET 0) r,
     LATERAL (SELECT * FROM everwas.current_observations o WHERE o.version_id = r.version_id OFFSET 0) o
WHERE r.path = '/content/contentVersionId'
$body$;

-- Deletes contents of which some version is private, and returns how many had to stay. An observation of one goes too
-- if `skip` matches what it saw. Any other gets a next version, with a content that is clean: a hidden one if a rule
-- matches it, or with hides_all. The caller has the whole store.
CREATE OR REPLACE FUNCTION everwas_internal.remove_private(
    content_ids uuid[],
    skip matcher,
    hides_all boolean
) RETURNS integer
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_any_rule constant matcher := (read_privacy_rules()).either;
    v_row record;
    v_clean jsonb;
    v_content_version_id uuid;
    v_versions jsonb[];
    v_doomed uuid[];
    v_skipped_tabs stretch[];
    v_free uuid[];
BEGIN
    FOR v_row IN
        SELECT o.entity_id, o.version_id, v.content, open_schema_version(c.schema_version_id) AS schema_version_id,
               c.content AS seen, (v.content ->> 'startAt')::timestamptz AS start_at, upper(o.fact_range) AS end_at,
               o.content_schema_id = (SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = 'browser-tabs') AS is_tab,
               (SELECT r.target_entity_id FROM reference_at(o.version_id, '/content/observerVersionId') r) AS observer_id,
               EXISTS (SELECT FROM restraining_versions(o.entity_id)) AS is_restricted
        FROM observations_of(content_ids) o, version_by_id(o.version_id) v,
             version_by_id((v.content ->> 'contentVersionId')::uuid) c
    LOOP
        v_clean := CASE WHEN hides_all OR is_private(v_row.seen, v_any_rule)
                        THEN hidden(v_row.seen, v_any_rule, live_fields(v_row.schema_version_id)) ELSE v_row.seen END;
        IF (v_clean IS NULL OR is_private(v_row.seen, skip)) AND NOT v_row.is_restricted THEN
            v_doomed := array_append(v_doomed, v_row.entity_id);
            IF v_row.is_tab THEN
                v_skipped_tabs := array_append(v_skipped_tabs, ROW(v_row.observer_id, NULL, v_row.start_at, v_row.end_at, NULL)::stretch);
            END IF;
        ELSIF v_clean IS NOT NULL THEN
            v_content_version_id := make_id(v_row.start_at);
            v_versions := v_versions || ARRAY[
                version_json(make_id(v_row.start_at), v_content_version_id, NULL, 'business', v_row.schema_version_id,
                             v_clean),
                version_json(v_row.entity_id, make_id(v_row.start_at), v_row.version_id, 'observation', NULL,
                             v_row.content || jsonb_build_object('contentVersionId', v_content_version_id))];
        END IF;
    END LOOP;
    IF v_versions IS NOT NULL THEN
        PERFORM save(to_jsonb(v_versions), atomic => true, skip_deleted => true);
    END IF;
    PERFORM keep_skipped_times(v_skipped_tabs);
    v_free := ARRAY(SELECT id FROM unnest(content_ids) id WHERE NOT EXISTS (SELECT FROM restraining_versions(id)));
    PERFORM delete_entities(nullif(v_doomed || v_free, '{}'));
    RETURN cardinality(content_ids) - cardinality(v_free);
END
$body$;

-- ==== activity/look_ahead
-- Matching a pattern that looks ahead, in a time that grows only with the length of the text.
--
-- PostgreSQL tries a look-ahead anew at each place, but carries a look-behind along. So such a pattern is turned round,
-- and tried on the reversed text: (?=.*bank) becomes (?<=knab.*).

-- The regular expression to use, from one that as_regex has made.
CREATE OR REPLACE FUNCTION everwas_internal.directed(
    regex text
) RETURNS text
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_token text;
    -- The last atom of the group under way, and all of that group before it, reversed.
    v_atom text := '';
    v_done text := '';
    -- For each open group, how it opens and what came before it.
    v_stack text[] := '{}';
BEGIN
    IF regex COLLATE "C" !~ '\(\?[=!]' THEN
        RETURN regex;
    END IF;
    FOR v_token IN
        SELECT (regexp_matches(regex COLLATE "C",
            '\[(?:\[:[a-z]+:\]|\\.|[^]\\])*\]|\\u....|\\.|\(\?(?::|<?[=!])|\{[0-9]+(?:,[0-9]*)?\}|.', 'g'))[1]
    LOOP
        IF v_token IN ('*', '+', '?') OR v_token LIKE '{_%' THEN
            v_atom := v_atom || v_token;
        ELSIF v_token LIKE '(%' THEN
            v_stack := ARRAY[CASE v_token WHEN '(?=' THEN '(?<=' WHEN '(?!' THEN '(?<!'
                                          ELSE replace(v_token, '<', '') END,
                             v_atom || v_done] || v_stack;
            v_atom := '';
            v_done := '';
        ELSIF v_token = ')' THEN
            v_atom := v_stack[1] || v_atom || v_done || ')';
            v_done := v_stack[2];
            v_stack := v_stack[3:];
        ELSE
            v_done := v_atom || v_done;
            v_atom := CASE v_token WHEN '^' THEN '$' WHEN '$' THEN '^' WHEN '\A' THEN '\Z' WHEN '\Z' THEN '\A'
                                   WHEN '{' THEN '\{' ELSE v_token END;
        END IF;
    END LOOP;
    RETURN v_atom || v_done || '(?#backwards)';
END
$body$;

-- A text as a directed regular expression reads it.
CREATE FUNCTION everwas_internal.as_read_by(
    regex text,
    value text
) RETURNS text
LANGUAGE sql STABLE AS $body$
SELECT CASE WHEN regex LIKE '%(?#backwards)' THEN reverse(value) ELSE value END
$body$;

-- ==== activity/matching_buckets
-- The other names that a bucket's events may have come under.

CREATE OR REPLACE FUNCTION everwas.matching_buckets(
    bucket text,
    host text,
    resource_name text
) RETURNS SETOF everwas.bucket_name
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
    PERFORM check_gate();
    IF bucket IS NULL THEN PERFORM raise_problem(problem('null_argument', 'bucket'::text)); END IF;
    IF host IS NULL THEN PERFORM raise_problem(problem('null_argument', 'host'::text)); END IF;
    IF resource_name IS NULL THEN PERFORM raise_problem(problem('null_argument', 'resource_name'::text)); END IF;
    RETURN QUERY
    SELECT DISTINCT o.bucket, o.host FROM typed_observers() o
    WHERE o.observer_id IN (SELECT * FROM observers_like(bucket, host))
      -- Once all its events are deleted, only the name that a file without one got can say what its type was.
      AND coalesce(o.resource_name, substring(o.bucket FROM '^(?:csv|json):([a-z0-9-]+):'),
                   resource_name) = resource_name
      AND o.bucket IS NOT NULL AND o.host IS NOT NULL;
END
$body$;
COMMENT ON ROUTINE everwas.matching_buckets(text, text, text) IS
    '`matching_buckets` lists the bucket names and hosts under which the store may have, or have had, this bucket''s events. An importer works out the ids that an event would have under each of them, and sends those to `record_events` as `otherIds`.';

-- ==== activity/newest_events
-- Finding a bucket's newest event.

-- The period of an observer's observation that starts last. A correction has a later id than its start, and is passed
-- over. Without may_be_ahead, so is an event that was saved before it began: a wrong clock dated it, and what happens
-- until that date is still to come.
CREATE OR REPLACE FUNCTION everwas_internal.newest_period(
    observer_id uuid,
    may_be_ahead boolean
) RETURNS tstzrange
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET enable_sort = off
SET enable_incremental_sort = off
AS $body$
#variable_conflict use_variable
DECLARE
    v_row record;
    v_saved record;
    v_newest tstzrange;
BEGIN
    FOR v_row IN SELECT * FROM observed_by(observer_id, true) LOOP
        SELECT v.recorded_at, o.fact_range INTO v_saved
        FROM version_by_id(v_row.version_id) v,
             LATERAL (SELECT * FROM everwas.current_observations o WHERE o.entity_id = v.entity_id OFFSET 0) o;
        IF may_be_ahead OR v_row.start_at <= least(v_saved.recorded_at, clock_timestamp()) THEN
            v_newest := greatest(v_newest, v_saved.fact_range);
        END IF;
        EXIT WHEN ('x' || left(replace(v_row.version_id::text, '-', ''), 12))::bit(48)::bigint
                  <= extract(epoch FROM lower(v_newest)) * 1000;
    END LOOP;
    RETURN v_newest;
END
$body$;

-- ==== activity/note_pull
-- Noting how a pull has ended.

CREATE OR REPLACE FUNCTION everwas.note_pull(
    server text,
    has_worked boolean,
    marks jsonb DEFAULT NULL
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.note_pull(text, boolean, jsonb)');
DECLARE
    v_now constant text := format_time(clock_timestamp());
BEGIN
    PERFORM check_gate();
    IF server IS NULL THEN PERFORM raise_problem(problem('null_argument', 'server'::text)); END IF;
    IF has_worked IS NULL THEN PERFORM raise_problem(problem('null_argument', 'has_worked'::text)); END IF;
    PERFORM check_submission(jsonb_build_array(server, marks));
    PERFORM keep_note('pull ' || left(server, 500), jsonb_strip_nulls(jsonb_build_object(
        'server', server, 'triedAt', v_now, 'hasWorked', has_worked, 'workedAt', CASE WHEN has_worked THEN v_now END,
        'marks', marks)));
END;
END
$body$;
COMMENT ON ROUTINE everwas.note_pull(text, boolean, jsonb) IS
    '`note_pull` notes for `activity_status` whether a pull from a server has worked. `marks` is any JSON that the caller wants back from its next `pull_start`. If you leave it out, the earlier marks stay.';

-- ==== activity/observers
-- Observers, which stand for ActivityWatch's buckets, and the devices that they belong to.

CREATE OR REPLACE FUNCTION everwas_internal.observers() RETURNS SETOF observer
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN QUERY
    SELECT e.entity_id, c.version_id, f.content ->> 'bucket', f.content ->> 'host',
           coalesce(c.content ->> 'host', 'unknown')
    FROM entities_of_type((SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = 'activity-observers'), '00000000-0000-0000-0000-000000000000'::uuid) e,
         version_by_id(e.current_version_id) c,
         LATERAL (SELECT f.content FROM everwas.versions f
                  WHERE f.entity_id = e.entity_id AND f.ordinal = 1 OFFSET 0) f;
END
$body$;

-- NULL stands for every device.
CREATE OR REPLACE FUNCTION everwas_internal.require_device(
    device text
) RETURNS void
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF device IS NOT NULL AND NOT EXISTS (SELECT FROM observers() o WHERE o.device = device) THEN
        PERFORM raise_problem(problem('no_such_device', device::text));
    END IF;
END
$body$;

-- Each observer with the type and the start of its first observation, or NULLs if it has none.
CREATE OR REPLACE FUNCTION everwas_internal.typed_observers() RETURNS TABLE (observer_id uuid, device text, bucket text, host text, resource_name text, first_at timestamptz)
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET enable_sort = off
SET enable_incremental_sort = off
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN QUERY
    SELECT o.observer_id, o.device, o.bucket, o.host,
           CASE t.resource_name WHEN 'activity-skipped-tabs' THEN 'browser-tabs'
                                ELSE t.resource_name END, f.start_at
    FROM observers() o
    LEFT JOIN LATERAL (SELECT * FROM observed_by(o.observer_id, false) LIMIT 1) f ON true
    LEFT JOIN entity_by_id(f.content_schema_id) t ON true;
END
$body$;

-- An observer's observations by their version ids, in order or in reverse. An imported id starts with its event's
-- start, so this finds the first or the last at once, whatever other observers have. With an equality,
-- the primary key would give the order too, and might be chosen.
CREATE FUNCTION everwas_internal.observed_by(
    id uuid,
    descending boolean
) RETURNS TABLE (version_id uuid, content_schema_id uuid, start_at timestamptz)
LANGUAGE sql STABLE AS $body$
SELECT r.version_id, o.content_schema_id, lower(o.fact_range)
FROM (
    (SELECT r.version_id, r.path FROM everwas.version_references r
     WHERE NOT descending AND r.target_entity_id BETWEEN id AND id
     ORDER BY r.target_entity_id ASC, r.version_id ASC)
    UNION ALL
    (SELECT r.version_id, r.path FROM everwas.version_references r
     WHERE descending AND r.target_entity_id BETWEEN id AND id
     ORDER BY r.target_entity_id DESC, r.version_id DESC)
    OFFSET 0
) r, version_by_id(r.version_id) v,
  LATERAL (SELECT * FROM everwas.current_observations o WHERE o.entity_id = v.entity_id OFFSET 0) o
WHERE r.path = '/content/observerVersionId' AND o.fact_range IS NOT NULL
  AND EXISTS (SELECT FROM version_by_id(o.content_version_id))
$body$;

-- The device that a bucket's events belong to. A new bucket follows its host, if all of that was renamed.
CREATE OR REPLACE FUNCTION everwas_internal.device_of(
    bucket text,
    host text
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT coalesce(min(o.device) FILTER (WHERE o.bucket = bucket),
                        CASE WHEN host <> 'unknown' AND min(o.device) = max(o.device)
                             THEN min(o.device) END,
                        host)
        FROM observers() o WHERE o.host = host);
END
$body$;

-- The observers whose events can be the same as this bucket's: their devices are equal, or one is unknown. An export
-- has the name that a device had then, so every former name counts.
CREATE FUNCTION everwas_internal.observers_like(
    of_bucket text,
    of_host text
) RETURNS SETOF uuid
LANGUAGE sql STABLE AS $body$
SELECT o.observer_id FROM observers() o, device_of(of_bucket, of_host) d (device)
WHERE o.device = d.device OR 'unknown' IN (o.device, d.device)
   OR EXISTS (SELECT FROM everwas.versions v WHERE v.entity_id = o.observer_id AND v.content ->> 'host' = of_host
              OFFSET 0)
$body$;

-- The observers whose windows count only while someone is there: their device has an away observer. A phone has
-- none of its own, though its host is often unknown, like that of a computer's CSV files.
CREATE FUNCTION everwas_internal.watched_observers() RETURNS TABLE (observer_id uuid, device text, away_ids uuid[])
LANGUAGE sql STABLE AS $body$
WITH known AS MATERIALIZED (SELECT * FROM typed_observers())
SELECT w.observer_id, w.device, array_agg(a.observer_id)
FROM known w JOIN known a ON a.device = w.device AND a.resource_name = 'afk-status'
WHERE w.resource_name = 'app-windows'
  AND w.bucket NOT LIKE 'aw-watcher-android%' AND w.bucket NOT LIKE 'aw-android%'
GROUP BY w.observer_id, w.device
$body$;

-- The current version of the source's observer, after making it if there is none.
CREATE OR REPLACE FUNCTION everwas_internal.ensure_observer(
    source jsonb
) RETURNS uuid
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_bucket constant text := source ->> 'bucket';
    v_host constant text := source ->> 'host';
    v_version_id uuid := (SELECT o.version_id FROM observers() o WHERE o.bucket = v_bucket AND o.host = v_host LIMIT 1);
    v_device text;
    v_schema_version_id uuid;
    v_ids record;
BEGIN
    IF v_version_id IS NULL OR NOT hold_versions(ARRAY[v_version_id]) THEN
        PERFORM lock_lookups('observer', jsonb_build_array(ARRAY[v_bucket, v_host]));
        v_version_id := (SELECT o.version_id FROM observers() o WHERE o.bucket = v_bucket AND o.host = v_host LIMIT 1);
    END IF;
    IF v_version_id IS NOT NULL AND hold_versions(ARRAY[v_version_id]) THEN
        RETURN v_version_id;
    END IF;
    v_device := device_of(v_bucket, v_host);
    v_schema_version_id := ensure_type('{"resourceName": "activity-observers", "displayName": "activity-observers", "description": "An ActivityWatch bucket on a host.", "fields": {"bucket": {"type": "string", "nullable": true, "required": false}, "host": {"type": "string", "nullable": true, "required": false}, "extra": {"type": "json", "nullable": true, "required": false}}}', source #> '{ids,observerType}');
    v_ids := unused_ids(source #> '{ids,observer}');
    SELECT o.version_id INTO v_version_id
    FROM everwas.create_entity('activity-observers', jsonb_build_object('bucket', v_bucket, 'host', v_host),
                               v_ids.version_id, v_ids.entity_id, v_schema_version_id) o;
    RETURN move_observer(v_version_id, v_device);
END
$body$;

-- Returns the observer's version that has this device.
CREATE OR REPLACE FUNCTION everwas_internal.move_observer(
    version_id uuid,
    device text
) RETURNS uuid
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_current constant everwas.version := require_version(version_id, 'version_id');
BEGIN
    IF v_current.content ->> 'host' = device THEN
        RETURN version_id;
    END IF;
    RETURN (SELECT n.version_id
            FROM everwas.update_entity(version_id, v_current.content || jsonb_build_object('host', device)) n);
END
$body$;

-- ==== activity/own_types
-- The types that activity keeps in the store: for events, observers and rules.

-- The Schema version that has this content, after making the type if there is none of its name.
CREATE OR REPLACE FUNCTION everwas_internal.ensure_type(
    content jsonb,
    ids jsonb DEFAULT NULL
) RETURNS uuid
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_version_id uuid := equal_schema_version(content, any_version => true);
    v_ids record;
BEGIN
    IF v_version_id IS NULL THEN
        PERFORM lock_type_name(content ->> 'resourceName');
        v_version_id := equal_schema_version(content, any_version => true);
    END IF;
    IF v_version_id IS NOT NULL THEN
        RETURN v_version_id;
    ELSIF (SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = content ->> 'resourceName') IS NOT NULL THEN
        PERFORM raise_problem(problem('name_in_use', (content ->> 'resourceName')::text));
    END IF;
    v_ids := unused_ids(ids);
    v_version_id := coalesce(v_ids.version_id, make_id());
    PERFORM everwas.submit(atomic => true, versions => jsonb_build_array(
        version_json(coalesce(v_ids.entity_id, make_id()), v_version_id, NULL, 'entity_schema', NULL, content)));
    RETURN v_version_id;
END
$body$;

-- The first of some pairs of an entity id and a version id that is new to the store. Deleted ids stay deleted, so
-- the successor of a type or an observer takes the next. Without one, both are NULL.
CREATE OR REPLACE FUNCTION everwas_internal.unused_ids(
    pairs jsonb,
    OUT entity_id uuid,
    OUT version_id uuid
) RETURNS record
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    SELECT (p.pair ->> 0)::uuid, (p.pair ->> 1)::uuid INTO entity_id, version_id
    FROM jsonb_path_query(pairs, 'strict $[*]', silent => true) p (pair)
    WHERE CASE WHEN is_id_array(p.pair) THEN NOT EXISTS (SELECT FROM entity_by_id((p.pair ->> 0)::uuid)) END
    LIMIT 1;
END
$body$;

-- Saves a rule unless an equal one is there, and returns its entity's id. Its type is made if there is none, and one
-- that an earlier release made gains the fields that it lacks.
CREATE OR REPLACE FUNCTION everwas_internal.ensure_rule(
    type_content jsonb,
    content jsonb
) RETURNS uuid
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_name constant text := type_content ->> 'resourceName';
    v_entity_id constant uuid := (SELECT r.entity_id FROM rules_of(v_name) r WHERE r.content = content LIMIT 1);
    v_fields constant jsonb := (
        SELECT v.content -> 'fields' FROM everwas.entities t, version_by_id(t.current_version_id) v
        WHERE t.resource_name = v_name);
BEGIN
    IF v_entity_id IS NOT NULL THEN
        RETURN v_entity_id;
    ELSIF v_fields IS NULL THEN
        PERFORM ensure_type(type_content);
    ELSIF NOT v_fields ?& ARRAY(SELECT jsonb_object_keys(content)) THEN
        PERFORM everwas.define_type(v_name, type_content -> 'fields' || v_fields);
    END IF;
    RETURN (SELECT r.entity_id FROM everwas.create_entity(v_name, content) r);
END
$body$;

-- The current versions of a type of rules. An archived rule applies nowhere.
CREATE FUNCTION everwas_internal.rules_of(
    type_name text
) RETURNS TABLE (entity_id uuid, content jsonb)
LANGUAGE sql STABLE AS $body$
SELECT v.entity_id, v.content
FROM live_entities_of_type((SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = type_name), '00000000-0000-0000-0000-000000000000'::uuid) e, version_by_id(e.current_version_id) v
$body$;

-- ==== activity/presence
-- When someone is there though the keyboard is idle: while a tab plays sound, and in a call.

-- When a device's windows count: while its away observers say not-afk, or a browser in front plays sound.
CREATE OR REPLACE FUNCTION everwas_internal.present_times(
    from_at timestamptz,
    to_at timestamptz,
    device text,
    not_away tstzmultirange
) RETURNS tstzmultirange
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    -- Sound adds something only while the person seems away, so no other tabs and windows are read.
    v_audible constant stretch[] := ARRAY(
        SELECT t FROM unnest(tstzmultirange(tstzrange(from_at, to_at)) - not_away) away,
                      filled_observations('browser-tabs', lower(away), upper(away)) t
        WHERE t.content -> 'audible' = 'true');
    v_observer_ids uuid[];
BEGIN
    IF v_audible = '{}' THEN
        RETURN not_away;
    END IF;
    v_observer_ids := ARRAY(SELECT w.observer_id FROM watched_observers() w WHERE w.device = device);
    RETURN not_away + (
        SELECT coalesce(range_agg(a.in_front * (SELECT range_agg(tstzrange(t.start_at, t.end_at))
                                                FROM unnest(tabs_for(v_audible, device, a.app)) t)), '{}')
        FROM (SELECT w.content ->> 'app' AS app, range_agg(tstzrange(w.start_at, w.end_at)) AS in_front
              FROM unnest((SELECT range_agg(tstzrange(t.start_at, t.end_at)) FROM unnest(v_audible) t)) sound,
                   filled_observations('app-windows', lower(sound), upper(sound)) w
              WHERE w.observer_id = ANY (v_observer_ids) GROUP BY 1) a);
END
$body$;

-- The regular expressions of the presence rules.
CREATE OR REPLACE FUNCTION everwas_internal.presence_regexes() RETURNS text[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_rule record;
    v_regexes text[] := '{}';
BEGIN
    FOR v_rule IN
        SELECT r.content, regex_of_rule(r.content) AS regex FROM rules_of('activity-presence-rules') r
    LOOP
        IF v_rule.regex IS NULL THEN
            PERFORM warn_of_problem(problem('unusable_presence_rule', v_rule.content ->> 'pattern'));
        ELSE
            v_regexes := v_regexes || v_rule.regex;
        END IF;
    END LOOP;
    RETURN v_regexes;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.is_call(
    app text,
    title text,
    regexes text[]
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_regex text;
BEGIN
    FOREACH v_regex IN ARRAY regexes LOOP
        IF as_read_by(v_regex, app) COLLATE any_alphabet ~ v_regex
           OR as_read_by(v_regex, title) COLLATE any_alphabet ~ v_regex THEN
            RETURN true;
        END IF;
    END LOOP;
    RETURN false;
END
$body$;

-- ==== activity/preview_assignment
-- What an assignment would move.

CREATE OR REPLACE FUNCTION everwas.preview_assignment(
    from_at timestamptz,
    to_at timestamptz,
    category text,
    device text DEFAULT NULL
) RETURNS SETOF everwas.moved_time
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
    PERFORM check_gate(), check_assignment(from_at, to_at, category, device);
    RETURN QUERY
    SELECT r.key, r.covered FROM everwas.activity_report(from_at, to_at, 'category', device => device) r
    WHERE coalesce(r.key, '') <> category;
END
$body$;
COMMENT ON ROUTINE everwas.preview_assignment(timestamptz, timestamptz, text, text) IS
    '`preview_assignment` says how much time `assign_category` would take from each other category, with the most first. It saves nothing.';

-- ==== activity/preview_category
-- What a new rule for a category would move.

CREATE OR REPLACE FUNCTION everwas.preview_category(
    from_at timestamptz,
    to_at timestamptz,
    name text,
    pattern text,
    ignore_case boolean DEFAULT true,
    priority integer DEFAULT NULL,
    "position" integer DEFAULT NULL,
    fields text[] DEFAULT NULL,
    device text DEFAULT NULL
) RETURNS SETOF everwas.moved_time
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_rule jsonb;
BEGIN
    PERFORM check_gate(), check_range(from_at, to_at);
    v_rule := require_category_rule(name, pattern, ignore_case, priority, "position", fields);
    RETURN QUERY
    WITH now AS (
        SELECT p.category, p.device, CASE WHEN p.app IS NULL THEN p.observation_id END AS entry_id,
               range_agg(tstzrange(p.start_at, p.end_at)) AS times
        FROM categorized_doings(from_at, to_at, device, true, true, NULL) p GROUP BY 1, 2, 3
    ), tried AS MATERIALIZED (
        SELECT p.category, p.device, CASE WHEN p.app IS NULL THEN p.observation_id END AS entry_id,
               range_agg(tstzrange(p.start_at, p.end_at)) AS times
        FROM categorized_doings(from_at, to_at, device, true, true, v_rule) p GROUP BY 1, 2, 3
    ), moved AS (
        SELECT n.category, range_agg(n.times - coalesce(t.times, '{}')) AS times
        FROM now n LEFT JOIN tried t
            ON ARRAY[t.category, t.device, t.entry_id::text] = ARRAY[n.category, n.device, n.entry_id::text]
        GROUP BY n.category
    )
    SELECT n.category, in_hours(sum(upper(lost) - lower(lost))) FROM moved n, unnest(n.times) lost
    GROUP BY n.category
    ORDER BY 2 DESC, n.category COLLATE "C";
END
$body$;
COMMENT ON ROUTINE everwas.preview_category(timestamptz, timestamptz, text, text, boolean, integer, integer, text[], text) IS
    '`preview_category` says how much of the time in a range `add_category` would take from each other category, with the most first. It saves nothing.';

-- ==== activity/privacy
-- Reading the privacy rules, and what they match.

CREATE OR REPLACE FUNCTION everwas_internal.combined_rules(
    contents jsonb[]
) RETURNS privacy_rules
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_rule jsonb;
    v_own matcher;
    v_skip matcher;
    v_either matcher;
    v_unusable text;
BEGIN
    FOREACH v_rule IN ARRAY contents LOOP
        v_own := matcher_of(v_rule ->> 'pattern');
        IF v_own IS NULL OR (v_rule ->> 'action' IN ('hide', 'skip')) IS NOT TRUE THEN
            v_unusable := coalesce(v_rule ->> 'pattern', 'without a pattern');
            CONTINUE;
        END IF;
        v_either := either_of(v_either, v_own);
        IF v_rule ->> 'action' = 'skip' THEN
            v_skip := either_of(v_skip, v_own);
        END IF;
    END LOOP;
    RETURN ROW(ready_matcher(v_skip), ready_matcher(v_either), v_unusable)::privacy_rules;
END
$body$;

-- Storing an event that a rule was meant to keep out cannot be undone, so an unusable rule stops everything.
CREATE OR REPLACE FUNCTION everwas_internal.read_privacy_rules() RETURNS privacy_rules
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_rules constant privacy_rules := combined_rules(ARRAY(
        SELECT r.content FROM rules_of('activity-privacy-rules') r));
BEGIN
    IF v_rules.unusable IS NOT NULL THEN
        PERFORM raise_problem(problem('unusable_privacy_rule', v_rules.unusable::text));
    END IF;
    RETURN v_rules;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.require_matcher(
    pattern text
) RETURNS matcher
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_matcher constant matcher := matcher_of(pattern);
BEGIN
    IF v_matcher IS NULL THEN
        PERFORM raise_problem(problem('bad_pattern', concat('"', pattern, '"')::text));
    END IF;
    RETURN ready_matcher(v_matcher);
END
$body$;

CREATE FUNCTION everwas_internal.either_of(
    one matcher,
    other matcher
) RETURNS matcher
LANGUAGE sql STABLE AS $body$
SELECT ROW(nullif(concat_ws('|', one.regex, other.regex), ''), (one.incognito OR other.incognito) IS TRUE)::matcher
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.ready_matcher(
    wanted matcher
) RETURNS matcher
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    wanted.regex := directed(wanted.regex);
    RETURN wanted;
END
$body$;

-- NULL if the pattern is unusable. A rule that matches less than its writer thought would go unnoticed, so where
-- ActivityWatch's dialect differs from PostgreSQL's, a dot takes a line break too, and \x41b is refused.
CREATE OR REPLACE FUNCTION everwas_internal.matcher_of(
    pattern text
) RETURNS matcher
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_regex text;
BEGIN
    IF pattern = '(?incognito)' THEN
        RETURN ROW(NULL, true)::matcher;
    ELSIF length(pattern) > 20000 THEN
        RETURN NULL;
    END IF;
    SELECT rule_regex(string_agg(CASE
               WHEN t.token = '.' THEN '(?:.|\n)'
               WHEN length(t.token) = 1 AND folded(t.token) <> lower(t.token COLLATE any_alphabet)
                   THEN format('(?:%s|%s)', t.token, folded(t.token))
               ELSE t.token END COLLATE "default", '' ORDER BY m.no))
    INTO v_regex
    FROM regexp_matches(replace(comparable(pattern), U&'i\0307', 'İ') COLLATE "C",
                        '\[(?:\[:[a-z]+:\]|\\.|[^]\\])*\]|\\[ -~]|\\?.', 'g') WITH ORDINALITY m (found, no),
         LATERAL (SELECT regexp_replace(m.found[1], '^\\([^ -~])$', '\1')) t (token);
    IF v_regex IS NULL OR replace(pattern, '\\', '') COLLATE "C" ~ '\\x[0-9A-Fa-f]{3}' THEN
        RETURN NULL;
    END IF;
    RETURN ROW(v_regex, false)::matcher;
END
$body$;

-- Whether privacy rules match any text in an event's content, or its mark of a private tab.
CREATE OR REPLACE FUNCTION everwas_internal.is_private(
    content jsonb,
    wanted matcher
) RETURNS boolean
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_regex constant text := wanted.regex;
    v_texts jsonb := jsonb_path_query_array(content, 'strict $.** ? (@.type() == "string")');
    v_text text;
    v_decoded text;
BEGIN
    IF wanted.incognito AND 'true' IN (content -> 'incognito', content #> '{extra,incognito}') THEN
        RETURN true;
    END IF;
    -- A watcher's own keys are text too.
    IF content ? 'extra' THEN
        v_texts := v_texts || jsonb_path_query_array(
            content, 'strict $.extra.** ? (@.type() == "object").keyvalue().key ? (@ != "hiddenByRule")');
    END IF;
    FOR v_no IN 0..jsonb_array_length(v_texts) - 1 LOOP
        v_text := v_texts ->> v_no;
        -- A URL inside a URL is encoded twice, and a query has + for a space.
        FOR v_decodings IN 0..3 LOOP
            IF as_read_by(v_regex, comparable(v_text)) COLLATE any_alphabet ~* v_regex
               OR (octet_length(v_text) > length(v_text)
                   AND as_read_by(v_regex, folded(v_text)) COLLATE any_alphabet ~* v_regex) THEN
                RETURN true;
            END IF;
            v_decoded := CASE WHEN v_text COLLATE "C" ~ '%[0-9A-Fa-f][0-9A-Fa-f]' THEN percent_decoded(v_text)
                              WHEN v_text LIKE '%=%+%' THEN replace(v_text, '+', ' ') END;
            EXIT WHEN v_decoded IS NULL;
            v_text := CASE WHEN v_decoded = v_text THEN replace(v_text, '+', ' ') ELSE v_decoded END;
        END LOOP;
    END LOOP;
    RETURN false;
END
$body$;

-- ==== activity/private_saves
-- The rule that no writer stores private text in an event's type. `judge` calls it, as save_rules.toml says.

-- An item is judged by the rules as the items before it leave them, so each new version of a rule starts a new run.
CREATE OR REPLACE FUNCTION everwas_internal.check_privacy(
    items item[],
    positions jsonb,
    placements placement[]
) RETURNS item_fault[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_contents jsonb := (SELECT coalesce(jsonb_object_agg(r.entity_id, r.content), '{}')
                         FROM rules_of('activity-privacy-rules') r);
    v_group record;
    v_rule_nos integer[] := '{}';
    v_type_names text[];
    v_no integer;
    v_from integer := 1;
    v_until integer;
    v_faults item_fault[];
BEGIN
    IF (SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = 'activity-privacy-rules') IS NULL
       AND NOT EXISTS (SELECT FROM unnest(items) i WHERE i.category = 'entity_schema'
                       AND i.content ->> 'resourceName' = 'activity-privacy-rules') THEN
        RETURN NULL;
    END IF;
    FOR v_group IN
        SELECT g.item_nos, s.entity_id, s.content, s.content ->> 'resourceName' AS name
        FROM (SELECT i.schema_version_id, array_agg(i.item_no) AS item_nos, max(i.item_no) AS last_no
              FROM unnest(items) i
              WHERE i.category = 'business'
                AND (i.item_no IN (SELECT p.item_no FROM unnest(placements) p WHERE p.is_new)) IS TRUE
              GROUP BY 1 OFFSET 0) g,
             known_version(g.schema_version_id, g.last_no, items, positions) s
        ORDER BY s.content ->> 'resourceName' <> 'activity-privacy-rules'
    LOOP
        IF v_group.name = 'activity-privacy-rules' THEN
            v_rule_nos := v_rule_nos || v_group.item_nos;
        ELSIF v_contents = '{}' AND v_rule_nos = '{}' THEN
            RETURN NULL;
        ELSIF is_event_type(v_group.entity_id, v_group.content) THEN
            FOREACH v_no IN ARRAY v_group.item_nos LOOP
                v_type_names[v_no] := v_group.name;
            END LOOP;
        END IF;
    END LOOP;
    IF v_type_names IS NULL THEN
        RETURN NULL;
    END IF;

    FOREACH v_until IN ARRAY ARRAY(SELECT unnest(v_rule_nos) ORDER BY 1) || cardinality(items) + 1 LOOP
        v_faults := v_faults || private_items(items, int4range(v_from, v_until), v_type_names, combined_rules(
            ARRAY(SELECT r.value FROM jsonb_each(v_contents) r)));
        EXIT WHEN v_until > cardinality(items);
        v_from := v_until;
        v_contents := CASE WHEN (items[v_until]).archives THEN v_contents - (items[v_until]).entity_id::text
                           ELSE v_contents || jsonb_build_object((items[v_until]).entity_id, (items[v_until]).content)
                      END;
    END LOOP;
    RETURN v_faults;
END
$body$;

-- `type_names` has a name at the number of each item that is in an event's type. Equal contents are matched once.
-- Archiving only repeats what is stored.
CREATE OR REPLACE FUNCTION everwas_internal.private_items(
    items item[],
    turns int4range,
    type_names text[],
    rules privacy_rules
) RETURNS item_fault[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN ARRAY(
        SELECT CASE WHEN rules.unusable IS NULL
                    THEN ROW(n, 'private_text', '/content', type_names[n]::text)::item_fault
                    ELSE ROW(n, 'unusable_privacy_rule', NULL, rules.unusable::text)::item_fault END
        FROM (SELECT i.content, array_agg(i.item_no) AS item_nos FROM unnest(items) i
              WHERE type_names[i.item_no] IS NOT NULL AND coalesce(i.judged_after, i.item_no) <@ turns
                AND i.archives IS NOT TRUE
              GROUP BY 1 OFFSET 0) g, unnest(g.item_nos) n
        WHERE rules.unusable IS NOT NULL OR is_private(g.content, rules.either));
END
$body$;

-- ==== activity/private_tabs
-- Keeping a browser's window as private as its tab, whichever of the two is recorded first.

-- Whether recording events of this type can hide windows because of tabs.
CREATE OR REPLACE FUNCTION everwas_internal.may_hide_windows(
    resource_name text
) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN resource_name IN ('app-windows', 'browser-tabs')
       AND (SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = 'activity-privacy-rules') IS NOT NULL;
END
$body$;

-- The observations of the hidden and skipped tabs in a period.
CREATE FUNCTION everwas_internal.private_tabs(
    period tstzrange,
    tabs_id uuid,
    skipped_id uuid,
    by_blanks boolean
) RETURNS TABLE (version_id uuid, fact_range tstzrange)
LANGUAGE sql STABLE AS $body$
SELECT o.version_id, o.fact_range FROM everwas.current_observations o
WHERE o.content_schema_id = skipped_id AND o.fact_range && period
UNION ALL
SELECT o.version_id, o.fact_range FROM everwas.current_observations o, version_by_id(o.content_version_id) c
WHERE o.content_schema_id = tabs_id AND o.fact_range && period AND is_hidden(c.content, by_blanks)
OFFSET 0
$body$;

-- The places of those of a device's windows that could show a hidden or skipped tab. Watchers poll, so a window's
-- first or last 2 seconds may overlap a tab that it never showed.
CREATE OR REPLACE FUNCTION everwas_internal.private_windows(
    device text,
    windows stretch[]
) RETURNS SETOF integer
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_tabs_id constant uuid := (SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = 'browser-tabs');
    v_skipped_id constant uuid := (SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = 'activity-skipped-tabs');
    v_by_blanks constant boolean := is_hidden_by_blanks('browser-tabs');
    -- For each application, until when each observer serves it.
    v_sources constant jsonb := (
        SELECT jsonb_object_agg(s.app, s.observers) FROM (
            SELECT s.app, jsonb_object_agg(s.observer_id, s.serves_until) AS observers
            FROM tab_sources(device, ARRAY(SELECT w.content ->> 'app' FROM unnest(windows) w)) s GROUP BY 1) s);
BEGIN
    RETURN QUERY
    SELECT w.place FROM (
        SELECT w.ordinality::integer AS place, v_sources -> (w.content ->> 'app') AS observers,
               tstzrange(w.start_at, w.end_at, CASE WHEN w.start_at = w.end_at THEN '[]' ELSE '[)' END) AS period
        FROM unnest(windows) WITH ORDINALITY w WHERE v_sources ? (w.content ->> 'app') OFFSET 0) w
    WHERE EXISTS (
        SELECT FROM private_tabs(w.period, v_tabs_id, v_skipped_id, v_by_blanks) t,
            reference_at(t.version_id, '/content/observerVersionId') r,
            LATERAL (SELECT (w.observers ->> r.target_entity_id::text)::timestamptz) s (until),
            LATERAL (SELECT t.fact_range * tstzrange(NULL, s.until)) p (served)
        WHERE s.until IS NOT NULL AND p.served && w.period
          AND (p.served @> w.period OR w.period @> t.fact_range
               OR upper(p.served * w.period) - lower(p.served * w.period) > interval '2 seconds')
        OFFSET 0);
END
$body$;

-- Hides each stored window in these periods that could show a private tab, with its earlier versions. Returns how many
-- contents had to stay. The caller has the whole store.
CREATE OR REPLACE FUNCTION everwas_internal.hide_private_windows(
    periods tstzmultirange
) RETURNS integer
LANGUAGE plpgsql VOLATILE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_type_id constant uuid := (SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = 'app-windows');
    v_any_rule matcher;
    v_private uuid[];
    v_content_ids uuid[];
    v_restricted integer := 0;
BEGIN
    v_private := ARRAY(
        SELECT (d.windows[n]).observation_id
        FROM (SELECT coalesce((SELECT s.content ->> 'host'
                               FROM reference_at(o.version_id, '/content/observerVersionId') r,
                                    entity_by_id(r.target_entity_id) e, version_by_id(e.current_version_id) s),
                              'unknown') AS device,
                     array_agg(ROW(NULL, o.entity_id, lower(o.fact_range), upper(o.fact_range), c.content)::stretch) AS windows
              FROM (SELECT DISTINCT o.*
                    FROM unnest(periods) p, LATERAL (
                        SELECT * FROM everwas.current_observations o
                        WHERE o.content_schema_id = v_type_id AND o.fact_range && p OFFSET 0) o) o,
                   version_by_id(o.content_version_id) c
              GROUP BY 1 OFFSET 0) d, private_windows(d.device, d.windows) n);
    IF v_private = '{}' THEN
        RETURN 0;
    END IF;

    v_any_rule := (read_privacy_rules()).either;
    v_content_ids := ARRAY(
        SELECT DISTINCT r.target_entity_id
        FROM unnest(v_private) id, LATERAL (SELECT * FROM everwas.versions v WHERE v.entity_id = id OFFSET 0) v,
             reference_at(v.version_id, '/content/contentVersionId') r, entity_by_id(r.target_entity_id) e
        WHERE e.schema_id = v_type_id AND EXISTS (
            SELECT FROM everwas.versions c
            WHERE c.entity_id = e.entity_id AND c.content IS DISTINCT FROM without_retired_fields(
                hidden(c.content, v_any_rule, live_fields(c.schema_version_id)), 'business', v_type_id) OFFSET 0));
    FOR v_first IN 1..cardinality(v_content_ids) BY 1000 LOOP
        v_restricted := v_restricted + remove_private(v_content_ids[v_first:v_first + 999], NULL, hides_all => true);
    END LOOP;
    RETURN v_restricted;
END
$body$;

-- When the hidden and skipped tabs were under way.
CREATE OR REPLACE FUNCTION everwas_internal.private_tab_periods() RETURNS tstzmultirange
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_tabs_id constant uuid := (SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = 'browser-tabs');
    v_skipped_id constant uuid := (SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = 'activity-skipped-tabs');
    v_by_blanks constant boolean := is_hidden_by_blanks('browser-tabs');
BEGIN
    RETURN (SELECT range_agg(t.fact_range) FROM private_tabs('(,)', v_tabs_id, v_skipped_id, v_by_blanks) t);
END
$body$;

-- Keeps when each of these tabs was under way, and by which observer, for the sake of windows that come later. The id
-- derives from only those two, so that a copy finds it, and what was deleted stays deleted.
CREATE OR REPLACE FUNCTION everwas_internal.keep_skipped_times(
    tabs stretch[]
) RETURNS void
LANGUAGE plpgsql VOLATILE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_tab record;
    v_schema_version_id uuid;
    v_content_version_id uuid;
    v_versions jsonb[];
BEGIN
    FOR v_tab IN
        SELECT t.*, i.id, b.current_version_id AS observer_version_id, v.version_id, v.content
        FROM (SELECT t.observer_id, t.start_at, max(t.end_at) AS end_at FROM unnest(tabs) t
              WHERE t.start_at <= t.end_at GROUP BY 1, 2 ORDER BY 2) t
        CROSS JOIN entity_by_id(t.observer_id) b
        CROSS JOIN LATERAL (SELECT (left(make_id(t.start_at)::text, 19) || '8'
                                    || left(encode(sha256(uuid_send(t.observer_id)), 'hex'), 15))::uuid) i (id)
        LEFT JOIN entity_by_id(i.id) e ON true
        LEFT JOIN version_by_id(e.current_version_id) v ON true
        WHERE b.deleted_at IS NULL AND (e.entity_id IS NULL OR (v.content ->> 'endAt')::timestamptz < t.end_at)
    LOOP
        IF v_tab.version_id IS NULL THEN
            v_schema_version_id := coalesce(v_schema_version_id,
                                            open_schema_version(ensure_type('{"resourceName": "activity-skipped-tabs", "displayName": "Skipped tabs", "description": "When a tab that a privacy rule skips was open.", "fields": {}}')));
            v_content_version_id := make_id(v_tab.start_at);
            v_versions := array_append(v_versions, version_json(
                make_id(v_tab.start_at), v_content_version_id, NULL, 'business', v_schema_version_id, '{}'));
            v_tab.content := jsonb_build_object(
                'observerVersionId', v_tab.observer_version_id, 'contentVersionId', v_content_version_id,
                'inputSetVersionId', NULL, 'startAt', format_time(v_tab.start_at), 'timeZone', NULL);
        END IF;
        v_versions := array_append(v_versions, version_json(
            v_tab.id, make_id(v_tab.start_at), v_tab.version_id, 'observation', NULL,
            v_tab.content || jsonb_build_object('endAt', format_time(v_tab.end_at))));
    END LOOP;
    IF v_versions IS NOT NULL THEN
        PERFORM save(to_jsonb(v_versions), atomic => true, skip_deleted => true);
    END IF;
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.warn_of_restricted(
    contents bigint
) RETURNS void
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF contents > 0 THEN
        PERFORM warn_of_problem(problem('private_but_restricted', contents::text));
    END IF;
END
$body$;

-- ==== activity/pull_start
-- Where a pull goes on.

CREATE OR REPLACE FUNCTION everwas.pull_start(
    server text
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
    PERFORM check_gate();
    RETURN jsonb_build_object(
        'buckets', ARRAY(
            SELECT jsonb_build_object('bucket', o.bucket, 'host', o.host, 'startAt', format_time(lower(p.period)))
            FROM observers() o, newest_period(o.observer_id, may_be_ahead => false) p (period)
            WHERE p.period IS NOT NULL),
        'marks', (SELECT n.members -> 'marks' FROM everwas.notes n WHERE n.name = 'pull ' || left(server, 500)));
END
$body$;
COMMENT ON ROUTINE everwas.pull_start(text) IS
    '`pull_start` says where the next pull from a server should start. `buckets` has the `bucket`, `host` and `startAt` of each bucket''s newest event, leaving out events that a wrong clock dated in the future. `marks` is what `note_pull` last got for this server.';

-- ==== activity/record_events
-- Recording a bucket's events.

CREATE OR REPLACE FUNCTION everwas.record_events(
    source jsonb,
    events jsonb,
    correct_ends boolean DEFAULT false,
    follow_edits boolean DEFAULT false
) RETURNS SETOF everwas.recorded_event
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.record_events(jsonb, jsonb, boolean, boolean)');
DECLARE
    v_type_name constant text := source #>> '{type,resourceName}';
    v_may_hide boolean;
    v_events event[];
    v_event event;
    v_judged event_verdict;
    v_schema_version_id uuid;
    v_observer_version_id uuid;
    v_versions jsonb[];
    v_event_nos integer[];
    v_receipts jsonb;
BEGIN
    -- A window and its tab must not be recorded side by side. The first rule may come meanwhile, so ask twice.
    PERFORM check_gate();
    PERFORM take_writer_lock(may_share => follow_edits IS NOT TRUE AND may_hide_windows(v_type_name) IS NOT TRUE);
    v_may_hide := may_hide_windows(v_type_name);
    IF v_may_hide THEN
        PERFORM take_writer_lock();
    END IF;
    IF (source @@ '$.bucket.type() == "string" && $.host.type() == "string" && $.type.resourceName.type() == "string"'
        AND jsonb_typeof(source) = 'object' AND jsonb_typeof(source -> 'type') = 'object') IS NOT TRUE THEN
        PERFORM raise_problem(problem('bad_source', NULL::text));
    ELSIF events = '[]' THEN
        RETURN;
    END IF;
    events := events #> '{}';
    PERFORM check_submission(events);
    v_events := read_events(events);
    PERFORM lock_lookups(v_type_name, (SELECT jsonb_agg(e.start_at) FROM unnest(v_events) e));
    v_events := screen_events(v_events, source);
    IF follow_edits THEN
        v_events := followed_edits(v_events, source);
    END IF;

    FOREACH v_judged IN ARRAY settled_verdicts(v_events, source, correct_ends IS TRUE) LOOP
        v_event := v_events[v_judged.event_no];
        v_event.outcome := v_judged.outcome;
        v_events[v_judged.event_no] := v_event;
        CONTINUE WHEN v_judged.outcome NOT IN ('added', 'grown', 'shrunk');
        IF cardinality(v_event.ids) = 0 THEN
            v_event.ids := ARRAY(SELECT make_id(v_event.start_at) FROM generate_series(1, 4));
        END IF;
        -- By its id, followed_edits tells a correction from what a watcher has sent.
        IF correct_ends AND v_judged.outcome <> 'added' THEN
            v_event.ids[4] := make_id();
        END IF;

        IF v_judged.outcome = 'added' THEN
            IF v_schema_version_id IS NULL THEN
                v_schema_version_id := ensure_type(source -> 'type', source #> '{ids,type}');
                v_observer_version_id := ensure_observer(source);
            END IF;
            v_event_nos := array_append(v_event_nos, v_event.event_no);
            v_versions := array_append(v_versions, version_json(
                v_event.ids[1], v_event.ids[2], NULL, 'business', v_schema_version_id, v_event.content));
            v_judged.content := jsonb_build_object(
                'observerVersionId', v_observer_version_id, 'contentVersionId', v_event.ids[2],
                'inputSetVersionId', NULL, 'startAt', events -> v_event.event_no - 1 -> 'startAt', 'timeZone', NULL);
        END IF;
        v_event_nos := array_append(v_event_nos, v_event.event_no);
        v_versions := array_append(v_versions, version_json(
            coalesce(v_judged.entity_id, v_event.ids[3]), v_event.ids[4], v_judged.version_id, 'observation', NULL,
            v_judged.content || jsonb_build_object('endAt', events -> v_event.event_no - 1 -> 'endAt')));
    END LOOP;

    IF v_versions IS NOT NULL THEN
        v_receipts := save(to_jsonb(v_versions), atomic => true, skip_deleted => true,
                           callers_nos => v_event_nos) -> 'versions';
    END IF;
    IF v_may_hide THEN
        PERFORM follow_private_tabs(v_events, source);
    END IF;
    -- An observation cannot grow once its observer is deleted.
    RETURN QUERY
    SELECT e.event_no - 1,
           CASE WHEN e.event_no IN (SELECT r.event_no FROM unnest(v_event_nos) WITH ORDINALITY r (event_no, place)
                                    WHERE v_receipts -> r.place::integer - 1 -> 'skipped' = 'true')
                THEN 'deleted' ELSE e.outcome END,
           e.is_hidden
    FROM unnest(v_events) e;
END;
END
$body$;
COMMENT ON ROUTINE everwas.record_events(jsonb, jsonb, boolean, boolean) IS
    '`record_events` records one bucket''s events, all or nothing, and says what became of each. An event is `added` if it is new. A copy of a stored event is `grown`, `already_there` or `shorter`, according to its length. An event is left out as `deleted` if you have deleted it, as `skipped` if a privacy rule skips it, and as `running` if it is a stopwatch that still runs. With `correct_ends`, a shorter copy of a stored event shortens it, and is reported as `shrunk`. With `follow_edits`, an event that has `ids` can edit a stored one, which is the last event with the same start that its bucket sent. It replaces that event''s end and data, and may be reported as `relabelled`.';

-- ==== activity/refresh_activity
-- Making the summaries that are missing, in batches.

CREATE TYPE refreshing AS (reached_at timestamptz, days bigint, is_done boolean);

CREATE OR REPLACE PROCEDURE everwas.refresh_activity(
    batch_size integer DEFAULT 31
)
LANGUAGE plpgsql AS $body$
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_run everwas_internal.refreshing;
BEGIN
    WHILE v_run.is_done IS NOT TRUE LOOP
        COMMIT; SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        v_run := everwas_internal.refresh_batch(batch_size, v_run);
    END LOOP;
END
$body$;
COMMENT ON ROUTINE everwas.refresh_activity(integer) IS
    '`refresh_activity` summarises the days that have changed, so that reports are fast again. It changes no result. It commits after every `batch_size` days.';

-- It goes through time once, so it ends even if other writers keep changing what lies behind it.
CREATE OR REPLACE FUNCTION everwas_internal.refresh_batch(
    batch_size integer,
    run refreshing
) RETURNS refreshing
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
BEGIN
PERFORM check_rights('everwas_internal.refresh_batch(integer, refreshing)');
DECLARE
    v_from_at constant timestamptz := coalesce(run.reached_at, '-infinity');
    v_missing tstzrange;
    v_starts timestamptz[];
    v_days bigint := coalesce(run.days, 0);
BEGIN
    PERFORM check_gate();
    batch_size := require_batch_size(coalesce(batch_size, 31));
    -- With nothing to do, it waits for no writer.
    IF first_missing(v_from_at) IS NOT NULL THEN
        PERFORM take_writer_lock();
        v_missing := first_missing(v_from_at);
    END IF;
    IF v_missing IS NULL THEN
        RETURN ROW(NULL, NULL, true)::refreshing;
    END IF;

    v_starts := ARRAY[lower(v_missing)];
    FOR v_no IN 1..batch_size LOOP
        v_starts := v_starts || least(next_observed_day(v_starts[v_no] + interval '1 day'), upper(v_missing));
        v_days := v_days + (next_observed_day(v_starts[v_no]) IS NOT DISTINCT FROM v_starts[v_no])::integer;
        EXIT WHEN v_starts[v_no + 1] = upper(v_missing);
    END LOOP;
    PERFORM make_summaries(v_starts);
    RAISE NOTICE 'refresh_activity: % days summarised', v_days;
    RETURN ROW(v_starts[cardinality(v_starts)], v_days, v_starts[cardinality(v_starts)] = 'infinity')::refreshing;
END;
END
$body$;

-- The first stretch from a time on that has no summary. NULL also in a store that must have none.
CREATE OR REPLACE FUNCTION everwas_internal.first_missing(
    from_at timestamptz
) RETURNS tstzrange
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF hides_rows() OR NOT EXISTS (SELECT FROM everwas.entities t WHERE t.resource_name = ANY (summarized_types())) THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT r FROM unsummarized(from_at, 'infinity',
                                       ARRAY(SELECT s FROM sound_summaries(from_at, 'infinity') s)) r LIMIT 1);
END
$body$;

-- A summary begins with a day on which an observation starts, and takes in the days up to the next such day. So an
-- event that lasts for centuries costs one summary, and the days without any need no look at the observations.
CREATE OR REPLACE FUNCTION everwas_internal.next_observed_day(
    from_at timestamptz
) RETURNS timestamptz
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET enable_sort = off
SET enable_incremental_sort = off
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT date_trunc('day', min(o.start_at))
        FROM unnest(summarized_types()) name, LATERAL (
            SELECT lower(o.fact_range) AS start_at FROM everwas.current_observations o
            WHERE o.content_schema_id = (SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = name) AND lower(o.fact_range) >= from_at
            ORDER BY lower(o.fact_range) LIMIT 1) o);
END
$body$;

-- Summarises the periods from each of these times to the next. An unusable rule is for reports to warn of.
CREATE OR REPLACE FUNCTION everwas_internal.make_summaries(
    starts timestamptz[]
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
SET client_min_messages = error
AS $body$
#variable_conflict use_variable
DECLARE
    v_totals new_total[];
    v_overlapping integer[];
BEGIN
    WITH buckets AS MATERIALIZED (
        SELECT starts
    ), spread AS (
        SELECT p.*, generate_series(width_bucket(p.start_at, (SELECT b.starts FROM buckets b)),
                                    width_bucket(p.end_at - interval '1 microsecond', (SELECT b.starts FROM buckets b))) AS no
        FROM categorized_doings(starts[1], starts[cardinality(starts)], NULL, true, true) p
    ), clipped AS MATERIALIZED (
        SELECT s.no, s.device COLLATE "C", s.category COLLATE "C", s.app COLLATE "C", s.title COLLATE "C",
               domain_of(s.url) COLLATE "C" AS domain,
               tstzrange(greatest(s.start_at, starts[s.no]), least(s.end_at, starts[s.no + 1])) AS period
        FROM spread s
    ), by_site AS MATERIALIZED (
        SELECT c.no, c.device, c.category, c.app, c.domain, range_agg(c.period) AS periods
        FROM clipped c GROUP BY c.no, c.device, c.category, c.app, c.domain
    ), grouped AS (
        SELECT c.no, 'title' AS dimension, c.device, c.category, c.title AS key, range_agg(c.period) AS periods
        FROM clipped c GROUP BY c.no, c.device, c.category, c.title
        UNION ALL
        SELECT c.no, 'app', c.device, c.category, c.app, range_agg(c.periods)
        FROM by_site c GROUP BY c.no, c.device, c.category, c.app
        UNION ALL
        SELECT c.no, 'domain', c.device, c.category, c.domain, range_agg(c.periods)
        FROM by_site c GROUP BY c.no, c.device, c.category, c.domain
        UNION ALL
        SELECT c.no, '', c.device, c.category, NULL, range_agg(c.periods)
        FROM by_site c GROUP BY c.no, c.device, c.category
    )
    SELECT ARRAY(
        SELECT ROW(g.no, g.dimension, g.device, g.category, g.key, (SELECT sum(upper(p) - lower(p)) FROM unnest(g.periods) p), g.periods)::new_total
        FROM grouped g)
    INTO v_totals;

    v_overlapping := ARRAY(
        SELECT d.no FROM (SELECT t.no, sum(t.covered) AS covered, range_agg(t.periods) AS periods
                          FROM unnest(v_totals) t WHERE t.dimension = '' GROUP BY t.no) d
        WHERE d.covered > (SELECT sum(upper(p) - lower(p)) FROM unnest(d.periods) p));
    PERFORM keep_summaries(
        ARRAY(SELECT ROW(n, starts[n], starts[n + 1], n = ANY (v_overlapping))::new_summary
              FROM generate_series(1, cardinality(starts) - 1) n),
        v_totals, activity_fingerprint(), summarized_types(), ruling_types() || 'activity-observers'::text);
END
$body$;

-- ==== activity/remove_category
-- Removing a category's rules.

CREATE OR REPLACE FUNCTION everwas.remove_category(
    name text
) RETURNS integer
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.remove_category(text)');
DECLARE
    v_count integer;
BEGIN
    PERFORM take_writer_lock();
    IF name IS NULL THEN PERFORM raise_problem(problem('null_argument', 'name'::text)); END IF;
    SELECT count(everwas.delete_entity(r.entity_id)) INTO v_count
    FROM rules_of('activity-categories') r WHERE r.content ->> 'name' = name;
    IF v_count = 0 THEN
        PERFORM raise_problem(problem('no_such_category', name::text));
    END IF;
    RETURN v_count;
END;
END
$body$;
COMMENT ON ROUTINE everwas.remove_category(text) IS
    '`remove_category` deletes the rules of the category with this name, and returns how many that was. The categories below it stay, and so do assignments.';

-- ==== activity/remove_entry
-- Removing an entry by hand or an assignment.

CREATE OR REPLACE FUNCTION everwas.remove_entry(
    id text
) RETURNS uuid
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.remove_entry(text)');
DECLARE
    v_ids uuid[];
    v_content_ids uuid[];
BEGIN
    PERFORM take_writer_lock();
    IF id IS NULL THEN PERFORM raise_problem(problem('null_argument', 'id'::text)); END IF;
    v_ids := ARRAY(SELECT e.entry_id FROM entries('-infinity', 'infinity') e
                   WHERE lower(btrim(id)) IN (e.entry_id::text, short_id(e.entry_id)));
    IF v_ids = '{}' THEN
        PERFORM raise_problem(problem('no_such_entry', id::text));
    ELSIF cardinality(v_ids) > 1 THEN
        PERFORM raise_problem(problem('ambiguous_entry', array_to_string(v_ids, ' or ')::text));
    END IF;
    v_content_ids := ARRAY(SELECT * FROM contents_of(v_ids));
    PERFORM everwas.delete_entity(v_ids[1]);
    PERFORM everwas.delete_entity(c.id) FROM unnest(v_content_ids) c (id)
    WHERE NOT EXISTS (SELECT FROM other_referrers(c.id));
    RETURN v_ids[1];
END;
END
$body$;
COMMENT ON ROUTINE everwas.remove_entry(text) IS
    '`remove_entry` deletes an entry by hand or an assignment, with its label or note, and returns its id. It takes the whole id, or the short one that `activity_entries` gives.';

-- ==== activity/remove_presence_rule
-- Removing a rule for windows that count though the keyboard is idle.

CREATE OR REPLACE FUNCTION everwas.remove_presence_rule(
    pattern text
) RETURNS integer
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.remove_presence_rule(text)');
DECLARE
    v_count integer;
BEGIN
    PERFORM take_writer_lock();
    IF pattern IS NULL THEN PERFORM raise_problem(problem('null_argument', 'pattern'::text)); END IF;
    SELECT count(everwas.delete_entity(r.entity_id)) INTO v_count
    FROM rules_of('activity-presence-rules') r WHERE r.content ->> 'pattern' = pattern;
    IF v_count = 0 THEN
        PERFORM raise_problem(problem('no_such_presence_rule', pattern::text));
    END IF;
    RETURN v_count;
END;
END
$body$;
COMMENT ON ROUTINE everwas.remove_presence_rule(text) IS
    '`remove_presence_rule` deletes the presence rules that have this pattern, and returns how many that was.';

-- ==== activity/remove_privacy_rule
-- Removing a privacy rule.

CREATE OR REPLACE FUNCTION everwas.remove_privacy_rule(
    pattern text
) RETURNS integer
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.remove_privacy_rule(text)');
DECLARE
    v_ids uuid[];
BEGIN
    PERFORM take_writer_lock();
    IF pattern IS NULL THEN PERFORM raise_problem(problem('null_argument', 'pattern'::text)); END IF;
    v_ids := ARRAY(
        SELECT e.entity_id
        FROM entities_of_type((SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = 'activity-privacy-rules'),
                              '00000000-0000-0000-0000-000000000000'::uuid) e, version_by_id(e.current_version_id) v
        WHERE v.content ->> 'pattern' = pattern);
    IF v_ids = '{}' THEN
        PERFORM raise_problem(problem('no_such_privacy_rule', concat('"', pattern, '"')::text));
    END IF;
    PERFORM everwas.delete_entity(id) FROM unnest(v_ids) id;
    RETURN cardinality(v_ids);
END;
END
$body$;
COMMENT ON ROUTINE everwas.remove_privacy_rule(text) IS
    '`remove_privacy_rule` deletes the privacy rules that have this pattern, archived ones too, and returns how many that was. What they have removed stays gone.';

-- ==== activity/rename_device
-- Renaming a device, or joining two.

CREATE OR REPLACE FUNCTION everwas.rename_device(
    old_name text,
    new_name text,
    bucket text DEFAULT NULL
) RETURNS integer
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.rename_device(text, text, text)');
DECLARE
    v_count integer;
BEGIN
    PERFORM take_writer_lock();
    IF old_name IS NULL THEN PERFORM raise_problem(problem('null_argument', 'old_name'::text)); END IF;
    IF new_name IS NULL THEN PERFORM raise_problem(problem('null_argument', 'new_name'::text)); END IF;
    IF btrim(new_name) = '' THEN
        PERFORM raise_problem(problem('blank_argument', 'new_name'::text));
    END IF;
    SELECT count(move_observer(o.version_id, new_name)) INTO v_count
    FROM observers() o WHERE o.device = old_name AND (bucket IS NULL OR o.bucket = bucket);
    -- Windows can now show the tabs of the device that they have joined.
    IF v_count > 0 AND may_hide_windows('browser-tabs') THEN
        PERFORM warn_of_restricted(hide_private_windows(private_tab_periods()));
    END IF;
    IF v_count = 0 THEN
        PERFORM raise_problem(problem('no_such_device', concat(old_name, ' and the bucket ' || bucket)::text));
    END IF;
    PERFORM move_assignments(old_name, new_name);
    RETURN v_count;
END;
END
$body$;
COMMENT ON ROUTINE everwas.rename_device(text, text, text) IS
    '`rename_device` moves a device''s observers to the device `new_name`, and returns how many it moved. With `bucket`, it moves only that bucket''s observers. Later imports use the new name too.';

-- ==== activity/screening
-- What recording does for privacy, before it looks for copies and after it has saved.

-- Settles what needs no look at the stored copies: the privacy rules, and a running stopwatch.
CREATE OR REPLACE FUNCTION everwas_internal.screen_events(
    events event[],
    source jsonb
) RETURNS event[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_type_name constant text := source #>> '{type,resourceName}';
    v_rules privacy_rules;
    v_private integer[] := '{}';
    v_fields jsonb;
    v_no integer;
    v_event event;
BEGIN
    IF v_type_name <> 'afk-status' THEN
        v_rules := read_privacy_rules();
    END IF;
    IF v_type_name = 'stopwatch' THEN
        FOREACH v_event IN ARRAY events LOOP
            CONTINUE WHEN NOT v_event.content @> '{"running": true}';
            v_event.outcome := 'running';
            events[v_event.event_no] := v_event;
        END LOOP;
    END IF;
    IF (v_rules.either).incognito IS NOT NULL THEN
        -- Equal contents are matched once.
        v_private := ARRAY(
            SELECT unnest(g.event_nos)
            FROM (SELECT e.content, array_agg(e.event_no) AS event_nos FROM unnest(events) e
                  WHERE e.outcome IS NULL GROUP BY 1 OFFSET 0) g
            WHERE is_private(g.content, v_rules.either));
    END IF;
    IF v_type_name = 'app-windows' AND may_hide_windows(v_type_name) THEN
        v_private := ARRAY(
            SELECT unnest(v_private) UNION
            SELECT * FROM private_windows(device_of(source ->> 'bucket', source ->> 'host'), ARRAY(
                SELECT ROW(NULL, NULL, e.start_at, e.end_at, e.content)::stretch
                FROM unnest(events) e)));
    END IF;

    FOREACH v_no IN ARRAY v_private LOOP
        v_fields := coalesce(v_fields, live_fields(equal_schema_version(source -> 'type', any_version => true)),
                             source #> '{type,fields}');
        v_event := events[v_no];
        v_event.content := CASE WHEN is_private(v_event.given, v_rules.skip) IS NOT TRUE
                                THEN hidden(v_event.given, v_rules.either, v_fields) END;
        v_event.is_hidden := v_event.content IS NOT NULL;
        v_event.outcome := CASE WHEN NOT v_event.is_hidden THEN 'skipped' END;
        events[v_no] := v_event;
    END LOOP;
    RETURN events;
END
$body$;

-- After windows or tabs are saved: hides the stored windows that a private tab now reaches, because it is new or either
-- has changed its end.
CREATE OR REPLACE FUNCTION everwas_internal.follow_private_tabs(
    events event[],
    source jsonb
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_are_tabs constant boolean := source #>> '{type,resourceName}' = 'browser-tabs';
    v_by_blanks constant boolean := is_hidden_by_blanks('browser-tabs');
    v_observer_version_id uuid;
    v_observer_id uuid;
BEGIN
    IF v_are_tabs AND EXISTS (SELECT FROM unnest(events) e WHERE e.outcome = 'skipped') THEN
        v_observer_version_id := ensure_observer(source);
        v_observer_id := (SELECT v.entity_id FROM version_by_id(v_observer_version_id) v);
        PERFORM keep_skipped_times(ARRAY(
            SELECT ROW(v_observer_id, NULL, e.start_at, e.end_at, NULL)::stretch
            FROM unnest(events) e WHERE e.outcome = 'skipped'));
    END IF;
    PERFORM warn_of_restricted(hide_private_windows((
        SELECT range_agg(tstzrange(e.start_at, e.end_at, '[]')) FROM unnest(events) e
        WHERE e.outcome IN ('grown', 'shrunk', 'relabelled')
           OR (v_are_tabs AND (e.outcome = 'skipped' OR e.is_hidden OR is_hidden(e.content, v_by_blanks))))));
END
$body$;

-- ==== activity/search_activity
-- Searching the text of events.

CREATE OR REPLACE FUNCTION everwas.search_activity(
    text text,
    from_at timestamptz DEFAULT '-infinity',
    to_at timestamptz DEFAULT 'infinity',
    page_size integer DEFAULT NULL,
    after text DEFAULT NULL,
    is_pattern boolean DEFAULT false,
    device text DEFAULT NULL,
    exactly_in text DEFAULT NULL
) RETURNS SETOF everwas.found_activity
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
SET enable_sort = off
SET enable_incremental_sort = off
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
DECLARE
    v_as_given constant text := text;
    v_matcher matcher;
    -- As it is inside JSON text, which is the quickest thing to search.
    v_escaped text;
    v_after record;
    v_high sort_key;
    v_type_ids uuid[];
    v_observer_ids uuid[];
BEGIN
    PERFORM check_gate(), check_page_size(page_size);
    from_at := coalesce(from_at, '-infinity');
    to_at := coalesce(to_at, 'infinity');
    PERFORM check_range(from_at, to_at);
    IF coalesce(text, '') = '' THEN
        PERFORM raise_problem(problem('blank_argument', 'text'::text));
    END IF;
    IF exactly_in NOT IN ('app', 'title', 'domain') THEN
        PERFORM raise_problem(problem('bad_exactly_in', NULL::text));
    END IF;
    IF device IS NOT NULL THEN
        PERFORM require_device(device);
        v_observer_ids := ARRAY(
            SELECT o.observer_id FROM typed_observers() o
            WHERE o.device = device
               OR o.device = 'unknown' AND o.resource_name = 'browser-tabs');
    END IF;
    v_matcher := CASE WHEN is_pattern THEN require_matcher(text) END;
    text := folded(text);
    v_escaped := substr(left(to_jsonb(text)::text, -1), 2);
    v_after := read_cursor('reversed', after);
    v_type_ids := ARRAY(SELECT * FROM event_types());
    v_high := ROW(to_at, '00000000-0000-0000-0000-000000000000'::uuid)::sort_key;
    IF after IS NOT NULL THEN
        v_high := least(v_high, ROW(v_after.last_at, v_after.last_id)::sort_key);
    END IF;

    RETURN QUERY
    WITH found AS MATERIALIZED (
        SELECT q.*, row_number() OVER () AS row_no FROM (
            SELECT o.*, upper(o.fact_range) - lower(o.fact_range) AS length, c.content
            FROM (SELECT * FROM observations_by_start(NULL, false, ROW(from_at, '00000000-0000-0000-0000-000000000000'::uuid)::sort_key, v_high, true) o
                  WHERE o.content_schema_id = ANY (v_type_ids)
                    AND (device IS NULL OR (SELECT r.target_entity_id FROM reference_at(o.version_id, '/content/observerVersionId') r) = ANY (v_observer_ids)) OFFSET 0) o,
                 version_by_id(o.content_version_id) c
            WHERE CASE WHEN exactly_in = 'app' THEN c.content ->> 'app' = v_as_given
                       WHEN exactly_in = 'title' THEN v_as_given IN (c.content ->> 'title', c.content ->> 'label')
                       WHEN exactly_in = 'domain' THEN domain_of(c.content ->> 'url') = v_as_given
                       WHEN is_pattern THEN is_private(c.content, v_matcher)
                       WHEN strpos(folded(c.content::text) COLLATE "C", v_escaped) > 0 THEN EXISTS (
                           SELECT FROM jsonb_path_query(c.content, 'strict $.** ? (@.type() == "string")') s
                           WHERE strpos(folded(s #>> '{}'), text) > 0) END
            LIMIT page_size + 1
        ) q
    )
    SELECT coalesce((SELECT s.content ->> 'host'
                     FROM entity_by_id((SELECT r.target_entity_id FROM reference_at(f.version_id, '/content/observerVersionId') r)) e,
                          version_by_id(e.current_version_id) s), 'unknown'),
           lower(f.fact_range), in_hours(f.length), (SELECT t.resource_name FROM entity_by_id(f.content_schema_id) t),
           f.content, f.entity_id,
           (SELECT write_cursor('reversed', f.entity_id, lower(f.fact_range)) FROM found f WHERE f.row_no = page_size AND (SELECT count(*) FROM found) > page_size)
    FROM found f
    WHERE f.row_no <= page_size OR page_size IS NULL;END
$body$;
COMMENT ON ROUTINE everwas.search_activity(text, timestamptz, timestamptz, integer, text, boolean, text, text) IS
    '`search_activity` lists the events that start in a range and contain some text, ignoring case, with the newest first. With `is_pattern`, it lists those that a privacy rule with this pattern would match. `device` keeps only that device''s events, and the tabs of an unknown host. `exactly_in` is `app`, `title` or `domain`, and keeps only the events in which that field equals the text, including its case.';

-- ==== activity/set_categories
-- Taking many rules for categories at once, as ActivityWatch exports them or as they are stored.

CREATE OR REPLACE FUNCTION everwas.set_categories(
    rules jsonb,
    remove_others boolean DEFAULT false
) RETURNS SETOF everwas.imported_rule
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = everwas_internal, pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET standard_conforming_strings = on
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET enable_bitmapscan = off
SET max_parallel_workers_per_gather = 0
SET jit = off
SET work_mem = '32MB'
AS $body$
#variable_conflict use_variable
-- Part of Everwas: an upgrade replaces this routine.
BEGIN
PERFORM check_rights('everwas.set_categories(jsonb, boolean)');
DECLARE
    v_given jsonb[];
    v_rule record;
    v_result everwas.imported_rule;
    v_results everwas.imported_rule[] := '{}';
BEGIN
    PERFORM take_writer_lock();
    v_given := given_category_rules(rules);
    FOR v_rule IN
        SELECT g AS content, category_rule_problem(g) ->> 'detail' AS problem FROM unnest(v_given) g WHERE g ? 'pattern'
    LOOP
        v_result := ROW(v_rule.content ->> 'name', NULL, v_rule.problem)::everwas.imported_rule;
        IF v_rule.problem IS NULL THEN
            v_result.entity_id := ensure_rule('{"resourceName": "activity-categories", "displayName": "Categories", "description": "A rule that puts activity into a category.", "fields": {"name": {"type": "string", "nullable": false, "required": true}, "pattern": {"type": "string", "nullable": false, "required": true}, "ignoreCase": {"type": "boolean", "nullable": false, "required": false}, "priority": {"type": "integer", "nullable": false, "required": false}, "position": {"type": "integer", "nullable": false, "required": false}, "fields": {"type": "array", "nullable": false, "required": false, "items": {"type": "string", "nullable": false, "enum": ["app", "title", "url", "tab", "domain"]}}}}',
                                              plain_category_rule(v_rule.content));
        END IF;
        v_results := v_results || v_result;
    END LOOP;

    -- A category that only holds others replaces what an import gave it, which has a position, and nothing else.
    PERFORM everwas.delete_entity(r.entity_id) FROM rules_of('activity-categories') r
    WHERE coalesce((SELECT bool_and(n.problem IS NULL AND n.entity_id <> r.entity_id) FROM unnest(v_results) n
                    WHERE n.name = r.content ->> 'name'),
                   remove_others OR (r.content ? 'position'
                                     AND r.content -> 'name' IN (SELECT g -> 'name' FROM unnest(v_given) g)));
    RETURN QUERY SELECT * FROM unnest(v_results);

    IF rules ->> 'always_active_pattern' <> '' THEN
        RETURN NEXT set_always_active(rules ->> 'always_active_pattern');
    END IF;
END;
END
$body$;
COMMENT ON ROUTINE everwas.set_categories(jsonb, boolean) IS
    '`set_categories` saves rules in place of those that have the same names, or with `remove_others` in place of all. It takes ActivityWatch''s export of categories, its settings, or an array of rules as they are stored. It returns a row for each rule that was given. A rule with a `problem` was left out, and its category keeps the rules that it had.';

-- ActivityWatch's pattern tells upper case from lower.
CREATE OR REPLACE FUNCTION everwas_internal.set_always_active(
    pattern text
) RETURNS everwas.imported_rule
LANGUAGE plpgsql VOLATILE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF rule_regex(pattern) IS NULL THEN
        RETURN ROW(NULL, NULL, problem('bad_pattern', concat('"', pattern, '"')) ->> 'detail')::everwas.imported_rule;
    END IF;
    RETURN ROW(NULL, everwas.add_presence_rule(pattern, ignore_case => false), NULL)::everwas.imported_rule;
END
$body$;

-- The rules in any of the forms, as content that is not checked yet. A category without a rule has no pattern.
CREATE OR REPLACE FUNCTION everwas_internal.given_category_rules(
    rules jsonb
) RETURNS jsonb[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_entries constant jsonb := coalesce(
        rules -> 'categories', rules -> 'classes',
        CASE WHEN rules -> 'always_active_pattern' IS NOT NULL THEN '[]' ELSE rules END);
    v_entry jsonb;
    v_rule jsonb;
    v_given jsonb[] := '{}';
BEGIN
    IF jsonb_typeof(v_entries) IS DISTINCT FROM 'array'
       OR jsonb_typeof(rules -> 'always_active_pattern') NOT IN ('string', 'null') THEN
        PERFORM raise_problem(problem('bad_categories', NULL::text));
    ELSIF jsonb_array_length(v_entries) > 2000 THEN
        PERFORM raise_problem(problem('too_many_categories', NULL::text));
    END IF;
    FOR v_no IN 1..jsonb_array_length(v_entries) LOOP
        v_entry := v_entries -> v_no - 1;
        v_rule := CASE WHEN jsonb_typeof(v_entry -> 'rule') = 'object' THEN from_activitywatch(v_entry, v_no)
                       WHEN jsonb_typeof(v_entry -> 'pattern') = 'string' THEN v_entry END;
        v_rule := jsonb_strip_nulls(v_rule);
        IF jsonb_typeof(v_rule -> 'name') IS DISTINCT FROM 'string' OR jsonb_typeof(v_rule -> 'ignoreCase') <> 'boolean'
           OR v_rule - '{name, pattern, ignoreCase, priority, position, fields}'::text[] <> '{}' THEN
            PERFORM raise_problem(problem('bad_category_entry', v_no::text));
        END IF;
        v_given := v_given || ('{"ignoreCase": false}' || v_rule);
    END LOOP;
    RETURN v_given;
END
$body$;

-- One of ActivityWatch's categories, or NULL if it is none. Of equal rank, the last in its file wins. Its rules see
-- a window's own data, and so no tab's address. `fields` and `position` are what export_categories adds.
CREATE OR REPLACE FUNCTION everwas_internal.from_activitywatch(
    entry jsonb,
    entry_no integer
) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_rule constant jsonb := jsonb_strip_nulls(entry -> 'rule');
    v_has_pattern constant boolean := v_rule ->> 'type' = 'regex' AND v_rule ->> 'regex' <> '';
BEGIN
    IF jsonb_typeof(entry -> 'name') IS DISTINCT FROM 'array' OR entry @? 'strict $.name[*] ? (@.type() != "string")'
       OR v_rule ->> 'type' NOT IN ('regex', 'none') OR jsonb_typeof(v_rule -> 'regex') <> 'string'
       OR (v_rule ? 'regex' AND NOT entry -> 'rule' ? 'type') OR jsonb_typeof(v_rule -> 'select_keys') <> 'array' THEN
        RETURN NULL;
    END IF;
    RETURN jsonb_build_object(
        -- A slash would start a deeper category.
        'name', (SELECT coalesce(string_agg(replace(p.part, '/', '∕'), '/' ORDER BY p.no), '')
                 FROM jsonb_array_elements_text(entry -> 'name') WITH ORDINALITY p (part, no)),
        'pattern', CASE WHEN v_has_pattern THEN v_rule -> 'regex' END,
        'ignoreCase', v_rule -> 'ignore_case',
        'priority', coalesce(v_rule -> 'priority', v_rule -> 'weight'),
        'position', coalesce(v_rule -> 'position', to_jsonb(entry_no)),
        'fields', coalesce(v_rule -> 'fields', (
            SELECT coalesce(jsonb_agg(f), '[]') FROM unnest(ARRAY['app', 'title', 'url']) f
            WHERE (nullif(v_rule -> 'select_keys', '[]') ? f) IS NOT FALSE)));
END
$body$;

-- ==== activity/summaries
-- What activity's summaries rest on, and which of them a report may use.

-- The types whose observations make periods. The store drops the summary of a day on which one of those changes.
CREATE FUNCTION everwas_internal.summarized_types() RETURNS text[]
LANGUAGE sql STABLE AS $body$
SELECT ARRAY['app-windows', 'afk-status', 'browser-tabs',
             'stopwatch', 'activity-assignments']
$body$;

-- The types of the rules that periods follow.
CREATE FUNCTION everwas_internal.ruling_types() RETURNS text[]
LANGUAGE sql STABLE AS $body$
SELECT ARRAY['activity-categories', 'activity-presence-rules']
$body$;

-- A hash of all that bears on every day: the rules, and the buckets that decide how another's windows count.
-- A save cannot tell that it changes these without a lock, and a reader can.
CREATE OR REPLACE FUNCTION everwas_internal.activity_fingerprint() RETURNS uuid
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT left(encode(sha256(convert_to(coalesce(string_agg(g.ground, ' ' ORDER BY g.ground COLLATE "C"), ''),
                                             'UTF8')), 'hex'), 32)::uuid
        FROM (
            SELECT e.current_version_id::text
            FROM unnest(ruling_types()) name, entities_of_type((SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = name), '00000000-0000-0000-0000-000000000000'::uuid) e
            UNION ALL
            SELECT 'by blanks' WHERE is_hidden_by_blanks('app-windows')
            UNION ALL
            SELECT concat_ws(',', o.observer_id, o.resource_name, o.first_at) FROM typed_observers() o
            WHERE o.resource_name IN ('app-windows', 'afk-status',
                                      'browser-tabs')
        ) g (ground));
END
$body$;

-- The summaries that overlap a range, and are right for this transaction.
CREATE OR REPLACE FUNCTION everwas_internal.sound_summaries(
    from_at timestamptz,
    to_at timestamptz
) RETURNS SETOF everwas.summaries
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF NOT hides_rows() THEN
        RETURN QUERY
        SELECT * FROM everwas.summaries s
        WHERE s.end_at > from_at AND s.start_at < to_at AND s.fingerprint = (SELECT activity_fingerprint())
          AND s.summary_id NOT IN (SELECT * FROM doomed_summaries());
    END IF;
END
$body$;

-- The parts of a range that these summaries leave out, in order.
CREATE FUNCTION everwas_internal.unsummarized(
    from_at timestamptz,
    to_at timestamptz,
    summaries everwas.summaries[]
) RETURNS SETOF tstzrange
LANGUAGE sql STABLE AS $body$
SELECT unnest(tstzmultirange(tstzrange(from_at, to_at))
              - (SELECT coalesce(range_agg(tstzrange(s.start_at, s.end_at)), '{}') FROM unnest(summaries) s))
$body$;

-- ==== activity/tabs
-- Which tab a browser's window was showing.

-- Those of some tabs that the windows of a device's application can have shown, by their start.
CREATE OR REPLACE FUNCTION everwas_internal.tabs_for(
    tabs stretch[],
    device text,
    app text
) RETURNS stretch[]
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN ARRAY(
        SELECT ROW(t.observer_id, t.observation_id, t.start_at, least(t.end_at, s.serves_until), t.content)::stretch
        FROM tab_sources(device, ARRAY[app]) s JOIN unnest(tabs) t ON t.observer_id = s.observer_id
        WHERE t.start_at < s.serves_until
        ORDER BY t.start_at);
END
$body$;

-- Each window in parts: one with the url of each tab that is under way, and one for each stretch without a tab.
-- Both arrays are in the order of their starts.
CREATE OR REPLACE FUNCTION everwas_internal.split_by_tabs(
    windows doing[],
    tabs stretch[]
) RETURNS SETOF doing
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_window doing;
    v_part doing;
    v_tab stretch;
    -- The tabs that have not ended yet, as a linked list from place 0, so that a long tab keeps no others in it.
    v_next integer[];
    v_before integer;
    v_no integer;
    v_covered_to timestamptz;
BEGIN
    FOR v_place IN 0..cardinality(tabs) LOOP
        v_next[v_place] := v_place + 1;
    END LOOP;
    FOREACH v_window IN ARRAY windows LOOP
        v_part := v_window;
        v_covered_to := v_window.start_at;
        v_before := 0;
        LOOP
            v_no := v_next[v_before];
            v_tab := tabs[v_no];
            EXIT WHEN (v_tab.start_at < v_window.end_at) IS NOT TRUE;
            IF v_tab.end_at <= v_window.start_at THEN
                v_next[v_before] := v_next[v_no];
                CONTINUE;
            END IF;
            v_before := v_no;
            IF v_tab.start_at > v_covered_to THEN
                v_part.start_at := v_covered_to;
                v_part.end_at := v_tab.start_at;
                v_part.url := NULL;
                RETURN NEXT v_part;
            END IF;
            v_part.start_at := greatest(v_tab.start_at, v_window.start_at);
            v_part.end_at := least(v_tab.end_at, v_window.end_at);
            v_part.url := nullif(v_tab.content ->> 'url', '');
            RETURN NEXT v_part;
            v_covered_to := greatest(v_covered_to, v_part.end_at);
        END LOOP;
        IF v_covered_to < v_window.end_at THEN
            v_window.start_at := v_covered_to;
            RETURN NEXT v_window;
        END IF;
    END LOOP;
END
$body$;

-- ==== activity/texts
-- Texts and addresses, and the patterns that rules try on them.

-- Text without the differences that ignoring case leaves: how an accent is composed, and Greek's final sigma.
CREATE FUNCTION everwas_internal.comparable(
    value text
) RETURNS text
LANGUAGE sql STABLE AS $body$
SELECT CASE WHEN octet_length(value) = length(value) THEN value ELSE replace(normalize(value), 'ς', 'σ') END
$body$;

-- A rule's pattern, which is in ActivityWatch's dialect, in PostgreSQL's. NULL if it is blank or unusable.
CREATE OR REPLACE FUNCTION everwas_internal.rule_regex(
    pattern text
) RETURNS text
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    IF length(pattern) > 20000 THEN
        RETURN NULL;
    END IF;
    pattern := without_case_flags(nullif(regexp_replace(pattern, '^\(\?i\)', ''), ''));
    RETURN as_regex(pattern, may_look_around => true, longest => length(pattern));
END
$body$;

-- What to try with as_read_by, for a rule that has a pattern and ignoreCase. NULL if the rule is unusable.
CREATE OR REPLACE FUNCTION everwas_internal.regex_of_rule(
    rule jsonb
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN CASE WHEN rule @> '{"ignoreCase": true}' OR rule ->> 'pattern' LIKE '(?i)%' THEN '(?i)' ELSE '' END
           || directed(rule_regex(rule ->> 'pattern'));
END
$body$;

CREATE OR REPLACE FUNCTION everwas_internal.require_pattern(
    pattern text
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_regex constant text := rule_regex(pattern);
BEGIN
    IF v_regex IS NULL THEN
        PERFORM raise_problem(problem('bad_pattern', concat('"', pattern, '"')::text));
    END IF;
    RETURN v_regex;
END
$body$;

-- Bytes that are no UTF-8 stay as they are.
CREATE OR REPLACE FUNCTION everwas_internal.percent_decoded(
    value text
) RETURNS text
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT string_agg(CASE WHEN m.part[1] IS NULL THEN m.part[2]
                               ELSE convert_from(decode(replace(m.part[1], '%', ''), 'hex'), 'UTF8') END, ''
                                   ORDER BY m.no)
        FROM regexp_matches(value COLLATE "C", replace(
            '((?:%0[1-9a-f]|%[1-7][0-9a-f]|%(?:c[2-9a-f]|d[0-9a-f])TAIL|%e0%[ab][0-9a-f]TAIL|%e[1-9a-cef]TAILTAIL'
            '|%ed%[89][0-9a-f]TAIL|%f0%[9ab][0-9a-f]TAILTAIL|%f[1-3]TAILTAILTAIL|%f4%8[0-9a-f]TAILTAIL)+)|([^%]+|%)',
            'TAIL', '%[89ab][0-9a-f]'), 'gi') WITH ORDINALITY m (part, no));
END
$body$;

-- A URL's host name, in lower case and without www. Splitting takes a fifth of the time of a regular expression.
CREATE OR REPLACE FUNCTION everwas_internal.domain_of(
    url text
) RETURNS text
LANGUAGE plpgsql STABLE STRICT SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_host text := lower(split_part(
        split_part(split_part(split_part(split_part(url, '://', 2), '/', 1), '?', 1), '#', 1), '@',
        -1) COLLATE any_alphabet);
BEGIN
    v_host := CASE
        WHEN starts_with(v_host, '[') THEN split_part(v_host, ']', 1) || ']' ELSE split_part(v_host, ':', 1) END;
    RETURN nullif(CASE WHEN starts_with(v_host, 'www.') THEN substr(v_host, 5) ELSE v_host END, '');
END
$body$;

-- ==== activity/windows
-- From observations to what the person was doing: gaps filled, and away time left out.

-- A type's observations in a range, by observer, with the gaps that polling leaves filled. Where the next starts
-- soon after the furthest end so far, the two meet in the middle. What lies just outside the range is read too, so
-- that the range changes nothing. One whose content was deleted is passed over.
CREATE OR REPLACE FUNCTION everwas_internal.filled_observations(
    resource_name text,
    from_at timestamptz,
    to_at timestamptz,
    longest_gap interval DEFAULT interval '5 seconds'
) RETURNS SETOF stretch
LANGUAGE plpgsql STABLE SECURITY INVOKER
SET enable_bitmapscan = on
AS $body$
#variable_conflict use_variable
DECLARE
    v_type_id constant uuid := (SELECT t.entity_id FROM everwas.entities t WHERE t.resource_name = resource_name);
    -- No observation lies outside the years 0001 to 9999, and far beyond them a time would overflow.
    v_around constant tstzrange := tstzrange(
        least(greatest(from_at, '0001-01-01Z'), '10000-01-01Z') - 2 * longest_gap,
        least(greatest(to_at, '0001-01-01Z'), '10000-01-01Z') + 2 * longest_gap);
    v_next stretch;
    -- The one with the furthest end so far, which the next may yet extend.
    v_held stretch;
BEGIN
    FOR v_next IN
        SELECT o.observer_id, o.entity_id, o.start_at, o.end_at, o.content FROM (
            SELECT (SELECT r.target_entity_id FROM reference_at(o.version_id, '/content/observerVersionId') r) AS observer_id,
                   o.entity_id, lower(o.fact_range) AS start_at, upper(o.fact_range) AS end_at,
                   (SELECT c.content FROM version_by_id(o.content_version_id) c)
            FROM everwas.current_observations o
            WHERE o.content_schema_id = v_type_id AND o.fact_range && v_around OFFSET 0) o
        ORDER BY o.observer_id, o.start_at, o.end_at, o.entity_id
    LOOP
        CONTINUE WHEN v_next.content IS NULL;
        IF v_next.observer_id = v_held.observer_id THEN
            IF v_next.end_at < v_held.end_at THEN
                v_next.start_at := greatest(v_next.start_at, from_at);
                v_next.end_at := least(v_next.end_at, to_at);
                IF v_next.start_at < v_next.end_at THEN
                    RETURN NEXT v_next;
                END IF;
                CONTINUE;
            ELSIF v_next.start_at > v_held.end_at AND v_next.start_at <= v_held.end_at + longest_gap THEN
                v_held.end_at := v_held.end_at + (v_next.start_at - v_held.end_at) / 2;
                v_next.start_at := v_held.end_at;
            END IF;
        END IF;
        IF v_held.observation_id IS NOT NULL THEN
            v_held.start_at := greatest(v_held.start_at, from_at);
            v_held.end_at := least(v_held.end_at, to_at);
            IF v_held.start_at < v_held.end_at THEN
                RETURN NEXT v_held;
            END IF;
        END IF;
        v_held := v_next;
    END LOOP;
    IF v_held.observation_id IS NOT NULL THEN
        v_held.start_at := greatest(v_held.start_at, from_at);
        v_held.end_at := least(v_held.end_at, to_at);
        IF v_held.start_at < v_held.end_at THEN
            RETURN NEXT v_held;
        END IF;
    END IF;
END
$body$;

-- The parts of windows during which someone was there. `browser` is set for those that may take a tab's url.
CREATE OR REPLACE FUNCTION everwas_internal.active_windows(
    from_at timestamptz,
    to_at timestamptz,
    device text
) RETURNS SETOF doing
LANGUAGE plpgsql STABLE SECURITY INVOKER
AS $body$
#variable_conflict use_variable
DECLARE
    v_present constant stretch[] := ARRAY(
        SELECT s FROM filled_observations('afk-status', from_at, to_at) s
        WHERE s.content ->> 'status' = 'not-afk');
    v_calls constant text[] := presence_regexes();
    v_window stretch;
    v_observer_id uuid;
    v_away_ids uuid[];
    -- The periods in which this observer's windows count, in order, and the first that does not end before this one.
    v_starts timestamptz[];
    v_ends timestamptz[];
    v_first integer;
    v_browsers jsonb := '{}';
    v_by_blanks constant boolean := is_hidden_by_blanks('app-windows');
    v_doing doing;
BEGIN
    FOR v_window IN SELECT * FROM filled_observations('app-windows', from_at, to_at) LOOP
        IF v_window.observer_id IS DISTINCT FROM v_observer_id THEN
            v_observer_id := v_window.observer_id;
            v_doing.device := coalesce((SELECT o.device FROM observers() o WHERE o.observer_id = v_observer_id),
                                       'unknown');
            v_browsers := '{}';
            v_away_ids := (SELECT w.away_ids FROM watched_observers() w WHERE w.observer_id = v_observer_id);
            SELECT coalesce(array_agg(lower(p)), '{}'), array_agg(upper(p)), 1 INTO v_starts, v_ends, v_first
            FROM unnest(CASE WHEN v_away_ids IS NULL OR v_doing.device <> device
                             THEN tstzmultirange(tstzrange(from_at, to_at))
                             ELSE present_times(from_at, to_at, v_doing.device, (
                                 SELECT coalesce(range_agg(tstzrange(s.start_at, s.end_at)), '{}')
                                 FROM unnest(v_present) s WHERE s.observer_id = ANY (v_away_ids))) END) p;
        END IF;
        CONTINUE WHEN v_doing.device <> device;

        v_doing.observation_id := v_window.observation_id;
        v_doing.app := v_window.content ->> 'app';
        v_doing.title := v_window.content ->> 'title';
        v_doing.url := nullif(v_window.content ->> 'url', '');
        IF NOT v_browsers ? v_doing.app THEN
            v_browsers := v_browsers || jsonb_build_object(
                v_doing.app, (SELECT s.app FROM tab_sources(v_doing.device, ARRAY[v_doing.app]) s LIMIT 1));
        END IF;
        v_doing.browser := CASE WHEN v_doing.url IS NULL AND NOT is_hidden(v_window.content, v_by_blanks)
                                THEN v_browsers ->> v_doing.app END;

        -- Windows come nearly in order, so this moves little.
        WHILE v_ends[v_first - 1] > v_window.start_at LOOP
            v_first := v_first - 1;
        END LOOP;
        WHILE v_ends[v_first] <= v_window.start_at LOOP
            v_first := v_first + 1;
        END LOOP;
        IF v_calls <> '{}'
           AND (v_starts[v_first] <= v_window.start_at AND v_window.end_at <= v_ends[v_first]) IS NOT TRUE
           AND is_call(v_doing.app, v_doing.title, v_calls) THEN
            v_doing.start_at := v_window.start_at;
            v_doing.end_at := v_window.end_at;
            RETURN NEXT v_doing;
            CONTINUE;
        END IF;
        FOR v_no IN v_first..cardinality(v_starts) LOOP
            EXIT WHEN v_starts[v_no] >= v_window.end_at;
            v_doing.start_at := greatest(v_window.start_at, v_starts[v_no]);
            v_doing.end_at := least(v_window.end_at, v_ends[v_no]);
            RETURN NEXT v_doing;
        END LOOP;
    END LOOP;
END
$body$;

-- What the person was doing: windows, split by tabs if urls are wanted, and entries by hand.
CREATE FUNCTION everwas_internal.doings(
    from_at timestamptz,
    to_at timestamptz,
    of_device text,
    with_urls boolean
) RETURNS SETOF doing
LANGUAGE sql STABLE AS $body$
WITH windows AS MATERIALIZED (
    SELECT * FROM active_windows(from_at, to_at, of_device)
)
SELECT * FROM windows w WHERE w.browser IS NULL OR NOT with_urls
UNION ALL
SELECT p.*
FROM (SELECT w.device, w.browser, array_agg(ROW(w.*)::doing ORDER BY w.start_at) AS windows
      FROM windows w WHERE w.browser IS NOT NULL AND with_urls GROUP BY w.device, w.browser) b,
     split_by_tabs(b.windows, tabs_for(
         ARRAY(SELECT t FROM filled_observations('browser-tabs', from_at, to_at) t),
         b.device, b.browser)) p
UNION ALL
SELECT coalesce(o.device, 'unknown'), s.start_at, s.end_at, NULL, s.content ->> 'label', NULL,
       s.observation_id, NULL
FROM filled_observations('stopwatch', from_at, to_at, longest_gap => '0') s
LEFT JOIN observers() o USING (observer_id)
WHERE of_device IS NULL OR coalesce(o.device, 'unknown') = of_device
$body$;

-- ==== install
-- These guard against the owner's accidents; no other role has the right to write.
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE
    ON everwas.entities FOR EACH STATEMENT EXECUTE FUNCTION refuse_direct_write();
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE
    ON everwas.versions FOR EACH STATEMENT EXECUTE FUNCTION refuse_direct_write();
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE
    ON everwas.version_tombstones FOR EACH STATEMENT EXECUTE FUNCTION refuse_direct_write();
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE
    ON everwas.current_observations FOR EACH STATEMENT EXECUTE FUNCTION refuse_direct_write();
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE
    ON everwas.version_references FOR EACH STATEMENT EXECUTE FUNCTION refuse_direct_write();
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE
    ON everwas.superseded_observations FOR EACH STATEMENT EXECUTE FUNCTION refuse_direct_write();
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE
    ON everwas.retired_fields FOR EACH STATEMENT EXECUTE FUNCTION refuse_direct_write();
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE
    ON everwas.removals FOR EACH STATEMENT EXECUTE FUNCTION refuse_direct_write();
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE
    ON everwas.calls FOR EACH STATEMENT EXECUTE FUNCTION refuse_direct_write();
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE
    ON everwas.type_indexes FOR EACH STATEMENT EXECUTE FUNCTION refuse_direct_write();
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE
    ON everwas.index_keys FOR EACH STATEMENT EXECUTE FUNCTION refuse_direct_write();
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE
    ON everwas.restraints FOR EACH STATEMENT EXECUTE FUNCTION refuse_direct_write();
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE
    ON everwas.archived_versions FOR EACH STATEMENT EXECUTE FUNCTION refuse_direct_write();
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE
    ON everwas.closed_versions FOR EACH STATEMENT EXECUTE FUNCTION refuse_direct_write();
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE
    ON everwas.summaries FOR EACH STATEMENT EXECUTE FUNCTION refuse_direct_write();
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE
    ON everwas.summary_totals FOR EACH STATEMENT EXECUTE FUNCTION refuse_direct_write();
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE
    ON everwas.summary_sources FOR EACH STATEMENT EXECUTE FUNCTION refuse_direct_write();
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE
    ON everwas.notes FOR EACH STATEMENT EXECUTE FUNCTION refuse_direct_write();
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE
    ON everwas.table_histories FOR EACH STATEMENT EXECUTE FUNCTION refuse_direct_write();
CREATE OR REPLACE TRIGGER guard BEFORE UPDATE OR DELETE OR TRUNCATE
    ON everwas.table_log FOR EACH STATEMENT EXECUTE FUNCTION refuse_direct_write();
CREATE OR REPLACE TRIGGER guard BEFORE UPDATE OR DELETE OR TRUNCATE
    ON everwas.table_notes FOR EACH STATEMENT EXECUTE FUNCTION refuse_direct_write();
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE
    ON everwas.kept_rows FOR EACH STATEMENT EXECUTE FUNCTION refuse_direct_write();

-- What a DBA granted or revoked stands. Default privileges do not, nor does anything that lets a reader write.
DO $$
DECLARE
    v_were_stripped constant boolean := current_setting('everwas.rights_were_stripped');
    v_readers constant text := array_to_string(ARRAY['PUBLIC', 'everwas_reader'] || ARRAY(
        SELECT id::regrole::text FROM unnest(current_setting('everwas.granted_everything')::oid[]) id
        WHERE id <> 0 AND pg_has_role(id, 'everwas_reader', 'MEMBER')
          AND NOT pg_has_role(id, 'everwas_writer', 'MEMBER')), ', ');
    v_row record;
BEGIN
    PERFORM copy_rights(NULL, p.oid) FROM pg_proc p WHERE p.pronamespace = 'everwas_internal'::regnamespace;
    FOR v_row IN
        SELECT DISTINCT a.grantee FROM pg_namespace n, aclexplode(n.nspacl) a
        WHERE n.nspname = 'everwas_internal' AND a.grantee <> n.nspowner
    LOOP
        EXECUTE format('REVOKE ALL ON SCHEMA everwas_internal FROM %s', grantee_name(v_row.grantee));
    END LOOP;
    GRANT USAGE ON SCHEMA everwas_internal TO everwas_admin;

    -- A routine that gained arguments is a new one to PostgreSQL, and takes the rights of the one before it.
    FOR v_row IN
        SELECT g.*, g.routine <> ALL (current_setting('everwas.earlier_routines')::oid[]) AS is_new,
               (SELECT o.routine FROM outdated_routines() o WHERE o.name = g.name) AS predecessor
        FROM granted_routines() g WHERE g.serves IS NULL
    LOOP
        IF v_row.is_new THEN
            PERFORM copy_rights(ARRAY[v_row.predecessor], v_row.routine);
        END IF;
        IF (v_row.is_new AND v_row.predecessor IS NULL) OR v_were_stripped
           OR (v_row.writes AND has_function_privilege('public', v_row.routine, 'EXECUTE'))
           OR (SELECT p.proacl IS NULL FROM pg_proc p WHERE p.oid = coalesce(v_row.predecessor, v_row.routine)) THEN
            EXECUTE format('REVOKE ALL ON ROUTINE %s FROM PUBLIC', v_row.routine);
            EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO %s', v_row.routine, v_row.role);
            IF v_row.name = 'health' THEN
                GRANT EXECUTE ON ROUTINE everwas.health TO pg_monitor;
            END IF;
        END IF;
        IF v_row.writes THEN
            EXECUTE format('REVOKE ALL ON ROUTINE %s FROM %s CASCADE', v_row.routine, v_readers);
        END IF;
    END LOOP;

    -- Whoever may call a routine may call its steps.
    FOR v_row IN
        SELECT step.routine AS step, array_agg(served.routine) AS served
        FROM granted_routines() step
        JOIN granted_routines() served ON served.name = ANY (string_to_array(step.serves, ' ')) GROUP BY step.routine
    LOOP
        PERFORM copy_rights(v_row.served, v_row.step);
    END LOOP;
    FOR v_row IN
        SELECT DISTINCT a.grantee FROM pg_proc p, aclexplode(p.proacl) a
        WHERE p.pronamespace = 'everwas_internal'::regnamespace
    LOOP
        EXECUTE format('GRANT USAGE ON SCHEMA everwas_internal TO %s', grantee_name(v_row.grantee));
    END LOOP;

    FOR v_row IN
        SELECT * FROM table_writers() w
        WHERE w.is_reader OR w.written <> ALL (current_setting('everwas.earlier_tables')::oid[])
    LOOP
        EXECUTE format('REVOKE INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER ON %s FROM %s CASCADE',
                       v_row.written, grantee_name(v_row.grantee));
    END LOOP;
    IF v_were_stripped OR (SELECT c.relacl IS NULL FROM pg_class c WHERE c.oid = 'everwas.versions'::regclass) THEN
        GRANT USAGE ON SCHEMA everwas TO everwas_reader;
        GRANT SELECT ON everwas.versions, everwas.entities, everwas.version_tombstones, everwas.current_observations,
            everwas.version_references TO everwas_reader;
        GRANT SELECT ON everwas.archived_versions TO everwas_reader;
        GRANT USAGE ON SCHEMA everwas TO pg_monitor;
    END IF;
END
$$;

-- What is left to do once the routines are there.
DO $$
BEGIN
    PERFORM forward_outdated_routines();

    INSERT INTO everwas.time_zones (name) SELECT * FROM server_time_zones() ON CONFLICT DO NOTHING;
    -- Format 1 took some other files for zones. One that is in use stays, so that its observations are still sound.
    DELETE FROM everwas.time_zones z
    WHERE CASE WHEN z.name !~ '^[A-Z]' THEN NOT EXISTS (
        SELECT FROM everwas.versions v WHERE v.category = 'observation' AND v.content ->> 'timeZone' = z.name) END;

    -- Format 2 left a field that was retired from inside a json field in the keys of that one.
    IF current_setting('everwas.begun_step') = '2' THEN
        PERFORM refill_index(x) FROM indexes_above_retired_fields() x;
    END IF;

    -- Other routines made the summaries, perhaps by other rules.
    IF set_config('everwas.writing', 'on', true) IS NULL THEN END IF;
    PERFORM drop_summaries(ARRAY(SELECT s.summary_id FROM everwas.summaries s));
    IF set_config('everwas.writing', '', true) IS NULL THEN END IF;

    -- With no data to convert the upgrade ends here, and no caller ever sees the gate closed.
    IF NOT EXISTS (SELECT FROM everwas.format_steps WHERE applied_at IS NULL AND converts_data) THEN
        PERFORM finish_upgrade();
    END IF;
END
$$;

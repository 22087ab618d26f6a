-- Generated from procedures/ by `make generate`; do not edit.
--
-- Both installers run this first. It changes nothing, refuses an upgrade that cannot succeed, and
-- prepares the connection for the steps.

SET search_path = pg_catalog, pg_temp;
SET standard_conforming_strings = on;
SET default_transaction_isolation = 'read committed';

DO $$
BEGIN
    -- Two installers take turns.
    PERFORM pg_advisory_lock(28559150731977076);
END
$$;

DO $$
DECLARE
    v_step integer;
    v_in_the_way text;
BEGIN
    IF current_setting('server_version_num')::integer < 150000 THEN
        RAISE 'Everwas needs PostgreSQL 15 or later, and this server is %.', current_setting('server_version');
    ELSIF getdatabaseencoding() <> 'UTF8' THEN
        RAISE 'Everwas needs a database with the encoding UTF8, and this one has %.', getdatabaseencoding();
    ELSIF to_regnamespace('everwas') IS NULL THEN
        RETURN;
    ELSIF to_regclass('everwas.format_steps') IS NULL THEN
        RAISE 'This database has a schema named everwas that is not a store; rename or drop it.';
    END IF;

    -- What an upgrade makes must belong to the store's owner, also when a superuser runs it.
    PERFORM set_config('role', pg_get_userbyid(nspowner), false) FROM pg_namespace WHERE nspname = 'everwas';

    v_step := (SELECT max(step) FROM everwas.format_steps);
    IF v_step > 1 THEN
        RAISE 'The store has format %, which is newer than this release of Everwas (1); use a newer release.', v_step;
    ELSIF v_step = 1 THEN
        RETURN;
    END IF;

    WITH outdated AS (
        SELECT p.oid, p.proname, p.proacl FROM pg_proc p
        WHERE p.pronamespace = to_regnamespace('everwas')
          AND strpos(p.prosrc, '-- Part of Everwas: an upgrade replaces this routine.') > 0
          AND format('%s(%s)', p.proname, oidvectortypes(p.proargtypes)) <> ALL (ARRAY[
              'rebuild(integer, bigint)',
              'stats()',
              'verify()',
              'delete_entity(uuid)',
              'forget(timestamp with time zone, timestamp with time zone, text, jsonb, jsonpath, uuid, uuid, integer, boolean, bigint, bigint, bigint)',
              'format_version()',
              'last_breaking_step()',
              'changes(bigint, integer)',
              'observed_range(timestamp with time zone, timestamp with time zone, text)',
              'summarize(timestamp with time zone, timestamp with time zone, text, text, text, text, time without time zone, jsonb, jsonpath, uuid, uuid, text, jsonb, uuid, interval)',
              'trace(uuid, integer)',
              'view_sql(text)',
              'entity_id_of(uuid)',
              'get_entity(uuid, timestamp with time zone)',
              'get_version(uuid)',
              'list_entities(text, text, integer, text, timestamp with time zone, jsonb, jsonpath, uuid)',
              'list_observations(timestamp with time zone, timestamp with time zone, text, integer, text, timestamp with time zone, jsonb, jsonpath, uuid, uuid)',
              'list_referrers(uuid, text, integer, text)',
              'list_versions(uuid)',
              'retire_field(text, text, integer, boolean, bigint)',
              'submit(jsonb, boolean, boolean)',
              'create_entity(text, jsonb, uuid, uuid)',
              'define_type(text, jsonb, text, text)',
              'new_id()',
              'observe(uuid, uuid, timestamp with time zone, timestamp with time zone, text, uuid, uuid, uuid)',
              'update_entity(uuid, jsonb, uuid)',
              'export()',
              'restore(regclass)'
          ])
    ), dropped (catalog, id) AS (
        SELECT 'pg_proc'::regclass, oid FROM outdated
        UNION ALL SELECT 'pg_proc'::regclass, oid FROM pg_proc WHERE pronamespace = to_regnamespace('everwas_internal')
        UNION ALL SELECT 'pg_type'::regclass, oid FROM pg_type WHERE typnamespace = to_regnamespace('everwas_internal')
    )
    SELECT string_agg(DISTINCT pg_describe_object(d.classid, d.objid, 0), ', ') INTO v_in_the_way
    FROM dropped
    JOIN pg_depend d ON d.refclassid = dropped.catalog AND d.refobjid = dropped.id AND d.deptype = 'n'
    CROSS JOIN pg_identify_object(d.classid, d.objid, 0) dependent
    WHERE dependent.schema IS DISTINCT FROM 'everwas_internal' AND dependent.identity NOT LIKE 'guard on everwas.%';
    IF v_in_the_way IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING MESSAGE = format(
            'The upgrade must replace something that these depend on: %s. Drop them, upgrade, and make them again.',
            replace(v_in_the_way, 'rule _RETURN on ', ''));
    END IF;
END
$$;

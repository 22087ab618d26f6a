-- Generated from procedures/ by `make generate`; do not edit.
--
-- Both installers begin each of their transactions with this. It changes nothing, refuses an upgrade that
-- cannot succeed, and leaves what it found in settings. Those and its lock end with the transaction, so
-- nothing stays on a pooler's connection.

SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL standard_conforming_strings = on;

DO $$
BEGIN
    -- Two installers take turns.
    PERFORM pg_advisory_xact_lock(28559150731977076);
END
$$;

DO $$
DECLARE
    v_step integer := 0;
    v_needs_routines boolean;
    v_in_the_way text;
BEGIN
    IF current_setting('server_version_num')::integer < 150000 THEN
        RAISE 'Everwas needs PostgreSQL 15 or later, and this server is %.', current_setting('server_version');
    ELSIF getdatabaseencoding() <> 'UTF8' THEN
        RAISE 'Everwas needs a database with the encoding UTF8, and this one has %.', getdatabaseencoding();
    END IF;

    IF to_regnamespace('everwas') IS NOT NULL THEN
        IF to_regclass('everwas.format_steps') IS NULL THEN
            RAISE 'This database has a schema named everwas that is not a store; rename or drop it.';
        END IF;
        -- What an upgrade makes must belong to the store's owner, also when a superuser runs it.
        PERFORM set_config('role', pg_get_userbyid(nspowner), true) FROM pg_namespace WHERE nspname = 'everwas';
        v_step := (SELECT max(step) FROM everwas.format_steps);
    END IF;
    IF v_step > 4 THEN
        RAISE 'The store has format %, which is newer than this release of Everwas (%); use a newer release.',
            v_step, 4;
    END IF;

    -- A dump of the schema everwas alone lacks the internal one.
    v_needs_routines := v_step < 4 OR to_regproc('everwas_internal.rights_faults') IS NULL;
    IF NOT v_needs_routines THEN
        v_needs_routines := EXISTS (SELECT FROM everwas_internal.rights_faults());
    END IF;

    SELECT string_agg(DISTINCT pg_describe_object(d.classid, d.objid, 0), ', ') INTO v_in_the_way
    FROM (SELECT tableoid, oid FROM pg_proc WHERE pronamespace = to_regnamespace('everwas_internal')
          UNION ALL
          SELECT tableoid, oid FROM pg_type WHERE typnamespace = to_regnamespace('everwas_internal')) i (catalog, id)
    JOIN pg_depend d ON d.refclassid = i.catalog AND d.refobjid = i.id AND d.deptype = 'n'
    CROSS JOIN pg_identify_object(d.classid, d.objid, 0) dependent
    WHERE v_needs_routines AND dependent.schema IS DISTINCT FROM 'everwas_internal'
      AND dependent.identity
          !~ '^(guard|finish_call|release_claims|drop_thinned_call|drop_outdated_summary) on everwas\.';
    IF v_in_the_way IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING MESSAGE = format(
            'These depend on the schema everwas_internal, which is not public and must be replaced: %s. '
            'Drop them, and upgrade again.', replace(v_in_the_way, 'rule _RETURN on ', ''));
    END IF;

    PERFORM set_config('everwas.begun_step', v_step::text, true),
            set_config('everwas.needs_routines', v_needs_routines::text, true),
            set_config('everwas.earlier_routines', ARRAY(
                SELECT oid FROM pg_proc WHERE pronamespace = to_regnamespace('everwas'))::text, true),
            set_config('everwas.earlier_tables', ARRAY(
                SELECT oid FROM pg_class WHERE relnamespace = to_regnamespace('everwas'))::text, true),
            set_config('everwas.granted_everything', ARRAY(
                SELECT a.grantee FROM pg_proc p, aclexplode(p.proacl) a
                WHERE p.pronamespace = to_regnamespace('everwas_internal') AND p.proname = 'save' AND a.grantee <> p.proowner)::text, true),
            set_config('everwas.rights_were_stripped',
                EXISTS (SELECT FROM pg_namespace n JOIN pg_proc p ON p.pronamespace = n.oid AND p.proname = 'save'
                        WHERE n.nspname = 'everwas_internal'
                          AND (has_function_privilege('public', p.oid, 'EXECUTE')
                               OR NOT EXISTS (SELECT FROM aclexplode(n.nspacl) a WHERE a.grantee = to_regrole('everwas_admin'))))::text, true);
END
$$;

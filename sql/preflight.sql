-- Generated from procedures/ by `make generate`; do not edit.
--
-- Both installers begin each of their transactions with this. It refuses an upgrade that cannot succeed, and
-- leaves what it found in settings. Those and its locks end with the transaction, so nothing stays on a
-- pooler's connection.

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
    v_needs_routines boolean := false;
    v_has_worked boolean := false;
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
        -- After a restore of the schema without the data, the tables say which steps it has had.
        IF NOT EXISTS (SELECT FROM everwas.format_steps) THEN
            v_needs_routines := true;
            INSERT INTO everwas.format_steps (step, breaking, converts_data, applied_at)
            SELECT s.step, s.breaking, false, now() FROM (VALUES
                (1, true, 'everwas.format_steps'),
                (2, false, 'everwas.calls'),
                (3, false, 'everwas.archived_versions'),
                (4, false, 'everwas.table_histories')
            ) s (step, breaking, first_table) WHERE to_regclass(s.first_table) IS NOT NULL;
            INSERT INTO everwas.writer_turn (turn) SELECT 0 WHERE NOT EXISTS (SELECT FROM everwas.writer_turn);
        END IF;
        SELECT max(step), count(applied_at) > 0 INTO v_step, v_has_worked FROM everwas.format_steps;
    END IF;
    IF v_step > 4 THEN
        RAISE 'The store has format %, which is newer than this release of Everwas (%); use a newer release.',
            v_step, 4;
    ELSIF v_has_worked AND v_step < 4
          AND current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        RAISE 'An upgrade needs READ COMMITTED, or it could miss what others have saved; run everwas migrate first.';
    END IF;

    -- A dump of the schema everwas alone lacks the internal one.
    v_needs_routines := v_needs_routines OR v_step < 4
                        OR to_regproc('everwas_internal.rights_faults') IS NULL;
    IF NOT v_needs_routines THEN
        v_needs_routines := EXISTS (SELECT FROM everwas_internal.rights_faults());
    END IF;

    IF v_needs_routines AND NOT (SELECT r.rolsuper OR r.rolcreaterole FROM pg_roles r WHERE r.rolname = current_user)
        AND (pg_has_role(to_regrole('everwas_writer'), to_regrole('everwas_reader'), 'MEMBER')
             AND pg_has_role(to_regrole('everwas_admin'), to_regrole('everwas_writer'), 'MEMBER')) IS NOT TRUE THEN
        RAISE insufficient_privilege USING MESSAGE = format(
            'Everwas needs three roles that you may not create. Ask an administrator to run: '
            'CREATE ROLE everwas_reader NOLOGIN; CREATE ROLE everwas_writer NOLOGIN; '
            'CREATE ROLE everwas_admin NOLOGIN; '
            'GRANT everwas_reader TO everwas_writer; GRANT everwas_writer TO everwas_admin; '
            'GRANT everwas_reader, everwas_writer, everwas_admin TO %I WITH ADMIN OPTION;', current_user);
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
                SELECT oid FROM pg_class WHERE relnamespace = to_regnamespace('everwas') AND v_has_worked)::text, true),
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

-- Before the routines are replaced, all who use them must have left. A writer may hold any of these locks and want
-- another, so this gives all of them up well before the server would look for a deadlock, and tries again.
DO $$
DECLARE
    v_patience constant interval := least(current_setting('deadlock_timeout')::interval * 0.4, '400 ms');
    v_timeout constant text := current_setting('lock_timeout');
    v_last_try constant timestamptz := clock_timestamp() + coalesce(nullif(v_timeout::interval, '0'), '5 min');
    v_tables regclass[];
    v_own constant regclass[] := ARRAY(
        SELECT c.oid FROM pg_class c WHERE c.relnamespace = to_regnamespace('everwas') AND c.relkind = 'r'
          AND c.relname = ANY (ARRAY['format_steps', 'entities', 'versions', 'version_tombstones',
                               'current_observations', 'version_references', 'superseded_observations',
                               'retired_fields', 'removals', 'writer_turn', 'time_zones', 'staged_records', 'calls',
                               'claims', 'type_indexes', 'index_keys', 'restraints', 'thinned_calls', 'last_jobs',
                               'archived_versions', 'closed_versions', 'summaries', 'summary_totals',
                               'summary_sources', 'outdated_summaries', 'notes', 'table_histories', 'table_log',
                               'table_notes', 'kept_rows', 'table_types', 'row_keys'])
        ORDER BY c.relname <> 'format_steps', c.oid);
    v_table regclass;
    v_until timestamptz;
    v_name text;
BEGIN
    IF current_setting('everwas.begun_step') = '0' OR NOT current_setting('everwas.needs_routines')::boolean THEN
        RETURN;
    END IF;
    LOOP
        -- The table that was busy comes first.
        v_tables := ARRAY(
            SELECT t.tgrelid FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
            WHERE (p.pronamespace = to_regnamespace('everwas_triggers') OR p.oid = to_regproc('everwas.track_rows'))
              AND t.tgparentid = 0 AND has_table_privilege(t.tgrelid, 'UPDATE, DELETE, TRUNCATE')
            GROUP BY t.tgrelid ORDER BY t.tgrelid IS DISTINCT FROM v_table, t.tgrelid);
        EXIT WHEN v_tables = '{}';
        v_until := clock_timestamp() + v_patience;
        BEGIN
            FOREACH v_table IN ARRAY v_tables || v_own LOOP
                PERFORM set_config('lock_timeout', greatest(
                    ceil(extract(epoch FROM v_until - clock_timestamp()) * 1000), 1)::text, true);
                -- Format 3's triggers are dropped, which readers must wait for too.
                EXECUTE format('LOCK TABLE %s IN %s MODE', v_table, CASE
                    WHEN v_table = ANY (v_tables) AND to_regproc('everwas.track_rows') IS NULL THEN 'SHARE'
                    ELSE 'ACCESS EXCLUSIVE' END);
            END LOOP;
            PERFORM set_config('lock_timeout', v_timeout, true);
            EXIT;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            IF clock_timestamp() > v_last_try THEN
                RAISE 'Nothing was changed, because another transaction keeps using %; end it, and install again.',
                    v_table;
            END IF;
            PERFORM pg_sleep(random() * 0.4);
        END;
    END LOOP;
    LOCK TABLE everwas.format_steps;

    -- What the caller's own transaction has left for its commit must be done while the routines for it are there.
    FOR v_name IN SELECT DISTINCT k.conname FROM pg_constraint k
                  WHERE k.connamespace = 'everwas'::regnamespace AND k.contype = 't' ORDER BY 1
    LOOP
        EXECUTE format('SET CONSTRAINTS everwas.%1$I IMMEDIATE; SET CONSTRAINTS everwas.%1$I DEFERRED', v_name);
    END LOOP;
END
$$;

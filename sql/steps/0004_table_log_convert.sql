-- Moves the history of format 3's tracked tables from the entity store into the log. Their writers go on meanwhile.
DO $$
BEGIN
    LOOP
        -- Inside a caller's own transaction, the conversion is all or nothing.
        IF (pg_catalog.current_setting('everwas.in_one_transaction', true) OPERATOR(pg_catalog.<>) '') IS NOT TRUE THEN
            COMMIT;
            SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        END IF;
        PERFORM everwas_internal.begin_conversion_batch();
        IF pg_catalog.to_regclass('everwas.ix_versions_version_id') IS NULL THEN
            CREATE INDEX ix_versions_version_id
                ON everwas.versions ((CASE WHEN category = 'entity_schema' THEN version_id END))
                WHERE (CASE WHEN category = 'entity_schema' THEN version_id END) IS NOT NULL;
            CONTINUE;
        END IF;
        EXIT WHEN NOT everwas_internal.move_history_batch();
    END LOOP;
END
$$;

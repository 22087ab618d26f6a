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
        EXIT WHEN NOT everwas_internal.move_history_batch();
    END LOOP;
END
$$;

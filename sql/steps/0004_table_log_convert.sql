-- Moves the history of format 3's tracked tables from the entity store into the log. Their writers go on meanwhile.
DO $$
DECLARE
    v_last_id uuid;
BEGIN
    LOOP
        PERFORM everwas_internal.begin_conversion_batch();
        v_last_id := everwas_internal.move_history_batch(v_last_id);
        EXIT WHEN v_last_id IS NULL;
        -- Inside a caller's own transaction, the conversion is all or nothing.
        IF pg_catalog.current_setting('everwas.in_one_transaction', true) IS NULL
           OR pg_catalog.current_setting('everwas.in_one_transaction') OPERATOR(pg_catalog.=) '' THEN
            COMMIT;
            SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        END IF;
    END LOOP;
END
$$;

-- The floor of a single save: functions that write the same rows into a store's own tables, with no rule and no lock.
DO $$
DECLARE
    v_table regclass;
BEGIN
    FOR v_table IN SELECT tgrelid FROM pg_trigger WHERE tgname = 'guard' LOOP
        EXECUTE format('DROP TRIGGER guard ON %s', v_table);
    END LOOP;
END
$$;

CREATE SCHEMA floor;
CREATE SEQUENCE floor.seqs START 100000000000000000;

CREATE FUNCTION floor.create_entity(type_name text, new_content jsonb) RETURNS SETOF everwas.version
LANGUAGE plpgsql SET search_path = everwas_internal SET enable_seqscan = off AS $$
DECLARE
    v_entity_id uuid := make_id();
    v_version_id uuid := make_id();
    v_seq bigint := nextval('floor.seqs');
    v_type everwas.entities;
BEGIN
    SELECT * INTO v_type FROM everwas.entities WHERE resource_name = type_name;
    INSERT INTO everwas.calls VALUES (v_seq, v_seq, session_user);
    INSERT INTO everwas.entities VALUES (v_entity_id, 'business', v_type.entity_id, NULL, v_version_id, NULL, 1);
    RETURN QUERY INSERT INTO everwas.versions
    VALUES (v_version_id, v_entity_id, 1, NULL, v_type.current_version_id, 'business', now(), new_content, v_seq)
    RETURNING entity_id, version_id, previous_version_id, category, schema_version_id, recorded_at, content;
END
$$;

CREATE FUNCTION floor.update_entity(previous_id uuid, new_content jsonb) RETURNS SETOF everwas.version
LANGUAGE plpgsql SET search_path = everwas_internal SET enable_seqscan = off AS $$
DECLARE
    v_version_id uuid := make_id();
    v_seq bigint := nextval('floor.seqs');
    v_previous everwas.versions;
BEGIN
    SELECT * INTO v_previous FROM everwas.versions WHERE version_id = previous_id;
    INSERT INTO everwas.calls VALUES (v_seq, v_seq, session_user);
    UPDATE everwas.entities SET current_version_id = v_version_id, current_ordinal = current_ordinal + 1
    WHERE entity_id = v_previous.entity_id;
    RETURN QUERY INSERT INTO everwas.versions
    VALUES (v_version_id, v_previous.entity_id, v_previous.ordinal + 1, previous_id, v_previous.schema_version_id,
            'business', now(), new_content, v_seq)
    RETURNING entity_id, version_id, previous_version_id, category, schema_version_id, recorded_at, content;
END
$$;

CREATE FUNCTION floor.delete_entity(id uuid) RETURNS void
LANGUAGE plpgsql SET search_path = everwas_internal SET enable_seqscan = off AS $$
DECLARE
    v_seq bigint := nextval('floor.seqs');
BEGIN
    INSERT INTO everwas.calls VALUES (v_seq, v_seq, session_user);
    WITH deleted AS (DELETE FROM everwas.versions WHERE entity_id = id RETURNING version_id)
    INSERT INTO everwas.version_tombstones SELECT version_id, id FROM deleted;
    UPDATE everwas.entities
    SET category = NULL, schema_id = NULL, current_version_id = NULL, current_ordinal = NULL, deleted_at = now()
    WHERE entity_id = id;
    INSERT INTO everwas.removals VALUES (v_seq, id, now());
END
$$;

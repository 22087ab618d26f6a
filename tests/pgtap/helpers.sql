-- Short ways to write versions, with small numbers for ids.

CREATE FUNCTION id(n integer) RETURNS uuid IMMUTABLE
RETURN ('0190abcd-0000-7000-8000-' || lpad(n::text, 12, '0'))::uuid;

CREATE FUNCTION v4() RETURNS uuid IMMUTABLE RETURN '0190abcd-0000-4000-8000-000000000001'::uuid;

CREATE FUNCTION field(type text, more jsonb DEFAULT '{}') RETURNS jsonb
RETURN jsonb_build_object('type', type, 'nullable', false, 'required', false) || more;

CREATE FUNCTION a_version(entity integer, version integer, previous integer, category text, schema integer, content jsonb) RETURNS jsonb
RETURN jsonb_build_object('entityId', id(entity), 'versionId', id(version), 'previousVersionId', id(previous),
                          'category', category, 'schemaVersionId', id(schema), 'content', content);

CREATE FUNCTION a_type(entity integer, version integer, previous integer, name text, fields jsonb DEFAULT '{}') RETURNS jsonb
RETURN a_version(entity, version, previous, 'entity_schema', NULL,
                 jsonb_build_object('displayName', 'A', 'description', 'B', 'resourceName', name, 'fields', fields));

CREATE FUNCTION a_thing(entity integer, version integer, previous integer DEFAULT NULL, content jsonb DEFAULT '{}') RETURNS jsonb
RETURN a_version(entity, version, previous, 'business', 1, content);

CREATE FUNCTION link(target integer) RETURNS jsonb RETURN jsonb_build_object('link', id(target));

CREATE FUNCTION an_observation(entity integer, version integer, previous integer DEFAULT NULL, changes jsonb DEFAULT '{}') RETURNS jsonb
RETURN a_version(entity, version, previous, 'observation', NULL, jsonb_build_object(
    'observerVersionId', id(10), 'contentVersionId', id(11), 'inputSetVersionId', NULL,
    'startAt', NULL, 'endAt', NULL, 'timeZone', NULL) || changes);

CREATE FUNCTION period(start_at text, end_at text) RETURNS jsonb
RETURN jsonb_build_object('startAt', '2026-01-01T' || start_at || ':00Z', 'endAt', '2026-01-01T' || end_at || ':00Z');

CREATE FUNCTION at(clock text) RETURNS timestamptz RETURN ('2026-01-01T' || clock || ':00Z')::timestamptz;

CREATE FUNCTION an_input_set(entity integer, version integer, members uuid[]) RETURNS jsonb
RETURN a_version(entity, version, NULL, 'input_set', NULL, jsonb_build_object('members', members));

CREATE PROCEDURE save(VARIADIC versions jsonb[]) LANGUAGE sql AS $$ SELECT everwas.submit(to_jsonb(versions), atomic => true) $$;

CREATE PROCEDURE delete(entity integer) LANGUAGE sql AS $$ SELECT everwas.delete_entity(id(entity)) $$;

-- The type "things" (1), and the things 10, 11, 12 (versions 12 and 13) and 14, which is deleted.
CREATE PROCEDURE set_up() LANGUAGE sql AS $$
    CALL save(a_type(1, 1, NULL, 'things', jsonb_build_object('name', field('string'), 'link', field('reference'), 'any', field('json'))),
              a_thing(10, 10), a_thing(11, 11, NULL, '{"name": "seen"}'), a_thing(12, 12), a_thing(12, 13, 12), a_thing(14, 14));
    CALL delete(14);
$$;

-- The problem that a statement raises, or NULL.
CREATE FUNCTION problem_of(statement text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    v_detail text;
BEGIN
    EXECUTE statement;
    RETURN NULL;
EXCEPTION WHEN SQLSTATE 'PT400' OR SQLSTATE 'PT404' OR SQLSTATE 'PT409' OR SQLSTATE 'PT410' OR SQLSTATE 'PT413' THEN
    GET STACKED DIAGNOSTICS v_detail = PG_EXCEPTION_DETAIL;
    ASSERT SQLSTATE = 'PT' || (v_detail::jsonb ->> 'status') AND SQLERRM = v_detail::jsonb ->> 'detail';
    RETURN v_detail;
END $$;

CREATE FUNCTION refuses(statement text, status integer) RETURNS text
RETURN is((problem_of('SELECT ' || statement) ->> 'status')::integer, status, statement);

-- What a submission would do, as in "created retry skipped 409 VERSION-6". It is then undone.
CREATE FUNCTION outcome_of(versions jsonb, skip_deleted boolean DEFAULT false) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    v_result jsonb;
    v_raised jsonb;
BEGIN
    v_result := everwas.submit(versions, skip_deleted => skip_deleted);
    RAISE SQLSTATE 'UNDO0';
EXCEPTION
    WHEN SQLSTATE 'UNDO0' THEN
        ASSERT v_result -> 'problem' = 'null' OR (v_result #> '{problem,index}')::integer = jsonb_array_length(v_result -> 'versions');
        RETURN concat_ws(' ',
            (SELECT string_agg(CASE WHEN r -> 'created' = 'true' THEN 'created' WHEN r -> 'skipped' = 'true' THEN 'skipped' ELSE 'retry' END, ' ')
             FROM jsonb_array_elements(v_result -> 'versions') r),
            v_result #>> '{problem,status}', v_result #>> '{problem,rule}');
    WHEN SQLSTATE 'PT400' OR SQLSTATE 'PT413' THEN
        GET STACKED DIAGNOSTICS v_raised = PG_EXCEPTION_DETAIL;
        RETURN concat_ws(' ', 'raises', v_raised ->> 'status', v_raised ->> 'index', v_raised ->> 'path');
END $$;

CREATE FUNCTION gives(description text, expected text, VARIADIC versions jsonb[]) RETURNS text
RETURN is(outcome_of(to_jsonb(versions)), expected, description);

CREATE FUNCTION skipping_gives(description text, expected text, VARIADIC versions jsonb[]) RETURNS text
RETURN is(outcome_of(to_jsonb(versions), true), expected, description);

CREATE FUNCTION numbers(ids uuid[]) RETURNS integer[] RETURN ARRAY(SELECT right(i::text, 12)::integer FROM unnest(ids) i);

-- Follows a list's cursors to its end. The call has %s where the paging arguments go.
CREATE FUNCTION all_pages(call text, size integer) RETURNS integer[] LANGUAGE plpgsql AS $$
DECLARE
    v_all uuid[] := '{}';
    v_page uuid[];
    v_next text;
    v_cursors integer;
BEGIN
    LOOP
        EXECUTE format('SELECT array_agg(version_id), min(next), count(DISTINCT coalesce(next, '''')) FROM everwas.' || call,
                       format('page_size => %s, after => %L', size, v_next)) INTO v_page, v_next, v_cursors;
        ASSERT v_cursors = 1 AND cardinality(v_page) <= size;
        v_all := v_all || v_page;
        EXIT WHEN v_next IS NULL;
    END LOOP;
    RETURN numbers(v_all);
END $$;

-- A row's changes, as in `update {"n": 1} {"n": 2}`.
CREATE FUNCTION story_of(tracked regclass, key jsonb) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT concat_ws(' ', c.operation, c.before, c.after) FROM everwas.table_changes(tracked, key) c);
END $$;

CREATE FUNCTION last_change(tracked regclass, key jsonb) RETURNS text
RETURN (SELECT s[cardinality(s)] FROM story_of(tracked, key) s);

CREATE FUNCTION matches_its_history(tracked regclass, description text) RETURNS text
RETURN bag_eq(format($$SELECT t::text FROM everwas.table_as_of(NULL::%s, 'infinity') t$$, tracked),
              format('SELECT t::text FROM %s t', tracked), description);

CREATE FUNCTION refuses_saying(statement text, words text) RETURNS text
RETURN alike(problem_of(statement) ->> 'detail', '%' || words || '%', statement);

-- Evaluates an expression whose result is no line of a test.
CREATE PROCEDURE run(expression text) LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'SELECT ' || expression; END $$;

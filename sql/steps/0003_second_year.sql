-- Step 3: what a service needs in its second year. Like step 2, it rewrites no table, and adds no column to a public one.

INSERT INTO everwas.format_steps (step, breaking, converts_data) VALUES (3, false, false);

ALTER TABLE everwas.writer_turn ADD notifies boolean NOT NULL DEFAULT true;

-- Claims now last until their transaction commits. An extra row lists those that one call has made.
ALTER TABLE everwas.claims ADD claimed_rows tid[];

-- The calls of which an open transaction has deleted rows. No row outlives that transaction.
SET LOCAL client_min_messages = warning;
ALTER TABLE everwas.calls DROP thinned_calls CASCADE;
CREATE UNLOGGED TABLE everwas.thinned_calls (
    first_seq bigint,
    transaction_id xid8,
    CONSTRAINT pk_thinned_calls PRIMARY KEY (transaction_id, first_seq)
) WITH (vacuum_truncate = off);

-- Step 2: what applications need. It rewrites no table.
--
-- It adds no column to a public table either: a user's BEGIN ATOMIC function that returns the rows of one would break.

INSERT INTO everwas.format_steps (step, breaking, converts_data) VALUES (2, false, false);

-- Step 3: what a service needs in its second year. Like step 2, it rewrites no table, and adds no column to a public one.

INSERT INTO everwas.format_steps (step, breaking, converts_data) VALUES (3, false, false);

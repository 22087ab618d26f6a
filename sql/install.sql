-- Generated from procedures/ by `make generate`; do not edit.
--
-- Installs, upgrades or mends Everwas:  psql -d DATABASE -f sql/install.sql
-- Run it as the database's owner, outside a transaction. Running it again changes nothing.
\set ON_ERROR_STOP on
\set AUTOCOMMIT on
\set QUIET on
\encoding UTF8

-- All steps and the routines commit together, so a failure leaves the earlier release whole.
BEGIN ISOLATION LEVEL READ COMMITTED;
\ir preflight.sql
SELECT current_setting('everwas.begun_step') AS everwas_begun,
       current_setting('everwas.needs_routines') AS everwas_needs_routines \gset
SELECT :everwas_begun < 1 AS everwas_pending \gset
\if :everwas_pending
    \ir steps/0001_tables.sql
\endif
SELECT :everwas_begun < 2 AS everwas_pending \gset
\if :everwas_pending
    \ir steps/0002_applications.sql
\endif
SELECT :everwas_begun < 3 AS everwas_pending \gset
\if :everwas_pending
    \ir steps/0003_second_year.sql
\endif
SELECT :everwas_begun < 4 AS everwas_pending \gset
\if :everwas_pending
    \ir steps/0004_table_log.sql
\endif
\if :everwas_needs_routines
    \ir functions.sql
\endif
COMMIT;

SELECT applied_at IS NULL AS everwas_pending FROM everwas.format_steps WHERE step = 4 \gset
\if :everwas_pending
    \ir steps/0004_table_log_convert.sql
\endif

BEGIN ISOLATION LEVEL READ COMMITTED;
\ir preflight.sql
SELECT everwas_internal.finish_upgrade() AS everwas_format \gset
COMMIT;
\echo Everwas is installed, at format :everwas_format

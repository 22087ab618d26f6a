-- Generated from procedures/ by `make generate`; do not edit.
--
-- Installs or upgrades Everwas:  psql -d DATABASE -f sql/install.sql
-- Run it as the database's owner, outside a transaction. Running it again changes nothing.

\set ON_ERROR_STOP on
\set AUTOCOMMIT on
\set QUIET on
\encoding UTF8

\ir preflight.sql

\set everwas_begun 0
SELECT to_regclass('everwas.format_steps') IS NOT NULL AS everwas_exists \gset
\if :everwas_exists
    SELECT max(step) AS everwas_begun FROM everwas.format_steps \gset
\endif

SELECT :everwas_begun < 1 AS everwas_pending \gset
\if :everwas_pending
    BEGIN;
    \ir steps/0001_tables.sql
    \ir functions.sql
    COMMIT;
\endif

SELECT everwas_internal.finish_upgrade() AS everwas_format \gset
SELECT pg_advisory_unlock(28559150731977076) AS everwas_unlocked \gset
RESET ROLE;
RESET search_path;
RESET standard_conforming_strings;
RESET default_transaction_isolation;
\echo Everwas is installed, at format :everwas_format

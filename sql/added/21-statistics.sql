-- Keeps ANALYZE from storing the faces in arrays, composites, ranges and expressions. The trigger
-- before a command loads the library, so that it sees what the command defines.

CREATE FUNCTION facevec_guard_statistics() RETURNS event_trigger
    AS 'MODULE_PATHNAME' LANGUAGE c;

CREATE EVENT TRIGGER facevec_watch_statistics ON ddl_command_start
    WHEN TAG IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO', 'ALTER TABLE', 'ALTER TYPE',
                 'CREATE FOREIGN TABLE', 'ALTER FOREIGN TABLE', 'IMPORT FOREIGN SCHEMA',
                 'CREATE MATERIALIZED VIEW', 'ALTER MATERIALIZED VIEW', 'CREATE VIEW',
                 'CREATE INDEX', 'ALTER INDEX', 'CREATE STATISTICS', 'ALTER STATISTICS',
                 'CREATE SCHEMA')
    EXECUTE FUNCTION facevec_guard_statistics();
ALTER EVENT TRIGGER facevec_watch_statistics ENABLE ALWAYS;

CREATE EVENT TRIGGER facevec_guard_statistics ON ddl_command_end
    WHEN TAG IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO', 'ALTER TABLE', 'ALTER TYPE',
                 'CREATE FOREIGN TABLE', 'ALTER FOREIGN TABLE', 'IMPORT FOREIGN SCHEMA',
                 'CREATE MATERIALIZED VIEW', 'ALTER MATERIALIZED VIEW', 'CREATE VIEW',
                 'CREATE INDEX', 'ALTER INDEX', 'CREATE STATISTICS', 'ALTER STATISTICS',
                 'CREATE SCHEMA')
    EXECUTE FUNCTION facevec_guard_statistics();
ALTER EVENT TRIGGER facevec_guard_statistics ENABLE ALWAYS;


-- It is dropped once its successor has its grants.
ALTER FUNCTION facevec_link_pgvector() SET SCHEMA facevec_update;


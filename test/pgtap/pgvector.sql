SELECT plan(3);

SELECT throws_ok('SELECT facevec_link_pgvector()', '42704', NULL, 'there is nothing to link yet');

SELECT EXISTS (SELECT FROM pg_available_extensions WHERE name = 'vector') AS available \gset
\if :available
CREATE EXTENSION vector;
SELECT lives_ok('SELECT facevec_link_pgvector(), facevec_link_pgvector()', 'linking twice is harmless');
SELECT is('[1,2.5]'::vector::facevec::vector::text, '[1,2.5]', 'the casts go both ways');
\else
SELECT skip('pgvector is not installed', 2);
\endif

SELECT * FROM finish();

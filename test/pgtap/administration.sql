SELECT plan(8);

CREATE TABLE faces (id int PRIMARY KEY, embedding facevec(2));
INSERT INTO faces SELECT i, ARRAY[sin(i), cos(i)] FROM generate_series(1, 1000) i;
CREATE VIEW cached AS
SELECT col::text COLLATE "default", dims, rows::int FROM facevec_caches WHERE relation = 'faces'::regclass;

SELECT is(facevec_prewarm('faces'),
          pg_relation_size('faces') / current_setting('block_size')::int, 'every page is sent');
SELECT results_eq('TABLE cached', $$VALUES ('embedding', 2, 1000)$$);
SELECT isnt_empty($$SELECT FROM facevec_devices WHERE device = 'cpu' AND units > 0$$);
SELECT results_eq($$SELECT loads::int FROM facevec_stats WHERE relation = 'faces'::regclass$$,
                  'VALUES (1)');
SELECT is(facevec_evict('faces'), 1::bigint);
SELECT is_empty('TABLE cached');

-- Not called: the server may be in use, and would lose every cache and count.
SET ROLE pg_monitor;
SELECT throws_ok('SELECT facevec_stop()', '42501');
SELECT throws_ok('SELECT facevec_stats_reset()', '42501');
RESET ROLE;

SELECT * FROM finish();

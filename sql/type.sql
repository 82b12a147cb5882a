\set VERBOSITY terse
\pset null NULL
-- Modifiers
CREATE TABLE faces (a facevec, b facevec(3), c facevec(2, L2), d facevec(2, 'cosine')[]);
SELECT format_type(atttypid, atttypmod) FROM pg_attribute
 WHERE attrelid = 'faces'::regclass AND attnum > 0 ORDER BY attnum;
SELECT NULL::facevec(0);
SELECT NULL::facevec(16001);
SELECT NULL::facevec(l2);
SELECT NULL::facevec(2, manhattan);
SELECT NULL::facevec(2, hamming);
SELECT NULL::facevec(2, l2, l2);
INSERT INTO faces VALUES ('[1]', ARRAY[1, 2, 3], '{0.5,-0}'::float8[], '{"[1,2]"}') RETURNING *;
INSERT INTO faces (b) VALUES ('[1,2]');
INSERT INTO faces (b) VALUES (ARRAY[1, 2]);
INSERT INTO faces (d) VALUES ('{"[1]"}');
-- Only a change of dimensions reads the table
SELECT pg_relation_filenode('faces') AS filenode \gset
ALTER TABLE faces ALTER c TYPE facevec(2, ip);
SELECT pg_relation_filenode('faces') = :filenode AS kept;
ALTER TABLE faces ALTER c TYPE facevec(3, ip);
-- Distances
SELECT a, b, a <=> b AS cosine, a <-> b AS l2, a <#> b AS ip, face_score(a, b), face_similarity(a, b)
  FROM (VALUES ('[3,4]'::facevec, '[3,4]'::facevec), ('[3,4]', '[-6,-8]'), ('[1,0]', '[0,1]'),
               ('[3,4]', '[0,0]')) AS pairs (a, b);
SELECT '[1,2]'::facevec <-> '[1,2,3]';
-- Arithmetic
SELECT v + v AS sum, v - v AS difference, v * 2 AS twice, 0.5 * v AS half, v / 4 AS quarter,
       face_dims(v), face_norm(v), face_normalize(v), face_normalize(v - v) AS zero
  FROM CAST('[3,4]' AS facevec) AS v;
SELECT '[3e38]'::facevec + '[3e38]';
SELECT '[1]'::facevec + '[1,2]';
SELECT '[1]'::facevec / 0;
SELECT '[1]'::facevec * 'NaN'::float8;
-- Casts
SELECT v::real[], v::float8[] AS float8, v::jsonb AS jsonb FROM CAST('[0.1,1e10]' AS facevec) AS v;
SELECT '{{1,2}}'::int2[]::facevec, '{3}'::int8[]::facevec, '{0.1,1e-60}'::numeric[]::facevec;
SELECT j::facevec FROM unnest(ARRAY['[1,2]', '[["1","2"]]', '"[1. 2.]"', 'null']::jsonb[]) AS j;
SELECT '[1,null]'::jsonb::facevec;
SELECT '{"embedding":[1]}'::jsonb::facevec;
SELECT '{{1,2},{3,4}}'::real[]::facevec;
SELECT '{1,NULL}'::real[]::facevec;
SELECT '{}'::real[]::facevec;
SELECT '{NaN}'::numeric[]::facevec;
SELECT '{1e39}'::float8[]::facevec;
SELECT array_fill(1, ARRAY[16001])::facevec;
SELECT face_from_bytes('\x0000803f00');
SELECT face_from_bytes('\x0000803f', 'complex64');
-- Aggregates
SELECT person, avg(v), sum(v), variance(v)
  FROM (VALUES (1, '[1,10]'::facevec), (1, NULL), (1, '[3,10]'), (2, '[5,6]'), (3, NULL))
       AS shots (person, v)
 GROUP BY person ORDER BY person;
SELECT avg(v) FROM unnest('{[1],[1 2]}'::facevec[]) AS v;
SELECT sum(v) FROM unnest('{[3e38],[3e38]}'::facevec[]) AS v;

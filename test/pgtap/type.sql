SELECT plan(18);

SELECT is('[10000,10000]'::facevec <-> '[10001,10001]', sqrt(2::float8), 'an offset costs no digits');
SELECT is('[3e38,3e38]'::facevec <=> '[1e-45,1e-45]', 0::float8, 'extreme magnitudes have a cosine');
SELECT results_eq(
    $$SELECT v::text FROM unnest('{[0 0],[1 0],[1 1]}'::facevec[]) AS v
       ORDER BY face_similarity(v.v, '[1,1]') DESC$$,
    ARRAY['[1,1]', '[1,0]', '[0,0]'], 'a zero vector is the worst match');
SELECT ok(ARRAY[1] = ARRAY[1], 'the casts leave array comparison unambiguous');
SELECT results_eq(
    $$SELECT v::text FROM unnest('{[2],[1 1],[1],[-1 9]}'::facevec[]) AS v ORDER BY v.v$$,
    ARRAY['[-1,9]', '[1]', '[1,1]', '[2]'], 'vectors sort as arrays do');
SELECT is(facevec_hash('[-0,1]'), facevec_hash('[0,1]'), 'equal vectors hash alike');
SELECT is_empty(
    $$SELECT opcname FROM pg_opclass WHERE opcintype = 'facevec'::regtype AND NOT amvalidate(oid)$$,
    'the operator classes are whole');

CREATE TABLE faces AS
SELECT v AS one
  FROM generate_series(1, 100) AS i,
       LATERAL (SELECT array_fill(i % 8, ARRAY[64])::facevec) AS f (vector),
       LATERAL (SELECT CASE WHEN i > 25 THEN vector END) AS g (v);
ANALYZE faces;
SELECT results_eq(
    $$SELECT null_frac, avg_width FROM pg_stats WHERE tablename = 'faces' AND attname = 'one'$$,
    $$VALUES (0.25::real, 264)$$, 'statistics hold the null fraction and the width');

CREATE TABLE wide (embedding facevec);
INSERT INTO wide SELECT array_agg(sin(i)) FROM generate_series(1, 512) AS i;
SELECT is(pg_relation_size(reltoastrelid), 0::bigint, '512 dimensions stay in the row')
  FROM pg_class WHERE oid = 'wide'::regclass;
INSERT INTO wide SELECT array_agg(sin(i)) FROM generate_series(1, 16000) AS i;
SELECT is(max(face_dims(embedding)), 16000, '16000 dimensions can be stored') FROM wide;

SELECT results_eq(
    $$SELECT typname::text COLLATE "default" FROM pg_type WHERE typcategory = 'f' AND typispreferred$$,
    ARRAY['facevec'], 'facevec is the preferred type of its category');

SELECT is(facevec_from_probe('[1,2]'::json), '[1,2]', 'any probe converts');
SELECT is('[1,2]'::facevec || '[3]', '[1,2,3]', '|| joins vectors');
SELECT throws_ok($$SELECT array_fill(1, ARRAY[16000])::facevec || '[1]'$$, '54000', NULL,
                 '|| keeps the limit');
SELECT is('[1,2]'::facevec * '[3,4]', '[3,8]', '* multiplies element by element');
SELECT is('[1,2]'::facevec * '2', '[2,4]', 'an untyped number still scales');
SELECT throws_ok($$SELECT '[1,2]'::facevec * '[1,2,3]'$$, '22000', NULL, '* needs equal lengths');
SELECT results_eq(
    $$SELECT cosine_distance(v, '[4,-3]'), l2_distance(v, ARRAY[0, 0]), inner_product('[1,1]', v),
             l2_normalize(v)::text, vector_dims(v), vector_norm(v), vector_norm('[3,4]')
        FROM CAST('[3,4]' AS facevec) AS v$$,
    $$VALUES (1::float8, 5::float8, 7::float8, '[0.6,0.8]', 2, 5::float8, 5::float8)$$,
    'pgvector''s names');

SELECT * FROM finish();

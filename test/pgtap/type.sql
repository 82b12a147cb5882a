SELECT plan(11);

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
    $$SELECT typname::text COLLATE "default" FROM pg_type WHERE typcategory = 'f' ORDER BY typispreferred$$,
    ARRAY['facehash', 'facevec'], 'facevec is preferred in a category shared only with facehash');

SELECT * FROM finish();

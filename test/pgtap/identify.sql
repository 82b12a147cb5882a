SELECT plan(13);

CREATE TABLE faces (id int PRIMARY KEY, owner int, embedding facevec(1, l2));
INSERT INTO faces VALUES (1, 7, '[1]'), (2, 7, '[2]'), (3, 8, '[3]'), (4, 7, '[10]');

SELECT results_eq($$SELECT id_a::int, id_b::int, distance::int FROM face_pairs('faces', 1)$$,
                  'VALUES (1, 2, 1), (2, 3, 1)', 'the threshold is inclusive');
SELECT results_eq($$SELECT id_a::int, id_b::int FROM face_pairs('faces', 1, within => 'owner')$$,
                  'VALUES (1, 2)');
SELECT results_eq($$SELECT id::int, cluster::int, core FROM face_cluster('faces', 1, min_faces => 3)$$,
                  'VALUES (1, 1, false), (2, 1, true), (3, 1, false), (4, NULL, false)');
SELECT results_eq($$SELECT enrolled, (face).id FROM face_enroll((5, 7, '[10.5]')::faces, 1)$$,
                  'VALUES (false, 4)', 'a known face is returned');
SELECT results_eq($$SELECT enrolled, (face).id FROM face_enroll((5, 7, '[20]')::faces, 1)$$,
                  'VALUES (true, 5)', 'a new face is stored');
SELECT results_eq($$SELECT enrolled, (face).id FROM face_enroll_json(NULL::faces, '{"embedding": [20]}', 1)$$,
                  'VALUES (false, 5)');
CREATE VIEW watched AS SELECT 'w' AS id, '[9]'::facevec AS embedding;
SELECT results_eq($$SELECT id_a::int, key_b FROM face_pairs('faces', 1, other => 'watched')$$,
                  $$VALUES (4, 'w')$$);
SELECT results_eq($$SELECT cluster::int, label FROM face_cluster('faces', 1, label => 'owner')$$,
                  $$VALUES (1, '7'), (1, '7'), (2, '8'), (1, '7'), (1, '7')$$);

UPDATE faces SET embedding = embedding + '[100]';
INSERT INTO faces VALUES (6, 7, NULL), (7, 7, '[101]'), (8, 7, '[101]');
SELECT set_eq($$SELECT finding, rows FROM face_check('faces')$$,
              $$VALUES ('null values', 1::bigint), ('exact duplicates', 2)$$);

-- Ada is 1 from her mate. Bo is 6 from his, and 4 from Cy. The strangers are 3 and 30 from Cy.
CREATE TABLE gallery (person text, embedding facevec(1, l2));
CREATE TABLE probes (LIKE gallery);
INSERT INTO gallery VALUES ('ada', '[1]'), ('bo', '[11]'), ('cy', '[21]');
INSERT INTO probes VALUES ('ada', '[2]'), ('bo', '[17]'), ('x', '[24]'), ('y', '[51]');

SELECT results_eq($$SELECT rank::int, hit_rate::numeric FROM face_cmc('gallery', 'probes', 'person')$$,
                  'VALUES (1, 0.5), (2, 1), (3, 1)');
SELECT results_eq(
    $$SELECT ARRAY[threshold, "precision", recall, fpir, fnir]
        FROM face_evaluate('gallery', 'probes', 'person', '{6,1}')$$,
    $$VALUES ('{1, 1, 0.5, 0, 0.5}'::float8[]), ('{6, 0.5, 1, 0.5, 0}')$$);
SET client_min_messages = error; -- two strangers are too few to go by
SELECT results_eq(
    $$SELECT threshold > 29.9 AND threshold < 30, fpir::numeric, fnir::int, strangers::int, mated::int
        FROM face_threshold('gallery', 'probes', 'person', fpir => 0.5)$$,
    'VALUES (true, 0.5, 0, 2, 2)', 'the threshold stops short of the second stranger');
SELECT is_empty('SELECT FROM facevec_progress WHERE pid = pg_backend_pid()', 'ended calls are gone');

SELECT * FROM finish();

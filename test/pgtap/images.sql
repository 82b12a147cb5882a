SELECT plan(19);

CREATE FUNCTION pgm(width int, height int, pixels int[]) RETURNS bytea
    RETURN convert_to(format('P2 %s %s 255 %s ', width, height, array_to_string(pixels, ' ')), 'UTF8');
CREATE TABLE patterns AS
SELECT pgm(8, 8, ARRAY(SELECT 200 * (p < 32)::int FROM generate_series(0, 63) p)) AS bright_top,
       pgm(9, 8, ARRAY(SELECT p % 9 * 20 FROM generate_series(0, 71) p)) AS ramp,
       pgm(32, 32, ARRAY(SELECT p * p % 251 FROM generate_series(0, 1023) p)) AS squares;

SELECT is(face_ahash(bright_top), 'ffffffff00000000', 'the top is above the mean') FROM patterns;
SELECT is(face_dhash(ramp), 'ffffffffffffffff', 'each pixel is brighter than the last') FROM patterns;
SELECT is(face_phash(squares), 'f58b15aa359c2a8d', 'as ImageHash has it') FROM patterns;
SELECT is(face_ahashes(ARRAY[bright_top, NULL]), '{ffffffff00000000,NULL}') FROM patterns;
SELECT is(face_dhashes(ARRAY[NULL, ramp]), '{NULL,ffffffffffffffff}') FROM patterns;
SELECT is(face_phashes(ARRAY[[squares]]), '{{f58b15aa359c2a8d}}') FROM patterns;
SELECT is(face_phash(face_image(squares)), face_phash(squares), 'the PNG has the same pixels')
  FROM patterns;
SELECT is(substr(face_image(squares, 3, 5), 13, 12), 'IHDR'::bytea || int4send(3) || int4send(5),
          'the PNG has the size asked for')
  FROM patterns;
SELECT is(face_image_info(ramp)::text, '(pgm,9,8,)') FROM patterns;
SELECT is((face_image_info('')).error, 'image is cut off: The file is empty');

-- Two pixels vary, each by itself: the first with variance 200 / 3, the second with 50 / 3.
CREATE TABLE photos (id, photo) AS
VALUES (1, pgm(2, 2, '{90,100,7,7}')), (2, pgm(2, 2, '{110,100,7,7}')),
       (3, pgm(2, 2, '{100,95,7,7}')), (4, pgm(2, 2, '{100,105,7,7}'));
CREATE TABLE models AS SELECT eigenfaces(photo, 2, 'jacobi') AS model FROM photos;

SELECT results_eq('SELECT solver, images FROM facevec_last_training()', $$VALUES ('jacobi', 4)$$);
SELECT results_eq(
    'SELECT width, height, components, images, resizes FROM models, eigenface_info(model)',
    'VALUES (2, 2, 2, 4::bigint, false)');
SELECT results_eq(
    'SELECT component, eigenvalue::numeric(4, 2), explained::numeric(3, 2), cumulative::numeric(3, 2)
       FROM models, eigenface_spectrum(model)',
    'VALUES (1, 66.67, 0.8, 0.8), (2, 16.67, 0.2, 1)');
SELECT is((eigenface_info(eigenfaces(photo, 0.7))).components, 1, 'one explains 70 %') FROM photos;
SELECT cmp_ok(face_project(model, pgm(2, 2, '{90,103,7,7}')) <-> '[-10,3]', '<', 0.01::float8)
  FROM models;
SELECT is(face_project(model, ARRAY[photo, NULL]), ARRAY[face_project(model, photo), NULL])
  FROM models, photos WHERE id = 3;
SELECT is(face_project_agg(model, photo ORDER BY id),
          array_agg(face_project(model, photo) ORDER BY id))
  FROM models, photos;
SELECT is(face_reconstruct(model, '[-10,3]'), face_image(pgm(2, 2, '{90,103,7,7}'))) FROM models;
SELECT is(eigenface_image(model, 0), face_image(pgm(2, 2, '{100,100,7,7}')), 'the mean face')
  FROM models;

SELECT * FROM finish();

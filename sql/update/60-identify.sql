-- These have gained arguments.
CALL facevec_update.retire(
    'face_pairs(regclass, float8, text, text, jsonb, text, boolean)',
    'SELECT * FROM face_pairs($1, $2, $3, $4, $5, $6, $7)');
CALL facevec_update.retire(
    'face_cluster(regclass, float8, bigint, text, text, jsonb, text, boolean)',
    'SELECT id, key, cluster, core FROM face_cluster($1, $2, $3, $4, $5, $6, $7, $8)');
CALL facevec_update.retire(
    'face_cmc(regclass, regclass, text, bigint, text, text)',
    'SELECT * FROM face_cmc($1, $2, $3, $4, $5, $6)');
CALL facevec_update.retire(
    'face_evaluate(regclass, regclass, text, float8[], text, text)',
    'SELECT * FROM face_evaluate($1, $2, $3, $4, $5, $6)');
CALL facevec_update.retire(
    'face_threshold(regclass, regclass, text, float8, text, text)',
    'SELECT * FROM face_threshold($1, $2, $3, $4, $5, $6)');

ALTER FUNCTION face_check(regclass, text, text) SUPPORT facevec_gallery_support;
ALTER FUNCTION face_enroll(anyelement, float8, text, text, jsonb) SUPPORT face_enroll_support;


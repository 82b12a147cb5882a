
-- These looked their table up at every call.
CALL facevec_update.retire(
    'face_topk(text, anycompatible, bigint, text, float8, text, jsonb, text)',
    'SELECT * FROM face_topk(gallery::@extschema@.face_gallery, $2, $3, $4, $5, $6, $7, $8)');
CALL facevec_update.retire(
    'face_topk_batch(text, anycompatible, bigint, text, float8, text, jsonb, text)',
    'SELECT * FROM face_topk_batch(gallery::@extschema@.face_gallery, $2, $3, $4, $5, $6, $7, $8)');

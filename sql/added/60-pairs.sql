-- Duplicates and clusters

CREATE FUNCTION face_pairs(
    gallery regclass, max_distance float8, metric text DEFAULT NULL, col text DEFAULT NULL,
    filter jsonb DEFAULT NULL, within text DEFAULT NULL, force boolean DEFAULT false,
    other regclass DEFAULT NULL, other_col text DEFAULT NULL)
    RETURNS TABLE (id_a bigint, id_b bigint, key_a text, key_b text, distance float8)
    AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL RESTRICTED COST 100000
    SUPPORT facevec_gallery_support;
COMMENT ON FUNCTION face_pairs(regclass, float8, text, text, jsonb, text, boolean, regclass, text)
    IS 'every pair of rows within a distance';

CREATE FUNCTION face_cluster(
    gallery regclass, max_distance float8, min_faces bigint DEFAULT 2, metric text DEFAULT NULL,
    col text DEFAULT NULL, filter jsonb DEFAULT NULL, within text DEFAULT NULL,
    force boolean DEFAULT false, label text DEFAULT NULL, apart regclass DEFAULT NULL,
    distinct_in text DEFAULT NULL)
    RETURNS TABLE (id bigint, key text, cluster bigint, core boolean, label text)
    AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL RESTRICTED COST 100000
    SUPPORT facevec_gallery_support;
COMMENT ON FUNCTION face_cluster(
    regclass, float8, bigint, text, text, jsonb, text, boolean, text, regclass, text)
    IS 'groups rows into people by DBSCAN, keeping to names and exclusions';

-- The check of a column

CREATE FUNCTION face_check(gallery regclass, metric text DEFAULT NULL, col text DEFAULT NULL)
    RETURNS TABLE (finding text, rows bigint, hint text)
    AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL RESTRICTED COST 100000 ROWS 2
    SUPPORT facevec_gallery_support;
COMMENT ON FUNCTION face_check IS 'finds bad values, duplicates and mixed models in a column';

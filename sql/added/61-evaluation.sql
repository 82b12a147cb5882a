-- Evaluation. `label` has a default only so that `probes`, which precedes it, can have one.

CREATE FUNCTION face_cmc(
    gallery regclass, probes regclass DEFAULT NULL, label text DEFAULT NULL,
    max_rank bigint DEFAULT 20, metric text DEFAULT NULL, col text DEFAULT NULL,
    filter jsonb DEFAULT NULL)
    RETURNS TABLE (rank bigint, hit_rate float8)
    AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL RESTRICTED COST 100000 ROWS 20
    SUPPORT facevec_gallery_support;
COMMENT ON FUNCTION face_cmc(regclass, regclass, text, bigint, text, text, jsonb)
    IS 'how often the right person is among the first so many';

CREATE FUNCTION face_evaluate(
    gallery regclass, probes regclass DEFAULT NULL, label text DEFAULT NULL,
    thresholds float8[] DEFAULT NULL, metric text DEFAULT NULL, col text DEFAULT NULL,
    filter jsonb DEFAULT NULL)
    RETURNS TABLE (threshold float8, "precision" float8, recall float8, fpir float8, fnir float8)
    AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL RESTRICTED COST 100000 ROWS 20
    SUPPORT facevec_gallery_support;
COMMENT ON FUNCTION face_evaluate(regclass, regclass, text, float8[], text, text, jsonb)
    IS 'error rates at given thresholds';

CREATE FUNCTION face_threshold(
    gallery regclass, probes regclass DEFAULT NULL, label text DEFAULT NULL,
    fpir float8 DEFAULT 0.003, metric text DEFAULT NULL, col text DEFAULT NULL,
    filter jsonb DEFAULT NULL)
    RETURNS TABLE (threshold float8, fpir float8, fpir_upper float8, fnir float8,
                   strangers bigint, mated bigint)
    AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL RESTRICTED COST 100000 ROWS 1
    SUPPORT facevec_gallery_support;
COMMENT ON FUNCTION face_threshold(regclass, regclass, text, float8, text, text, jsonb)
    IS 'the largest threshold that few enough strangers pass';

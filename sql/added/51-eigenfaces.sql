-- An array of photos is fetched from its table by one core before face_project sees it.
-- The aggregate gets their TOAST pointers instead, and can have them read on several.
CREATE FUNCTION face_project_collect(internal, eigenmodel, bytea) RETURNS internal
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 5000;
CREATE FUNCTION face_project_finish(internal) RETURNS facevec[]
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE AGGREGATE face_project_agg(model eigenmodel, photo bytea) (
    SFUNC = face_project_collect, FINALFUNC = face_project_finish, STYPE = internal,
    SSPACE = 16000000, PARALLEL = SAFE
);
COMMENT ON AGGREGATE face_project_agg(eigenmodel, bytea)
    IS 'coordinates of each row''s image in a model';


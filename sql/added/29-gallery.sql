
-- How the search functions name a table. src/target/gallery_type.h says why it counts as a string.
CREATE DOMAIN face_gallery AS pg_catalog.regclass;
COMMENT ON DOMAIN face_gallery IS 'the table that a search names';
UPDATE pg_catalog.pg_type SET typcategory = 'S', typispreferred = true
 WHERE oid = '@extschema@.face_gallery'::pg_catalog.regtype::pg_catalog.oid;

CREATE FUNCTION facevec_gallery_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;

-- Stable, because the answer depends on the libraries and the memory that the host has.
CREATE FUNCTION face_image_info(
    photo bytea, OUT format text, OUT width integer, OUT height integer, OUT error text
) AS 'MODULE_PATHNAME' LANGUAGE c STABLE STRICT PARALLEL SAFE COST 5000;
COMMENT ON FUNCTION face_image_info IS 'format and upright size of an image, or why it cannot be read';


/* Finds an image's orientation in its metadata, in the places where Pillow looks. */
#ifndef FACEVEC_COMMON_PIXELS_ORIENTATION_H
#define FACEVEC_COMMON_PIXELS_ORIENTATION_H

#include "common/pixels/image.h"

/* With its terminating zero, it has the six bytes that stand before an EXIF block in JPEG. */
#define EXIF_PREFIX "Exif\0"

#define NO_TAG (-1)

/* An integer in the first directory of a TIFF file or an EXIF block, or NO_TAG. */
extern int64_t tiff_tag(Bytes tiff, uint32_t tag);

/* Values other than 2 to 8 leave the image as it is stored. */
extern Orientation orientation_from_tag(uint32_t value);

/* EXIF decides if it has the tag, and else XMP. Either may be empty or damaged. */
extern Orientation orientation_from_metadata(Bytes exif, Bytes xmp);

#endif

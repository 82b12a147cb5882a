/* The chunks of a PNG file that its pixels and its orientation depend on. */
#ifndef FACEVEC_COMMON_PIXELS_PNG_CHUNKS_H
#define FACEVEC_COMMON_PIXELS_PNG_CHUNKS_H

#include "common/pixels/image.h"

#define PNG_SIGNATURE "\x89PNG\r\n\x1a\n"
#define PNG_IHDR_BYTES 13

typedef struct PngChunks
{
	const uint8_t *header; /* the data of IHDR */
	Bytes palette;
	Bytes from_first_idat;
	size_t idat_bytes;   /* of data, in the run of IDAT chunks that starts there */
	bool ends_in_pixels; /* no chunk follows that run */
	Orientation orientation;
} PngChunks;

extern PngChunks find_png_chunks(Bytes file);

/* Takes the next chunk off `rest` if it is an IDAT, and gives as much of its data as there is. */
extern bool next_idat(Bytes *rest, Bytes *data);

#endif

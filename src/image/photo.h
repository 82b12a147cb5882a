/* Runs the code in pixels/ inside a backend. */
#ifndef FACEVEC_IMAGE_PHOTO_H
#define FACEVEC_IMAGE_PHOTO_H

#include "utils/array.h"

#include "common/pixels/image.h"

/*
 * Work on images happens between these two calls, in a memory context of its own. What it
 * allocates stays valid until photo_end; after an error it goes with the caller's context.
 */
extern MemoryContext photo_begin(void);
extern void photo_end(MemoryContext caller);

extern Bytes photo_bytes(Datum photo);
extern Image photo_decode(Datum photo);

/* Encodes an upright image, into the caller's context. */
extern bytea *photo_to_png(Image image, MemoryContext caller);

/* Raises an error unless a user may ask for an image of this size. */
extern void check_requested_size(int width, int height, int max_pixels);

/* The elements of a bytea[]. */
typedef struct Photos
{
	ArrayType *array;
	Datum *photos;
	bool *nulls;
	int count;
} Photos;

extern Photos photos_from_array(Datum array);

/* As photo_decode, but errors say which element it was. */
extern Image photos_decode(const Photos *photos, int index);

/* An array of the same shape and with the same NULLs. */
extern ArrayType *photos_result(const Photos *photos, Datum *values, Oid type);

#endif

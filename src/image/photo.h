/* Runs the code in pixels/ inside a backend. */
#ifndef FACEVEC_IMAGE_PHOTO_H
#define FACEVEC_IMAGE_PHOTO_H

#include "common/pixels/image.h"

/*
 * Work on images happens between these two calls, in a memory context of its own. What it
 * allocates stays valid until photo_end; after an error it goes with the caller's context.
 */
extern MemoryContext photo_begin(void);
extern void photo_end(MemoryContext caller);

extern Bytes photo_bytes(Datum photo);
extern Image photo_decode(Datum photo);

/* Returns NULL, or in place of an error about the file its text. */
extern char *photo_try_decode(Bytes file, Image *image);

/* Encodes an upright image, into the caller's context. */
extern bytea *photo_to_png(Image image, MemoryContext caller);

/* Raises an error unless a user may ask for an image of this size. */
extern void check_requested_size(int width, int height, int max_pixels);

/* The size of a model's images. */
typedef struct Frame
{
	int width;
	int height;
	bool resizes; /* images of another size are resized, not refused */
} Frame;

static inline Size
frame_pixels(Frame frame)
{
	return (Size) frame.width * frame.height;
}

extern Image fit_to_frame(Image image, Frame frame);

/* One of many photos. Errors say which. */
typedef struct Photo
{
	Datum value; /* a bytea, perhaps toasted */
	int index;   /* in its array, or among its aggregate's rows */
	bool in_array;
} Photo;

/* As photo_decode. */
extern Image photo_decode_one(const Photo *photo);

/* Writes the photo's pixels in the frame. It needs no photo_begin. */
extern void photo_fit(const Photo *photo, Frame frame, uint8 *pixels);

/* The same, but does nothing and returns false if the photo needs the decoder process. */
extern bool photo_fit_in_process(const Photo *photo, Frame frame, uint8 *pixels);

#endif

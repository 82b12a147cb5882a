/*
 * The images that eigenfaces() has collected, in chunks of one OP_IMAGES each.
 *
 * A small JPEG or PNG stays a file, for the trainer's threads to decode. Anything else becomes
 * pixels at once, so that large photos are not held in memory.
 */
#ifndef FACEVEC_IMAGE_ALBUM_H
#define FACEVEC_IMAGE_ALBUM_H

#include "nodes/pg_list.h"

#include "common/pixels/image.h"
#include "link/client.h"

typedef struct Album
{
	MemoryContext context;
	int width;
	int height;
	bool resizes; /* images of another size are resized, not refused */
	int images;
	int files; /* of the images */
	int64 free_bytes;
	List *chunks;
} Album;

extern Album album_start(MemoryContext context, int width, int height, bool resizes);

/* These two are called between photo_begin and photo_end. */
extern void album_add_image(Album *album, Image image);
extern void album_add_file(Album *album, Bytes file);

/* A copy without files, in the current context. Raises the error of a file that is at fault. */
extern Album album_decoded(const Album *album);

/* Sends every chunk to the trainer, and returns its last reply. */
extern Reply album_send(const Album *album);

#endif

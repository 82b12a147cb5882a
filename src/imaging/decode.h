/* Decodes training images on the trainer's threads. */
#ifndef FACEVEC_IMAGING_DECODE_H
#define FACEVEC_IMAGING_DECODE_H

#include "common/pixels/image.h"
#include "common/imaging_protocol.h"

typedef struct Picture
{
	Bytes bytes;
	bool is_file; /* else it is pixels of the right size already */
} Picture;

/*
 * The pictures lie one after another. Returns all their pixels: in `room`, unless none is a file.
 * NULL if a file is damaged, has the wrong size, or would take much memory.
 */
extern const uint8_t *decode_pictures(const Picture *pictures, int count, TrainRequest request,
                                      uint8_t *room);

#endif

/*
 * The photos that eigenfaces() has collected.
 *
 * A small photo is kept as it came, which is mostly a TOAST pointer, and is read when the set is
 * sent. Large ones are shrunk a wave at a time, so that they neither fill memory nor keep the
 * imaging service waiting.
 */
#ifndef FACEVEC_IMAGE_TRAINING_SET_H
#define FACEVEC_IMAGE_TRAINING_SET_H

#include "image/photo_list.h"

typedef struct TrainingSet
{
	MemoryContext context;
	Frame frame;
	PhotoList photos;
	PhotoList large;  /* not shrunk yet; their places in `photos` are empty */
	Size large_bytes; /* of their values and their pixels */
	int64 free_bytes;
	bool all_are_large;
} TrainingSet;

extern TrainingSet training_set_start(MemoryContext context, Frame frame);
extern void training_set_add(TrainingSet *set, Datum photo);

/* Makes `photos` complete. More may be added afterwards. */
extern void training_set_shrink_large(TrainingSet *set);

/* Shrinks the small photos too, so that sending them takes no decoder. */
extern void training_set_shrink_all(TrainingSet *set);

#endif

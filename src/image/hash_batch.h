/* Hashes an array of photos, with their shrinking on the GPU where that is quicker. */
#ifndef FACEVEC_IMAGE_HASH_BATCH_H
#define FACEVEC_IMAGE_HASH_BATCH_H

#include "image/photo_list.h"

/* Sets hashes[photo.index] for each photo. */
extern void hash_batch(PhotoList photos, HashKind kind, Datum *hashes);

#endif

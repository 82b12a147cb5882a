/* Changes to a gallery's rows, made by the holder of its lease. A failure empties the gallery. */
#ifndef FACEVEC_ENGINE_CACHE_LOAD_H
#define FACEVEC_ENGINE_CACHE_LOAD_H

#include "engine/cache/gallery.h"

/* A PutRequest, taken apart and checked. */
typedef struct Put
{
	const BlockUpdate *updates;
	size_t blocks;
	const uint8_t *values;
	const uint16_t *offsets;
	size_t rows;
} Put;

extern Status load_put(Gallery *gallery, const Put *put);

/* Drops the blocks from `blocks` on. */
extern Status load_trim(Gallery *gallery, uint32_t blocks);

extern void load_scrub(void);

#endif

/* The blocks and rows that a request brings, as they lie in its buffer. */
#ifndef FACEVEC_ENGINE_CACHE_PUT_H
#define FACEVEC_ENGINE_CACHE_PUT_H

#include <stdbool.h>

#include "common/engine_protocol.h"

typedef struct Put
{
	size_t value_bytes;
	size_t tag_count;
	size_t blocks;
	size_t rows;
	BlockUpdate *updates;
	uint8_t *values;
	uint16_t *offsets;
	int64_t *tags;
	uint8_t *nulls;
} Put;

/* `body` starts at a PutRequest. False if it is malformed. */
extern bool put_read(Put *put, char *body, size_t length, Shape shape, uint32_t tag_count);

typedef enum Verdict
{
	TAKE_BLOCK,
	TAKE_STATE, /* and keep the rows that the cache has */
	SKIP_BLOCK,
} Verdict;

/* Removes what is not to be taken, in place. */
extern void put_sift(Put *put, Verdict (*judge)(const void *context, const BlockUpdate *update),
                     const void *context);

/* Cuts off the first blocks: at least one, and more while they have at most `rows` in all. */
extern Put put_cut(Put *put, size_t rows);

static inline uint32_t
rows_of_update(const BlockUpdate *update)
{
	return update->rows == KEEP_ROWS ? 0 : update->rows;
}

#endif

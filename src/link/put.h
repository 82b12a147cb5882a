/* Writes rows for a cache into the engine's buffer, as PutRequest describes them. */
#ifndef FACEVEC_LINK_PUT_H
#define FACEVEC_LINK_PUT_H

#include "lib/stringinfo.h"

#include "link/client.h"

typedef struct Put
{
	size_t start; /* where the PutRequest goes in the buffer */
	size_t value_bytes;
	PutRequest counts;

	/* These follow the values, so they wait here until the last value is in the buffer. */
	StringInfoData updates;
	StringInfoData offsets;
} Put;

extern void put_init(Put *put, size_t start, Shape shape);

/* Room for the values of the next block. It moves with the next call. */
extern char *put_reserve(Put *put, uint32 rows);

/* Keeps the first update.rows of the reserved values. */
extern void put_add(Put *put, BlockUpdate update, const uint16 *offsets);

/* Whether it has reached the size that the engine takes fastest. */
extern bool put_is_full(const Put *put);

/* Completes the request and returns where it ends. The put is then empty again. */
extern size_t put_finish(Put *put);

#endif

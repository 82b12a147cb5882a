/* Writes rows for a cache into the engine's buffer, as PutRequest describes them. */
#ifndef FACEVEC_LINK_PUT_H
#define FACEVEC_LINK_PUT_H

#include "lib/stringinfo.h"

#include "link/client.h"

typedef struct PutWriter
{
	size_t start; /* where the PutRequest goes in the buffer */
	size_t value_bytes;
	int tag_count; /* 0 unless the caller sets it, while the put is empty */
	PutRequest counts;

	/* These follow the values, so they wait here until the last value is in the buffer. */
	StringInfoData updates;
	StringInfoData offsets;
	StringInfoData tags;
	StringInfoData nulls;
} PutWriter;

/* All of a row but its value. */
typedef struct PutRow
{
	uint16 root; /* its offset number, perhaps with ROW_UNBOUNDED */
	uint8 nulls; /* a bit for each tag */
	int64 tags[MAX_TAGS];
} PutRow;

extern void put_init(PutWriter *put, size_t start, Shape shape);
extern void put_free(PutWriter *put);

/* Room for the values of the next block. It moves with the next call. */
extern char *put_reserve(PutWriter *put, uint32 rows);

/* Keeps the first update.rows of the reserved values. */
extern void put_add(PutWriter *put, BlockUpdate update, const PutRow *rows);

/* Its size, as a share of the size that the engine takes fastest. Add no more from 1 on. */
extern double put_fullness(const PutWriter *put);

/* Completes the request and returns where it ends. The put is then empty again. */
extern size_t put_finish(PutWriter *put);

#endif

/* A row is named by the root of its HOT chain, which all of its versions on a page share. */
#ifndef FACEVEC_HEAP_ROW_ID_H
#define FACEVEC_HEAP_ROW_ID_H

#include "storage/itemptr.h"

#include "common/engine_protocol.h"

static inline ItemPointerData
row_tid(RowId row)
{
	ItemPointerData tid;

	ItemPointerSet(&tid, row_block(row), (OffsetNumber) row);
	return tid;
}

/* A root has 48 bits, which leaves this many heaps to tell apart in one number. */
#define MAX_HEAPS PG_UINT16_MAX

static inline uint64
row_serial(int heap, RowId root)
{
	return (uint64) heap << 48 | root;
}

static inline int
serial_heap(uint64 serial)
{
	return (int) (serial >> 48);
}

static inline RowId
serial_root(uint64 serial)
{
	return serial & (row_serial(1, 0) - 1);
}

#endif

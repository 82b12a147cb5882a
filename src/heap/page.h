/* The row versions on a heap page, with their HOT roots. */
#ifndef FACEVEC_HEAP_PAGE_H
#define FACEVEC_HEAP_PAGE_H

#include "access/htup_details.h"
#include "storage/bufmgr.h"
#include "utils/snapshot.h"

#define CACHE_LINE 64

/* Valid while the page is pinned, which keeps tuples from moving. */
typedef struct PageVersions
{
	Oid table;
	BlockNumber block;
	Page page;
	int count;
	bool has_chains;
	OffsetNumber offsets[MaxHeapTuplesPerPage];
	OffsetNumber roots[MaxHeapTuplesPerPage];
} PageVersions;

/* Lists the versions that satisfy the snapshot. Needs the page's share lock. */
extern void list_versions(Relation table, Buffer buffer, Snapshot snapshot, PageVersions *versions);

static inline HeapTupleData
version_tuple(const PageVersions *versions, int i)
{
	ItemId item = PageGetItemId(versions->page, versions->offsets[i]);
	HeapTupleData tuple = {.t_len = ItemIdGetLength(item),
	                       .t_tableOid = versions->table,
	                       .t_data = (HeapTupleHeader) PageGetItem(versions->page, item)};

	ItemPointerSet(&tuple.t_self, versions->block, versions->offsets[i]);
	return tuple;
}

/* As for a sequential scan: a large table must not push everything else out of shared buffers. */
extern BufferAccessStrategy scan_strategy(BlockNumber blocks);

#endif

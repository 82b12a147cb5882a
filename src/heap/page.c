#include "postgres.h"

#include "access/heapam.h"
#include "storage/predicate.h"

#include "compat.h"
#include "heap/page.h"

void
list_versions(Relation table, Buffer buffer, Snapshot snapshot, PageVersions *versions)
{
	Page page = BufferGetPage(buffer);
	OffsetNumber last = PageGetMaxOffsetNumber(page);
	OffsetNumber chain_roots[MaxHeapTuplesPerPage];
	/* On a standby the flag speaks for the primary's snapshots only. */
	bool all_visible = PageIsAllVisible(page) && !snapshot->takenDuringRecovery;
	bool serializable = CheckForSerializableConflictOutNeeded(table, snapshot);

	versions->table = RelationGetRelid(table);
	versions->block = BufferGetBlockNumber(buffer);
	versions->page = page;
	versions->count = 0;
	versions->has_chains = false;
	for (OffsetNumber offset = FirstOffsetNumber; offset <= last; offset++)
	{
		if (!ItemIdIsNormal(PageGetItemId(page, offset)))
			continue;
		versions->offsets[versions->count] = offset;

		HeapTupleData tuple = version_tuple(versions, versions->count);
		bool visible = all_visible || HeapTupleSatisfiesVisibility(&tuple, snapshot, buffer);
		OffsetNumber root = offset;

		if (serializable)
			HeapCheckForSerializableConflictOut(visible, table, &tuple, buffer, snapshot);
		if (!visible)
			continue;
		if (HeapTupleIsHeapOnly(&tuple))
		{
			if (!versions->has_chains)
				heap_get_root_tuples(page, chain_roots);
			versions->has_chains = true;
			root = chain_roots[offset - 1];
		}
		/* A version that no chain leads to belongs to an aborted update. */
		if (root != InvalidOffsetNumber)
			versions->roots[versions->count++] = root;
	}
}

BufferAccessStrategy
scan_strategy(BlockNumber blocks)
{
	return blocks > (BlockNumber) NBuffers / 4 ? GetAccessStrategy(BAS_BULKREAD) : NULL;
}

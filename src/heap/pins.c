/*
 * The server's buffer lookup is three cache misses, one after another, and none can be prefetched.
 * So each candidate names the buffer that its page was in when it was cached. That guess is
 * prefetched well ahead, and checked by the server. A wrong one costs little more than the lookup.
 */
#include "postgres.h"

#include "pgstat.h"
#include "storage/buf_internals.h"
#include "storage/bufmgr.h"

#include "compat.h"
#include "heap/pins.h"

/* For the pages that are about to be pinned, by block number. */
static Buffer guesses[1024];

static Buffer *
guess_for(uint32 heap, RowId root)
{
	return &guesses[(row_block(root) + heap) % lengthof(guesses)];
}

static pg_attribute_always_inline void
prefetch_header(Buffer buffer, RowId root)
{
	Page page = BufferGetPage(buffer);

	__builtin_prefetch(page);
	__builtin_prefetch(PageGetItemId(page, (OffsetNumber) root));
}

/* Pinning this way is not counted as a use, so a page close to eviction is left to the lookup. */
static bool
pin_guess(Relation table, BlockNumber block, Buffer guess)
{
	if (!BufferIsValid(guess) || RelationUsesLocalBuffers(table) ||
	    BUF_STATE_GET_USAGECOUNT(pg_atomic_read_u32(&GetBufferDescriptor(guess - 1)->state)) == 0 ||
	    !pin_if_holds(guess, table, block))
		return false;
	pgstat_count_buffer_read(table);
	pgstat_count_buffer_hit(table);
	return true;
}

void
expect_pages(const Candidate *candidates, size_t count)
{
	for (const Candidate *next = candidates; next < candidates + count; next++)
	{
		Buffer guess = next->buffer <= (uint64) NBuffers ? (Buffer) next->buffer : InvalidBuffer;

		if (!BufferIsValid(guess) || *guess_for(next->cache, next->row) == guess)
			continue;
		*guess_for(next->cache, next->row) = guess;
		__builtin_prefetch(GetBufferDescriptor(guess - 1), 1);
		prefetch_header(guess, next->row);
	}
}

Buffer
pin_page(const ScanSpec *spec, uint64 serial)
{
	const Heap *heap = &spec->heaps[serial_heap(serial)];
	RowId root = serial_root(serial);
	Buffer *guess = guess_for(serial_heap(serial), root), buffer = *guess;

	Assert(serial_heap(serial) < spec->heap_count);
	*guess = InvalidBuffer;
	/* A cache can name blocks that VACUUM has cut off since. */
	if (row_block(root) >= heap->blocks)
		return InvalidBuffer;
	if (!pin_guess(heap->table, row_block(root), buffer))
	{
		buffer = ReadBuffer(heap->table, row_block(root));
		prefetch_header(buffer, root);
	}
	return buffer;
}

/*
 * Setting a bit of the visibility map moves the map page's LSN, and every write clears the bit. So
 * if a bit is set under the LSN that the last sweep saw, it has been set ever since, and its heap
 * page is as that sweep left it in the cache.
 */
#include "postgres.h"

#include "access/visibilitymap.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"

#include "compat.h"
#include "heap/page.h"
#include "mirror/sweep.h"

/* The layout of visibilitymap.c, which exports only a function that tests one bit. */
#define MAP_BYTES (BLCKSZ - MAXALIGN(SizeOfPageHeaderData))
#define BLOCKS_PER_BYTE (BITS_PER_BYTE / BITS_PER_HEAPBLOCK)
#define BLOCKS_PER_WORD (BLOCKS_PER_BYTE * sizeof(uint64))
#define BLOCKS_PER_MAP_PAGE (MAP_BYTES * BLOCKS_PER_BYTE)
#define WORD_ALL_VISIBLE UINT64CONST(0x5555555555555555)

/* Copying the states of this many blocks costs about as much as one more request. */
#define LARGEST_GAP 2048

typedef union MapBits
{
	uint8 bytes[MAP_BYTES];
	uint64 words[MAP_BYTES / sizeof(uint64)];
} MapBits;

/* Returns the LSN that goes with the bits. A page that does not exist has neither. */
static XLogRecPtr
read_map_page(Relation table, BlockNumber first, MapBits *bits)
{
	Buffer buffer = InvalidBuffer;

	(void) visibilitymap_get_status(table, first, &buffer);
	if (!BufferIsValid(buffer))
	{
		memset(bits, 0, sizeof *bits);
		return InvalidXLogRecPtr;
	}
	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	XLogRecPtr lsn = BufferGetLSNAtomic(buffer);

	memcpy(bits, PageGetContents(BufferGetPage(buffer)), sizeof *bits);
	UnlockReleaseBuffer(buffer);
	return lsn;
}

/* Of `count` blocks, lists all but those among the first `vouched` that are all-visible. */
static uint32
list_suspects(const MapBits *bits, uint32 count, uint32 vouched, uint16 *suspects)
{
	uint32 found = 0;

	for (uint32 start = 0; start < count; start += BLOCKS_PER_WORD)
	{
		uint32 end = Min(count, start + BLOCKS_PER_WORD);

		if (end <= vouched && !(~bits->words[start / BLOCKS_PER_WORD] & WORD_ALL_VISIBLE))
			continue;
		for (uint32 i = start; i < end; i++)
		{
			uint8 flags =
				bits->bytes[i / BLOCKS_PER_BYTE] >> i % BLOCKS_PER_BYTE * BITS_PER_HEAPBLOCK;

			if (i >= vouched || !(flags & VISIBILITYMAP_ALL_VISIBLE))
				suspects[found++] = i;
		}
	}
	return found;
}

static bool
check_suspects(Loader *loader, BlockNumber base, const uint16 *suspects, uint32 count)
{
	for (uint32 start = 0, end; start < count; start = end)
	{
		for (end = start + 1; end < count && suspects[end] - suspects[end - 1] <= LARGEST_GAP;)
			end++;

		uint32 first = suspects[start];
		uint32 span = suspects[end - 1] - first + 1;
		BlockState *states = palloc(span * sizeof *states);

		if (!loader_states(loader, base + first, span, states))
			return false;
		for (uint32 i = start; i < end; i++)
			if (!loader_update(loader, base + suspects[i], &states[suspects[i] - first]))
				return false;
		pfree(states);
	}
	return true;
}

bool
sweep_table(Loader *loader, BlockNumber blocks, SweepNotes *notes)
{
	StaticAssertStmt(BLOCKS_PER_MAP_PAGE <= PG_UINT16_MAX, "a suspect must fit 16 bits");
	Relation table = loader->mirror->table;
	SweepNotes old = *notes;
	uint16 *suspects = palloc(Min(blocks, BLOCKS_PER_MAP_PAGE) * sizeof *suspects);

	/* COPY FREEZE adds rows to storage that is new in its transaction and leaves the map alone. */
	notes->blocks = relation_storage_is_new(table) ? 0 : blocks;
	notes->map_pages = ((uint64) blocks + BLOCKS_PER_MAP_PAGE - 1) / BLOCKS_PER_MAP_PAGE;
	notes->map_lsns = palloc(notes->map_pages * sizeof(XLogRecPtr));
	loader->strategy = scan_strategy(blocks);

	for (uint32 page = 0; page < notes->map_pages; page++)
	{
		BlockNumber base = page * BLOCKS_PER_MAP_PAGE;
		MapBits bits;

		CHECK_FOR_INTERRUPTS();
		notes->map_lsns[page] = read_map_page(table, base, &bits);

		bool same = base < old.blocks && old.map_lsns[page] == notes->map_lsns[page];
		uint32 count = list_suspects(&bits, Min(blocks - base, BLOCKS_PER_MAP_PAGE),
		                             same ? old.blocks - base : 0, suspects);

		if (!check_suspects(loader, base, suspects, count))
			return false;
	}
	return true;
}

#include "postgres.h"

#include "access/heapam.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "heap/oddity.h"
#include "heap/page.h"
#include "mirror/compat.h"
#include "mirror/loader.h"
#include "mirror/statistics.h"

/* Set in every page's hash, since zero means that a block is not loaded. */
#define LOADED 1

void
loader_begin(Loader *loader, Mirror *mirror, size_t head_bytes)
{
	/* NOLINTNEXTLINE(bugprone-*): the server's macro */
	MemoryContext own =
		AllocSetContextCreate(CurrentMemoryContext, "facevec loader", ALLOCSET_DEFAULT_SIZES);

	*loader = (Loader){.mirror = mirror, .caller = MemoryContextSwitchTo(own)};
	put_init(&loader->put, head_bytes, mirror->key.shape);
	InitNonVacuumableSnapshot(loader->not_dead, GlobalVisTestFor(mirror->table));
}

void
loader_end(Loader *loader)
{
	const CacheKey *key = &loader->mirror->key;

	toast_reader_close(&loader->toast);
	MemoryContextDelete(MemoryContextSwitchTo(loader->caller));
	loader->mirror->pages_refreshed += loader->pages;
	if (loader->pages > 0)
		statistics_count_refresh(key_column(key), 0, loader->pages);
}

bool
loader_use_tags(Loader *loader, const CacheState *state)
{
	const CacheKey *key = &loader->mirror->key;

	Assert(loader->put.counts.blocks == 0);
	if (!tags_are_current(loader->mirror->table, state->tags))
	{
		CacheFilter filter = {key->database, key->table, key->column};

		(void) link_send(SERVICE_ENGINE, OP_EVICT, &filter, sizeof filter);
		return false;
	}
	memcpy(loader->tags, state->tags, sizeof loader->tags);
	loader->put.tag_count = 0;
	while (loader->put.tag_count < MAX_TAGS && state->tags[loader->put.tag_count])
		loader->put.tag_count++;
	return true;
}

static inline uint64
mix(uint64 a, uint64 b)
{
	unsigned __int128 product = (unsigned __int128) (a ^ UINT64CONST(0x9e3779b97f4a7c15)) *
	                            (b ^ UINT64CONST(0xd1b54a32d192ed03));

	/* Adding the inputs back keeps one of them from cancelling the other by a zero factor. */
	return ((uint64) product ^ (uint64) (product >> 64)) + a + (b << 23 | b >> 41);
}

/* Four chains of multiplications run abreast; the server's own hashes are five times slower. */
static uint64
hash_value(const char *value, size_t length, uint64 seed)
{
	uint64 lanes[4] = {seed, seed + 1, seed + 2, seed + 3};
	uint64 words[8];

	for (; length >= sizeof words; value += sizeof words, length -= sizeof words)
	{
		memcpy(words, value, sizeof words);
		lanes[0] = mix(words[0], words[1] ^ lanes[0]);
		lanes[1] = mix(words[2], words[3] ^ lanes[1]);
		lanes[2] = mix(words[4], words[5] ^ lanes[2]);
		lanes[3] = mix(words[6], words[7] ^ lanes[3]);
	}
	for (uint32 word; length > 0; value += sizeof word, length -= sizeof word)
	{
		memcpy(&word, value, sizeof word);
		lanes[0] = mix(word, lanes[0]);
	}
	return mix(mix(lanes[0], lanes[1]), mix(lanes[2], lanes[3]));
}

typedef struct Field
{
	Datum datum;
	bool null;
	struct varlena *fetched; /* to be freed */
} Field;

/* Returns false if the field was stored out of line and is gone: the version is dead to all. */
static bool
read_field(Loader *loader, HeapTuple tuple, int attnum, Field *field)
{
	Relation table = loader->mirror->table;
	TupleDesc columns = RelationGetDescr(table);

	field->datum = heap_getattr(tuple, attnum, columns, &field->null);
	field->fetched = NULL;
	if (field->null || !HeapTupleHasExternal(tuple) ||
	    TupleDescAttr(columns, attnum - 1)->attlen != -1 ||
	    !VARATT_IS_EXTERNAL(DatumGetPointer(field->datum)))
		return true;
	field->fetched = toast_reader_fetch(&loader->toast, field->datum);
	field->datum = PointerGetDatum(field->fetched);
	return field->fetched != NULL;
}

static bool
copy_tags(Loader *loader, HeapTuple tuple, PutRow *row)
{
	Field field;

	row->nulls = 0;
	for (int i = 0; i < loader->put.tag_count; i++)
	{
		if (!read_field(loader, tuple, tag_column(loader->tags[i]), &field))
			return false;
		row->nulls |= field.null << i;
		row->tags[i] = field.null ? 0 : tag_of(tag_id_kind(loader->tags[i]), field.datum);
		if (field.fetched)
			pfree(field.fetched);
	}
	return true;
}

static void
note_oddity(BlockState *state, const void *value, Shape shape)
{
	double norm;
	uint32 oddity = value_oddity(value, shape, &norm);

	state->oddities |= oddity;
	if (oddity == 0 && norm > state->longest)
		state->longest = nextafterf((float) norm, INFINITY);
}

/* Writes the version's value to `slot`, or flags its row. False if there is none to cache. */
static bool
copy_value(Loader *loader, HeapTuple tuple, char *slot, PutRow *row, BlockState *state)
{
	Mirror *mirror = loader->mirror;
	Shape shape = mirror->key.shape;
	Field field;

	if (!read_field(loader, tuple, (int) mirror->key.column, &field))
		return false;
	if (field.null)
	{
		state->oddities |= ODD_NULL;
		return false;
	}

	const void *value = storage_try_read(mirror->storage, shape, field.datum, slot);

	if (!value)
	{
		/* Only a snapshot that sees the row may get its error, so that is left to the fetch. */
		row->root |= ROW_UNBOUNDED;
		memset(slot, 0, value_bytes(shape));
	}
	else
	{
		if (value != slot)
			memcpy(slot, value, value_bytes(shape));
		note_oddity(state, slot, shape);
	}
	if (field.fetched)
		pfree(field.fetched);
	return true;
}

static uint64
hash_row(const PutWriter *put, const char *value, const PutRow *row)
{
	uint64 seed = mix(row->root, row->nulls);

	for (int i = 0; i < put->tag_count; i++)
		seed = mix(row->tags[i], seed);
	return hash_value(value, put->value_bytes, seed);
}

static bool
contains(const uint64 *hashes, int count, uint64 hash)
{
	for (int i = 0; i < count; i++)
		if (hashes[i] == hash)
			return true;
	return false;
}

/*
 * Needs only the pin, which keeps tuples from moving. The page's hash is a sum over distinct
 * (root, value, tags), so neither pruning nor a HOT update of another column changes it.
 */
static void
put_page(Loader *loader, const PageVersions *versions, BlockUpdate update, uint64 cached_hash)
{
	size_t width = loader->put.value_bytes;
	char *slot = put_reserve(&loader->put, versions->count);
	uint64 hashes[MaxHeapTuplesPerPage];
	PutRow added[MaxHeapTuplesPerPage];
	int rows = 0;

	for (int i = 0; i < versions->count; i++)
	{
		HeapTupleData tuple = version_tuple(versions, i);

		added[rows].root = versions->roots[i];
		if (!copy_value(loader, &tuple, slot, &added[rows], &update.state) ||
		    !copy_tags(loader, &tuple, &added[rows]))
			continue;
		hashes[rows] = hash_row(&loader->put, slot, &added[rows]);
		if (versions->has_chains && contains(hashes, rows, hashes[rows]))
			continue;
		update.state.hash += hashes[rows++];
		slot += width;
	}
	update.state.hash |= LOADED;
	update.rows = update.state.hash == cached_hash ? KEEP_ROWS : (uint32) rows;
	put_add(&loader->put, update, added);
	loader->pages += update.rows != KEEP_ROWS;
}

/* Our lock keeps the table from shrinking, but not from growing. */
static bool
table_has_block(Loader *loader, BlockNumber block)
{
	if (block >= loader->table_blocks)
		loader->table_blocks = RelationGetNumberOfBlocks(loader->mirror->table);
	return block < loader->table_blocks;
}

void
loader_add(Loader *loader, BlockNumber block, BlockState cached)
{
	Relation table = loader->mirror->table;
	PageVersions versions;

	CHECK_FOR_INTERRUPTS();
	if (!table_has_block(loader, block))
	{
		put_add(&loader->put, (BlockUpdate){block}, NULL);
		return;
	}

	Buffer buffer = ReadBufferExtended(table, MAIN_FORKNUM, block, RBM_NORMAL, loader->strategy);

	LockBuffer(buffer, BUFFER_LOCK_SHARE);

	BlockUpdate update = {block, .state = {.lsn = BufferGetLSNAtomic(buffer), .buffer = buffer}};

	/* A page that was written without WAL has no LSN. One from a restored file may have any. */
	if (update.state.lsn != InvalidXLogRecPtr && update.state.lsn == cached.lsn)
	{
		UnlockReleaseBuffer(buffer);
		return;
	}
	/*
	 * Hint bits would not do: an aborted version may have been written with columns that were
	 * rolled back, and cannot be decoded.
	 */
	list_versions(table, buffer, &loader->not_dead, &versions);
	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
	put_page(loader, &versions, update, cached.hash);
	toast_reader_pause(&loader->toast);
	ReleaseBuffer(buffer);
}

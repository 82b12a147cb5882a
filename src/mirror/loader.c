#include "postgres.h"

#include "access/heapam.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "mirror/loader.h"
#include "heap/page.h"

#define FULL_PUT_BYTES (4 << 20)
#define FULL_PUT_BLOCKS 8192

void
loader_init(Loader *loader, Mirror *mirror, ToastReader *toast)
{
	*loader = (Loader){.mirror = mirror, .toast = toast};
	InitNonVacuumableSnapshot(loader->not_dead, GlobalVisTestFor(mirror->table));
	initStringInfo(&loader->updates);
	initStringInfo(&loader->roots);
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

/* Writes the version's value to `slot`, or flags *root. Returns false if there is none to cache. */
static bool
copy_value(Loader *loader, HeapTuple tuple, char *slot, uint16 *root)
{
	Mirror *mirror = loader->mirror;
	Shape shape = mirror->key.shape;
	struct varlena *fetched = NULL;
	bool null;
	Datum datum = heap_getattr(tuple, mirror->key.column, RelationGetDescr(mirror->table), &null);

	if (null)
		return false;
	if (shape.element != ELEMENT_HASH && VARATT_IS_EXTERNAL(DatumGetPointer(datum)))
	{
		fetched = toast_reader_fetch(loader->toast, (struct varlena *) DatumGetPointer(datum));
		if (!fetched)
			return false;
		datum = PointerGetDatum(fetched);
	}

	const void *value = storage_try_read(mirror->storage, shape, datum, slot);

	if (!value)
	{
		/* Only a snapshot that sees the row may get its error, so that is left to the fetch. */
		*root |= ROW_UNBOUNDED;
		memset(slot, 0, value_bytes(shape));
	}
	else if (value != slot)
		memcpy(slot, value, value_bytes(shape));
	if (fetched)
		pfree(fetched);
	return true;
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
 * (root, value), so neither pruning nor a HOT update of another column changes it.
 */
static void
queue_page(Loader *loader, const PageVersions *versions, BlockUpdate *update)
{
	size_t width = value_bytes(loader->mirror->key.shape);
	size_t start = sizeof(PutRequest) + loader->put.rows * width;
	char *slot = (char *) link_buffer(SERVICE_ENGINE, start + versions->count * width) + start;
	uint64 hashes[MaxHeapTuplesPerPage];
	uint16 roots[MaxHeapTuplesPerPage];
	uint64 page_hash = 0;
	int rows = 0;

	for (int i = 0; i < versions->count; i++)
	{
		HeapTupleData tuple = version_tuple(versions, i);

		roots[rows] = versions->roots[i];
		if (!copy_value(loader, &tuple, slot, &roots[rows]))
			continue;
		hashes[rows] = hash_value(slot, width, mix(roots[rows], 0));
		if (versions->has_chains && contains(hashes, rows, hashes[rows]))
			continue;
		page_hash += hashes[rows++];
		slot += width;
	}

	page_hash |= 1; /* zero means "not loaded" */
	update->rows = page_hash == update->state.hash ? KEEP_ROWS : rows;
	update->state.hash = page_hash;
	appendBinaryStringInfo(&loader->updates, (char *) update, sizeof *update);
	loader->put.blocks++;
	if (update->rows == KEEP_ROWS)
		return;
	appendBinaryStringInfo(&loader->roots, (char *) roots, rows * sizeof *roots);
	loader->put.rows += rows;
	loader->mirror->pages_refreshed++;
}

bool
loader_update(Loader *loader, BlockNumber block, BlockState *state)
{
	CHECK_FOR_INTERRUPTS();

	Buffer buffer = ReadBufferExtended(loader->mirror->table, MAIN_FORKNUM, block, RBM_NORMAL,
	                                   loader->strategy);
	PageVersions versions;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	/* An LSN can be zero, and can go back, so only equality says anything. */
	BlockUpdate update = {.block = block,
	                      .state = {BufferGetLSNAtomic(buffer), state->hash, buffer}};

	if (state->hash != 0 && state->lsn == update.state.lsn)
	{
		UnlockReleaseBuffer(buffer);
		loader->pages_unchanged++;
		return true;
	}
	/*
	 * Hint bits would not do: an aborted version may have been written with columns that were
	 * rolled back, and cannot be decoded.
	 */
	list_versions(loader->mirror->table, buffer, &loader->not_dead, &versions);
	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
	queue_page(loader, &versions, &update);
	ReleaseBuffer(buffer);
	*state = update.state;

	bool full = loader->put.blocks >= FULL_PUT_BLOCKS ||
	            loader->put.rows * value_bytes(loader->mirror->key.shape) >= FULL_PUT_BYTES;

	return !full || loader_flush(loader);
}

bool
loader_flush(Loader *loader)
{
	if (loader->put.blocks == 0)
		return true;

	size_t values = loader->put.rows * value_bytes(loader->mirror->key.shape);
	size_t updates_at = TYPEALIGN(8, sizeof(PutRequest) + values);
	size_t roots_at = updates_at + loader->updates.len;
	size_t length = roots_at + loader->roots.len;
	char *request = link_buffer(SERVICE_ENGINE, length);

	memcpy(request, &loader->put, sizeof(PutRequest));
	memcpy(request + updates_at, loader->updates.data, loader->updates.len);
	memcpy(request + roots_at, loader->roots.data, loader->roots.len);
	loader->put = (PutRequest){0};
	resetStringInfo(&loader->updates);
	resetStringInfo(&loader->roots);
	loader->failure = link_call(SERVICE_ENGINE, OP_PUT, length);
	return loader->failure.status == STATUS_SUCCESS;
}

bool
loader_states(Loader *loader, BlockNumber first, uint32 count, BlockState *states)
{
	if (!loader_flush(loader))
		return false;
	*(BlocksRequest *) link_buffer(SERVICE_ENGINE, sizeof(BlocksRequest)) =
		(BlocksRequest){first, count};
	loader->failure = link_call(SERVICE_ENGINE, OP_BLOCKS, sizeof(BlocksRequest));
	if (loader->failure.status != STATUS_SUCCESS)
		return false;
	memcpy(states, loader->failure.body, count * sizeof *states);
	return true;
}

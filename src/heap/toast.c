#include "postgres.h"

#include "access/detoast.h"
#include "access/heaptoast.h"
#include "access/relscan.h"
#include "access/table.h"
#include "access/toast_internals.h"
#include "executor/tuptable.h"
#include "storage/bufmgr.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "heap/page.h"
#include "heap/toast.h"

/* Values that were stored together have consecutive numbers, and one index scan finds so many. */
#define RUN_VALUES 32

enum
{
	CHUNK_ID = 1,
	CHUNK_SEQUENCE,
	CHUNK_DATA,
};

static void
open_chunks(ToastReader *reader, Oid table)
{
	reader->chunks = table_open(table, AccessShareLock);
	reader->valid_index =
		toast_open_indexes(reader->chunks, AccessShareLock, &reader->indexes, &reader->index_count);
}

void
toast_reader_pause(ToastReader *reader)
{
	if (reader->scan)
		systable_endscan_ordered(reader->scan);
	reader->scan = NULL;
}

void
toast_reader_close(ToastReader *reader)
{
	if (!reader->chunks)
		return;
	toast_reader_pause(reader);
	toast_close_indexes(reader->indexes, reader->index_count, AccessShareLock);
	table_close(reader->chunks, AccessShareLock);
	reader->chunks = NULL;
}

static void
start_scan(ToastReader *reader, Oid first, Oid last)
{
	ScanKeyData keys[2];

	toast_reader_pause(reader);
	ScanKeyInit(&keys[0], CHUNK_ID, BTGreaterEqualStrategyNumber, F_OIDGE, ObjectIdGetDatum(first));
	ScanKeyInit(&keys[1], CHUNK_ID, BTLessEqualStrategyNumber, F_OIDLE, ObjectIdGetDatum(last));
	reader->scan = systable_beginscan_ordered(reader->chunks, reader->indexes[reader->valid_index],
	                                          SnapshotAny, lengthof(keys), keys);
}

/*
 * A page is filled from its end, so the next chunk lies before this one, where the processor does
 * not expect it. After a page's last comes, most likely, the end of the next buffer.
 */
static pg_attribute_always_inline void
prefetch_next_chunk(const ToastReader *reader, HeapTuple tuple)
{
	Buffer buffer = ((BufferHeapTupleTableSlot *) reader->scan->slot)->buffer;
	const char *page = BufferGetPage(buffer), *end = (const char *) tuple->t_data;

	if (ItemPointerGetOffsetNumber(&tuple->t_self) >= PageGetMaxOffsetNumber((Page) page))
	{
		__builtin_prefetch(page + BLCKSZ);
		end = page + (Size) 2 * BLCKSZ;
	}
	for (const char *line = end - EXTERN_TUPLE_MAX_SIZE; line < end; line += CACHE_LINE)
		__builtin_prefetch(line);
}

/* Returns whether the scan's next chunks were all of this value's. */
static bool
read_chunks(ToastReader *reader, Oid value_id, char *data, size_t size)
{
	TupleDesc columns = RelationGetDescr(reader->chunks);
	size_t filled = 0;

	for (int32 sequence = 0; filled < size; sequence++)
	{
		HeapTuple tuple = systable_getnext_ordered(reader->scan, ForwardScanDirection);
		bool null;

		if (!tuple || DatumGetObjectId(heap_getattr(tuple, CHUNK_ID, columns, &null)) != value_id ||
		    DatumGetInt32(heap_getattr(tuple, CHUNK_SEQUENCE, columns, &null)) != sequence)
			break;
		prefetch_next_chunk(reader, tuple);

		Pointer chunk = DatumGetPointer(heap_getattr(tuple, CHUNK_DATA, columns, &null));
		size_t length = VARSIZE_ANY_EXHDR(chunk);

		if (length > size - filled)
			break;
		memcpy(data + filled, VARDATA_ANY(chunk), length);
		filled += length;
	}
	return filled == size;
}

struct varlena *
toast_reader_fetch(ToastReader *reader, Datum pointer)
{
	struct varatt_external place;

	VARATT_EXTERNAL_GET_POINTER(place, DatumGetPointer(pointer));
	if (!reader->chunks || RelationGetRelid(reader->chunks) != place.va_toastrelid)
	{
		toast_reader_close(reader);
		open_chunks(reader, place.va_toastrelid);
	}

	Oid id = place.va_valueid;
	bool follows = id == reader->last_value + 1 && id <= OID_MAX - RUN_VALUES;
	size_t size = VARATT_EXTERNAL_GET_EXTSIZE(place);
	struct varlena *value = palloc(VARHDRSZ + size);

	if (VARATT_EXTERNAL_IS_COMPRESSED(place))
		SET_VARSIZE_COMPRESSED(value, VARHDRSZ + size);
	else
		SET_VARSIZE(value, VARHDRSZ + size);
	reader->last_value = id;
	/* The scan may have ended, or have read its index page before the value was stored. */
	if (follows && reader->scan && read_chunks(reader, id, VARDATA(value), size))
		return value;
	start_scan(reader, id, follows ? id + RUN_VALUES : id);
	if (read_chunks(reader, id, VARDATA(value), size))
		return value;
	pfree(value);
	return NULL;
}

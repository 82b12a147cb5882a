#include "postgres.h"

#include "access/detoast.h"
#include "access/heaptoast.h"
#include "access/table.h"
#include "access/toast_internals.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "heap/toast.h"

enum
{
	CHUNK_ID = 1,
	CHUNK_SEQUENCE,
	CHUNK_DATA,
};

static void
open_chunks(ToastReader *reader, Relation table)
{
	reader->chunks = table_open(table->rd_rel->reltoastrelid, AccessShareLock);
	reader->valid_index =
		toast_open_indexes(reader->chunks, AccessShareLock, &reader->indexes, &reader->index_count);
}

void
toast_reader_close(ToastReader *reader)
{
	if (!reader->chunks)
		return;
	toast_close_indexes(reader->indexes, reader->index_count, AccessShareLock);
	table_close(reader->chunks, AccessShareLock);
}

/* Returns whether every chunk was there. */
static bool
read_chunks(ToastReader *reader, Oid value_id, char *data, size_t size)
{
	TupleDesc columns = RelationGetDescr(reader->chunks);
	size_t filled = 0;
	ScanKeyData key;

	ScanKeyInit(&key, CHUNK_ID, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(value_id));
	SysScanDesc scan = systable_beginscan_ordered(
		reader->chunks, reader->indexes[reader->valid_index], SnapshotAny, 1, &key);

	for (int32 sequence = 0; filled < size; sequence++)
	{
		HeapTuple tuple = systable_getnext_ordered(scan, ForwardScanDirection);
		bool null;

		if (!tuple ||
		    DatumGetInt32(heap_getattr(tuple, CHUNK_SEQUENCE, columns, &null)) != sequence)
			break;
		Pointer chunk = DatumGetPointer(heap_getattr(tuple, CHUNK_DATA, columns, &null));
		size_t length = VARSIZE_ANY_EXHDR(chunk);

		if (length > size - filled)
			break;
		memcpy(data + filled, VARDATA_ANY(chunk), length);
		filled += length;
	}
	systable_endscan_ordered(scan);
	return filled == size;
}

struct varlena *
toast_reader_fetch(ToastReader *reader, Relation table, Datum pointer)
{
	struct varatt_external place;

	if (!reader->chunks)
		open_chunks(reader, table);
	VARATT_EXTERNAL_GET_POINTER(place, DatumGetPointer(pointer));
	size_t size = VARATT_EXTERNAL_GET_EXTSIZE(place);
	struct varlena *value = palloc(VARHDRSZ + size);

	if (VARATT_EXTERNAL_IS_COMPRESSED(place))
		SET_VARSIZE_COMPRESSED(value, VARHDRSZ + size);
	else
		SET_VARSIZE(value, VARHDRSZ + size);
	if (read_chunks(reader, place.va_valueid, VARDATA(value), size))
		return value;
	pfree(value);
	return NULL;
}

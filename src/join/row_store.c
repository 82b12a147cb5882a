/* A kept row is its value, then what row_write() makes. Its root is its place among the bytes. */
#include "postgres.h"

#include "commands/tablespace.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/wait_event.h"

#include "heap/outputs.h"
#include "heap/rows.h"
#include "join/row_store.h"

/* Enough that opening a cursor on them costs little beside fetching them. */
#define ROOTS_PER_RUN 256
/* So that a cancel need not wait for a whole buffer to be written. */
#define BYTES_PER_WRITE (1 << 20)

typedef struct StoreCursor
{
	RowCursor cursor;
	const RowStore *store;
	const uint64 *next;
	const uint64 *end;
	Row row;

	/* For heaps: a run of serials in one heap. */
	ScanSpec unfiltered;
	RowId roots[ROOTS_PER_RUN];
	const uint64 *run_end;
	RowCursor *run;
	const Row *fetched; /* and not yet returned */

	/* For a query. */
	MemoryContext row_context;
	NullableDatum outputs[MAX_OUTPUTS];
} StoreCursor;

MemoryContext
create_row_context(void)
{
	return AllocSetContextCreate(CurrentMemoryContext, "facevec row", ALLOCSET_DEFAULT_SIZES);
}

void
check_row_count(size_t count)
{
	if (count == PG_INT32_MAX)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		        errmsg("cannot compare more than %d rows", PG_INT32_MAX));
}

void *
grow_array(void *items, size_t count, size_t item_size)
{
	check_row_count(count);
	if (!items)
		return palloc(item_size);
	return count & (count - 1) ? items : repalloc_huge(items, 2 * Max(count, 1) * item_size);
}

void
serials_add(Serials *serials, uint64 serial)
{
	serials->items = grow_array(serials->items, serials->count, sizeof serial);
	serials->items[serials->count++] = serial;
}

void
datum_write(NullableDatum datum, bool by_value, int length, StringInfo bytes)
{
	enlargeStringInfo(bytes, (int) datumEstimateSpace(datum.value, datum.isnull, by_value, length));

	char *next = bytes->data + bytes->len;

	datumSerialize(datum.value, datum.isnull, by_value, length, &next);
	bytes->len = (int) (next - bytes->data);
}

void
row_write(const ScanSpec *spec, const Row *row, StringInfo bytes)
{
	uint64 serial = row_serial(row->heap, row->root);

	appendBinaryStringInfoNT(bytes, (const char *) &serial, sizeof serial);
	for (int i = 0; i < spec->output_count; i++)
		datum_write(row->outputs[i], output_attribute(spec, i)->attbyval,
		            output_attribute(spec, i)->attlen, bytes);
}

static Row
row_of_serial(uint64 serial)
{
	int heap = (int) (serial / row_serial(1, 0));

	return (Row){.heap = heap, .root = serial - row_serial(heap, 0)};
}

Row
row_read(const ScanSpec *spec, char **next, NullableDatum *outputs)
{
	uint64 serial;

	memcpy(&serial, *next, sizeof serial);
	*next += sizeof serial;
	for (int i = 0; i < spec->output_count; i++)
		outputs[i].value = datumRestore(next, &outputs[i].isnull);

	Row row = row_of_serial(serial);

	row.outputs = outputs;
	return row;
}

RowStore *
store_create(ScanSpec *spec)
{
	RowStore *store = palloc0(sizeof *store);

	store->spec = spec;
	initStringInfo(&store->tail);
	return store;
}

void
store_close(RowStore *store)
{
	if (store->written > 0)
		FileClose(store->file);
	pfree(store->tail.data);
	pfree(store);
}

static void
spill(RowStore *store)
{
	if (store->written == 0)
	{
		PrepareTempTablespaces();
		store->file = OpenTemporaryFile(false);
	}
	for (int done = 0; done < store->tail.len; done += BYTES_PER_WRITE)
	{
		int length = Min(BYTES_PER_WRITE, store->tail.len - done);

		CHECK_FOR_INTERRUPTS();
		if (FileWrite(store->file, store->tail.data + done, length, (off_t) (store->written + done),
		              WAIT_EVENT_BUFFILE_WRITE) != length)
			ereport(ERROR, errcode_for_file_access(),
			        errmsg("could not write to file \"%s\": %m", FilePathName(store->file)));
	}
	store->written += store->tail.len;
	resetStringInfo(&store->tail);
}

RowId
store_keep(RowStore *store, const Row *row)
{
	Assert(row->value != NULL);
	if (!store->spec->open_query)
		return row->root;
	if ((size_t) store->tail.len > Min((size_t) maintenance_work_mem * 1024, MaxAllocSize / 2))
		spill(store);

	int start = store->tail.len;

	appendBinaryStringInfoNT(&store->tail, row->value, (int) value_bytes(store->spec->shape));
	row_write(store->spec, row, &store->tail);
	store->longest_record = Max(store->longest_record, store->tail.len - start);
	return store->written + start;
}

/* A copy, which is aligned. It may have part of the following records at its end. */
static char *
read_record(const RowStore *store, uint64 place)
{
	bool in_file = place < store->written;
	uint64 end = store->written + (in_file ? 0 : store->tail.len);
	int length = (int) Min((uint64) store->longest_record, end - place);
	char *record = palloc(length);

	Assert(place < end);
	if (!in_file)
		memcpy(record, store->tail.data + (place - store->written), length);
	else if (FileRead(store->file, record, length, (off_t) place, WAIT_EVENT_BUFFILE_READ) !=
	         length)
		ereport(ERROR, errcode_for_file_access(),
		        errmsg("could not read file \"%s\": %m", FilePathName(store->file)));
	return record;
}

static const Row *
next_kept(RowCursor *base)
{
	StoreCursor *cursor = (StoreCursor *) base;
	const ScanSpec *spec = cursor->store->spec;

	CHECK_FOR_INTERRUPTS();
	if (cursor->next == cursor->end)
		return NULL;
	MemoryContextReset(cursor->row_context);

	MemoryContext caller = MemoryContextSwitchTo(cursor->row_context);
	char *record = read_record(cursor->store, *cursor->next);
	char *after_value = record + value_bytes(spec->shape);

	cursor->row = row_read(spec, &after_value, cursor->outputs);
	cursor->row.root = *cursor->next++;
	cursor->row.value = record;
	MemoryContextSwitchTo(caller);
	return &cursor->row;
}

static void
start_run(StoreCursor *cursor, int heap)
{
	size_t count = 0;

	for (; cursor->run_end < cursor->end && count < ROOTS_PER_RUN &&
	       row_of_serial(*cursor->run_end).heap == heap;
	     cursor->run_end++)
		cursor->roots[count++] = row_of_serial(*cursor->run_end).root;
	if (cursor->run)
		rows_close(cursor->run);
	cursor->run = rows_open_roots(&cursor->unfiltered, heap, cursor->roots, count);
}

static const Row *
next_in_heaps(RowCursor *base)
{
	StoreCursor *cursor = (StoreCursor *) base;

	if (cursor->next == cursor->end)
		return NULL;
	cursor->row = row_of_serial(*cursor->next);
	if (cursor->next++ == cursor->run_end)
		start_run(cursor, cursor->row.heap);

	const Row *row = cursor->fetched ? cursor->fetched : rows_next(cursor->run);
	bool found = row && row->root == cursor->row.root;

	cursor->fetched = found ? NULL : row;
	return found ? row : &cursor->row;
}

static void
close_cursor(RowCursor *base)
{
	StoreCursor *cursor = (StoreCursor *) base;

	if (cursor->run)
		rows_close(cursor->run);
	if (cursor->row_context)
		MemoryContextDelete(cursor->row_context);
	pfree(cursor);
}

RowCursor *
store_open(RowStore *store, const uint64 *serials, size_t count)
{
	StoreCursor *cursor = palloc(sizeof *cursor);

	*cursor = (StoreCursor){.cursor = {next_in_heaps, close_cursor},
	                        .store = store,
	                        .next = serials,
	                        .end = serials + count,
	                        .unfiltered = *store->spec,
	                        .run_end = serials};
	/* Whoever has a row's serial has seen it pass. */
	cursor->unfiltered.predicate = NULL;
	if (store->spec->open_query)
	{
		cursor->cursor.next = next_kept;
		cursor->row_context = create_row_context();
	}
	return &cursor->cursor;
}

void
store_values(RowStore *store, const uint64 *serials, size_t count, char *values)
{
	size_t length = value_bytes(store->spec->shape);
	RowCursor *cursor = store_open(store, serials, count);

	for (const Row *row; (row = rows_next(cursor)); values += length)
	{
		if (!row->value)
			elog(ERROR, "a row vanished from its snapshot");
		memcpy(values, row->value, length);
	}
	rows_close(cursor);
}

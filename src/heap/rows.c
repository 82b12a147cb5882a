#include "postgres.h"

#include "access/heapam.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/bufmgr.h"

#include "compat.h"
#include "heap/page.h"
#include "heap/pins.h"
#include "heap/rows.h"

/* Pages pinned at once, so that their cache misses overlap. */
#define FETCH_GROUP 16
/* Whole tuples are prefetched this far ahead: any further, and they crowd the first-level cache. */
#define PREFETCH_AHEAD 2
/* A tuple with 512 dimensions. Past that the processor's own prefetching has caught on. */
#define PREFETCH_BYTES 2304

/* Turns a heap's tuples into rows. */
typedef struct RowReader
{
	RowCursor cursor;
	ScanSpec *spec;
	void *scratch;
	Row row;
	NullableDatum outputs[MAX_OUTPUTS];
} RowReader;

/* Starting the server's own heap scan takes as long as searching thirty rows. */
typedef struct PageCursor
{
	RowReader reader;
	int end_heap;
	BufferAccessStrategy strategy;
	BlockNumber next_block;
	BlockNumber end_block; /* of every heap */
	Buffer buffer;         /* pinned */
	PageVersions visible;
	int next_version;
} PageCursor;

typedef struct RootCursor
{
	RowReader reader;
	uint64 heap_bits;   /* that make a root a serial */
	const RowId *roots; /* from the pinned group on */
	size_t left;
	int pinned;
	int next;
	Buffer buffers[FETCH_GROUP];
} RootCursor;

static void
reader_init(RowReader *reader, RowCursor cursor, ScanSpec *spec, int heap)
{
	reader->cursor = cursor;
	reader->spec = spec;
	reader->scratch = NULL;
	reader->row = (Row){.heap = heap, .outputs = reader->outputs};
}

static void
reader_free(RowReader *reader)
{
	if (reader->scratch)
		pfree(reader->scratch);
	pfree(reader);
}

static const Heap *
current_heap(const RowReader *reader)
{
	Assert(reader->row.heap >= 0 && reader->row.heap < reader->spec->heap_count);
	return &reader->spec->heaps[reader->row.heap];
}

static void
name_row(void *argument)
{
	const RowReader *reader = argument;

	errcontext("searching the row first stored at (%u,%u) of relation \"%s\"",
	           row_block(reader->row.root), (OffsetNumber) reader->row.root,
	           RelationGetRelationName(current_heap(reader)->table));
}

static const void *
read_value(RowReader *reader, Datum datum)
{
	ErrorContextCallback context = {error_context_stack, name_row, reader};

	error_context_stack = &context;
	const void *value = spec_read_value(reader->spec, datum, &reader->scratch);

	error_context_stack = context.previous;
	return value;
}

/* Returns NULL if the predicate rejects the tuple, whose value is then not looked at. */
static const Row *
read_tuple(RowReader *reader, HeapTuple tuple, RowId root)
{
	ScanSpec *spec = reader->spec;
	const Heap *heap = current_heap(reader);
	TupleDesc columns = RelationGetDescr(heap->table);
	bool null;

	if (spec->predicate && !spec->predicate->passes(spec->predicate, heap, tuple))
		return NULL;
	for (int i = 0; i < spec->output_count; i++)
		reader->outputs[i].value = heap_getattr(tuple, heap->attnums[spec->outputs[i] - 1], columns,
		                                        &reader->outputs[i].isnull);

	Datum datum = heap_getattr(tuple, heap->attnums[spec->attnum - 1], columns, &null);

	reader->row.root = root;
	reader->row.value = null || spec->skips_values ? NULL : read_value(reader, datum);
	return &reader->row;
}

static bool
read_next_page(PageCursor *cursor)
{
	RowReader *reader = &cursor->reader;

	for (; reader->row.heap < cursor->end_heap; reader->row.heap++, cursor->next_block = 0)
	{
		const Heap *heap = current_heap(reader);

		if (cursor->next_block == 0)
			pgstat_count_heap_scan(heap->table);
		if (cursor->next_block >= Min(heap->blocks, cursor->end_block))
			continue;
		if (!cursor->strategy && cursor->end_block - cursor->next_block > 1)
			cursor->strategy = scan_strategy(heap->blocks);
		if (BufferIsValid(cursor->buffer))
			ReleaseBuffer(cursor->buffer);
		cursor->buffer = ReadBufferExtended(heap->table, MAIN_FORKNUM, cursor->next_block++,
		                                    RBM_NORMAL, cursor->strategy);
		LockBuffer(cursor->buffer, BUFFER_LOCK_SHARE);
		check_page_is_whole(reader->spec->snapshot, heap->table, BufferGetPage(cursor->buffer));
		list_versions(heap->table, cursor->buffer, reader->spec->snapshot, &cursor->visible);
		LockBuffer(cursor->buffer, BUFFER_LOCK_UNLOCK);
		cursor->next_version = 0;
		return true;
	}
	return false;
}

static const Row *
next_on_pages(RowCursor *base)
{
	PageCursor *cursor = (PageCursor *) base;
	const Row *row = NULL;

	while (!row)
	{
		CHECK_FOR_INTERRUPTS();
		if (cursor->next_version < cursor->visible.count)
		{
			int i = cursor->next_version++;
			HeapTupleData tuple = version_tuple(&cursor->visible, i);

			pgstat_count_heap_getnext(current_heap(&cursor->reader)->table);
			row = read_tuple(&cursor->reader, &tuple,
			                 row_id(cursor->visible.block, cursor->visible.roots[i]));
		}
		else if (!read_next_page(cursor))
			break;
	}
	return row;
}

static void
close_pages(RowCursor *base)
{
	PageCursor *cursor = (PageCursor *) base;

	if (BufferIsValid(cursor->buffer))
		ReleaseBuffer(cursor->buffer);
	if (cursor->strategy)
		FreeAccessStrategy(cursor->strategy);
	reader_free(&cursor->reader);
}

RowCursor *
rows_open_blocks(ScanSpec *spec, int heap, BlockNumber first, BlockNumber end)
{
	PageCursor *cursor = palloc(sizeof *cursor);

	reader_init(&cursor->reader, (RowCursor){next_on_pages, close_pages}, spec, Max(heap, 0));
	cursor->end_heap = heap == ALL_HEAPS ? spec->heap_count : heap + 1;
	cursor->strategy = NULL;
	cursor->next_block = first;
	cursor->end_block = end;
	cursor->buffer = InvalidBuffer;
	cursor->visible.count = cursor->next_version = 0;
	return &cursor->reader.cursor;
}

RowCursor *
rows_open(ScanSpec *spec, int heap)
{
	Assert(heap == ALL_HEAPS || !spec->open_query);
	return spec->open_query ? spec->open_query(spec, NULL)
	                        : rows_open_blocks(spec, heap, 0, InvalidBlockNumber);
}

bool
rows_have_value(ScanSpec *spec, int heap)
{
	RowCursor *cursor = rows_open(spec, heap);
	const Row *row;

	while ((row = rows_next(cursor)) && !row->value)
		;
	rows_close(cursor);
	return row != NULL;
}

/*
 * Reads the line pointer with no lock, which is harmless: it is only a hint. Unless it is inlined,
 * GCC takes this for a function with no effect and drops the calls.
 */
static pg_attribute_always_inline void
prefetch_tuple(const RootCursor *cursor, int i, bool whole)
{
	if (i >= cursor->pinned || !BufferIsValid(cursor->buffers[i]))
		return;

	/* Most candidates fail a predicate, and then little more than the header is read. */
	size_t most = whole && !cursor->reader.spec->predicate ? PREFETCH_BYTES : 2 * CACHE_LINE;
	Page page = BufferGetPage(cursor->buffers[i]);
	ItemIdData item = *PageGetItemId(page, (OffsetNumber) cursor->roots[i]);
	const char *start = (const char *) page + item.lp_off;
	const char *end = start + Min(item.lp_len, most);

	for (start = (const char *) TYPEALIGN_DOWN(CACHE_LINE, start); start < end; start += CACHE_LINE)
		__builtin_prefetch(start);
}

/* The version that the snapshot sees, if any. It stays in place while the buffer is pinned. */
static bool
find_visible(const ScanSpec *spec, const Heap *heap, Buffer buffer, RowId root, HeapTuple tuple)
{
	ItemPointerData tid = row_tid(root);

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	check_page_is_whole(spec->snapshot, heap->table, BufferGetPage(buffer));
	bool found =
		heap_hot_search_buffer(&tid, heap->table, buffer, spec->snapshot, tuple, NULL, true);
	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
	return found;
}

static void
release_group(RootCursor *cursor)
{
	for (int i = 0; i < cursor->pinned; i++)
		if (BufferIsValid(cursor->buffers[i]))
			ReleaseBuffer(cursor->buffers[i]);
	cursor->roots += cursor->pinned;
	cursor->left -= cursor->pinned;
	cursor->pinned = cursor->next = 0;
}

static bool
pin_next_group(RootCursor *cursor)
{
	release_group(cursor);
	cursor->pinned = (int) Min(cursor->left, FETCH_GROUP);
	for (int i = 0; i < cursor->pinned; i++)
		cursor->buffers[i] = pin_page(cursor->reader.spec, cursor->heap_bits | cursor->roots[i]);
	for (int i = 0; i < cursor->pinned; i++)
		prefetch_tuple(cursor, i, i < PREFETCH_AHEAD);
	return cursor->pinned > 0;
}

static const Row *
next_of_roots(RowCursor *base)
{
	RootCursor *cursor = (RootCursor *) base;
	RowReader *reader = &cursor->reader;
	const Row *row = NULL;

	while (!row && (cursor->next < cursor->pinned || pin_next_group(cursor)))
	{
		int i = cursor->next++;
		RowId root = serial_root(cursor->roots[i]);
		HeapTupleData tuple;

		CHECK_FOR_INTERRUPTS();
		reader->row.heap = serial_heap(cursor->heap_bits | cursor->roots[i]);
		prefetch_tuple(cursor, i + PREFETCH_AHEAD, true);
		if (BufferIsValid(cursor->buffers[i]) &&
		    find_visible(reader->spec, current_heap(reader), cursor->buffers[i], root, &tuple))
			row = read_tuple(reader, &tuple, root);
	}
	return row;
}

static void
close_roots(RowCursor *base)
{
	release_group((RootCursor *) base);
	reader_free((RowReader *) base);
}

RowCursor *
rows_open_roots(ScanSpec *spec, int heap, const RowId *roots, size_t count)
{
	RootCursor *cursor = palloc(sizeof *cursor);

	reader_init(&cursor->reader, (RowCursor){next_of_roots, close_roots}, spec, heap);
	cursor->heap_bits = row_serial(Max(heap, 0), 0);
	cursor->roots = roots;
	cursor->left = count;
	cursor->pinned = cursor->next = 0;
	return &cursor->reader.cursor;
}

Buffer
row_pin(const ScanSpec *spec, int number, RowId root, HeapTuple tuple)
{
	const Heap *heap = &spec->heaps[number];
	Buffer buffer = pin_page(spec, row_serial(number, root));

	if (!BufferIsValid(buffer) || !find_visible(spec, heap, buffer, root, tuple))
		elog(ERROR, "a row of \"%s\" vanished from its snapshot",
		     RelationGetRelationName(heap->table));
	return buffer;
}

Datum
row_whole(const ScanSpec *spec, int number, RowId root, const NullableDatum *outputs)
{
	Assert(spec->whole_row);
	if (spec->open_query)
		return outputs[spec->output_count].value;

	const Heap *heap = &spec->heaps[number];
	TupleDesc columns = RelationGetDescr(spec->relation);
	Datum *values = palloc(columns->natts * sizeof *values);
	bool *nulls = palloc(columns->natts * sizeof *nulls);
	HeapTupleData tuple;
	Buffer buffer = row_pin(spec, number, root, &tuple);

	for (int i = 0; i < columns->natts; i++)
	{
		nulls[i] = true;
		if (!TupleDescAttr(columns, i)->attisdropped)
			values[i] =
				heap_getattr(&tuple, heap->attnums[i], RelationGetDescr(heap->table), &nulls[i]);
	}

	HeapTuple whole = heap_form_tuple(columns, values, nulls);

	ReleaseBuffer(buffer);
	return HeapTupleGetDatum(whole);
}

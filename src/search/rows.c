#include "postgres.h"

#include "access/heapam.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/bufmgr.h"

#include "compat.h"
#include "heap/page.h"
#include "search/filter.h"
#include "search/pins.h"
#include "search/plain_sql.h"
#include "search/rows.h"

/* Pages pinned at once, so that their cache misses overlap. */
#define FETCH_GROUP 16
#define PREFETCH_AHEAD 2
#define PREFETCH_BYTES 2304
#define CACHE_LINE 64

/* Turns a part's tuples into rows. */
typedef struct Decoder
{
	Target *target;
	Part *part;
	void *scratch;
	Row row;
	NullableDatum carried[MAX_CARRIED];
} Decoder;

/* Starting the server's own heap scan takes as long as searching thirty rows. */
struct RowCursor
{
	Decoder decoder;
	BufferAccessStrategy strategy;
	BlockNumber next_block;
	Buffer buffer; /* pinned */
	PageVersions visible;
	int next_version;
};

static void
decoder_init(Decoder *decoder, Target *target, int part)
{
	decoder->target = target;
	decoder->part = &target->parts[part];
	decoder->scratch = target->dims == DIMS_UNKNOWN ? NULL : palloc(dims_bytes(target->dims));
	decoder->row = (Row){.part = part, .carried = decoder->carried};
}

static void
decoder_free(Decoder *decoder)
{
	if (decoder->scratch)
		pfree(decoder->scratch);
}

static void
name_row(void *argument)
{
	const Decoder *decoder = argument;
	ItemPointerData tid = row_tid(decoder->row.root);

	errcontext("searching the row first stored at (%u,%u) of relation \"%s\"",
	           ItemPointerGetBlockNumber(&tid), ItemPointerGetOffsetNumber(&tid),
	           RelationGetRelationName(decoder->part->table));
}

static const void *
read_value(Decoder *decoder, Datum datum)
{
	Target *target = decoder->target;
	ErrorContextCallback context = {error_context_stack, name_row, decoder};

	error_context_stack = &context;
	if (!decoder->scratch)
	{
		target_set_dims(target, value_dims(target->kind, datum));
		decoder->scratch = palloc(dims_bytes(target->dims));
	}

	const void *value = value_read(target->kind, target->dims, datum, decoder->scratch);

	error_context_stack = context.previous;
	return value;
}

/* Returns NULL if the filter rejects the tuple, whose value is then not looked at. */
static const Row *
decode(Decoder *decoder, HeapTuple tuple, RowId root)
{
	Target *target = decoder->target;
	const AttrNumber *attnums = decoder->part->attnums;
	TupleDesc columns = RelationGetDescr(decoder->part->table);
	bool null;

	if (target->filter && !filter_passes(target->filter, decoder->part, tuple))
		return NULL;
	for (int i = 0; i < target->carried_count; i++)
		decoder->carried[i].value = heap_getattr(tuple, attnums[target->carried[i] - 1], columns,
		                                         &decoder->carried[i].isnull);

	Datum datum = heap_getattr(tuple, attnums[target->attnum - 1], columns, &null);

	decoder->row.root = root;
	decoder->row.value = null ? NULL : read_value(decoder, datum);
	return &decoder->row;
}

RowCursor *
rows_open(Target *target, int part)
{
	RowCursor *cursor = palloc(sizeof *cursor);

	decoder_init(&cursor->decoder, target, part);
	cursor->strategy = scan_strategy(target->parts[part].blocks);
	cursor->next_block = 0;
	cursor->buffer = InvalidBuffer;
	cursor->visible.count = cursor->next_version = 0;
	pgstat_count_heap_scan(target->parts[part].table);
	return cursor;
}

static bool
next_page(RowCursor *cursor)
{
	const Part *part = cursor->decoder.part;

	if (cursor->next_block == part->blocks)
		return false;
	if (BufferIsValid(cursor->buffer))
		ReleaseBuffer(cursor->buffer);
	cursor->buffer = ReadBufferExtended(part->table, MAIN_FORKNUM, cursor->next_block++, RBM_NORMAL,
	                                    cursor->strategy);
	LockBuffer(cursor->buffer, BUFFER_LOCK_SHARE);
	list_versions(part->table, cursor->buffer, cursor->decoder.target->snapshot, &cursor->visible);
	LockBuffer(cursor->buffer, BUFFER_LOCK_UNLOCK);
	cursor->next_version = 0;
	return true;
}

const Row *
rows_next(RowCursor *cursor)
{
	const Row *row = NULL;

	while (!row)
	{
		CHECK_FOR_INTERRUPTS();
		if (cursor->next_version < cursor->visible.count)
		{
			int i = cursor->next_version++;
			HeapTupleData tuple = version_tuple(&cursor->visible, i);

			pgstat_count_heap_getnext(cursor->decoder.part->table);
			row = decode(&cursor->decoder, &tuple,
			             row_id(cursor->visible.block, cursor->visible.roots[i]));
		}
		else if (!next_page(cursor))
			break;
	}
	return row;
}

void
rows_close(RowCursor *cursor)
{
	if (BufferIsValid(cursor->buffer))
		ReleaseBuffer(cursor->buffer);
	if (cursor->strategy)
		FreeAccessStrategy(cursor->strategy);
	decoder_free(&cursor->decoder);
	pfree(cursor);
}

void
rows_scan(Target *target, int part, RowVisitor visit, void *argument)
{
	bool going = true;

	if (target->plain_sql)
		plain_sql_scan(target, visit, argument);
	for (int i = 0; i < target->part_count && going; i++)
	{
		if (part != ALL_PARTS && part != i)
			continue;

		RowCursor *cursor = rows_open(target, i);
		const Row *row;

		while (going && (row = rows_next(cursor)))
			going = visit(row, argument);
		rows_close(cursor);
	}
}

static bool
until_value(const Row *row, void *found)
{
	return !(*(bool *) found = row->value != NULL);
}

bool
rows_find_dims(Target *target)
{
	bool found = target->dims != DIMS_UNKNOWN;

	if (!found)
		rows_scan(target, ALL_PARTS, until_value, &found);
	return found;
}

/*
 * Reads the line pointer with no lock, which is harmless: it is only a hint. Unless it is inlined,
 * GCC takes this for a function with no effect and drops the calls.
 */
static pg_attribute_always_inline void
prefetch_tuple(Buffer buffer, RowId root, size_t most)
{
	if (!BufferIsValid(buffer))
		return;

	Page page = BufferGetPage(buffer);
	ItemIdData item = *PageGetItemId(page, (OffsetNumber) root);
	const char *start = (const char *) page + item.lp_off;
	const char *end = start + Min(item.lp_len, most);

	for (start = (const char *) TYPEALIGN_DOWN(CACHE_LINE, start); start < end; start += CACHE_LINE)
		__builtin_prefetch(start);
}

/* The version that the snapshot sees, if any. It stays in place while the buffer is pinned. */
static bool
find_visible(const Target *target, const Part *part, Buffer buffer, RowId root, HeapTuple tuple)
{
	ItemPointerData tid = row_tid(root);

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	bool found =
		heap_hot_search_buffer(&tid, part->table, buffer, target->snapshot, tuple, NULL, true);
	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
	return found;
}

static bool
fetch_group(Decoder *decoder, const RowId *roots, int count, RowVisitor visit, void *argument)
{
	/* Most candidates fail a filter, and then little more than the header is read. */
	size_t most = decoder->target->filter ? 2 * CACHE_LINE : PREFETCH_BYTES;
	Buffer buffers[FETCH_GROUP];
	bool going = true;

	pin_pages(decoder->part, roots, count, buffers);
	for (int i = 0; i < count; i++)
		prefetch_tuple(buffers[i], roots[i], i < PREFETCH_AHEAD ? most : 2 * CACHE_LINE);

	for (int i = 0; i < count; i++)
	{
		HeapTupleData tuple;
		const Row *row;

		if (i + PREFETCH_AHEAD < count)
			prefetch_tuple(buffers[i + PREFETCH_AHEAD], roots[i + PREFETCH_AHEAD], most);
		if (!BufferIsValid(buffers[i]))
			continue;
		CHECK_FOR_INTERRUPTS();
		if (going && find_visible(decoder->target, decoder->part, buffers[i], roots[i], &tuple) &&
		    (row = decode(decoder, &tuple, roots[i])))
			going = visit(row, argument);
		ReleaseBuffer(buffers[i]);
	}
	return going;
}

void
rows_fetch(Target *target, int part, const RowId *roots, size_t count, RowVisitor visit,
           void *argument)
{
	Decoder decoder;

	decoder_init(&decoder, target, part);
	for (size_t done = 0; done < count; done += FETCH_GROUP)
		if (!fetch_group(&decoder, roots + done, Min(FETCH_GROUP, count - done), visit, argument))
			break;
	decoder_free(&decoder);
}

Datum
rows_whole(Target *target, int number, RowId root, const NullableDatum *carried)
{
	if (target->plain_sql)
		return carried[target->carried_count].value;

	const Part *part = &target->parts[number];
	TupleDesc columns = RelationGetDescr(target->relation);
	Datum *values = palloc(columns->natts * sizeof *values);
	bool *nulls = palloc(columns->natts * sizeof *nulls);
	HeapTupleData tuple;
	Buffer buffer;

	pin_pages(part, &root, 1, &buffer);
	if (!find_visible(target, part, buffer, root, &tuple))
		elog(ERROR, "a row of \"%s\" vanished from its snapshot",
		     RelationGetRelationName(part->table));
	for (int i = 0; i < columns->natts; i++)
	{
		nulls[i] = true;
		if (!TupleDescAttr(columns, i)->attisdropped)
			values[i] =
				heap_getattr(&tuple, part->attnums[i], RelationGetDescr(part->table), &nulls[i]);
	}

	HeapTuple whole = heap_form_tuple(columns, values, nulls);

	ReleaseBuffer(buffer);
	return HeapTupleGetDatum(whole);
}

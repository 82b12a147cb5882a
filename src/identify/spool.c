/* A record is the value, a RecordHead, and the carried columns as datumSerialize writes them. */
#include "postgres.h"

#include "commands/tablespace.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/wait_event.h"

#include "identify/spool.h"

#define FIRST_ROWS 256
#define FIRST_BYTES 8192
#define BYTES_PER_WRITE ((size_t) 1 << 20)

typedef struct RecordHead
{
	RowId root;
	int64 heap;
} RecordHead;

Spool *
spool_create(Target *target)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "facevec spool", ALLOCSET_DEFAULT_SIZES);
	Spool *spool = MemoryContextAlloc(context, sizeof *spool);

	*spool = (Spool){.target = target,
	                 .context = context,
	                 .capacity = FIRST_ROWS,
	                 .offsets = MemoryContextAllocZero(context, FIRST_ROWS * sizeof(uint64)),
	                 .tail = MemoryContextAlloc(context, FIRST_BYTES),
	                 .tail_capacity = FIRST_BYTES};
	PrepareTempTablespaces();
	return spool;
}

void
spool_free(Spool *spool)
{
	if (spool->written > 0)
		FileClose(spool->file);
	MemoryContextDelete(spool->context);
}

void
write_temporary(File file, char *bytes, size_t length, uint64 offset)
{
	for (size_t done = 0; done < length; done += BYTES_PER_WRITE)
	{
		int piece = (int) Min(BYTES_PER_WRITE, length - done);

		CHECK_FOR_INTERRUPTS();
		if (FileWrite(file, bytes + done, piece, (off_t) (offset + done),
		              WAIT_EVENT_BUFFILE_WRITE) != piece)
			ereport(ERROR, errcode_for_file_access(),
			        errmsg("could not write to file \"%s\": %m", FilePathName(file)));
	}
}

/* Room for one more record. */
static char *
extend(Spool *spool, size_t length)
{
	size_t limit = (size_t) maintenance_work_mem * 1024;
	size_t used = spool->offsets[spool->count] - spool->written;

	if (spool->count == PG_INT32_MAX)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		        errmsg("cannot compare more than %d rows", PG_INT32_MAX));
	if (spool->count + 1 == spool->capacity)
	{
		spool->capacity *= 2;
		spool->offsets = repalloc_huge(spool->offsets, spool->capacity * sizeof(uint64));
	}
	if (used > 0 && used + length > limit)
	{
		if (spool->written == 0)
			spool->file = OpenTemporaryFile(false);
		write_temporary(spool->file, spool->tail, used, spool->written);
		spool->written += used;
		used = 0;
	}
	if (used + length > spool->tail_capacity)
	{
		spool->tail_capacity = Max(used + length, Min(2 * spool->tail_capacity, limit));
		spool->tail = repalloc_huge(spool->tail, spool->tail_capacity);
	}
	spool->offsets[spool->count + 1] = spool->offsets[spool->count] + length;
	return spool->tail + used;
}

uint32
spool_add(Spool *spool, const Row *row)
{
	const Target *target = spool->target;
	RecordHead head = {row->root, row->heap};
	size_t value_length = value_bytes(target->spec.shape);
	size_t length = value_length + sizeof head;

	for (int i = 0; i < target->spec.output_count; i++)
	{
		Form_pg_attribute column = spec_attribute(&target->spec, target->spec.outputs[i]);

		length += datumEstimateSpace(row->outputs[i].value, row->outputs[i].isnull,
		                             column->attbyval, column->attlen);
	}

	char *next = extend(spool, length);

	memcpy(next, row->value, value_length);
	memcpy(next + value_length, &head, sizeof head);
	next += value_length + sizeof head;
	for (int i = 0; i < target->spec.output_count; i++)
	{
		Form_pg_attribute column = spec_attribute(&target->spec, target->spec.outputs[i]);

		datumSerialize(row->outputs[i].value, row->outputs[i].isnull, column->attbyval,
		               column->attlen, &next);
	}
	return spool->count++;
}

static void
read_record(const Spool *spool, uint32 number, char *bytes, size_t length)
{
	uint64 offset = spool->offsets[number];

	if (offset >= spool->written)
		memcpy(bytes, spool->tail + (offset - spool->written), length);
	else if (FileRead(spool->file, bytes, (int) length, (off_t) offset, WAIT_EVENT_BUFFILE_READ) !=
	         (int) length)
		ereport(ERROR, errcode_for_file_access(),
		        errmsg("could not read file \"%s\": %m", FilePathName(spool->file)));
}

void
spool_value(const Spool *spool, uint32 number, void *value)
{
	read_record(spool, number, value, value_bytes(spool->target->spec.shape));
}

Row
spool_row(const Spool *spool, uint32 number)
{
	const Target *target = spool->target;
	size_t length = spool->offsets[number + 1] - spool->offsets[number];
	char *record = palloc(length);
	char *next = record + value_bytes(target->spec.shape);
	NullableDatum *outputs = palloc(target->spec.output_count * sizeof *outputs);
	RecordHead head;

	read_record(spool, number, record, length);
	memcpy(&head, next, sizeof head);
	next += sizeof head;
	for (int i = 0; i < target->spec.output_count; i++)
		outputs[i].value = datumRestore(&next, &outputs[i].isnull);
	return (Row){.heap = (int) head.heap, .root = head.root, .value = record, .outputs = outputs};
}

/* A task is a BatchHead, the parameters, the values, and each note after its length. */
#include "postgres.h"

#include "utils/memutils.h"

#include "heap/rows.h"
#include "join/batch.h"
#include "join/progress.h"

/* The engine's largest request, at 512 dimensions. */
#define BATCH_BYTES (8 << 20)
/* With fewer probes, a pass over the codes is bound by memory, and splitting gains nothing. */
#define SMALLEST_BATCH 256

typedef struct BatchHead
{
	Metric metric;
	int count;
	uint64 rows_needed;
	double max_distance;
	size_t values_offset;
} BatchHead;

typedef struct BatchState
{
	BatchProbe probe;
	const char *next_value;
	MemoryContext probe_context;
} BatchState;

void
check_same_shape(const ScanSpec *a, const ScanSpec *b)
{
	Assert(a->shape.element == b->shape.element);
	if (a->shape.dims != b->shape.dims)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
		        errmsg("\"%s\" has %d dimensions, and \"%s\" has %d",
		               RelationGetRelationName(a->relation), a->shape.dims,
		               RelationGetRelationName(b->relation), b->shape.dims),
		        errhint("Embed both with one model."));
}

static bool
next_batch(void *source, StringInfo input)
{
	Batches *batches = source;
	int length = (int) value_bytes(batches->probes->spec->shape);
	BatchHead head = {batches->metric,
	                  (int) Min(batches->batch_size, batches->serials.count - batches->done),
	                  batches->rows_needed, batches->max_distance,
	                  sizeof head + MAXALIGN(batches->parameters_length)};

	if (head.count == 0)
		return false;
	if (batches->shows_progress)
		progress_compared((double) batches->done / batches->serials.count);
	append_record(input, head);
	if (batches->parameters)
		appendBinaryStringInfoNT(input, batches->parameters, (int) batches->parameters_length);
	enlargeStringInfo(input, MAXIMUM_ALIGNOF + head.count * length);
	input->len = (int) head.values_offset + head.count * length;

	RowCursor *cursor =
		store_open(batches->probes, batches->serials.items + batches->done, head.count);
	size_t place = head.values_offset;
	MemoryContext per_row = create_row_context();

	for (const Row *row; (row = rows_next(cursor)); place += length)
	{
		int start = input->len, note_length = 0;

		if (!row->value)
			elog(ERROR, "a row vanished from its snapshot");
		memcpy(input->data + place, row->value, length);
		append_record(input, note_length);

		MemoryContext caller = MemoryContextSwitchTo(per_row);

		batches->write_note(batches->source, batches->done++, row, input);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(per_row);
		note_length = input->len - start - (int) sizeof note_length;
		memcpy(input->data + start, &note_length, sizeof note_length);
	}
	MemoryContextDelete(per_row);
	rows_close(cursor);
	return true;
}

Crew *
batches_begin(Batches *batches, const CrewJob *job, RowStore *searched, SearchReport *report)
{
	uint32 count = batches->serials.count;
	size_t length = value_bytes(searched->spec->shape);
	int allowed = searched->spec->predicate ? 0 : crew_size(searched->spec, count * length);
	uint32 workers = Min((uint32) allowed, count / SMALLEST_BATCH);

	batches->done = 0;
	batches->batch_size =
		Min(count / Max(workers, 1) + 1, Min(MAX_PROBES_PER_REQUEST, BATCH_BYTES / Max(length, 1)));
	return crew_begin(job, searched, workers > 1 ? (int) workers : 0, next_batch, batches, report);
}

static BatchState *
start_batch(const Task *task)
{
	const BatchHead *head = (const BatchHead *) task->input;
	ScanSpec *spec = task->store->spec;
	char *values = task->input + head->values_offset;
	BatchState *state = palloc(sizeof *state);

	*state = (BatchState){
		.probe = {.search = search_begin(spec, head->metric),
	              .metric = head->metric,
	              .note = values + head->count * value_bytes(spec->shape),
	              .parameters = head + 1,
	              .task_context = CurrentMemoryContext},
		.next_value = values,
		.probe_context = create_row_context(),
	};
	search_start(state->probe.search, values, head->count, head->rows_needed, head->max_distance);
	return state;
}

BatchProbe *
batch_next_probe(Task *task, StringInfo result)
{
	if (!task->state)
		task->state = start_batch(task);

	BatchState *state = task->state;
	BatchProbe *probe = &state->probe;

	MemoryContextSwitchTo(probe->task_context);
	MemoryContextReset(state->probe_context);
	task->has_more = result->len >= RESULT_BYTES;
	if (task->has_more)
		return NULL;
	if (!search_next_probe(probe->search))
	{
		task->report = search_finish(probe->search);
		return NULL;
	}
	probe->value = state->next_value;
	state->next_value += value_bytes(task->store->spec->shape);
	probe->note += probe->note_length;
	memcpy(&probe->note_length, probe->note, sizeof probe->note_length);
	probe->note += sizeof probe->note_length;
	MemoryContextSwitchTo(state->probe_context);
	return probe;
}

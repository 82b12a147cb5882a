/* Searches for many stored rows, a batch to a task. Each probe takes a note to its runner. */
#ifndef FACEVEC_JOIN_BATCH_H
#define FACEVEC_JOIN_BATCH_H

#include "join/crew.h"
#include "search/iterator.h"

typedef struct Batches
{
	RowStore *probes;
	Serials serials;

	/* As for the iterator. */
	Metric metric;
	uint64 rows_needed;
	double max_distance;

	const void *parameters; /* for the runner */
	size_t parameters_length;
	void (*write_note)(void *source, uint32 index, const Row *probe, StringInfo note);
	void *source;
	bool shows_progress;

	/* Private. */
	uint32 done;
	uint32 batch_size;
} Batches;

/* Raises an error unless the rows of one can be searched for in the other. Both have a value. */
extern void check_same_shape(const ScanSpec *a, const ScanSpec *b);

/* `batches` must last as long as the crew. */
extern Crew *batches_begin(Batches *batches, const CrewJob *job, RowStore *searched,
                           SearchReport *report);

typedef struct BatchProbe
{
	Search *search;
	Metric metric;
	const char *value;
	char *note;
	int note_length;
	const void *parameters;

	MemoryContext task_context;
	void *state; /* the runner's, from probe to probe; NULL at first */
} BatchProbe;

/*
 * The job's runner calls this until it returns NULL, and reads each probe's matches. It switches to
 * a memory context that lasts until the next probe.
 */
extern BatchProbe *batch_next_probe(Task *task, StringInfo result);

#endif

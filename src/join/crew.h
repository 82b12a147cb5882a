/*
 * Runs a job's tasks on the server's parallel workers, or in this backend if it gets none. Tasks
 * and results are bytes. Results come in the order of the tasks, however many workers there are.
 *
 * From the first crew_next() to crew_end() the backend may be in parallel mode, and cannot write.
 */
#ifndef FACEVEC_JOIN_CREW_H
#define FACEVEC_JOIN_CREW_H

#include "access/parallel.h"
#include "lib/stringinfo.h"

#include "join/row_store.h"
#include "search/report.h"

/* A runner whose result may be of any size stops at this length, and sets has_more. */
#define RESULT_BYTES (1 << 20)

typedef struct Task
{
	RowStore *store;
	char *input;
	SearchReport report; /* added to the crew's when the task ends */

	bool has_more; /* the runner is to be called again */
	void *state;   /* the runner's; NULL at first */
} Task;

/* Runs in a memory context that lasts as long as the task. */
typedef void (*TaskRunner)(Task *task, StringInfo result);

/* Returns false if there are no more tasks. */
typedef bool (*TaskMaker)(void *source, StringInfo input);

typedef struct CrewJob
{
	const char *entry;
	TaskRunner run;
} CrewJob;

/* Defines `name`, a CrewJob, and the symbol by which a worker finds it. */
#define CREW_JOB(name, runner)                                                                     \
	PGDLLEXPORT void facevec_##name(dsm_segment *segment, shm_toc *contents);                      \
	void facevec_##name(dsm_segment *segment, shm_toc *contents)                                   \
	{                                                                                              \
		crew_serve(segment, contents, runner);                                                     \
	}                                                                                              \
	static const CrewJob name = {"facevec_" #name, runner}

extern void crew_serve(dsm_segment *segment, shm_toc *contents, TaskRunner run);

/*
 * The workers that the server's settings allow for reading the spec's heaps, or `other_bytes` if
 * that is more. A worker's spec has no predicate, so it may only fetch rows that have passed.
 */
extern int crew_size(const ScanSpec *spec, uint64 other_bytes);

typedef struct Crew Crew;

/* `report` may be NULL. */
extern Crew *crew_begin(const CrewJob *job, RowStore *store, int workers, TaskMaker make,
                        void *source, SearchReport *report);

/*
 * The place of the next unread byte of the results, or NULL at the end. The caller reads one record
 * and moves it on. A result starts aligned, and is valid until the call after its last record.
 */
extern char **crew_next(Crew *crew);

/* The next record, where all have this size. */
static inline const void *
crew_next_record(Crew *crew, size_t size)
{
	char **next = crew_next(crew);

	return next ? (*next += size) - size : NULL;
}

extern void crew_end(Crew *crew);

#define append_record(buffer, record)                                                              \
	appendBinaryStringInfoNT(buffer, (const char *) &(record), sizeof(record))

#endif

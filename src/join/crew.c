/*
 * Each worker has a queue for tasks and one for results, and the workers take tasks in turn. A task
 * is sent only to a worker that is waiting for one, so neither side can wait for the other's queue.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "optimizer/cost.h"
#include "optimizer/paths.h"
#include "storage/proc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "join/crew.h"

/* Holds a usual result whole, so that a worker need not wait for its turn to finish a task. */
#define QUEUE_BYTES ((size_t) 256 << 10)

enum
{
	KEY_SPEC,
	KEY_QUEUES,
};

typedef struct SharedHeap
{
	Oid table;
	BlockNumber blocks;
} SharedHeap;

typedef struct SharedSpec
{
	Oid relation;
	ScanSpec spec; /* its pointers mean nothing in a worker */
	SharedHeap heaps[FLEXIBLE_ARRAY_MEMBER];
} SharedSpec;

typedef struct Queues
{
	shm_mq_handle *tasks;
	shm_mq_handle *results;
} Queues;

struct Crew
{
	const CrewJob *job;
	TaskMaker make;
	void *source;
	SearchReport *report;
	MemoryContext context;

	StringInfoData input;
	bool has_input; /* made, and not yet started */
	bool is_exhausted;
	char *next; /* what is unread of the last result */
	char *end;

	int wanted; /* workers to launch with the first task */
	ParallelContext *parallel;
	int workers;
	Queues *queues;
	int oldest; /* the worker whose result comes next */
	int busy;

	/* Without workers. */
	Task task;
	MemoryContext task_context;
	StringInfoData result;
};

static MemoryContext
create_task_context(void)
{
	return AllocSetContextCreate(CurrentMemoryContext, "facevec task", ALLOCSET_DEFAULT_SIZES);
}

/* A result ends with the Task, which tells how it stands. */
static void
run_step(TaskRunner run, Task *task, MemoryContext context, StringInfo result)
{
	MemoryContext caller = MemoryContextSwitchTo(context);

	resetStringInfo(result);
	task->has_more = false;
	run(task, result);
	append_record(result, *task);
	MemoryContextSwitchTo(caller);
	if (!task->has_more)
		MemoryContextReset(context);
}

static shm_mq *
queue_at(shm_toc *contents, int number)
{
	return (shm_mq *) ((char *) shm_toc_lookup(contents, KEY_QUEUES, false) + number * QUEUE_BYTES);
}

static void
open_shared_spec(ScanSpec *spec, const SharedSpec *shared)
{
	spec_init(spec, table_open(shared->relation, AccessShareLock), shared->spec.attnum);
	spec->shape = shared->spec.shape;
	spec->skips_values = shared->spec.skips_values;
	spec->snapshot = GetActiveSnapshot();
	for (int i = 0; i < shared->spec.output_count; i++)
		spec_add_output(spec, shared->spec.outputs[i]);
	for (int i = 0; i < shared->spec.heap_count; i++)
	{
		spec_add_heap(spec, table_open(shared->heaps[i].table, AccessShareLock));
		spec->heaps[i].blocks = shared->heaps[i].blocks;
	}
}

void
crew_serve(dsm_segment *segment, shm_toc *contents, TaskRunner run)
{
	shm_mq *tasks = queue_at(contents, 2 * ParallelWorkerNumber);
	shm_mq *results = queue_at(contents, 2 * ParallelWorkerNumber + 1);
	MemoryContext context = create_task_context();
	StringInfoData result;
	ScanSpec spec;
	Size length;
	void *input;

	shm_mq_set_receiver(tasks, MyProc);
	shm_mq_set_sender(results, MyProc);

	Queues queues = {shm_mq_attach(tasks, segment, NULL), shm_mq_attach(results, segment, NULL)};

	open_shared_spec(&spec, shm_toc_lookup(contents, KEY_SPEC, false));
	initStringInfo(&result);

	RowStore *store = store_create(&spec);

	while (shm_mq_receive(queues.tasks, &length, &input, false) == SHM_MQ_SUCCESS)
	{
		Task task = {store, input};

		do
		{
			run_step(run, &task, context, &result);
			(void) shm_mq_send(queues.results, result.len, result.data, false, true);
		} while (task.has_more);
	}
	for (int i = 0; i < spec.heap_count; i++)
		table_close(spec.heaps[i].table, NoLock);
	table_close(spec.relation, NoLock);
}

int
crew_size(const ScanSpec *spec, uint64 other_bytes)
{
	uint64 blocks = 0;
	int asked = -1;

	if (spec->open_query || !IsUnderPostmaster || IsParallelWorker())
		return 0;
	for (int i = 0; i < spec->heap_count; i++)
	{
		if (RelationUsesLocalBuffers(spec->heaps[i].table))
			return 0;
		blocks += spec->heaps[i].blocks;
		asked = Max(asked, RelationGetParallelWorkers(spec->heaps[i].table, -1));
	}

	/* These jobs are bound by arithmetic, so workers grow with the size, not with its logarithm. */
	uint64 worth = Max(blocks, other_bytes / BLCKSZ) / Max(min_parallel_table_scan_size, 1);

	return (int) Min(asked >= 0 ? (uint64) asked : worth, (uint64) max_parallel_workers_per_gather);
}

static void
launch(Crew *crew)
{
	const ScanSpec *spec = crew->task.store->spec;
	size_t spec_bytes = sizeof(SharedSpec) + spec->heap_count * sizeof(SharedHeap);
	size_t queue_bytes = QUEUE_BYTES * 2 * crew->wanted;

	EnterParallelMode();

	ParallelContext *parallel =
		CreateParallelContext("$libdir/facevec", crew->job->entry, crew->wanted);

	shm_toc_estimate_chunk(&parallel->estimator, spec_bytes);
	shm_toc_estimate_chunk(&parallel->estimator, queue_bytes);
	shm_toc_estimate_keys(&parallel->estimator, 2);
	PushActiveSnapshot(spec->snapshot);
	InitializeParallelDSM(parallel);
	PopActiveSnapshot();

	SharedSpec *shared = shm_toc_allocate(parallel->toc, spec_bytes);

	shared->relation = RelationGetRelid(spec->relation);
	shared->spec = *spec;
	for (int i = 0; i < spec->heap_count; i++)
		shared->heaps[i] =
			(SharedHeap){RelationGetRelid(spec->heaps[i].table), spec->heaps[i].blocks};
	shm_toc_insert(parallel->toc, KEY_SPEC, shared);
	shm_toc_insert(parallel->toc, KEY_QUEUES, shm_toc_allocate(parallel->toc, queue_bytes));
	for (int i = 0; i < crew->wanted; i++)
	{
		shm_mq_set_sender(shm_mq_create(queue_at(parallel->toc, 2 * i), QUEUE_BYTES), MyProc);
		shm_mq_set_receiver(shm_mq_create(queue_at(parallel->toc, 2 * i + 1), QUEUE_BYTES), MyProc);
	}

	LaunchParallelWorkers(parallel);
	elog(DEBUG1, "%s has %d of %d workers", crew->job->entry, parallel->nworkers_launched,
	     crew->wanted);
	crew->parallel = parallel;
	crew->workers = parallel->nworkers_launched;
	crew->wanted = 0;
	crew->queues = palloc(crew->workers * sizeof(Queues));
	for (int i = 0; i < crew->workers; i++)
	{
		BackgroundWorkerHandle *worker = parallel->worker[i].bgwhandle;

		crew->queues[i] =
			(Queues){shm_mq_attach(queue_at(parallel->toc, 2 * i), parallel->seg, worker),
		             shm_mq_attach(queue_at(parallel->toc, 2 * i + 1), parallel->seg, worker)};
	}
}

/* Raises a worker's error, if one has failed. */
static void
dismiss_workers(Crew *crew)
{
	for (int i = 0; i < crew->workers; i++)
	{
		shm_mq_detach(crew->queues[i].tasks);
		shm_mq_detach(crew->queues[i].results);
	}
	WaitForParallelWorkersToFinish(crew->parallel);
}

static void
check_queue(Crew *crew, shm_mq_result status)
{
	if (status == SHM_MQ_SUCCESS)
		return;
	dismiss_workers(crew);
	elog(ERROR, "a parallel worker left before its task was done");
}

static bool
make_task(Crew *crew)
{
	if (!crew->has_input && !crew->is_exhausted)
	{
		resetStringInfo(&crew->input);
		crew->has_input = crew->make(crew->source, &crew->input);
		crew->is_exhausted = !crew->has_input;
	}
	return crew->has_input;
}

static void
send_task(Crew *crew)
{
	Queues *queues = &crew->queues[(crew->oldest + crew->busy) % crew->workers];

	Assert(crew->has_input && crew->busy < crew->workers);
	check_queue(crew, shm_mq_send(queues->tasks, crew->input.len, crew->input.data, false, true));
	crew->has_input = false;
	crew->busy++;
}

/* Returns whether it is its task's last. */
static bool
take_result(Crew *crew, char *result, size_t length)
{
	Task task;

	crew->next = result;
	crew->end = result + length - sizeof task;
	memcpy(&task, crew->end, sizeof task);
	if (crew->report && !task.has_more)
	{
		report_path(crew->report, task.report.path);
		crew->report->rows_scanned += task.report.rows_scanned;
		crew->report->candidates_verified += task.report.candidates_verified;
		crew->report->pages_refreshed += task.report.pages_refreshed;
		crew->report->rounds += task.report.rounds;
	}
	return !task.has_more;
}

/* One more task is made before waiting, since making it may keep the engine busy meanwhile. */
static bool
next_from_workers(Crew *crew)
{
	Size length;
	void *result;

	while (make_task(crew) && crew->busy < crew->workers)
		send_task(crew);
	if (crew->busy == 0)
		return false;
	check_queue(crew, shm_mq_receive(crew->queues[crew->oldest].results, &length, &result, false));
	if (take_result(crew, result, length))
	{
		crew->oldest = (crew->oldest + 1) % crew->workers;
		crew->busy--;
		if (crew->has_input)
			send_task(crew);
	}
	return true;
}

static bool
next_from_here(Crew *crew)
{
	if (!crew->task.has_more)
	{
		if (!make_task(crew))
			return false;
		crew->task = (Task){crew->task.store, crew->input.data};
		crew->has_input = false;
	}
	run_step(crew->job->run, &crew->task, crew->task_context, &crew->result);
	(void) take_result(crew, crew->result.data, crew->result.len);
	return true;
}

char **
crew_next(Crew *crew)
{
	bool found = true;

	Assert(crew->next <= crew->end);
	while (found && crew->next == crew->end)
	{
		MemoryContext caller = MemoryContextSwitchTo(crew->context);

		CHECK_FOR_INTERRUPTS();
		if (crew->wanted > 0 && make_task(crew))
			launch(crew);
		found = crew->workers > 0 ? next_from_workers(crew) : next_from_here(crew);
		MemoryContextSwitchTo(caller);
	}
	return found ? &crew->next : NULL;
}

Crew *
crew_begin(const CrewJob *job, RowStore *store, int workers, TaskMaker make, void *source,
           SearchReport *report)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "facevec crew", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Crew *crew = palloc(sizeof *crew);

	*crew = (Crew){.job = job,
	               .make = make,
	               .source = source,
	               .report = report,
	               .context = context,
	               .wanted = workers,
	               .task = {store},
	               .task_context = create_task_context()};
	initStringInfo(&crew->input);
	initStringInfo(&crew->result);
	MemoryContextSwitchTo(caller);
	return crew;
}

void
crew_end(Crew *crew)
{
	/* A task gives back what it holds, such as a cursor, when it ends. */
	while (crew->task.has_more)
		(void) next_from_here(crew);
	if (crew->parallel)
	{
		dismiss_workers(crew);
		DestroyParallelContext(crew->parallel);
		ExitParallelMode();
	}
	MemoryContextDelete(crew->context);
}

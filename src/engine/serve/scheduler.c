#include "engine/serve/scheduler.h"

#include "engine/base/pool.h"

#define MOST_SHARERS 256

/* Large jobs take brief passes for this long after a small one was seen. */
#define COURTESY_SECONDS 1.0

/* A client may spin for its reply while passes are this short and leave cores idle. */
#define SHORT_CPU_PASS 200e-6
#define SHORT_GPU_PASS 2e-3

#define NARROWING 8

static TAILQ_HEAD(, Job) queue = TAILQ_HEAD_INITIALIZER(queue);
static Pass pass;
static bool large_job_ran_last;
static double courteous_until;

/* A job's probes in the present pass. */
typedef struct Slice
{
	Job *job;
	uint32_t first;
	uint32_t count;
} Slice;

void
scheduler_add(Job *job)
{
	job->client->job = job;
	TAILQ_INSERT_TAIL(&queue, job, in_queue);
}

void
scheduler_remove(Job *job)
{
	TAILQ_REMOVE(&queue, job, in_queue);
	job->client->job = NULL;
	job->kind->free(job);
}

static void
refuse(Job *job, Status status)
{
	client_report(job->client, status);
	scheduler_remove(job);
}

static Job *
next_job(void)
{
	for (Job *job = TAILQ_FIRST(&queue); job && large_job_ran_last; job = TAILQ_NEXT(job, in_queue))
		if (job->shareable)
			return job;
	return TAILQ_FIRST(&queue);
}

static Cache *
cache_of(const Job *job)
{
	Cache *cache = cache_fresh(&job->key, job->stamp);
	return cache && (!job->coding || job->coding == cache->store.coding) ? cache : NULL;
}

static Slice
join_pass(Job *job, uint32_t most)
{
	Slice slice = {job, pass.count, MIN(job->probes - job->answered, MIN(most, job->widest))};
	job->kind->ask(job, &pass, slice.count);
	return slice;
}

static size_t
fill_pass(Job *first, Cache *cache, Slice slices[MOST_SHARERS])
{
	uint32_t width = pass_width(cache, !first->shareable && seconds_now() < courteous_until);
	size_t count = 0;

	pass.cache = cache;
	pass.metric = first->metric;
	pass.first_slot = 0;
	pass.count = 0;
	slices[count++] = join_pass(first, width);
	for (Job *job = TAILQ_NEXT(first, in_queue); job && first->shareable && count < MOST_SHARERS;
	     job = TAILQ_NEXT(job, in_queue))
		if (job->shareable && job->metric == pass.metric && pass.count + job->probes <= width &&
		    cache_of(job) == cache)
			slices[count++] = join_pass(job, width);
	return count;
}

static void
take_answers(Slice slice, Status status)
{
	Job *job = slice.job;

	for (uint32_t i = 0; i < slice.count && job->answered < job->probes && !status; i++)
	{
		status = job->kind->take(job, &pass, slice.first + i);
		job->answered += status == STATUS_SUCCESS;
	}
	if (status == STATUS_TOO_LARGE && pass.count > 1)
	{
		job->widest = MAX(slice.count / NARROWING, 1);
		job->shareable = false;
	}
	else if (status != STATUS_SUCCESS)
	{
		refuse(job, status);
		return;
	}

	if (job->answered == job->probes)
	{
		job->kind->reply(job, &pass);
		scheduler_remove(job);
		return;
	}
	TAILQ_REMOVE(&queue, job, in_queue);
	TAILQ_INSERT_TAIL(&queue, job, in_queue);
}

bool
scheduler_step(void)
{
	Job *first = next_job();
	if (!first)
		return false;

	Cache *cache = cache_of(first);
	if (!cache)
	{
		refuse(first, STATUS_STALE);
		return true;
	}

	Slice slices[MOST_SHARERS];
	size_t count = fill_pass(first, cache, slices);
	double started = seconds_now();
	Status status = pass_run(&pass);
	bool quick = seconds_now() - started < (pass.on_gpu ? SHORT_GPU_PASS : SHORT_CPU_PASS);

	large_job_ran_last = !first->shareable;
	courteous_until = first->shareable ? started + COURTESY_SECONDS : courteous_until;
	for (size_t i = 0; i < count; i++)
	{
		slices[i].job->client->channel.worth_spinning = quick && count == 1 && pool_threads() > 1;
		take_answers(slices[i], status);
	}
	return true;
}

void
scheduler_scrub(void)
{
	pass_scrub(&pass);
	pairs_scrub();
}

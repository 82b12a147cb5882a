#include "engine/serve/scheduler.h"

#include "engine/base/pool.h"

/* Jobs in one pass. With more, the first would wait long for the replies to the others. */
#define MOST_SHARERS 256

/* Large jobs take brief passes for this long after a small one was seen. */
#define COURTESY_SECONDS 1.0

/* A client may spin for its reply while passes are this short and leave cores idle. */
#define SHORT_CPU_PASS 200e-6
#define SHORT_GPU_PASS 2e-3

/* A job whose answers overflow a pass tries again with this many times fewer probes. */
#define NARROWING 8

static TAILQ_HEAD(, Job) queue = TAILQ_HEAD_INITIALIZER(queue);
static Pass pass;
static bool large_job_ran_last;
static bool large_job_ran_on_gpu;
static double courteous_until;
static Crowd crowd;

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
	crowd_returned(&crowd, &job->client->in_crowd, seconds_now());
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

static Slice
join_pass(Job *job, uint32_t most)
{
	uint32_t first = pass.count;

	job->kind->ask(job, &pass, MIN(job->probes - job->answered, MIN(most, job->widest)));
	return (Slice){job, first, pass.count - first};
}

static size_t
fill_pass(Job *first, Slice slices[MOST_SHARERS])
{
	uint32_t width = pass_width(&pass, !first->shareable && seconds_now() < courteous_until);
	size_t count = 0;

	slices[count++] = join_pass(first, width);
	for (Job *job = TAILQ_NEXT(first, in_queue); job && first->shareable && count < MOST_SHARERS;
	     job = TAILQ_NEXT(job, in_queue))
		if (job->shareable && pass.count + job->probes <= width &&
		    job->kind->can_join(job, first, &pass))
			slices[count++] = join_pass(job, width);
	return count;
}

static void
take_answers(Slice slice, Status status)
{
	Job *job = slice.job;

	for (uint32_t i = 0; i < slice.count && job->answered < job->probes && !status; i++)
		status = job->kind->take(job, &pass, slice.first + i);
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
	if (first->shareable && crowd_is_gathering(&crowd, seconds_now()))
		return true;

	pass_reset(&pass);
	if (!first->kind->aim(first, &pass))
	{
		scheduler_remove(first);
		return true;
	}

	Slice slices[MOST_SHARERS];
	size_t count = fill_pass(first, slices);
	double started = seconds_now();
	Status status = pass_run(&pass);
	double seconds = seconds_now() - started;
	bool quick = seconds < (pass.on_gpu ? SHORT_GPU_PASS : SHORT_CPU_PASS);

	CrowdMember *members[MOST_SHARERS];

	large_job_ran_last = !first->shareable;
	large_job_ran_on_gpu = large_job_ran_last && pass.on_gpu;
	courteous_until = first->shareable ? started + COURTESY_SECONDS : courteous_until;
	for (size_t i = 0; i < count; i++)
	{
		slices[i].job->client->channel.worth_spinning = quick && count == 1 && pool_threads() > 1;
		members[i] = &slices[i].job->client->in_crowd;
		take_answers(slices[i], status);
	}
	if (pass.on_gpu && !large_job_ran_last)
		crowd_served(&crowd, members, count, TAILQ_EMPTY(&queue), seconds, seconds_now());
	pass_reset(&pass);
	return true;
}

bool
scheduler_gains_by_layers(void)
{
	return !large_job_ran_on_gpu;
}

void
scheduler_scrub(void)
{
	pass_scrub(&pass);
	pairs_scrub();
}

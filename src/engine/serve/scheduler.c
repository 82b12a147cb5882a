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
typedef struct Share
{
	Job *job;
	uint32_t first;
	uint32_t count;
} Share;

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

static Gallery *
gallery_of(const Job *job)
{
	Gallery *gallery = gallery_fresh(&job->key, job->stamp);
	return gallery && (!job->coding || job->coding == gallery->store.coding) ? gallery : NULL;
}

static Share
join_pass(Job *job, uint32_t most)
{
	Share share = {job, pass.count, MIN(job->probes - job->answered, MIN(most, job->widest))};
	job->kind->ask(job, &pass, share.count);
	return share;
}

static size_t
fill_pass(Job *first, Gallery *gallery, Share shares[MOST_SHARERS])
{
	uint32_t width = pass_width(gallery, !first->shareable && seconds_now() < courteous_until);
	size_t count = 0;

	pass.gallery = gallery;
	pass.metric = first->metric;
	pass.first_slot = 0;
	pass.count = 0;
	shares[count++] = join_pass(first, width);
	for (Job *job = TAILQ_NEXT(first, in_queue); job && first->shareable && count < MOST_SHARERS;
	     job = TAILQ_NEXT(job, in_queue))
		if (job->shareable && job->metric == pass.metric && pass.count + job->probes <= width &&
		    gallery_of(job) == gallery)
			shares[count++] = join_pass(job, width);
	return count;
}

static void
settle(Share share, Status status)
{
	Job *job = share.job;

	for (uint32_t i = 0; i < share.count && job->answered < job->probes && !status; i++)
	{
		status = job->kind->take(job, &pass, share.first + i);
		job->answered += status == STATUS_SUCCESS;
	}
	if (status == STATUS_TOO_LARGE && pass.count > 1)
	{
		job->widest = MAX(share.count / NARROWING, 1);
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

	Gallery *gallery = gallery_of(first);
	if (!gallery)
	{
		refuse(first, STATUS_STALE);
		return true;
	}

	Share shares[MOST_SHARERS];
	size_t count = fill_pass(first, gallery, shares);
	double started = seconds_now();
	Status status = pass_run(&pass);
	bool quick = seconds_now() - started < (pass.on_gpu ? SHORT_GPU_PASS : SHORT_CPU_PASS);

	large_job_ran_last = !first->shareable;
	courteous_until = first->shareable ? started + COURTESY_SECONDS : courteous_until;
	for (size_t i = 0; i < count; i++)
	{
		shares[i].job->client->channel.worth_spinning = quick && count == 1 && pool_threads() > 1;
		settle(shares[i], status);
	}
	return true;
}

void
scheduler_scrub(void)
{
	pass_scrub(&pass);
	pairs_scrub();
}

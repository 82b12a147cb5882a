#include "postgres.h"

#include "utils/timestamp.h"

#include "image/imaging_job.h"
#include "image/photo_task.h"

/* With this many claims each, processes that start late or run slowly still end together. */
#define CLAIMS_PER_PROCESS 4
/* The service ends a job that stays silent, so slow photos go in smaller requests. */
#define LONGEST_REQUEST_MS 1000

void
wave_init(Wave *wave, const PhotoTask *task, int first, int count, int processes)
{
	int most = (int) max_images_per_request(Max(frame_pixels(task->frame), task->result_bytes));
	int even = processes == 1 ? count : count / (processes * CLAIMS_PER_PROCESS);

	*wave = (Wave){.first = first, .count = count, .claim_size = Max(1, Min(most, even))};
	pg_atomic_init_u32(&wave->claimed, 0);
	SpinLockInit(&wave->mutex);
}

static void
shrink(const PhotoTask *task, const Photo *photos, int count, uint8 *images)
{
	for (int i = 0; i < count; i++)
		photo_fit(&photos[i], task->frame, images + i * frame_pixels(task->frame));
}

static void
project(const PhotoTask *task, const Photo *photos, int count, int64_t *sums)
{
	uint8 *images = palloc(IMAGES_PER_PASS * frame_pixels(task->frame));

	for (int first = 0; first < count; first += IMAGES_PER_PASS)
	{
		int taken = Min(IMAGES_PER_PASS, count - first);

		shrink(task, photos + first, taken, images);
		basis_products(task->basis, images, taken, sums + (Size) first * task->basis.components);
	}
	pfree(images);
}

/* `first` is the place of photos[0] in the job. */
static Reply
send_to_job(const PhotoTask *task, const Photo *photos, int first, int count, char *results)
{
	Size pixels = frame_pixels(task->frame);
	Reply reply = {STATUS_SUCCESS};

	for (int sent = 0, taken; sent < count && reply.status == STATUS_SUCCESS; sent += taken)
	{
		ImagesRequest *request = imaging_buffer(sizeof *request + (count - sent) * pixels);
		TimestampTz due = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), LONGEST_REQUEST_MS);

		for (taken = 0; sent + taken < count && (taken == 0 || GetCurrentTimestamp() < due);
		     taken++)
			if (!photo_fit_in_process(&photos[sent + taken], task->frame,
			                          (uint8 *) (request + 1) + taken * pixels))
				return (Reply){STATUS_NEEDS_DECODER, ""};
		*request = (ImagesRequest){task->job, first + sent, taken};
		reply = imaging_call(OP_IMAGES, sizeof *request + taken * pixels);
		if (reply.status == STATUS_SUCCESS && task->result_bytes > 0)
		{
			Assert(reply.length == taken * task->result_bytes);
			memcpy(results + sent * task->result_bytes, reply.body, reply.length);
		}
	}
	return reply;
}

/* One process gets the service's reason for ending a job; the others find only that it is over. */
static void
abandon(Wave *wave, Reply reply)
{
	char reason[MAX_REASON_BYTES] = {0};

	memcpy(reason, reply.body, Min(reply.length, sizeof reason - 1));
	pg_atomic_write_u32(&wave->claimed, wave->count);
	SpinLockAcquire(&wave->mutex);
	if (wave->status == STATUS_SUCCESS || wave->status == STATUS_NO_SERVICE)
	{
		wave->status = reply.status;
		memcpy(wave->reason, reason, sizeof reason);
	}
	SpinLockRelease(&wave->mutex);
}

void
work_on_wave(const PhotoTask *task, Wave *wave, const Photo *photos, char *results)
{
	for (int at;
	     (at = (int) pg_atomic_fetch_add_u32(&wave->claimed, wave->claim_size)) < wave->count;)
	{
		int count = Min(wave->claim_size, wave->count - at);
		char *claimed_results = results + at * task->result_bytes;
		Reply reply = {STATUS_SUCCESS};

		if (task->kind == TASK_SHRINK)
			shrink(task, photos + at, count, (uint8 *) claimed_results);
		else if (task->kind == TASK_PROJECT)
			project(task, photos + at, count, (int64_t *) claimed_results);
		else
			reply = send_to_job(task, photos + at, wave->first + at, count, claimed_results);
		if (reply.status != STATUS_SUCCESS)
			abandon(wave, reply);
	}
}

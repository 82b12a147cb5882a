#include "postgres.h"

#include "utils/timestamp.h"

#include "compat.h"
#include "heap/toast.h"
#include "image/imaging_job.h"
#include "image/photo_task.h"

/* With this many claims each, processes that start late or run slowly still end together. */
#define CLAIMS_PER_PROCESS 4
/* The service ends a job that stays silent, so slow photos go in smaller requests. */
#define LONGEST_REQUEST_MS 1000
/* So many pixels stay in the second-level cache on their way through. */
#define CLAIM_BYTES (768 << 10)

void
wave_init(Wave *wave, const PhotoTask *task, int first, int count, int processes)
{
	int most = (int) max_images_per_request(Max(frame_pixels(task->frame), task->result_bytes));
	int even = processes == 1 ? count : count / (processes * CLAIMS_PER_PROCESS);

	if (task->kind == TASK_SEND)
		most = Min(most, (int) (CLAIM_BYTES / frame_pixels(task->frame)));
	*wave = (Wave){.first = first, .count = count, .claim_size = Max(1, Min(most, even))};
	pg_atomic_init_u32(&wave->claimed, 0);
	SpinLockInit(&wave->mutex);
}

/* One process's part of a wave. */
typedef struct PhotoWork
{
	const PhotoTask *task;
	ToastReader toast;
	struct varlena *fetched; /* the last photo's file */

	/* For TASK_SEND, which decodes the next photos while the service works on the last. */
	uint8 *pixels;
	int awaited;
	char *awaited_results;
} PhotoWork;

/* Valid until the next call. A value that has lost a chunk is left to the server, for its error. */
static Photo
fetch_photo(PhotoWork *work, Photo photo)
{
	if (work->fetched)
		pfree(work->fetched);
	work->fetched = VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(photo.value))
	                    ? toast_reader_fetch(&work->toast, photo.value)
	                    : NULL;
	if (work->fetched)
		photo.value = PointerGetDatum(work->fetched);
	return photo;
}

static void
shrink(PhotoWork *work, const Photo *photos, int count, uint8 *images)
{
	Frame frame = work->task->frame;

	for (int i = 0; i < count; i++)
	{
		Photo photo = fetch_photo(work, photos[i]);

		photo_fit(&photo, frame, images + i * frame_pixels(frame));
	}
}

static void
project(PhotoWork *work, const Photo *photos, int count, int64_t *sums)
{
	const PhotoTask *task = work->task;
	uint8 *images = palloc(IMAGES_PER_PASS * frame_pixels(task->frame));

	for (int first = 0; first < count; first += IMAGES_PER_PASS)
	{
		int taken = Min(IMAGES_PER_PASS, count - first);

		shrink(work, photos + first, taken, images);
		basis_products(task->basis, images, taken, sums + (Size) first * task->basis.components);
	}
	pfree(images);
}

static Reply
take_awaited_results(PhotoWork *work)
{
	Reply reply = work->awaited > 0 ? imaging_await() : (Reply){STATUS_SUCCESS};

	if (reply.status == STATUS_SUCCESS && reply.length > 0)
	{
		Assert(reply.length == work->awaited * work->task->result_bytes);
		memcpy(work->awaited_results, reply.body, reply.length);
	}
	work->awaited = 0;
	return reply;
}

/* Returns how many it decoded: none if one needs the decoder process. */
static int
decode_for_request(PhotoWork *work, const Photo *photos, int count)
{
	Frame frame = work->task->frame;
	TimestampTz due = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), LONGEST_REQUEST_MS);
	int taken = 0;

	for (; taken < count && (taken == 0 || GetCurrentTimestamp() < due); taken++)
	{
		Photo photo = fetch_photo(work, photos[taken]);

		if (!photo_fit_in_process(&photo, frame, work->pixels + taken * frame_pixels(frame)))
			return 0;
	}
	return taken;
}

/* `first` is the place of photos[0] in the job. The last results are left to be awaited. */
static Reply
send_to_job(PhotoWork *work, const Photo *photos, int first, int count, char *results)
{
	const PhotoTask *task = work->task;

	for (int sent = 0; sent < count; sent += work->awaited)
	{
		int taken = decode_for_request(work, photos + sent, count - sent);
		Size bytes = taken * frame_pixels(task->frame);
		Reply reply = take_awaited_results(work);

		if (reply.status != STATUS_SUCCESS)
			return reply;
		if (taken == 0)
			return (Reply){STATUS_NEEDS_DECODER, ""};

		ImagesRequest *request = imaging_buffer(sizeof *request + bytes);

		*request = (ImagesRequest){task->job, first + sent, taken};
		memcpy(request + 1, work->pixels, bytes);
		imaging_post(OP_IMAGES, sizeof *request + bytes);
		work->awaited = taken;
		work->awaited_results = results + sent * task->result_bytes;
	}
	return (Reply){STATUS_SUCCESS};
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
	int held = task->kind == TASK_SEND ? wave->claim_size : 0;
	PhotoWork work = {task, .pixels = palloc(held * frame_pixels(task->frame))};

	for (int at;
	     (at = (int) pg_atomic_fetch_add_u32(&wave->claimed, wave->claim_size)) < wave->count;)
	{
		int count = Min(wave->claim_size, wave->count - at);
		char *claimed_results = results + at * task->result_bytes;
		Reply reply = {STATUS_SUCCESS};

		if (task->kind == TASK_SHRINK)
			shrink(&work, photos + at, count, (uint8 *) claimed_results);
		else if (task->kind == TASK_PROJECT)
			project(&work, photos + at, count, (int64_t *) claimed_results);
		else
			reply = send_to_job(&work, photos + at, wave->first + at, count, claimed_results);
		if (reply.status != STATUS_SUCCESS)
			abandon(wave, reply);
	}

	Reply last = take_awaited_results(&work);

	if (last.status != STATUS_SUCCESS)
		abandon(wave, last);
	toast_reader_close(&work.toast);
	if (work.fetched)
		pfree(work.fetched);
	pfree(work.pixels);
}

#include "postgres.h"

#include <math.h>

#include "access/detoast.h"
#include "access/parallel.h"
#include "access/xact.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "common/host_limits.h"
#include "compat.h"
#include "image/imaging_job.h"
#include "image/photo_workers.h"
#include "settings.h"

/* Times on one core, in microseconds. */
#define FETCH_US 1.0 /* finding a value in a TOAST table */
#define FETCH_US_PER_BYTE 3e-4
#define DECOMPRESS_US 20.0 /* starting a JPEG or PNG decoder */
#define DECOMPRESS_US_PER_BYTE 1.5e-2
#define RESIZE_US_PER_BYTE 2e-3
#define MULTIPLICATION_US 3e-5
/* What any workers add to a wave, and what each adds, at the default parallel_setup_cost. */
#define LAUNCH_US 4000.0
#define WORKER_US 1500.0

/* Enough of a file to tell its format. */
#define SIGNATURE_BYTES 32

enum
{
	KEY_TASK = 1,
	KEY_WAVE,
	KEY_PHOTOS, /* whose values are offsets into KEY_VALUES */
	KEY_VALUES,
	KEY_WEIGHTS,
	KEY_RESULTS,
	KEY_END,
};

PGDLLEXPORT void facevec_photo_worker_main(dsm_segment *segment, shm_toc *contents);

static bool
starts_compressed(Datum photo)
{
	bytea *start = DatumGetByteaPSlice(photo, 0, SIGNATURE_BYTES);
	bool compressed = image_is_compressed(photo_bytes(PointerGetDatum(start)));

	pfree(start);
	return compressed;
}

/* Fetching every signature would cost as much as the work, so the first speaks for all. */
double
reading_microseconds(const Photo *photos, int count, Frame frame)
{
	bool compressed = count > 0 && starts_compressed(photos[0].value);
	double total = 0;

	for (int i = 0; i < count; i++)
	{
		double bytes = (double) toast_raw_datum_size(photos[i].value);

		if (VARATT_IS_EXTERNAL(DatumGetPointer(photos[i].value)))
			total += FETCH_US + FETCH_US_PER_BYTE * bytes;
		if (compressed)
			total += DECOMPRESS_US + DECOMPRESS_US_PER_BYTE * bytes;
		else if (frame.resizes && fabs(bytes - (double) frame_pixels(frame)) > SIGNATURE_BYTES)
			total += RESIZE_US_PER_BYTE * bytes;
	}
	return total;
}

double
projecting_microseconds(Basis basis, int count)
{
	return MULTIPLICATION_US * count * basis.components * basis.pixels;
}

static Size
weights_bytes(const PhotoTask *task)
{
	return task->kind == TASK_PROJECT ? basis_bytes(task->basis) : 0;
}

static Size
value_bytes_shared(const Photo *photo)
{
	return MAXALIGN(VARSIZE_ANY(DatumGetPointer(photo->value)));
}

static bool
any_in_temporary_table(const Photo *photos, int count)
{
	Oid checked = InvalidOid;

	for (int i = 0; i < count; i++)
	{
		struct varatt_external place;

		if (!VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(photos[i].value)))
			continue;
		VARATT_EXTERNAL_GET_POINTER(place, DatumGetPointer(photos[i].value));
		if (place.va_toastrelid != checked &&
		    get_rel_persistence(place.va_toastrelid) == RELPERSISTENCE_TEMP)
			return true;
		checked = place.va_toastrelid;
	}
	return false;
}

static int
choose_workers(const PhotoTask *task, const Photo *photos, int count)
{
	/* The services need a slot each, and the logical replication launcher has one. */
	int most = Min(max_parallel_workers, max_worker_processes - SERVICE_COUNT - 1);

	most = Min(most, count - 1);
	if (most <= 0 || max_parallel_workers_per_gather == 0 || MyBackendType != B_BACKEND ||
	    !ActiveSnapshotSet() || weights_bytes(task) > WAVE_BYTES ||
	    any_in_temporary_table(photos, count))
		return 0;

	double work = reading_microseconds(photos, count, task->frame) +
	              (task->kind == TASK_PROJECT ? projecting_microseconds(task->basis, count) : 0);
	double each = WORKER_US * parallel_setup_cost / DEFAULT_PARALLEL_SETUP_COST;

	/* work / n + n * each is least for this number of processes. */
	if (each > 0)
		most = (int) fmin(most, fmax(sqrt(work / each) - 1, 0));
	if (work * most / (most + 1) < each * (LAUNCH_US / WORKER_US + most) || most == 0)
		return 0;

	int cores = cpu_threads_setting > 0 ? cpu_threads_setting : (int) host_limits().cores;

	return Min(most, cores - 1);
}

void
facevec_photo_worker_main(dsm_segment *segment, shm_toc *contents)
{
	PhotoTask task = *(PhotoTask *) shm_toc_lookup(contents, KEY_TASK, false);
	Wave *wave = shm_toc_lookup(contents, KEY_WAVE, false);
	char *values = shm_toc_lookup(contents, KEY_VALUES, false);
	Photo *photos = palloc(wave->count * sizeof *photos);

	memcpy(photos, shm_toc_lookup(contents, KEY_PHOTOS, false), wave->count * sizeof *photos);
	for (int i = 0; i < wave->count; i++)
		photos[i].value = PointerGetDatum(values + DatumGetUInt64(photos[i].value));
	task.basis.weights = shm_toc_lookup(contents, KEY_WEIGHTS, false);

	/* The service zeroes the connection's buffer when this process has ended. */
	if (task.kind != TASK_SEND || imaging_is_running())
		work_on_wave(&task, wave, photos, shm_toc_lookup(contents, KEY_RESULTS, false));
}

static void
share_photos(const Photo *photos, int count, Photo *shared, char *values)
{
	for (Size i = 0, at = 0; i < count; at += value_bytes_shared(&photos[i++]))
	{
		const char *value = DatumGetPointer(photos[i].value);

		Assert(!VARATT_IS_EXTERNAL(value) || VARATT_IS_EXTERNAL_ONDISK(value));
		memcpy(values + at, value, VARSIZE_ANY(value));
		shared[i] = photos[i];
		shared[i].value = UInt64GetDatum(at);
	}
}

/* Leaves the wave's outcome in `wave`. */
static void
work_with_workers(const PhotoTask *task, Wave *wave, const Photo *photos, char *results,
                  int workers)
{
	Size sizes[KEY_END] = {[KEY_TASK] = sizeof *task,
	                       [KEY_WAVE] = sizeof *wave,
	                       [KEY_PHOTOS] = wave->count * sizeof *photos,
	                       [KEY_WEIGHTS] = weights_bytes(task),
	                       [KEY_RESULTS] = wave->count * task->result_bytes};
	void *shared[KEY_END];

	for (int i = 0; i < wave->count; i++)
		sizes[KEY_VALUES] += value_bytes_shared(&photos[i]);

	EnterParallelMode();

	ParallelContext *context =
		CreateParallelContext("$libdir/facevec", "facevec_photo_worker_main", workers);

	for (int key = KEY_TASK; key < KEY_END; key++)
		shm_toc_estimate_chunk(&context->estimator, sizes[key]);
	shm_toc_estimate_keys(&context->estimator, KEY_END);
	InitializeParallelDSM(context);
	for (int key = KEY_TASK; key < KEY_END; key++)
	{
		shared[key] = shm_toc_allocate(context->toc, sizes[key]);
		shm_toc_insert(context->toc, key, shared[key]);
	}

	memcpy(shared[KEY_TASK], task, sizeof *task);
	wave_init(shared[KEY_WAVE], task, wave->first, wave->count, workers + 1);
	share_photos(photos, wave->count, shared[KEY_PHOTOS], shared[KEY_VALUES]);
	if (sizes[KEY_WEIGHTS] > 0)
		memcpy(shared[KEY_WEIGHTS], task->basis.weights, sizes[KEY_WEIGHTS]);

	LaunchParallelWorkers(context);
	ereport(DEBUG1, errmsg_internal("reading %d images with %d parallel workers", wave->count,
	                                context->nworkers_launched));
	work_on_wave(task, shared[KEY_WAVE], photos, shared[KEY_RESULTS]);
	WaitForParallelWorkersToFinish(context);
	memcpy(results, shared[KEY_RESULTS], sizes[KEY_RESULTS]);
	memcpy(wave, shared[KEY_WAVE], sizeof *wave);
	DestroyParallelContext(context);
	ExitParallelMode();
}

/* At least one. */
static int
photos_in_wave(const PhotoTask *task, const Photo *photos, int count)
{
	Size bytes = 0;

	for (int i = 0; i < count; i++)
	{
		bytes += sizeof(Photo) + value_bytes_shared(&photos[i]) + task->result_bytes;
		if (bytes > WAVE_BYTES)
			return Max(i, 1);
	}
	return count;
}

Reply
run_photo_task(const PhotoTask *task, const Photo *photos, int count, void *results)
{
	Wave wave;

	for (int first = 0; first < count; first += wave.count)
	{
		char *wave_results = (char *) results + first * task->result_bytes;

		wave_init(&wave, task, first, photos_in_wave(task, photos + first, count - first), 1);

		int workers = choose_workers(task, photos + first, wave.count);

		if (workers > 0)
			work_with_workers(task, &wave, photos + first, wave_results, workers);
		else
			work_on_wave(task, &wave, photos + first, wave_results);
		if (wave.status != STATUS_SUCCESS)
			return (Reply){wave.status, pstrdup(wave.reason), strlen(wave.reason) + 1};
	}
	return (Reply){STATUS_SUCCESS};
}

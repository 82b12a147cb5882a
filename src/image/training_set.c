#include "postgres.h"

#include "access/detoast.h"

#include "common/host_limits.h"
#include "compat.h"
#include "image/photo_workers.h"
#include "image/training_set.h"
#include "settings.h"

/* A small photo has no more bytes than the model's size takes in colour with alpha. */
#define SMALL_BYTES_PER_PIXEL 4
#define PGM_HEADER_BYTES sizeof "P5 1000000 1000000 255 "

TrainingSet
training_set_start(MemoryContext context, Frame frame)
{
	return (TrainingSet){context, frame, .free_bytes = cpu_memory_limit_bytes(cpu_memory_limit_mb)};
}

static Datum
as_pgm(const TrainingSet *set, const uint8 *pixels)
{
	Size count = frame_pixels(set->frame);
	bytea *file = MemoryContextAlloc(set->context, VARHDRSZ + PGM_HEADER_BYTES + count);
	int header = snprintf(VARDATA(file), PGM_HEADER_BYTES, "P5 %d %d 255 ", set->frame.width,
	                      set->frame.height);

	memcpy(VARDATA(file) + header, pixels, count);
	SET_VARSIZE(file, VARHDRSZ + header + count);
	return PointerGetDatum(file);
}

void
training_set_shrink_large(TrainingSet *set)
{
	PhotoTask task = {TASK_SHRINK, set->frame, frame_pixels(set->frame)};
	uint8 *pixels = palloc(set->large.count * task.result_bytes);

	run_photo_task(&task, set->large.items, set->large.count, pixels);
	for (int i = 0; i < set->large.count; i++)
	{
		Photo *place = &set->photos.items[set->large.items[i].index];

		Assert(!place->value);
		place->value = as_pgm(set, pixels + i * task.result_bytes);
	}
	pfree(pixels);
	photo_list_clear(&set->large);
	set->large_bytes = 0;
}

void
training_set_add(TrainingSet *set, Datum value)
{
	Size pixels = frame_pixels(set->frame);
	Photo photo = {keep_value(value, set->context), set->photos.count};
	Size kept_bytes = VARSIZE_ANY(DatumGetPointer(photo.value));
	bool small = !set->all_are_large &&
	             toast_raw_datum_size(value) <= PGM_HEADER_BYTES + SMALL_BYTES_PER_PIXEL * pixels;

	set->free_bytes -= (int64) (sizeof photo + (small ? kept_bytes : pixels));
	if (set->free_bytes < 0 || set->photos.count == PG_INT32_MAX / 2)
		ereport(ERROR, (errcode(ERRCODE_OUT_OF_MEMORY), errmsg("too many images to train on"),
		                errdetail("facevec.cpu_memory_limit holds %d images of %d x %d pixels.",
		                          set->photos.count, set->frame.width, set->frame.height),
		                errhint("Train on a sample, or give a smaller width and height.")));
	photo_list_add(&set->photos, small ? photo : (Photo){.index = photo.index}, set->context);
	if (small)
		return;
	photo_list_add(&set->large, photo, set->context);
	set->large_bytes += sizeof photo + kept_bytes + pixels;
	if (set->large_bytes >= WAVE_BYTES - pixels)
		training_set_shrink_large(set);
}

void
training_set_shrink_all(TrainingSet *set)
{
	PhotoList photos = set->photos;

	Assert(set->large.count == 0);
	*set = training_set_start(set->context, set->frame);
	set->all_are_large = true;
	for (int i = 0; i < photos.count; i++)
	{
		training_set_add(set, photos.items[i].value);
		pfree(DatumGetPointer(photos.items[i].value));
	}
	training_set_shrink_large(set);
}

/* Work on many photos that the backend and its parallel workers can share. */
#ifndef FACEVEC_IMAGE_PHOTO_TASK_H
#define FACEVEC_IMAGE_PHOTO_TASK_H

#include "port/atomics.h"
#include "storage/spin.h"

#include "common/imaging_protocol.h"
#include "common/pixels/products.h"
#include "image/photo.h"

#define MAX_REASON_BYTES 256

/*
 * TASK_SEND gives up at a photo for the decoder process, whose hang would keep other sessions out
 * of the imaging service. imaging_call never returns this status, so it is free to say that.
 */
#define STATUS_NEEDS_DECODER STATUS_STALE

typedef enum TaskKind
{
	TASK_SHRINK,  /* a result is the photo's pixels in the frame */
	TASK_PROJECT, /* a result is its products with the basis */
	TASK_SEND,    /* to a job of the imaging service; a result is what that replies for the photo */
} TaskKind;

typedef struct PhotoTask
{
	TaskKind kind;
	Frame frame;
	Size result_bytes; /* of each photo */
	Basis basis;       /* for TASK_PROJECT */
	uint64 job;        /* for TASK_SEND */
} PhotoTask;

/* Consecutive photos of a task. Each process claims the next few until none is left. */
typedef struct Wave
{
	int first; /* of the task's photos */
	int count;
	int claim_size;
	pg_atomic_uint32 claimed;
	slock_t mutex;
	Status status; /* of a request that the service did not serve */
	char reason[MAX_REASON_BYTES];
} Wave;

extern void wave_init(Wave *wave, const PhotoTask *task, int first, int count, int processes);

/* Does this process's part. `photos` and `results` start at the wave's first. */
extern void work_on_wave(const PhotoTask *task, Wave *wave, const Photo *photos, char *results);

#endif

/*
 * Runs a task on as many cores as pay for their start.
 *
 * The planner cannot: a table of photos is a few pages of TOAST pointers, too small for a parallel
 * scan, and no INSERT gets one. So the backend gathers the pointers, and parallel workers of our
 * own follow them. Each result has its place beforehand, so none depends on who computed it.
 */
#ifndef FACEVEC_IMAGE_PHOTO_WORKERS_H
#define FACEVEC_IMAGE_PHOTO_WORKERS_H

#include "image/photo_task.h"
#include "link/client.h"

/* Shared memory for one wave's photos and results. A container has 64 MB of it by default. */
#define WAVE_BYTES ((Size) 16 << 20)

/* Estimates of one core's time, good enough to tell a millisecond from ten. */
extern double reading_microseconds(const Photo *photos, int count, Frame frame);
extern double projecting_microseconds(Basis basis, int count);

/* Only TASK_SEND can give a status other than success. */
extern Reply run_photo_task(const PhotoTask *task, const Photo *photos, int count, void *results);

#endif

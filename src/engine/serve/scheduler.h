/*
 * Decides what the next pass is for. Small searches of one cache that are waiting share a pass,
 * and none waits for company. A large job runs a slice at a time, with small ones in between.
 */
#ifndef FACEVEC_ENGINE_SERVE_SCHEDULER_H
#define FACEVEC_ENGINE_SERVE_SCHEDULER_H

#include "engine/serve/job.h"

extern void scheduler_add(Job *job);

/* Forgets a job, finished or not. */
extern void scheduler_remove(Job *job);

/* Runs one pass. Returns false if there was nothing to do. */
extern bool scheduler_step(void);

extern void scheduler_scrub(void);

#endif

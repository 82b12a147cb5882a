/*
 * Decides what the next pass is for. Waiting small searches of the same rows share a pass, and
 * crowd.h says when they wait for company. A large job runs a slice at a time, with small ones in
 * between.
 */
#ifndef FACEVEC_ENGINE_SERVE_SCHEDULER_H
#define FACEVEC_ENGINE_SERVE_SCHEDULER_H

#include "engine/serve/job.h"

extern void scheduler_add(Job *job);

/* Forgets a job, finished or not. */
extern void scheduler_remove(Job *job);

/* Runs one pass. Returns false if there was nothing to do. */
extern bool scheduler_step(void);

/* Whether the last pass was of a kind that reads layers. */
extern bool scheduler_gains_by_layers(void);

extern void scheduler_scrub(void);

#endif

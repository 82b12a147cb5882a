/* Runs a job in the trainer, on the device that facevec.device asks for. */
#ifndef FACEVEC_IMAGE_TRAINER_CLIENT_H
#define FACEVEC_IMAGE_TRAINER_CLIENT_H

#include "link/client.h"
#include "common/imaging_protocol.h"

/* Makes the job's calls, takes what it needs from the last reply, and returns that reply. */
typedef Reply (*TrainerJob)(Placement placement, void *argument);

/*
 * Repeats the job if the trainer ends under it. If it cannot be done, raises an error where it is
 * `required`, and else returns false.
 */
extern bool run_in_trainer(TrainerJob job, void *argument, bool required);

#endif

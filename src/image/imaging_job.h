/* Runs a job in the imaging service, on the device that facevec.device asks for. */
#ifndef FACEVEC_IMAGE_IMAGING_JOB_H
#define FACEVEC_IMAGE_IMAGING_JOB_H

#include "common/imaging_protocol.h"
#include "link/client.h"

typedef enum ServiceNeed
{
	IF_RUNNING,
	IF_POSSIBLE, /* worth starting the service for */
	REQUIRED,
} ServiceNeed;

/* Makes the job's calls, takes what it needs from the last reply, and returns that reply. */
typedef Reply (*ImagingJob)(Placement placement, void *argument);

/*
 * Repeats the job if the service ends under it. If it cannot be done, raises an error where it is
 * required, and else returns false.
 */
extern bool run_imaging_job(ImagingJob job, void *argument, ServiceNeed need);

/* For a job to return when it stops early and has nothing to complain of. */
extern Reply abandon_imaging_job(void);

/* Connects to the service, but does not start it. */
extern bool imaging_is_running(void);

/* As the link's functions. A job that the service has dropped gives STATUS_NO_SERVICE. */
extern void *imaging_buffer(Size length);
extern void imaging_post(ImagingOperation operation, Size length);
extern Reply imaging_await(void);
extern Reply imaging_call(ImagingOperation operation, Size length);

/* Differs from that of every other job in this server. */
extern uint64 new_job_number(void);

#endif

#include "postgres.h"

#include "miscadmin.h"

#include "image/imaging_job.h"
#include "link/retry.h"
#include "settings.h"

static const Service imaging = SERVICE_IMAGING;

typedef struct PlacedJob
{
	ImagingJob job;
	void *argument;
	Placement placement;
} PlacedJob;

static void
raise_refusal(Status status, const char *reason)
{
	switch (status)
	{
		case STATUS_NO_DEVICE:
			ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			                errmsg("no GPU is available for images"),
			                errdetail("The imaging service reports: %s.", reason),
			                errhint("Set facevec.device to auto or cpu.")));
			break;
		case STATUS_NO_MEMORY:
		case STATUS_TOO_LARGE:
			ereport(
				ERROR,
				(errcode(status == STATUS_NO_MEMORY ? ERRCODE_OUT_OF_MEMORY
			                                        : ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			     errmsg("job is too large for facevec-imaging"),
			     errdetail("The imaging service reports: %s.", reason),
			     errhint(
					 "Use fewer or smaller images, or few components with the subspace solver.")));
			break;
		default:
			ereport(ERROR,
			        (errcode(ERRCODE_SYSTEM_ERROR), errmsg("facevec-imaging failed: %s", reason)));
	}
}

/* Where the device is free to choose, a job that has failed on the GPU is repeated on the CPU. */
static Reply
attempt(void *argument)
{
	PlacedJob *placed = argument;
	Reply reply = placed->job(placed->placement, placed->argument);

	if (placed->placement == PLACE_AUTO && reply.status == STATUS_NO_MEMORY)
		return placed->job(placed->placement = PLACE_CPU, placed->argument);
	if (placed->placement == PLACE_AUTO && reply.status == STATUS_FAILED)
		placed->placement = PLACE_CPU;
	return reply;
}

bool
run_imaging_job(ImagingJob job, void *argument, ServiceNeed need)
{
	PlacedJob placed = {job, argument,
	                    device_setting == DEVICE_OFF ? PLACE_CPU : device_placement()};
	Reply reply = link_run(imaging, need != IF_RUNNING, attempt, &placed);

	link_scrub(imaging);
	if (reply.status != STATUS_SUCCESS && need == REQUIRED)
		raise_refusal(reply.status, reply.body);
	return reply.status == STATUS_SUCCESS;
}

Reply
abandon_imaging_job(void)
{
	link_disconnect(imaging);
	return (Reply){STATUS_SUCCESS};
}

bool
imaging_is_running(void)
{
	return link_connect(imaging, false);
}

void *
imaging_buffer(Size length)
{
	return link_buffer(imaging, length);
}

void
imaging_post(ImagingOperation operation, Size length)
{
	link_post(imaging, operation, length);
}

Reply
imaging_await(void)
{
	Reply reply = link_await(imaging);

	if (reply.status == STATUS_STALE)
		reply.status = STATUS_NO_SERVICE;
	return reply;
}

Reply
imaging_call(ImagingOperation operation, Size length)
{
	imaging_post(operation, length);
	return imaging_await();
}

uint64
new_job_number(void)
{
	static uint32 jobs;

	return (uint64) MyProcPid << 32 | ++jobs;
}

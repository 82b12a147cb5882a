/*
 * The one job that the imaging service is running: its device, memory, clock and failure.
 *
 * A failure is a long jump out of the job, after which all its memory is released.
 */
#ifndef FACEVEC_IMAGING_JOB_H
#define FACEVEC_IMAGING_JOB_H

#include "common/service/service.h"
#include "imaging/algebra.h"
#include "imaging/clients.h"

#define JOB_IS_OVER "it has given the job up"

/* The running job's back end, once job_place has chosen it. */
extern const Algebra *algebra;

/* `program` is this executable's path; the GPU back end lies beside it. */
extern void jobs_init(const char *program, ServiceSettings settings);

/* Runs the job that the client's request opens. */
extern void job_run(void (*job)(const ImagingClient *owner), ImagingClient *owner);

extern void job_place(Placement placement);

/* Tells the client that waits for a reply, or drops the owner if none does. */
extern void job_fail(Status status, const char *format, ...)
	__attribute__((noreturn, format(printf, 2, 3)));

/* Memory of the back end, within its limit. */
extern void *job_take(size_t bytes);
extern Matrix job_take_matrix(int rows, int columns);
extern void *job_take_on_host(size_t bytes);
extern void job_give_back(void *memory);

/* Charges the time since the last call to a stage. */
extern void job_charge(Stage stage);
extern double job_seconds(Stage stage);

/* These answer the request that came last. The buffer is that client's, grown for the reply. */
extern void *job_reply_buffer(size_t length);
extern void job_reply(size_t length);

/* Waits for the owner's next request, or for anyone's OP_IMAGES with this job's number. */
extern const ImagingClient *job_receive(uint64_t number);

#endif

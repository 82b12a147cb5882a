/*
 * The one job that the trainer is running: its device, memory, clock and failure.
 *
 * A failure is a long jump out of the job, after which all its memory is released.
 */
#ifndef FACEVEC_IMAGING_JOB_H
#define FACEVEC_IMAGING_JOB_H

#include "common/channel.h"
#include "common/service/service.h"
#include "imaging/algebra.h"

/* The running job's back end, once job_place has chosen it. */
extern const Algebra *algebra;

/* `program` is this executable's path; the GPU back end lies beside it. */
extern void jobs_init(const char *program, ServiceSettings settings);

/* Runs a job on the request in the channel. Returns false if the connection is of no more use. */
extern bool job_run(void (*job)(Channel *, Message), Channel *channel, Message request);

extern void job_place(Placement placement);

/* With STATUS_NO_SERVICE the client is dropped instead of told. */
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

/* The channel's buffer, grown for a reply. */
extern void *job_reply_buffer(size_t length);
extern void job_reply(size_t length);

/* Waits for the client's next message. */
extern Message job_receive(void);

#endif

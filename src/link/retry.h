/* Runs a job against a service, and again if the service or the job's cache is lost meanwhile. */
#ifndef FACEVEC_LINK_RETRY_H
#define FACEVEC_LINK_RETRY_H

#include "link/client.h"

/* One death can show twice: a killed process still takes a connection while its sockets close. */
#define TOLERATED_ENGINE_LOSSES 2

/* Makes any number of requests on a connected service, and returns the last reply. */
typedef Reply (*LinkJob)(void *argument);

/*
 * Connects as link_connect() does and runs the job. After STATUS_STALE, STATUS_FAILED or
 * STATUS_NO_SERVICE it runs it again, a few times at most.
 *
 * The body of a failure is a palloc'd string. An error that the job raises closes the connection,
 * which cancels the job and has the service scrub the buffer.
 */
extern Reply link_run(Service service, bool start, LinkJob job, void *argument);

/* link_run() for a job of one request. */
extern Reply link_ask(Service service, bool start, uint32 operation, const void *request,
                      size_t length);

#endif

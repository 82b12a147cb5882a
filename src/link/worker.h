/* The background worker that runs and watches one service. */
#ifndef FACEVEC_LINK_WORKER_H
#define FACEVEC_LINK_WORKER_H

#include <sys/un.h>

#include "datatype/timestamp.h"
#include "postmaster/bgworker.h"

#include "common/channel.h"
#include "link/client.h"

/* What all backends know of a service. */
typedef struct ServiceStatus
{
	pid_t worker; /* 0 if none runs */
	uint32 failed_starts;
	TimestampTz paused_until; /* after a failed start */
	char failure[256];        /* its cause; "" once a start has succeeded */
} ServiceStatus;

/* What a worker does besides. Any may be NULL. */
typedef struct WorkerDuties
{
	void (*begin)(void); /* before the service starts */
	int (*chore)(void);  /* returns the milliseconds until it is due again */
	void (*hear)(const ServiceEvent *event);
} WorkerDuties;

extern const char *service_name(Service service);
extern struct sockaddr_un service_address(Service service);
extern ServiceStatus service_status(Service service);

/* Has other backends do without the service for a while. A new cause is logged. */
extern void service_failed_to_start(Service service, const char *cause, long wasted_ms);

/* One of this library's workers, which is never restarted. */
extern BackgroundWorker describe_worker(const char *type, const char *function, bool uses_database);

/* NULL if no worker slot is free. The worker exits at once if another runs the service. */
extern BackgroundWorkerHandle *register_worker(Service service);

/* A worker's main function. */
extern void worker_run(Service service, const WorkerDuties *duties);

#endif

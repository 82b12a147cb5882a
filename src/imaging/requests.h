/* The imaging service's jobs. */
#ifndef FACEVEC_IMAGING_REQUESTS_H
#define FACEVEC_IMAGING_REQUESTS_H

#include "imaging/clients.h"

/* To be run by job_run. */
extern void serve_request(const ImagingClient *owner);

#endif

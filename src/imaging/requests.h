/* The trainer's jobs. */
#ifndef FACEVEC_IMAGING_REQUESTS_H
#define FACEVEC_IMAGING_REQUESTS_H

#include "common/channel.h"

/* To be run by job_run. */
extern void serve_request(Channel *channel, Message request);

#endif

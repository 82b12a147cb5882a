#ifndef FACEVEC_MIRROR_FAILURE_H
#define FACEVEC_MIRROR_FAILURE_H

#include "link/client.h"

/* The error for a request about this table that link_run() has given up on. */
extern void raise_failure(const char *table, Reply reply);

#endif

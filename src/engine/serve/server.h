/* The engine's event loop. One thread owns every cache, so nothing here takes a lock. */
#ifndef FACEVEC_ENGINE_SERVE_SERVER_H
#define FACEVEC_ENGINE_SERVE_SERVER_H

#include <stdbool.h>

#include "common/service/service.h"

/*
 * Serves until `stop` is readable, a later release connects or a device fails, and returns false
 * in the last case. Every cache is zeroed and freed first.
 */
extern bool server_run(const ServiceSettings *settings, int listener, int heartbeat, int stop);

#endif

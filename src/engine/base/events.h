/* What the engine tells its worker and the server's log. */
#ifndef FACEVEC_ENGINE_BASE_EVENTS_H
#define FACEVEC_ENGINE_BASE_EVENTS_H

#include "common/cache_key.h"
#include "common/channel.h"

extern void events_open(int descriptor);

/* `key` is NULL for a heartbeat. The event is lost if the worker's pipe is full. */
extern void report_event(EventKind kind, const CacheKey *key);

extern void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif

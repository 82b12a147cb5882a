#include "engine/base/events.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

static int worker_pipe = -1;

void
events_open(int descriptor)
{
	worker_pipe = descriptor;
}

void
report_event(EventKind kind, const CacheKey *key)
{
	ServiceEvent event = {.kind = kind};

	if (key)
		event = (ServiceEvent){kind, key->database, key->table, key->column};
	(void) !write(worker_pipe, &event, sizeof event);
}

/* In one write, since the server's processes share the stream. */
void
log_line(const char *format, ...)
{
	char text[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof text, format, arguments);
	va_end(arguments);
	fprintf(stderr, "facevec-engine: %s\n", text);
}

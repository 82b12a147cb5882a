/* The requests that read a cache at a stamp. Each comes by itself, or behind a patch. */
#ifndef FACEVEC_ENGINE_SERVE_QUERIES_H
#define FACEVEC_ENGINE_SERVE_QUERIES_H

#include "engine/serve/client.h"

extern bool is_query(uint32_t operation);

/* False for a malformed request. */
extern bool handle_query(Client *client, Operation operation, const char *body, size_t length);

#endif

/* Checks each request and hands it to the module that answers it. */
#ifndef FACEVEC_ENGINE_SERVE_REQUESTS_H
#define FACEVEC_ENGINE_SERVE_REQUESTS_H

#include "engine/serve/client.h"

extern void handle_request(Client *client, const Message *message);

#endif

/* The connected backends. */
#ifndef FACEVEC_ENGINE_SERVE_CONNECTIONS_H
#define FACEVEC_ENGINE_SERVE_CONNECTIONS_H

#include "engine/serve/client.h"

/*
 * Takes the waiting connections and adds them to the poller, whose events then point at their
 * Clients. It may close idle ones. False if the system cannot take another just now.
 */
extern bool connections_accept(int listener, int poller);

/* Handles what has arrived. False if the client is from a later release. */
extern bool connection_serve(Client *client);

extern void connections_close(void);

#endif

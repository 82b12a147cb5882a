/*
 * Patches, and the steps of sweeps. A small one is answered at once, unless it is a patch that has
 * overtaken the one before it. A large one is applied a slice at a time, between passes, and the
 * other updates of its cache wait for it.
 */
#ifndef FACEVEC_ENGINE_SERVE_UPDATE_H
#define FACEVEC_ENGINE_SERVE_UPDATE_H

#include "engine/serve/client.h"

/* These return false for a malformed request. */
extern bool handle_patch(Client *client, const char *body, size_t length);
extern bool handle_sweep(Client *client, const char *body, size_t length);

/* Applies at least one slice, and more until `deadline`. False if no update could go on. */
extern bool updates_step(double deadline);

/* Forgets the client's update, if it has one. The slices that were applied stay. */
extern void update_drop(Client *client);

#endif

/* A backend's share of a sweep (see SweepRequest), whatever the rows come from. */
#ifndef FACEVEC_LINK_SWEEP_CLIENT_H
#define FACEVEC_LINK_SWEEP_CLIENT_H

#include "storage/block.h"

#include "link/put.h"

typedef struct Sweeper
{
	PutWriter *put; /* it follows a SweepRequest */

	/*
	 * Called once the engine has handed out the first blocks, while the put is empty. It returns
	 * false to leave the sweep as stale. May be NULL.
	 */
	bool (*joined)(void *argument, const SweepReply *reply);

	/* Adds the block to the put, unless what the cache has is current. */
	void (*add_block)(void *argument, BlockNumber block, BlockState cached);
	void *argument;
} Sweeper;

/* Starts or joins a sweep, and works on it until it has ended. */
extern Reply share_sweep(SweepRequest request, const Sweeper *sweeper);

#endif

/*
 * Keeps a crowd of busy clients in one pass.
 *
 * A GPU's pass takes about as long for 32 probes as for 16. Left alone, clients that ask again at
 * once split into two groups, each of which waits through the other's pass. So after a pass the
 * next one waits for those clients to return, for half its time at most. A lone client never waits,
 * and nobody waits for one that paused the last time. If a wait fails, the next is tried much
 * later.
 */
#ifndef FACEVEC_ENGINE_SERVE_CROWD_H
#define FACEVEC_ENGINE_SERVE_CROWD_H

#include <stdbool.h>
#include <stddef.h>

/* One for each client. Start it as all zero. */
typedef struct CrowdMember
{
	double served_at;
	double busy_until; /* if it asks again before this, it counts as busy */
	bool busy;
} CrowdMember;

/* Start it as all zero. Times are in seconds. */
typedef struct Crowd
{
	double served_at;
	double due;
	size_t expected;
	size_t missing;
	double quiet_until; /* nobody waits before this */
} Crowd;

/* After a pass of small searches on a GPU. `alone` says that no other job was waiting for it. */
extern void crowd_served(Crowd *crowd, CrowdMember *const *members, size_t count, bool alone,
                         double pass_seconds, double now);

extern void crowd_returned(Crowd *crowd, CrowdMember *member, double now);

extern bool crowd_is_gathering(const Crowd *crowd, double now);

#endif

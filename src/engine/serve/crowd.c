#include "engine/serve/crowd.h"

/*
 * With a wait of half a pass, a client that is back in time is served every 1.5 passes and a late
 * one every 3, against every 2 with no wait. That pays if half are in time; this leaves a margin.
 */
#define WAIT_SHARE 0.5
#define NEEDED_SHARE 0.75

/* A request that comes during a pass is only seen after it, so a busy client can seem this slow. */
#define BUSY_PASSES 2

/* Past this a pass grows with its probes, and two passes cost little more than one. */
#define LARGEST_CROWD 64

/* After a wait in vain, so that trying costs 1 % at most. */
#define QUIET_PASSES 50

void
crowd_served(Crowd *crowd, CrowdMember *const *members, size_t count, bool alone,
             double pass_seconds, double now)
{
	size_t returned = crowd->expected - crowd->missing, busy = 0;

	if (!alone || (double) returned < NEEDED_SHARE * (double) crowd->expected)
		crowd->quiet_until = now + QUIET_PASSES * pass_seconds;
	for (size_t i = 0; i < count; i++)
	{
		members[i]->served_at = now;
		members[i]->busy_until = now + BUSY_PASSES * pass_seconds;
		busy += members[i]->busy;
	}

	bool pays = now >= crowd->quiet_until && count <= LARGEST_CROWD &&
	            (double) busy >= NEEDED_SHARE * (double) count;

	crowd->served_at = now;
	crowd->due = now + WAIT_SHARE * pass_seconds;
	crowd->expected = crowd->missing = pays ? busy : 0;
}

void
crowd_returned(Crowd *crowd, CrowdMember *member, double now)
{
	if (member->busy && member->served_at == crowd->served_at && crowd->missing > 0)
		crowd->missing--;
	*member = (CrowdMember){.busy = now < member->busy_until};
}

bool
crowd_is_gathering(const Crowd *crowd, double now)
{
	return crowd->missing > 0 && now < crowd->due;
}

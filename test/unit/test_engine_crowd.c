/* Plays the scheduler's loop with a clock of its own, and counts what waiting gains and costs. */
#include "engine/rig.h"
#include "engine/serve/crowd.h"

#define MOST_CLIENTS 32
#define PASSES 2000
#define TICK 0.01 /* a pass takes 1 */

/*
 * Returns the time from one search of a client to its next. Each pauses in between. Without
 * `sharing`, a pass serves only the client that has waited longest.
 */
static double
time_between_searches(size_t clients, double pause, bool sharing)
{
	CrowdMember members[MOST_CLIENTS] = {0};
	double asks_at[MOST_CLIENTS], now = 0;
	bool seen[MOST_CLIENTS] = {false};
	Crowd crowd = {0};
	size_t searches = 0;

	for (size_t c = 0; c < clients; c++)
		asks_at[c] = (double) c / (double) clients;
	for (int passes = 0; passes < PASSES;)
	{
		CrowdMember *served[MOST_CLIENTS];
		size_t waiting = 0, count = 0, oldest = 0;

		for (size_t c = 0; c < clients; c++)
		{
			if (!seen[c] && asks_at[c] <= now)
				crowd_returned(&crowd, &members[c], now);
			waiting += seen[c] = asks_at[c] <= now;
			oldest = asks_at[c] < asks_at[oldest] ? c : oldest;
		}
		if (waiting == 0 || crowd_is_gathering(&crowd, now))
		{
			now += TICK;
			continue;
		}
		now += 1;
		for (size_t c = 0; c < clients; c++)
			if (seen[c] && (sharing || c == oldest))
			{
				served[count++] = &members[c];
				seen[c] = false;
				asks_at[c] = now + pause;
			}
		crowd_served(&crowd, served, count, count == waiting, 1, now);
		searches += count;
		passes++;
	}
	return now * (double) clients / (double) searches;
}

int
main(void)
{
	snprintf(rig_case, sizeof rig_case, "a lone client never waits");
	CHECK(time_between_searches(1, 0.2, true) < 1.22);

	snprintf(rig_case, sizeof rig_case, "busy clients gather in one pass");
	CHECK(time_between_searches(2, 0.2, true) < 1.22);
	CHECK(time_between_searches(32, 0.2, true) < 1.22);

	snprintf(rig_case, sizeof rig_case, "waiting in vain costs little");
	CHECK(time_between_searches(32, 0.8, true) < 2.05);
	CHECK(time_between_searches(2, 0.2, false) < 2.05);
	CHECK(time_between_searches(8, 0.2, false) < 8.2);
	return 0;
}

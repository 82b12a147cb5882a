/* Which kernels a search launches, and how much room they need. README has the outline. */
#ifndef FACEVEC_CUDA_SCHEDULE_H
#define FACEVEC_CUDA_SCHEDULE_H

#include "engine/plan.h"

typedef struct Schedule
{
	uint32_t sample_tiles; /* 0: no sample */
	uint32_t growth;
	uint32_t scans;
	uint32_t capacity; /* of each list */
	bool is_staged;
	bool has_trial;
	bool defers; /* pairs are followed up after the last scan, and not in each */
} Schedule;

extern Schedule schedule_for(const ShardSearch *search);

/* One scan with fixed thresholds, after a list has overflowed. */
extern Schedule schedule_again(const ShardSearch *search, uint32_t longest);

/* No list need be longer: this is the whole shard, or more than a collector would accept. */
extern uint32_t longest_list(const ShardSearch *search);

/* Plan's fields of these names. */
extern float trial_progress(const Plan *plan, Schedule schedule);
extern uint32_t pair_capacity(const Plan *plan, Schedule schedule, uint32_t warps);

/* Everything between the fetch and the last refining. Without a sample it refines nothing. */
extern void launch_schedule(const Launcher *launcher, const Plan *plan, Schedule schedule,
                            bool backwards);

#endif

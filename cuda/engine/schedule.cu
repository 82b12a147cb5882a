#include "engine/schedule.h"

/* Up to this many rows are all bounded from their finest codes, with no sample. */
#define UNSAMPLED_ROWS 4096

/* A sample of this many tiles costs about one wave of warps. */
#define SAMPLE_TILES 2048

/* Many probes each refine their own sample, so theirs is smaller. */
#define FEWEST_SAMPLE_TILES 256

/*
 * A scan covers at most this many times the rows that its threshold came from. Each step costs two
 * launches, and saves listing rows: cheap for a few probes and dear for many.
 */
#define GROWTH_FOR_FEW 100
#define GROWTH_FOR_MANY 24

/* The more rows the probes want in all, the nearer the best growth comes to the least. */
#define LEAST_GROWTH 5
#define GROWTH_ROWS 8000

/* Past this the growth is raised instead. */
#define MOST_SCANS 8

/* Rows listed for each that proves to be within the threshold, with room to spare. */
#define LIST_FACTOR 16

/* No list is shorter than this, nor all together: an overflow costs a whole second run. */
#define ROOMY_LIST 65536
#define ROOMY_LISTS (4 << 20)

/* Probes times bytes of the high plane, from which deferring saves more than its two launches. */
double least_bytes_to_defer = 1.2e9;

/* Room for a share of all pairs, up to 96 MB. A warp whose room is full follows its pairs up. */
#define DEFERRED_SHARE 4
#define MOST_DEFERRED_PAIRS ((size_t) 6 << 20)

/* Without deferring, a warp follows up so many at a time. */
#define SAVED_PAIRS 64

static uint32_t
rows_of(const Shard *shard)
{
	return shard->tiles * shard->layout.tile_rows;
}

uint32_t
longest_list(const ShardSearch *search)
{
	return MIN(rows_of(&search->shard), search->quota + UNSAMPLED_ROWS);
}

static double
growth_for_many(const CodeLayout *layout, double wanted_rows)
{
	/* Beside the short scan of hashes, a further step costs more than it saves. */
	if (layout->shape.element == ELEMENT_HASH)
		return GROWTH_FOR_MANY;
	return fmin(GROWTH_FOR_MANY, LEAST_GROWTH + GROWTH_ROWS / wanted_rows);
}

static bool
has_vectors(const ShardSearch *search)
{
	return search->shard.layout.shape.element == ELEMENT_FLOAT;
}

Schedule
schedule_for(const ShardSearch *search)
{
	const ProbeSet *set = search->probes;
	uint32_t tiles = search->shard.tiles, rows = rows_of(&search->shard);
	uint32_t roomy = MIN(ROOMY_LIST, ROOMY_LISTS / set->count);
	Schedule schedule = {0, 1, 1, roomy};
	double want = 0;

	for (uint32_t p = 0; p < set->count; p++)
		if (set->probes[p].want < rows)
			want = MAX(want, set->probes[p].want);

	/* A sample has one row a tile, so it cannot prove a threshold for a very large `want`. */
	if (want > 0 && (rows <= UNSAMPLED_ROWS / set->count || 2 * want > tiles))
		schedule.capacity = rows;
	else if (want > 0)
	{
		bool few = set->count <= PROBE_GROUP;
		double sample = MAX(few ? SAMPLE_TILES : FEWEST_SAMPLE_TILES, 4 * want);
		double growth =
			few ? GROWTH_FOR_FEW : growth_for_many(&search->shard.layout, want * set->count);
		double ratio = tiles / (sample = MIN(sample, tiles));

		schedule.sample_tiles = (uint32_t) sample;
		schedule.scans = (uint32_t) ceil(log(ratio) / log(growth));
		schedule.scans = MIN(MAX(schedule.scans, 1), MOST_SCANS);
		schedule.growth = (uint32_t) ceil(pow(ratio, 1.0 / schedule.scans));
		schedule.capacity =
			(uint32_t) MIN(MAX(MAX(roomy, sample), LIST_FACTOR * want * schedule.growth), rows);
	}
	schedule.capacity = MIN(schedule.capacity, longest_list(search));
	schedule.sample_tiles = MIN(schedule.sample_tiles, schedule.capacity);
	if (!has_vectors(search))
		return schedule;

	bool is_large = (double) rows * search->shard.layout.half * set->count >= least_bytes_to_defer;

	schedule.has_trial = set->count <= (is_large ? MOST_STAGED_PROBES : PROBE_GROUP) &&
	                     (set->count > 1 || set->layers > 0) && rows > UNSAMPLED_ROWS;
	schedule.is_staged = schedule.has_trial || set->count == 1;
	schedule.defers = schedule.is_staged && schedule.sample_tiles > 0 && is_large;
	return schedule;
}

Schedule
schedule_again(const ShardSearch *search, uint32_t longest)
{
	return Schedule{0, 1, 1, MIN(longest, longest_list(search)),
	                has_vectors(search) && search->probes->count == 1};
}

float
trial_progress(const Plan *plan, Schedule schedule)
{
	if (schedule.sample_tiles == 0)
		return 1;
	return fminf((float) schedule.sample_tiles * (schedule.defers ? 1 : schedule.growth) /
	                 plan->shard.tiles,
	             1);
}

uint32_t
pair_capacity(const Plan *plan, Schedule schedule, uint32_t warps)
{
	size_t deferred = MIN((size_t) rows_of(&plan->shard) * plan->probe_count / DEFERRED_SHARE,
	                      MOST_DEFERRED_PAIRS);

	return VECTOR_TILE_ROWS * plan->probe_count +
	       MAX(SAVED_PAIRS, schedule.defers ? deferred / warps : 0);
}

static void
launch_scan(const Launcher *launcher, const Plan *plan, Schedule schedule, StagedScan scan)
{
	if (plan->shard.layout.shape.element == ELEMENT_HASH)
	{
		launch_hash_scan(launcher, plan, scan.tiles);
		return;
	}
	if (schedule.is_staged)
		launch_staged_scan(launcher, plan, scan);
	if (plan->probe_count > 1)
		launch_scan_for_many(launcher, plan, scan.tiles);
}

void
launch_schedule(const Launcher *later, const Plan *plan, Schedule schedule, bool backwards)
{
	/* The first kernel may not overlap the fetch, as the others take the inputs to be constant. */
	const Launcher first = {later->stream, later->multiprocessors, false}, *launcher = &first;
	bool hashes = plan->shard.layout.shape.element == ELEMENT_HASH;
	bool filtered = plan->filter.step_count > 0;
	uint32_t tiles = plan->shard.tiles;

	if (filtered)
	{
		launch_choose_rows(launcher, plan);
		launcher = later;
	}
	if (schedule.sample_tiles > 0)
	{
		Tiles sample = {tiles / schedule.sample_tiles, schedule.sample_tiles, 0, false, filtered};
		(hashes ? launch_hash_sample : launch_vector_sample)(launcher, plan, sample);
		launcher = later;
		launch_refine_and_select(launcher, plan, SELECT_THRESHOLD);
	}
	if (schedule.has_trial)
	{
		launch_trial(launcher, plan, Tiles{1, tiles, 0, false, filtered});
		launcher = later;
	}
	for (uint32_t scan = 1; scan <= schedule.scans; scan++)
	{
		uint32_t stride = (uint32_t) round(pow(schedule.growth, schedule.scans - scan));
		Tiles share = {stride, (tiles + stride - 1) / stride, scan > 1 ? schedule.growth : 0,
		               backwards, filtered};

		launch_scan(launcher, plan, schedule,
		            StagedScan{share, schedule.defers && scan > 1, !schedule.defers});
		launcher = later;
		if (scan < schedule.scans || schedule.defers)
			launch_refine_and_select(launcher, plan, SELECT_ROWS);
	}
	if (schedule.defers)
		launch_staged_scan(launcher, plan, StagedScan{Tiles{1}, true, true});
}

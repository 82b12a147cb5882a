/* What the kernels of a search are given, and how they are launched. README has the outline. */
#ifndef FACEVEC_CUDA_PLAN_H
#define FACEVEC_CUDA_PLAN_H

#include <cuda_runtime.h>

extern "C"
{
#include "engine/backend/backend.h"
}

#define WARP 32
#define ALL_LANES 0xFFFFFFFFu

/* The columns of one matrix instruction. Codes of so many probes are interleaved by chunk. */
#define PROBE_GROUP 8

/* The groups whose sums scan_wide_rows has registers for. The codes are padded to a multiple. */
#define WIDEST_PRODUCT 4

typedef struct ProbeState
{
	float threshold;
	uint32_t count;   /* rows listed; may pass the capacity, and the rest are lost */
	uint32_t refined; /* rows at the list's start that have their bounds */
	uint32_t arrived; /* blocks of refine that have done their part */
	uint32_t longest; /* the highest count so far */
	bool is_cut;      /* the sample had enough rows, so the scans do nothing */
} ProbeState;

/* A chunk of nibbles makes two operands: the lower dimensions, and the upper. */
#define HALVES 2

typedef struct ProbeCodes
{
	const int8_t *bytes; /* [probe groups][HALVES][chunks][PROBE_GROUP][CHUNK_BYTES] */
	uint32_t chunks;
} ProbeCodes;

ANY_DEVICE uint32_t
code_bytes_of(ProbeCodes codes)
{
	return HALVES * codes.chunks * CHUNK_BYTES;
}

/* Enough to tell a share to a few per cent, in one round of loads. */
#define TRIAL_PAIRS 512

/* How many of the pairs each depth left, by whether their probe's threshold will fall further. */
typedef struct Trial
{
	uint32_t falling[1 + MAX_LAYERS];
	uint32_t fixed[1 + MAX_LAYERS];
	uint32_t arrived;
	uint32_t depth; /* see stage.cuh */
} Trial;

/* A row and a probe that the stages so far have not ruled out. */
typedef struct __align__(16) PendingPair
{
	uint32_t slot;
	uint32_t probe;
	int32_t dot; /* with no bias */
	float key;   /* the first stage's lower bound */
}
PendingPair;

/* A tile in which the filter chose a row. */
typedef struct __align__(8) LiveTile
{
	uint32_t number;
	uint32_t first_word; /* of its chosen rows; a tile of vectors has no other */
}
LiveTile;

typedef struct ChosenCounts
{
	uint32_t tiles;
	uint32_t rows;
} ChosenCounts;

/* The pointers are the device's. */
typedef struct Plan
{
	Shard shard;
	Metric metric;
	uint32_t probe_count;
	const PreparedProbe *probes;
	bool takes_any; /* it has one probe, for which any rows within the limit will do */
	ProbeCodes codes;
	ProbeCodes layer_codes; /* a chunk for each layer that may be read */
	const ProbeTerms *layer_terms;
	const float *values;
	ProbeState *states;
	Refined *lists; /* [probe_count][capacity] */
	uint32_t capacity;

	/* For scans in stages. Without a trial they start with the high plane. */
	Trial *trial;
	float trial_progress; /* the rows behind its thresholds, over those behind the follow-up's */
	PendingPair *pairs;   /* [warps][pair_capacity] */
	uint32_t *pair_counts;
	uint32_t pair_capacity;

	/* If the filter has steps, choose_rows writes these, and only the live tiles are visited. */
	Filter filter;
	ChosenCounts *chosen_counts;
	uint32_t *chosen_words; /* [tiles][tile_rows / WORD_ROWS] */
	LiveTile *live_tiles;   /* in no fixed order */

	/* In the host's memory: the last refine writes these, and of each list only the start. */
	ChosenCounts *final_counts;
	ProbeState *final_states;
	Refined *final_lists; /* [probe_count][final_capacity] */
	uint32_t final_capacity;
} Plan;

/* Tiles 0, stride, 2 stride ..., `count` in all, less every `skip`-th of them. */
typedef struct Tiles
{
	uint32_t stride;
	uint32_t count;
	uint32_t skip;  /* 0: none */
	bool backwards; /* in turns, so that a search starts on what the last left in the L2 cache */
	bool live; /* these are positions among the live tiles, so the kernel must shorten `count` */
} Tiles;

typedef struct StagedScan
{
	Tiles tiles;
	bool resumes;  /* an earlier scan has left its pairs */
	bool finishes; /* else it leaves them for a lower threshold */
} StagedScan;

typedef enum Selection
{
	SELECT_THRESHOLD, /* keep only the threshold: a scan will come to these rows again */
	SELECT_ROWS,
	SELECT_FINAL_ROWS,
} Selection;

typedef struct Launcher
{
	cudaStream_t stream;
	uint32_t multiprocessors;
	bool overlaps; /* a kernel may be set up while the one before it runs */
} Launcher;

/* Whether the code for the current device has await_earlier_kernel() in it. */
extern bool kernels_can_overlap(void);

/* Both arguments point into the device's memory. */
extern void launch_move_rows(const Launcher *launcher, const Shard *shard,
                             const Transfer *transfer);

extern void launch_choose_rows(const Launcher *launcher, const Plan *plan);

/* A sample writes entry i of each list for the i-th tile; the states must count them already. */
extern void launch_vector_sample(const Launcher *launcher, const Plan *plan, Tiles tiles);
extern void launch_trial(const Launcher *launcher, const Plan *plan, Tiles tiles);
extern uint32_t staged_scan_warps(const Launcher *launcher, const Plan *plan);
extern void launch_staged_scan(const Launcher *launcher, const Plan *plan, StagedScan scan);
extern void launch_scan_for_many(const Launcher *launcher, const Plan *plan, Tiles tiles);

/* Returns false, and launches nothing, if the card or the search does not suit that kernel. */
extern bool launch_scan_on_hopper(const Launcher *launcher, const Plan *plan, Tiles tiles);

extern void launch_hash_sample(const Launcher *launcher, const Plan *plan, Tiles tiles);
extern void launch_hash_scan(const Launcher *launcher, const Plan *plan, Tiles tiles);
extern void launch_refine_and_select(const Launcher *launcher, const Plan *plan,
                                     Selection selection);

#endif

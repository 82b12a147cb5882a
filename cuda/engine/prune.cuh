/* From a lane's dot products to the rows that may be within a probe's threshold. */
#ifndef FACEVEC_CUDA_PRUNE_CUH
#define FACEVEC_CUDA_PRUNE_CUH

#include "engine/dots.cuh"
#include "engine/stage.cuh"

/* A probe as a scan needs it. Those that pad the last group have a NaN threshold. */
typedef struct ScanProbe
{
	ProbeTerms terms;
	float threshold;
} ScanProbe;

/* The rows of a lane as they are stored. Reading them before the codes hides the wait. */
typedef struct LaneRows
{
	RowScale scale[LANE_ROWS];
	float norm[LANE_ROWS];
} LaneRows;

DEVICE ScanProbe
read_probe(const Plan *plan, CodeStage stage, uint32_t probe)
{
	return ScanProbe{*terms_for(stage, MIN(probe, plan->probe_count - 1)),
	                 probe < plan->probe_count ? plan->states[probe].threshold : NAN};
}

/* Fills shared memory with the block's `groups` groups. */
DEVICE void
read_probes(ScanProbe probes[], const Plan *plan, CodeStage stage, uint32_t groups)
{
#pragma unroll 1
	for (uint32_t i = threadIdx.x; i < groups * PROBE_GROUP; i += SCAN_THREADS)
		probes[i] = read_probe(plan, stage, blockIdx.x * groups * PROBE_GROUP + i);
	__syncthreads();
}

/*
 * A row that is not chosen reads as an empty slot, whose key is NaN and passes no test. The
 * addresses come first so that each load is predicated: branches would make them wait in turn.
 */
DEVICE void
read_row(LaneRows *rows, int r, const Plan *plan, const Span *span, Plane scales, uint32_t row,
         bool chosen)
{
	const uint2 *scale = (const uint2 *) span->plane[scales] + row;
	const float *norm = (const float *) span->plane[PLANE_NORM] + row;
	uint2 words = chosen ? __ldg(scale) : uint2{};

	rows->scale[r] = {__uint_as_float(words.x), (uint16_t) words.y, (uint16_t) (words.y >> 16)};
	rows->norm[r] = chosen && plan->metric != METRIC_COSINE ? __ldg(norm) : 0;
}

DEVICE LaneRows
read_rows(const Plan *plan, Tile tile, Plane scales)
{
	LaneRows rows;
#pragma unroll
	for (int r = 0; r < LANE_ROWS; r++)
		read_row(&rows, r, plan, tile.span, scales, tile.first + lane_row(r), is_chosen(tile, r));
	return rows;
}

DEVICE void
terms_of(RowTerms terms[LANE_ROWS], const Plan *plan, const LaneRows *rows)
{
#pragma unroll
	for (int r = 0; r < LANE_ROWS; r++)
		terms[r] = row_terms(plan->metric, rows->scale[r], rows->norm[r]);
}

DEVICE void
start_dots(LaneDots dots, const ScanProbe probes[LANE_PROBES])
{
#pragma unroll
	for (int r = 0; r < LANE_ROWS; r++)
#pragma unroll
		for (int p = 0; p < LANE_PROBES; p++)
			dots[r][p] = probes[p].terms.bias;
}

/* Bit 4 p + r is set if keys[r][p] is within probe p's threshold, which is rare. */
DEVICE uint32_t
bits_within(const float keys[LANE_ROWS][LANE_PROBES], const float thresholds[LANE_PROBES])
{
	uint32_t bits = 0;
	bool any = false;

#pragma unroll
	for (int p = 0; p < LANE_PROBES; p++)
		any |= fminf(fminf(keys[0][p], keys[1][p]), fminf(keys[2][p], keys[3][p])) <= thresholds[p];
	if (__builtin_expect(!any, 1))
		return 0;
#pragma unroll
	for (int p = 0; p < LANE_PROBES; p++)
#pragma unroll
		for (int r = 0; r < LANE_ROWS; r++)
			bits |= (keys[r][p] <= thresholds[p]) << (LANE_ROWS * p + r);
	return bits;
}

/* The rows that may be within a threshold, as bits_within() gives them. */
DEVICE uint32_t
prune_by_key(const LaneDots dots, const RowTerms rows[LANE_ROWS],
             const ScanProbe probes[LANE_PROBES])
{
	float keys[LANE_ROWS][LANE_PROBES], thresholds[LANE_PROBES];

#pragma unroll
	for (int p = 0; p < LANE_PROBES; p++)
	{
		ScanProbe probe = probes[p];
		thresholds[p] = probe.threshold;
#pragma unroll
		for (int r = 0; r < LANE_ROWS; r++)
			keys[r][p] = lower_key(&probe.terms, &rows[r], (float) dots[r][p]);
	}
	return bits_within(keys, thresholds);
}

/*
 * A third of the work where the key is the chord: with the largest centred norm and loss of the
 * lane's rows, most of lower_chord() moves to the threshold's side, and is computed once for the
 * four.
 */
DEVICE uint32_t
prune_by_chord(const LaneDots dots, const RowTerms rows[LANE_ROWS], float centred_norm, float loss,
               const ScanProbe probes[LANE_PROBES])
{
	float keys[LANE_ROWS][LANE_PROBES], thresholds[LANE_PROBES];

#pragma unroll
	for (int p = 0; p < LANE_PROBES; p++)
	{
		ScanProbe probe = probes[p];
		thresholds[p] = probe.threshold - probe.terms.base +
		                probe.terms.probe_error * centred_norm + probe.terms.probe_length * loss;
#pragma unroll
		for (int r = 0; r < LANE_ROWS; r++)
			keys[r][p] = rows[r].base - probe.terms.step * (rows[r].scale * (float) dots[r][p]);
	}
	return bits_within(keys, thresholds);
}

#define FOR_EACH_BIT(bit, mask)                                                                    \
	for (uint32_t left = (mask), bit; bit = __ffs(left) - 1, left; left &= left - 1)

/* `group` is counted over all blocks. */
DEVICE void
list_survivors(const Plan *plan, Tile tile, uint32_t group, uint32_t survivors)
{
	FOR_EACH_BIT(bit, survivors)
		list_row(plan, lane_probe(group, bit / LANE_ROWS),
		         tile.span->first_slot + tile.first + lane_row(bit % LANE_ROWS));
}

/* Each block takes `groups` groups of probes, and `resident` blocks fit on a multiprocessor. */
static inline dim3
grid_over(const Launcher *launcher, const Plan *plan, Tiles tiles, uint32_t groups,
          uint32_t resident)
{
	return scan_grid(launcher,
	                 (plan->probe_count + groups * PROBE_GROUP - 1) / (groups * PROBE_GROUP),
	                 tiles.count, resident);
}

#endif

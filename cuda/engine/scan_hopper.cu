/*
 * The scan for many probes on Hopper, whose asynchronous matrix instructions are the only way to
 * its full rate. They leave time for about five other instructions for each dot product, so the
 * test of a pair is cut down to four.
 */
#include <type_traits>

#include "engine/prune.cuh"
#include "engine/wgmma.cuh"

/* While one multiplies, the others load rows and test dots. More would not have the registers. */
#define WARPGROUPS(chunks, cosine) ((cosine) && (chunks) <= 2 ? 4 : 3)

/* For a block's probes. The rest stays L1 cache, which the loads in flight need. */
#define SHARED_BYTES (144 << 10)

/* With fewer probes reading the rows is the limit, and scan_held_rows has more loads in flight. */
#define FEWEST_PROBES 96

/* A warp has half a tile, and a lane two of its rows. */
#define WARP_ROWS 16
#define HELD_ROWS 2
#define WARPGROUP_TILES 2

/* A lane looks for survivors among so many dots at once. Most such looks find none. */
#define LOOK_DOTS 16

/*
 * A probe for the test of chords, which is lower_chord() <= threshold with the terms of the probe
 * on one side and those of the row on the other:
 *
 *     step * (scale * dot) + offset  >=  row base - error * centred norm - length * loss
 *
 * For error and length it takes the largest of the block's probes, which only lets more rows pass.
 */
typedef struct __align__(8) ChordProbe
{
	float step;
	float offset; /* the threshold less the probe's base */
}
ChordProbe;

template <bool COSINE> using TestedProbe = std::conditional_t<COSINE, ChordProbe, ScanProbe>;

typedef struct ProductWork
{
	Tiles tiles;
	uint32_t products; /* of 128 probes, for each block */
} ProductWork;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* The largest probe_error and probe_length, as bits: non-negative floats keep their order. */
typedef struct WidestTerms
{
	uint32_t error;
	uint32_t length;
} WidestTerms;

/*
 * A warp saves up its survivors and lists 32 at a time. Listing waits for an atomic addition in
 * global memory, and the other three warps of the group would wait with it.
 */
typedef struct Survivor
{
	uint32_t probe;
	uint32_t slot;
} Survivor;

#define SAVED_SURVIVORS (2 * WARP)

DEVICE void
list_saved(const Plan *plan, const Survivor *saved, uint32_t count)
{
	__syncwarp();
	if (lane() < count)
		list_row(plan, saved[lane()].probe, saved[lane()].slot);
	__syncwarp();
}

/* `first` is the pair of the lane's dot 0. Returns how many are saved now, which is under 32. */
DEVICE uint32_t
save_survivors(const Plan *plan, Survivor *saved, uint32_t count, uint64_t dots, Survivor first)
{
	for (uint32_t lanes; (lanes = __ballot_sync(ALL_LANES, dots != 0)); dots &= dots - 1)
	{
		uint32_t d = __ffsll(dots) - 1;

		if (dots)
			saved[count + __popc(lanes & ((1u << lane()) - 1))] =
				Survivor{first.probe + d / 4 * PROBE_GROUP + d % 2, first.slot + d / 2 % 2 * 8};
		count += __popc(lanes);
		if (count >= WARP)
			list_saved(plan, saved + (count -= WARP), WARP);
	}
	return count;
}

template <int OPERANDS> struct HeldRows
{
	uint4 codes[OPERANDS][HELD_ROWS];
	RowTerms terms[HELD_ROWS];
	float floor[HELD_ROWS]; /* a pair survives if its score is at least this */
	uint32_t first_slot;    /* the other row is 8 further on */
};

DEVICE float
score(ChordProbe probe, const RowTerms *row, int32_t dot)
{
	return probe.step * (row->scale * (float) dot) + probe.offset;
}

DEVICE float
score(ScanProbe probe, const RowTerms *row, int32_t dot)
{
	return probe.threshold - lower_key(&probe.terms, row, (float) dot);
}

/* Core j takes word j of each lane's 16 bytes, as that is how the lanes hold the rows. */
template <int OPERANDS, bool COSINE>
DEVICE void
read_block_probes(uint32_t *codes, TestedProbe<COSINE> *probes, WidestTerms *widest,
                  const Plan *plan, uint32_t count)
{
	uint32_t pieces = count / PROBE_GROUP * OPERANDS * WARP;
	uint32_t all_pieces = (plan->probe_count + PROBE_GROUP - 1) / PROBE_GROUP * OPERANDS * WARP;

	if (threadIdx.x == 0)
		*widest = WidestTerms{};
	__syncthreads();
	for (uint32_t i = threadIdx.x; i < pieces; i += blockDim.x)
	{
		uint4 words =
			((const uint4 *) plan->codes.bytes)[min(blockIdx.x * pieces + i, all_pieces - 1)];
		uint32_t *cores = codes + i / WARP * 4 * WARP + lane();

		cores[0] = words.x, cores[WARP] = words.y, cores[2 * WARP] = words.z,
		cores[3 * WARP] = words.w;
	}
	for (uint32_t i = threadIdx.x; i < count; i += blockDim.x)
	{
		ScanProbe probe = read_probe(plan, low_stage(plan), blockIdx.x * count + i);

		if constexpr (COSINE)
		{
			probes[i] = ChordProbe{probe.terms.step, probe.threshold - probe.terms.base};
			atomicMax(&widest->error, __float_as_uint(probe.terms.probe_error));
			atomicMax(&widest->length, __float_as_uint(probe.terms.probe_length));
		}
		else
			probes[i] = probe;
	}
	publish_probes();
	__syncthreads();
}

/* The warps of a group cannot skip tiles on their own, so these number the tiles that are left. */
DEVICE uint32_t
unskipped_count(Tiles tiles)
{
	return tiles.count - (tiles.skip ? (tiles.count + tiles.skip - 1) / tiles.skip : 0);
}

DEVICE uint32_t
unskipped_index(Tiles tiles, uint32_t number)
{
	return tiles.skip ? number + number / (tiles.skip - 1) + 1 : number;
}

/* Flipping the top bit of the high nibbles makes the codes signed, so the dots need no bias. */
DEVICE uint4
signed_codes(uint4 high, uint4 low, bool upper)
{
	const uint32_t signs = 0x88888888u;

	return make_uint4(unpack_word<FORMAT_JOINED>(high.x ^ signs, low.x, upper),
	                  unpack_word<FORMAT_JOINED>(high.y ^ signs, low.y, upper),
	                  unpack_word<FORMAT_JOINED>(high.z ^ signs, low.z, upper),
	                  unpack_word<FORMAT_JOINED>(high.w ^ signs, low.w, upper));
}

template <int CHUNKS, bool COSINE>
DEVICE void
hold_rows(HeldRows<2 * CHUNKS> *rows, const Plan *plan, Tile tile, const WidestTerms *widest)
{
	uint32_t first = threadIdx.x / WARP % 2 * WARP_ROWS + lane_row(0);
	uint32_t step = chunk_step(plan->shard.layout.half);
	ptrdiff_t to_low = tile.span->plane[PLANE_LOW] - tile.span->plane[PLANE_HIGH];
	uint4 high[CHUNKS][HELD_ROWS], low[CHUNKS][HELD_ROWS];
	LaneRows stored;

	__builtin_assume(tile.first % VECTOR_TILE_ROWS == 0);
	rows->first_slot = tile.span->first_slot + tile.first + first;
#pragma unroll
	for (int r = 0; r < HELD_ROWS; r++)
	{
		uint32_t row = first + 8 * r;
		const uint8_t *bytes = lane_bytes(plan, tile.span, PLANE_HIGH, row_to_read(tile, row));

		read_row(&stored, r, plan, tile.span, PLANE_FULL_SCALE, tile.first + row,
		         tile.chosen >> row & 1);
#pragma unroll
		for (int c = 0; c < CHUNKS; c++)
		{
			high[c][r] = load_streaming(bytes + c * step);
			low[c][r] = load_streaming(bytes + c * step + to_low);
		}
	}
#pragma unroll
	for (int r = 0; r < HELD_ROWS; r++)
	{
		RowTerms *terms = &rows->terms[r];

		*terms = row_terms(COSINE ? METRIC_COSINE : plan->metric, stored.scale[r], stored.norm[r]);
		rows->floor[r] = COSINE
		                     ? terms->base - __uint_as_float(widest->error) * terms->centred_norm -
		                           __uint_as_float(widest->length) * terms->loss
		                     : 0;
#pragma unroll
		for (int c = 0; c < CHUNKS; c++)
		{
			rows->codes[c][r] = signed_codes(high[c][r], low[c][r], false);
			rows->codes[CHUNKS + c][r] = signed_codes(high[c][r], low[c][r], true);
		}
	}
}

template <int OPERANDS>
DEVICE void
multiply(int32_t dots[PRODUCT_DOTS], const HeldRows<OPERANDS> *rows, uint64_t probes)
{
	begin_products();
#pragma unroll
	for (int o = 0; o < OPERANDS; o++)
	{
		uint4 upper = rows->codes[o][0], lower = rows->codes[o][1];

		queue_product(dots, make_uint2(upper.x, upper.y), make_uint2(lower.x, lower.y),
		              probes_after(probes, 4 * o * CORE_BYTES), o > 0);
		queue_product(dots, make_uint2(upper.z, upper.w), make_uint2(lower.z, lower.w),
		              probes_after(probes, (4 * o + 2) * CORE_BYTES), true);
	}
	await_products(dots);
}

/* Bit d is set if dot d survives. `probes` points at the lane's first. */
template <int OPERANDS, typename Tested>
DEVICE uint64_t
surviving_dots(const int32_t dots[PRODUCT_DOTS], const HeldRows<OPERANDS> *rows,
               const Tested *probes)
{
	uint64_t survivors = 0;

#pragma unroll
	for (int first = 0; first < PRODUCT_DOTS; first += LOOK_DOTS)
	{
		float scores[LOOK_DOTS], best[HELD_ROWS] = {NAN, NAN};

#pragma unroll
		for (int d = first; d < first + LOOK_DOTS; d++)
		{
			scores[d - first] =
				score(probes[d / 4 * PROBE_GROUP + d % 2], &rows->terms[d / 2 % 2], dots[d]);
			best[d / 2 % 2] = fmaxf(best[d / 2 % 2], scores[d - first]);
		}
		if (__builtin_expect(!(best[0] >= rows->floor[0] || best[1] >= rows->floor[1]), 1))
			continue;

		uint32_t bits = 0;
#pragma unroll
		for (int d = 0; d < LOOK_DOTS; d++)
			if (scores[d] >= rows->floor[d / 2 % 2])
				bits |= 1u << d;
		survivors |= (uint64_t) bits << first;
	}
	return survivors;
}

#define BLOCK_LIMIT(chunks, cosine) (WARPGROUPS(chunks, cosine) * WARPGROUP_THREADS)
#else
#define BLOCK_LIMIT(chunks, cosine) WARP /* tells the host that the kernel is empty */
#endif

/*
 * Four warps hold two tiles in registers, and multiply them with 128 probes at a time.
 *
 * Grid    x: as many probes as fit in shared memory; y: shares of the tiles, one a multiprocessor
 * Block   3 or 4 groups of 128 threads
 * Shared  up to 144 KB: the codes of the block's probes, then their terms; and 512 bytes a warp
 * Shapes  codes[64][up to 512] . probes[128 products][up to 512] -> the slots within each threshold
 */
template <int CHUNKS, bool COSINE>
__global__ static void
__launch_bounds__(BLOCK_LIMIT(CHUNKS, COSINE), 1)
	scan_by_warpgroups(const __grid_constant__ Plan plan, ProductWork work)
{
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
	const uint32_t code_bytes = 2 * CHUNKS * CHUNK_BYTES;
	extern __shared__ __align__(CORE_BYTES) uint8_t shared[];
	__shared__ WidestTerms widest;
	__shared__ Survivor all_saved[BLOCK_LIMIT(CHUNKS, COSINE) / WARP][SAVED_SURVIVORS];
	Survivor *saved = all_saved[threadIdx.x / WARP];
	uint32_t saved_count = 0, count = work.products * PRODUCT_PROBES,
			 first_probe = blockIdx.x * count;
	uint32_t products =
		min(work.products, (plan.probe_count - first_probe - 1) / PRODUCT_PROBES + 1);
	TestedProbe<COSINE> *probes = (TestedProbe<COSINE> *) (shared + count * code_bytes);
	uint64_t codes = describe_probes(shared, PROBE_GROUP * code_bytes);

	await_earlier_kernel();
	read_block_probes<2 * CHUNKS, COSINE>((uint32_t *) shared, probes, &widest, &plan, count);

	Tiles tiles = tiles_to_scan(&plan, work.tiles);
	uint32_t end = unskipped_count(tiles), own = threadIdx.x / WARP / 2 % WARPGROUP_TILES;
	uint32_t group = blockIdx.y * WARPGROUPS(CHUNKS, COSINE) +
	                 __shfl_sync(ALL_LANES, threadIdx.x / WARPGROUP_THREADS, 0);

	tiles.backwards = false;
	for (uint32_t first = group * WARPGROUP_TILES; first < end;
	     first += gridDim.y * WARPGROUPS(CHUNKS, COSINE) * WARPGROUP_TILES)
	{
		Tile tile = find_tile(&plan, tiles, unskipped_index(tiles, min(first + own, end - 1)));
		HeldRows<2 * CHUNKS> rows;

		/* Two warps may have no tile left, and must still take part. */
		tile.chosen = first + own < end ? tile.chosen : 0;
		hold_rows<CHUNKS, COSINE>(&rows, &plan, tile, &widest);
#pragma unroll 1
		for (uint32_t probe = 0; probe < products * PRODUCT_PROBES; probe += PRODUCT_PROBES)
		{
			int32_t dots[PRODUCT_DOTS];

			multiply(dots, &rows, probes_after(codes, probe * code_bytes));
			uint32_t own_probe = probe + lane_probe(0, 0);
			saved_count = save_survivors(&plan, saved, saved_count,
			                             surviving_dots(dots, &rows, probes + own_probe),
			                             Survivor{first_probe + own_probe, rows.first_slot});
		}
	}
	list_saved(&plan, saved, saved_count);
#endif
}

template <int CHUNKS, bool COSINE>
static bool
launch_products(const Launcher *launcher, const Plan *plan, Tiles tiles)
{
	void (*kernel)(Plan, ProductWork) = scan_by_warpgroups<CHUNKS, COSINE>;
	int threads = WARPGROUPS(CHUNKS, COSINE) * WARPGROUP_THREADS;
	cudaFuncAttributes code;

	if (cudaFuncGetAttributes(&code, kernel) != cudaSuccess || code.maxThreadsPerBlock < threads)
		return false;

	size_t product_bytes =
		PRODUCT_PROBES * (code_bytes_of(plan->codes) + sizeof(TestedProbe<COSINE>));
	size_t all_products = divide_up(plan->probe_count, PRODUCT_PROBES);
	size_t blocks = divide_up(all_products, SHARED_BYTES / product_bytes);
	ProductWork work = {tiles, (uint32_t) divide_up(all_products, blocks)};
	size_t shares = MIN(MAX(launcher->multiprocessors / blocks, 1),
	                    divide_up(tiles.count, WARPGROUPS(CHUNKS, COSINE) * WARPGROUP_TILES));

	if (code.maxDynamicSharedSizeBytes < SHARED_BYTES)
		cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, SHARED_BYTES);
	launch(launcher, kernel, dim3(divide_up(all_products, work.products), shares), threads, plan,
	       work, work.products * product_bytes);
	return true;
}

bool
launch_scan_on_hopper(const Launcher *launcher, const Plan *plan, Tiles tiles)
{
	typedef bool (*Launch)(const Launcher *, const Plan *, Tiles);
	static const Launch launches[][2] = {{launch_products<1, false>, launch_products<1, true>},
	                                     {launch_products<2, false>, launch_products<2, true>},
	                                     {launch_products<3, false>, launch_products<3, true>},
	                                     {launch_products<4, false>, launch_products<4, true>}};
	uint32_t chunks = plan->codes.chunks;

	return plan->probe_count >= FEWEST_PROBES && chunks <= sizeof launches / sizeof *launches &&
	       launches[chunks - 1][plan->metric == METRIC_COSINE](launcher, plan, tiles);
}

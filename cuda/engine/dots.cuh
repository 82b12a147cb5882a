/*
 * Dot products of a tile of 32 rows with groups of 8 probes, on the int8 matrix units.
 *
 * Rows go from global memory straight into the operands. A sum does not care for the order of its
 * terms, so each lane takes whichever 16 bytes make the loads coalesce, and the same bytes of the
 * probe. Lane 4 g + t holds rows g, g + 8, g + 16 and g + 24, and probes 2 t and 2 t + 1.
 */
#ifndef FACEVEC_CUDA_DOTS_CUH
#define FACEVEC_CUDA_DOTS_CUH

#include "engine/kernel.cuh"

#define LANE_ROWS 4
#define LANE_PROBES 2
#define ROW_TEAM 4 /* lanes that share a row */

#define LOW_NIBBLES 0x0F0F0F0Fu

typedef int32_t LaneDots[LANE_ROWS][LANE_PROBES];

typedef enum CodeFormat
{
	FORMAT_NIBBLES, /* one plane of nibbles */
	FORMAT_JOINED,  /* the high and the low plane, joined into bytes */
} CodeFormat;

DEVICE uint32_t
lane_row(int r)
{
	return lane() / 4 + 8 * r;
}

DEVICE uint32_t
lane_probe(int group, int p)
{
	return group * PROBE_GROUP + threadIdx.x % 4 * LANE_PROBES + p;
}

/* Two rows of the lane, 8 bytes of each. */
DEVICE void
multiply_add(int32_t upper[2], int32_t lower[2], uint2 upper_row, uint2 lower_row, uint2 probe)
{
#if __CUDA_ARCH__ >= 800
	asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
	    "{%8, %9}, {%0, %1, %2, %3};"
	    : "+r"(upper[0]), "+r"(upper[1]), "+r"(lower[0]), "+r"(lower[1])
	    : "r"(upper_row.x), "r"(lower_row.x), "r"(upper_row.y), "r"(lower_row.y), "r"(probe.x),
	      "r"(probe.y));
#else
#define QUARTER(dots, row, column)                                                                 \
	asm("mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"           \
	    : "+r"(dots[0]), "+r"(dots[1])                                                             \
	    : "r"(row), "r"(column))
	QUARTER(upper, upper_row.x, probe.x);
	QUARTER(upper, upper_row.y, probe.y);
	QUARTER(lower, lower_row.x, probe.x);
	QUARTER(lower, lower_row.y, probe.y);
#endif
}

/* One chunk of the rows with the same chunk of a group's codes. */
DEVICE void
multiply_chunk(LaneDots dots, const uint4 rows[LANE_ROWS], uint4 probe)
{
#pragma unroll
	for (int r = 0; r < LANE_ROWS; r += 2)
		multiply_add(dots[r], dots[r + 1], make_uint2(rows[r].x, rows[r].y),
		             make_uint2(rows[r + 1].x, rows[r + 1].y), make_uint2(probe.x, probe.y));
#pragma unroll
	for (int r = 0; r < LANE_ROWS; r += 2)
		multiply_add(dots[r], dots[r + 1], make_uint2(rows[r].z, rows[r].w),
		             make_uint2(rows[r + 1].z, rows[r + 1].w), make_uint2(probe.z, probe.w));
}

template <CodeFormat FORMAT>
DEVICE uint32_t
unpack_word(uint32_t word, uint32_t low, bool upper)
{
	if (FORMAT == FORMAT_NIBBLES)
		return (upper ? word >> 4 : word) & LOW_NIBBLES;
	return upper ? (word & ~LOW_NIBBLES) | (low >> 4 & LOW_NIBBLES)
	             : (word << 4 & ~LOW_NIBBLES) | (low & LOW_NIBBLES);
}

/* The lane's bytes in the first chunk of each of its rows. */
typedef struct LaneBytes
{
	const uint8_t *row[LANE_ROWS];
	uint32_t step;    /* to the next chunk */
	ptrdiff_t to_low; /* from the high plane, if they are joined */
} LaneBytes;

DEVICE const uint8_t *
lane_bytes(const Plan *plan, const Span *span, Plane plane, uint32_t row)
{
	return stored_byte(&plan->shard.layout, span, plane, row, threadIdx.x % 4 * sizeof(uint4));
}

/* A layer is one chunk wide, and the next chunk is the next layer. */
DEVICE uint32_t
step_in(const Plan *plan, const Span *span, Plane plane)
{
	return plane >= PLANE_LAYER ? span->plane[PLANE_LAYER + 1] - span->plane[PLANE_LAYER]
	                            : chunk_step(plan->shard.layout.half);
}

DEVICE bool
is_chosen(Tile tile, int r)
{
	return tile.chosen >> lane_row(r) & 1;
}

/* In place of a row that is not chosen, a lane reads one that the warp reads anyway. */
DEVICE uint32_t
row_to_read(Tile tile, uint32_t row)
{
	return tile.first | (tile.chosen >> row & 1 ? row : __ffs(tile.chosen) - 1) % VECTOR_TILE_ROWS;
}

DEVICE LaneBytes
tile_bytes(const Plan *plan, Tile tile, Plane plane)
{
	LaneBytes bytes;

	__builtin_assume(tile.first % VECTOR_TILE_ROWS == 0);
#pragma unroll
	for (int r = 0; r < LANE_ROWS; r++)
		bytes.row[r] = lane_bytes(plan, tile.span, plane, row_to_read(tile, lane_row(r)));
	bytes.step = step_in(plan, tile.span, plane);
	bytes.to_low = tile.span->plane[PLANE_LOW] - tile.span->plane[PLANE_HIGH];
	return bytes;
}

/* The `piece`-th 16 bytes from the start of a chunk of a probe's code. */
DEVICE uint4
code_piece(ProbeCodes codes, uint32_t probe, int upper, uint32_t chunk, uint32_t piece)
{
	uint32_t group_chunk = (probe / PROBE_GROUP * HALVES + upper) * codes.chunks + chunk;

	return __ldg((const uint4 *) codes.bytes +
	             (group_chunk * WARP + probe % PROBE_GROUP * ROW_TEAM + piece));
}

/* Reads `CHUNKS` chunks from `first` on, with all their loads in flight at once. */
template <CodeFormat FORMAT, int CHUNKS>
DEVICE void
read_operands(uint4 operands[][CHUNKS][LANE_ROWS], const LaneBytes *bytes, uint32_t first)
{
	uint4 packed[CHUNKS][LANE_ROWS], low[CHUNKS][LANE_ROWS] = {};

#pragma unroll
	for (int c = 0; c < CHUNKS; c++)
#pragma unroll
		for (int r = 0; r < LANE_ROWS; r++)
		{
			const uint8_t *address = bytes->row[r] + (first + c) * bytes->step;
			packed[c][r] = load_streaming(address);
			if (FORMAT == FORMAT_JOINED)
				low[c][r] = load_streaming(address + bytes->to_low);
		}
	/* Keeps the assembler from putting some of the loads off to save registers. */
	__syncwarp();
#pragma unroll
	for (int c = 0; c < CHUNKS; c++)
#pragma unroll
		for (int r = 0; r < LANE_ROWS; r++)
#pragma unroll
			for (int upper = 0; upper < HALVES; upper++)
				operands[upper][c][r] =
					make_uint4(unpack_word<FORMAT>(packed[c][r].x, low[c][r].x, upper),
				               unpack_word<FORMAT>(packed[c][r].y, low[c][r].y, upper),
				               unpack_word<FORMAT>(packed[c][r].z, low[c][r].z, upper),
				               unpack_word<FORMAT>(packed[c][r].w, low[c][r].w, upper));
}

template <CodeFormat FORMAT, int GROUPS, int CHUNKS>
DEVICE void
add_chunks(LaneDots dots[GROUPS], const LaneBytes *bytes, uint32_t first, ProbeCodes codes,
           uint32_t piece)
{
	uint4 operands[HALVES][CHUNKS][LANE_ROWS];

	read_operands<FORMAT, CHUNKS>(operands, bytes, first);
#pragma unroll
	for (int c = 0; c < CHUNKS; c++)
#pragma unroll
		for (int upper = 0; upper < HALVES; upper++)
#pragma unroll
			for (int g = 0; g < GROUPS; g++)
				multiply_chunk(dots[g], operands[upper][c],
				               code_piece(codes, (blockIdx.x * GROUPS + g) * PROBE_GROUP, upper,
				                          first + c, piece));
}

/*
 * Adds the products of the first `chunks` of the warp's rows with the block's probes. `piece` is
 * the lane's of a group's chunk: its own number gives each column its own probe.
 */
template <CodeFormat FORMAT, int GROUPS>
DEVICE void
add_dots(LaneDots dots[GROUPS], LaneBytes bytes, uint32_t chunks, ProbeCodes codes, uint32_t piece)
{
	uint32_t chunk = 0;

#pragma unroll 1
	for (; FORMAT == FORMAT_NIBBLES && chunk + 1 < chunks; chunk += 2)
		add_chunks<FORMAT, GROUPS, 2>(dots, &bytes, chunk, codes, piece);
#pragma unroll 1
	for (; chunk < chunks; chunk++)
		add_chunks<FORMAT, GROUPS, 1>(dots, &bytes, chunk, codes, piece);
}

#endif

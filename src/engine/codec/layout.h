/*
 * How rows are stored on a device.
 *
 * A row x is split into its norm and its direction, and the direction is taken relative to the
 * cache's centre: y = x / |x| - centre. Only y is quantised, so one cache serves every metric.
 * Each plane is an array with one entry a row. A slot that is all zero is empty.
 */
#ifndef FACEVEC_ENGINE_CODEC_LAYOUT_H
#define FACEVEC_ENGINE_CODEC_LAYOUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/search_protocol.h"

/* For logic that both back ends run. */
#ifdef __CUDACC__
#define ANY_DEVICE static __host__ __device__ __forceinline__
#else
#define ANY_DEVICE static inline __attribute__((always_inline))
#endif

/* A layer is a chunk of nibbles. */
#define AXES_PER_LAYER 128
#define MAX_LAYERS 4

typedef enum Plane
{
	/* y[i] is about scale * (16 high[i] + low[i] - 128). Byte j holds i = j and i = j + half. */
	PLANE_HIGH,
	PLANE_LOW,
	PLANE_HIGH_SCALE, /* a RowScale for the high plane alone */
	PLANE_FULL_SCALE, /* a RowScale for both */
	PLANE_NORM,       /* float */

	PLANE_HASH,
	PLANE_PRESENT, /* one byte, as a hash has no value to spare for "empty" */

	/* Spare planes: they make searches faster, and are given up when memory is short. */
	PLANE_FINE, /* int8: what high and low left over, in steps of scale / FINE_STEPS */
	PLANE_FINE_SCALE,

	/* Spare too: see layers.h. */
	PLANE_LAYER,                                  /* layer l is in PLANE_LAYER + l */
	PLANE_LAYER_SCALE = PLANE_LAYER + MAX_LAYERS, /* likewise; for that layer and those before it */

	PLANE_TAG = PLANE_LAYER_SCALE + MAX_LAYERS, /* int64_t; tag t is in PLANE_TAG + t */
	PLANE_TAG_STATE = PLANE_TAG + MAX_TAGS,     /* a TagState in a byte, likewise */
	PLANE_COUNT = PLANE_TAG_STATE + MAX_TAGS,
} Plane;

typedef enum TagState
{
	TAG_EMPTY, /* the slot holds no row */
	TAG_NULL,
	TAG_VALUE,
} TagState;

/* Codes are stored unsigned, as the dot-product instructions take them. This stands for 0. */
#define FULL_ZERO 128

/* Rounding leaves at most half a step either way, which is then 127 fine steps. */
#define FINE_STEPS 254

/* Kernels read whole chunks, past the end of a row; the probe is zero there. */
#define CHUNK_BYTES 64

/* What one warp reads at a time: a row a lane, or 64 bytes of hashes a lane. */
#define VECTOR_TILE_ROWS 32
#define HASH_TILE_ROWS 256

typedef struct __attribute__((aligned(8))) RowScale
{
	float centred_norm; /* |y|; 0 if the row has no direction */
	uint16_t scale;     /* bfloat16 */
	uint16_t loss;      /* bfloat16, at least |y - decoded y| */
} RowScale;

typedef struct CodeLayout
{
	Shape shape;
	uint32_t half; /* bytes a row in the high plane, and in the low */
	uint32_t tile_rows;
	uint32_t tag_count;
	uint32_t layer_count;
	uint32_t width[PLANE_COUNT];  /* bytes a row; 0 for a plane that the cache lacks */
	uint32_t offset[PLANE_COUNT]; /* in a record: one row's planes side by side, on the host */
	uint32_t record_bytes;
} CodeLayout;

/* Whole tiles of consecutive slots on one device. */
typedef struct Span
{
	uint32_t first_slot;
	uint32_t rows;
	uint32_t first_tile; /* counted over the spans of this device */
	uint8_t *plane[PLANE_COUNT];
} Span;

/* The part of a cache that one device holds, in slot order. */
typedef struct Shard
{
	CodeLayout layout;
	const Span *spans;
	uint32_t span_count;
	uint32_t tiles;
} Shard;

ANY_DEVICE size_t
divide_up(size_t value, size_t unit)
{
	return (value + unit - 1) / unit;
}

ANY_DEVICE size_t
round_up(size_t value, size_t unit)
{
	return divide_up(value, unit) * unit;
}

/* The last span that starts at or before `position`, a tile or a slot. */
ANY_DEVICE const Span *
span_before(const Shard *shard, uint32_t position, bool is_tile)
{
	const Span *span = shard->spans;
	for (uint32_t count = shard->span_count; count > 1; count -= count / 2)
	{
		const Span *middle = span + count / 2;
		if ((is_tile ? middle->first_tile : middle->first_slot) <= position)
			span = middle;
	}
	return span;
}

ANY_DEVICE const Span *
span_of_tile(const Shard *shard, uint32_t tile)
{
	return span_before(shard, tile, true);
}

/* NULL if another device holds the slot. */
ANY_DEVICE const Span *
span_of_slot(const Shard *shard, uint32_t slot)
{
	const Span *span = span_before(shard, slot, false);
	return slot - span->first_slot < span->rows ? span : NULL;
}

ANY_DEVICE uint8_t *
plane_row(const CodeLayout *layout, const Span *span, Plane plane, uint32_t row)
{
	return span->plane[plane] + (size_t) row * layout->width[plane];
}

/* Dimension j of a row, or with `upper` dimension j + half, in units of the row's scale. */
ANY_DEVICE float
code_value(uint32_t high, uint32_t low, bool upper, int fine)
{
	int code = upper ? (high & 0xF0) | (low >> 4 & 0x0F) : (high << 4 & 0xF0) | (low & 0x0F);
	return (float) ((code - FULL_ZERO) * FINE_STEPS + fine) * (1.0f / FINE_STEPS);
}

#endif

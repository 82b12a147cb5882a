#include "samples.h"

#include <math.h>

#include "engine/codec/codec.h"
#include "common/service/memory.h"
#include "common/engine_protocol.h"

#define RANK 48
#define ORIGINALS 3

uint64_t
next_random(uint64_t *state)
{
	uint64_t bits = *state += 0x9E3779B97F4A7C15;
	bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
	bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
	return bits ^ bits >> 31;
}

static uint64_t
state_for(uint64_t number)
{
	return next_random(&number);
}

/* Nearly normal: the sum of eight bytes. */
static float
normal(uint64_t *state)
{
	uint64_t bits = next_random(state);
	uint64_t pairs = (bits & 0x00FF00FF00FF00FF) + (bits >> 8 & 0x00FF00FF00FF00FF);
	return ((float) (int32_t) (pairs * 0x0001000100010001 >> 48) - 1020.0f) / 209.0f;
}

static void
fill_low_rank(float *row, uint32_t dims, uint64_t *state)
{
	float factors[RANK];
	for (int f = 0; f < RANK; f++)
		factors[f] = normal(state) * (1.3f - 0.02f * (float) f);
	for (uint32_t i = 0; i < dims; i++)
		row[i] = 0.1f * row[i] + (factors[i % RANK] + 0.5f) / sqrtf((float) dims);
}

static void
fill_sloping(float *row, uint32_t dims, float share)
{
	for (uint32_t i = 0; i < dims; i++)
	{
		float place = (float) i / (share * (float) dims), left = fmaxf(1 - place, 0);

		row[i] *=
			sqrtf(left * (1.3f - 0.3f * left) * (1 + 1.35f / (1 + 80 * place * place)) / share);
	}
	/* Butterflies, so that no axis is a coordinate. */
	for (uint32_t stride = 1; stride < dims; stride *= 2)
		for (uint32_t first = 0; first + stride < dims; first += 2 * stride)
			for (uint32_t i = first; i < MIN(first + stride, dims - stride); i++)
			{
				float a = row[i] * (float) M_SQRT1_2, b = row[i + stride] * (float) M_SQRT1_2;

				row[i] = a + b;
				row[i + stride] = a - b;
			}
}

static void
fill_vector(float *row, Kind kind, uint32_t dims, size_t number)
{
	uint64_t state = state_for(number), original = state_for(number % ORIGINALS);
	uint64_t choice = next_random(&state);
	float unit = 1 / sqrtf((float) dims);
	float magnitude = choice % 11 == 0 ? 0 : powf(10, (float) (choice % 82) - 44);

	for (uint32_t i = 0; i < dims; i++)
		row[i] = normal(&state) * unit;
	for (uint32_t i = 0; i < dims && kind > KIND_LOW_RANK && kind < KIND_SLOPING; i++)
	{
		if (kind == KIND_OFFSET)
			row[i] = 10000 + row[i] / unit;
		else if (kind == KIND_DUPLICATES)
			row[i] = normal(&original) + (choice % 2 ? 1e-5f * row[i] : 0);
		else if (kind == KIND_MAGNITUDES)
			row[i] *= magnitude;
		else if (kind == KIND_SPIKES)
			row[i] *= i == choice % 4 ? 1e4f : 1;
		else if (kind == KIND_SIGNS)
			row[i] = (row[i] > 2 * unit) == choice % 2 ? -1 : 1;
		else
			row[i] = roundf(row[i] / unit);
	}
	if (kind == KIND_LOW_RANK)
		fill_low_rank(row, dims, &state);
	else if (kind >= KIND_SLOPING)
		fill_sloping(row, dims, kind == KIND_SLOPING ? 0.9f : 0.36f);
}

void
fill_rows(void *values, Kind kind, Shape shape, size_t first, size_t count)
{
	for (size_t i = 0; i < count; i++)
	{
		if (shape.element == ELEMENT_FLOAT)
			fill_vector((float *) values + i * shape.dims, kind, shape.dims, first + i);
		else
			((uint64_t *) values)[i] = state_for(first + i) & (kind % 2 ? 0x0F0F : UINT64_MAX);
	}
}

void *
make_rows(Kind kind, Shape shape, size_t first, size_t count)
{
	void *values = allocate_zeroed(count, value_bytes(shape));
	fill_rows(values, kind, shape, first, count);
	return values;
}

#include "engine/codec/vector.h"

#include <math.h>

#include "engine/codec/layout.h"

#define LANES 8

typedef float Lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));

#define LANES_AT(values) (*(const Lanes *) (values))

/* Adds up the lanes, and the products from `done` on that did not fill a vector. */
ANY_DEVICE float
finish_dot(const Lanes *lanes, const float *a, const float *b, size_t done, size_t count)
{
	Lanes v = *lanes;
	float sum = ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]));
	for (size_t i = done; i < count; i++)
		sum += a[i] * b[i];
	return sum;
}

VECTORIZED_TO_512 float
vector_dot(const float *a, const float *b, size_t count)
{
	Lanes even = {0}, odd = {0};
	size_t i = 0;
	for (; i + 2 * LANES <= count; i += 2 * LANES)
	{
		even += LANES_AT(a + i) * LANES_AT(b + i);
		odd += LANES_AT(a + i + LANES) * LANES_AT(b + i + LANES);
	}
	even += odd;
	if (i + LANES <= count)
	{
		even += LANES_AT(a + i) * LANES_AT(b + i);
		i += LANES;
	}
	return finish_dot(&even, a, b, i, count);
}

VECTORIZED_TO_512 float
vector_square_distance(const float *a, float scale, const float *b, size_t count)
{
	Lanes even = {0}, odd = {0};
	for (size_t i = 0; i < count; i += 2 * LANES)
	{
		Lanes first = LANES_AT(a + i) - scale * LANES_AT(b + i);
		Lanes second = LANES_AT(a + i + LANES) - scale * LANES_AT(b + i + LANES);
		even += first * first;
		odd += second * second;
	}
	even += odd;
	return finish_dot(&even, a, b, count, count);
}

VECTORIZED_TO_512 double
vector_norm(const float *values, size_t count)
{
	double sum = 0;
#pragma omp simd reduction(+ : sum)
	for (size_t i = 0; i < count; i++)
		sum += (double) values[i] * values[i];
	return sqrt(sum);
}

VECTORIZED_TO_512 float
vector_max_abs(const float *values, size_t count)
{
	float largest = 0;
#pragma omp simd reduction(max : largest)
	for (size_t i = 0; i < count; i++)
		largest = fabsf(values[i]) > largest ? fabsf(values[i]) : largest;
	return largest;
}

VECTORIZED_TO_512 void
vector_add_scaled(float *restrict sum, float factor, const float *restrict values, size_t count)
{
	for (size_t i = 0; i < count; i++)
		sum[i] += factor * values[i];
}

VECTORIZED_TO_512 void
matrix_times_vector(float *products, const float *matrix, size_t rows, const float *values,
                    size_t count)
{
	size_t whole = count / LANES * LANES;
	for (size_t row = 0; row < rows; row += 4, matrix += 4 * count)
	{
		Lanes sums[4] = {0};
		for (size_t i = 0; i < whole; i += LANES)
			for (size_t r = 0; r < 4; r++)
				sums[r] += LANES_AT(matrix + r * count + i) * LANES_AT(values + i);
		for (size_t r = 0; r < 4; r++)
			products[row + r] = finish_dot(&sums[r], matrix + r * count, values, whole, count);
	}
}

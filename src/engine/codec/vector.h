/* Arithmetic on arrays of floats, compiled for each instruction set. */
#ifndef FACEVEC_ENGINE_CODEC_VECTOR_H
#define FACEVEC_ENGINE_CODEC_VECTOR_H

#include <stddef.h>

#include "common/vectorized.h"

extern float vector_dot(const float *a, const float *b, size_t count);

/* |a - scale b|^2; count is a multiple of 16. */
extern float vector_square_distance(const float *a, float scale, const float *b, size_t count);

/* In double, so it neither overflows nor underflows. */
extern double vector_norm(const float *values, size_t count);

extern float vector_max_abs(const float *values, size_t count);

/* sum += factor * values */
extern void vector_add_scaled(float *sum, float factor, const float *values, size_t count);

/* products[rows] = matrix[rows][count] . values; rows is a multiple of 4. */
extern void matrix_times_vector(float *products, const float *matrix, size_t rows,
                                const float *values, size_t count);

#endif

/*
 * What the codec learns from a sample of a cache. Bounds hold under any codebook; a good one only
 * makes them tighter.
 */
#ifndef FACEVEC_ENGINE_CODEC_CODEBOOK_H
#define FACEVEC_ENGINE_CODEC_CODEBOOK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The mean of fewer rows would say too much about each of them. */
#define FEWEST_ROWS_TO_FIT 256

/* Eight rows for each axis, at most. More would delay the first answer and gain little. */
#define MOST_ROWS_TO_FIT 2048

/* A GPU holds a tile of so many bytes a row in registers. */
#define MAX_AXES 256

typedef struct Codebook
{
	uint32_t dims;
	uint32_t axis_count; /* 0 unless a few axes hold nearly all of the variance */
	uint64_t fit;        /* numbers the fits of this process; 0 for a centre of zeros */
	float *centre;       /* [dims] */
	float *axes;         /* [axis_count][dims]; each is a unit vector or zero, all orthogonal */
} Codebook;

/*
 * `directions` are [count][dims] unit vectors. Axes only pay in a cache of many `rows`. On the CPU,
 * layers are better than a sketch of more than one chunk.
 */
extern Codebook codebook_fit(const float *directions, size_t count, uint32_t dims, size_t rows,
                             bool on_gpu);

/* Whether `fitted` describes the sample so much better that a reload pays. */
extern bool codebook_is_outdated(const Codebook *codebook, const Codebook *fitted,
                                 const float *directions, size_t count);

/* Rows that were encoded under equal codebooks can be scanned with the same prepared probes. */
extern bool codebooks_are_equal(const Codebook *a, const Codebook *b);

extern Codebook codebook_copy(const Codebook *codebook);
extern size_t codebook_bytes(const Codebook *codebook);
extern void codebook_free(Codebook *codebook);

#endif

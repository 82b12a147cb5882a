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

/* More would delay the first answer and gain little. */
#define MOST_ROWS_TO_FIT 2048

typedef struct Codebook
{
	uint32_t dims;
	uint64_t fit;  /* numbers the fits of this process; 0 for a centre of zeros */
	float *centre; /* [dims] */
} Codebook;

/* `directions` are [count][dims] unit vectors. */
extern Codebook codebook_fit(const float *directions, size_t count, uint32_t dims);

/* Whether `fitted` describes the sample so much better that a reload pays. */
extern bool codebook_is_outdated(const Codebook *codebook, const Codebook *fitted,
                                 const float *directions, size_t count);

/* Rows that were encoded under equal codebooks can be scanned with the same prepared probes. */
extern bool codebooks_are_equal(const Codebook *a, const Codebook *b);

extern Codebook codebook_copy(const Codebook *codebook);
extern size_t codebook_bytes(const Codebook *codebook);
extern void codebook_free(Codebook *codebook);

#endif

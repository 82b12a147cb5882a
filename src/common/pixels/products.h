/*
 * Products of images and eigenfaces. They are sums of integers, so a projection has the same bits
 * alone or in a batch, on any device.
 */
#ifndef FACEVEC_COMMON_PIXELS_PRODUCTS_H
#define FACEVEC_COMMON_PIXELS_PRODUCTS_H

#include <stddef.h>
#include <stdint.h>

#define MID_GREY 128
/* An eigenface's weights are at most this in magnitude. */
#define MAX_WEIGHT INT16_MAX
/* Images that share one pass over the weights. */
#define IMAGES_PER_PASS 8

typedef struct Basis
{
	const int16_t *weights; /* [components][pixels] */
	int components;
	int pixels;
} Basis;

static inline size_t
basis_bytes(Basis basis)
{
	return sizeof *basis.weights * basis.components * basis.pixels;
}

/* sums[image][component] = the sum of (pixel - MID_GREY) * weight, for up to IMAGES_PER_PASS. */
extern void basis_products(Basis basis, const uint8_t *images, int count, int64_t *sums);

#endif

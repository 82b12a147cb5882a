/* Lanczos weights along one axis, in fixed point. */
#ifndef FACEVEC_COMMON_PIXELS_LANCZOS_H
#define FACEVEC_COMMON_PIXELS_LANCZOS_H

#include <stdbool.h>
#include <stdint.h>

/* As in Pillow: 32 bits less 8 for the pixel and 2 for the sign and the overshoot. */
#define WEIGHT_BITS 22

#ifdef __CUDACC__
#define ALSO_ON_GPU __host__ __device__
#else
#define ALSO_ON_GPU
#endif

typedef struct Window
{
	int first;
	int count;
} Window;

/* Output i is the sum of the inputs in windows[i], times weights[i * stride ...]. */
typedef struct Lanczos
{
	int inputs;
	int outputs;
	bool flipped;
	int stride;
	Window *windows;
	int32_t *weights;
} Lanczos;

/* Valid until the next call. Flipped weights are for an axis that is stored back to front. */
extern const Lanczos *find_lanczos(int inputs, int outputs, bool flipped);

static inline ALSO_ON_GPU uint8_t
to_pixel(int32_t sum)
{
	int32_t value = (sum + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS;

	return value < 0 ? 0 : value > UINT8_MAX ? UINT8_MAX : value;
}

#endif

/* Rows to records and back. layout.h describes the planes, and bound.h what they prove. */
#ifndef FACEVEC_ENGINE_CODEC_CODEC_H
#define FACEVEC_ENGINE_CODEC_CODEC_H

#include "engine/codec/layout.h"
#include "engine/codec/codebook.h"

/* Keys are floats, so a norm must be one whose square is. Other rows are left unbounded. */
#define SMALLEST_NORM 1e-18
#define LARGEST_NORM 1e18

/* Stored for a zero vector, as a norm of 0 marks an empty slot. */
#define ZERO_ROW_NORM 1e-30f

/* Covers the rounding of the axes and of a projection onto them, as a share of |p| |y|. */
#define SKETCH_SLACK 1e-3

/*
 * A sketch loses by rounding (r) and by leaving axes out (t). One stored number serves for both:
 * |p'| r + pt t <= sqrt(B |p'|^2 + pt^2) sqrt(r^2 / B + t^2) for any B, and this B makes it tight.
 */
#define SKETCH_BALANCE (1.0 / 64)

extern CodeLayout layout_for(Shape shape, uint32_t axes, bool fine);

/* centred[dims] = values / norm - centre; `norm` is not zero. */
extern void centre_direction(const Codebook *codebook, const float *values, double norm,
                             float *centred);

/* head[axis_count] = axes . centred. Returns at least the square of what the axes leave out. */
extern double project(const Codebook *codebook, const float *centred, double centred_norm,
                      float *head);

typedef struct Quantised
{
	float scale; /* a bfloat16 */
	float loss;  /* at least |values - scale * codes| */
} Quantised;

/* codes[count], each within +-`levels` */
extern Quantised quantise(const float *values, size_t count, int levels, int8_t *codes);

/* Returns false, and leaves an empty record, for a row that the codec cannot bound. */
extern bool encode_row(const CodeLayout *layout, const Codebook *codebook, const void *value,
                       uint8_t *record);

/* values[2 * half], in units of the row's scale; `fine` may be NULL. */
extern void decode_planes(size_t half, const uint8_t *high, const uint8_t *low, const int8_t *fine,
                          float *values);

typedef struct DecodedRow
{
	float norm;
	float centred_norm; /* 0 if the row has no direction */
	float loss;
} DecodedRow;

/* centred[2 * half] */
extern DecodedRow decode_record(const CodeLayout *layout, const uint8_t *record, float *centred);

#endif

/* Rows to records and back. layout.h describes the planes, and bound.h what they prove. */
#ifndef FACEVEC_ENGINE_CODEC_CODEC_H
#define FACEVEC_ENGINE_CODEC_CODEC_H

#include "engine/codec/codebook.h"
#include "engine/codec/encoding.h"

extern CodeLayout layout_for(Shape shape, bool fine);
extern CodeLayout layout_with_layers(CodeLayout layout, uint32_t layer_count);
extern CodeLayout layout_with_tags(CodeLayout layout, uint32_t tag_count);

/* centred[dims] = values / norm - centre; `norm` is not zero. */
extern void centre_direction(const Codebook *codebook, const float *values, double norm,
                             float *centred);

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

/* Rows as they arrive. */
typedef struct NewRows
{
	const Codebook *codebook;
	size_t count;
	const uint32_t *slots; /* all different */
	const uint8_t *values;
	const int64_t *tags;  /* [count][the layout's tag_count] */
	const uint8_t *nulls; /* [count]; bit t says that tag t is null */
	bool *unbounded; /* [count]; such a row's value is ignored. Encoding adds those it refuses. */
} NewRows;

/* The whole record of one of the rows, with its tags. */
extern void encode_new_row(const CodeLayout *layout, const NewRows *rows, size_t row,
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

/* Fills centred[][dims] from those of the records that have a direction, and returns how many. */
extern size_t decode_directions(const CodeLayout *layout, const uint8_t *records, size_t count,
                                float *centred);

#endif

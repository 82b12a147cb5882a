/* A face as the server and the engine pass it around: `dims` elements of one type. */
#ifndef FACEVEC_COMMON_VALUE_H
#define FACEVEC_COMMON_VALUE_H

#include <stddef.h>
#include <stdint.h>

typedef enum Element
{
	ELEMENT_FLOAT,
	ELEMENT_HASH, /* a uint64_t; a value has one */
} Element;

typedef struct Shape
{
	uint16_t element; /* an Element */
	uint16_t dims;
} Shape;

#define FLOAT_SHAPE(dims) ((Shape){ELEMENT_FLOAT, (uint16_t) (dims)})
#define HASH_SHAPE ((Shape){ELEMENT_HASH, 1})

static inline size_t
value_bytes(Shape shape)
{
	return shape.dims * (shape.element == ELEMENT_HASH ? sizeof(uint64_t) : sizeof(float));
}

#endif

/* The eigenmodel value. */
#ifndef FACEVEC_IMAGE_MODEL_H
#define FACEVEC_IMAGE_MODEL_H

#include "fmgr.h"

#include "common/pixels/products.h"
#include "image/photo.h"

#define MODEL_RESIZES 1 /* a flag: images of another size are resized, not refused */

/* Eigenface c is scale * weights[c], a unit vector. */
typedef struct Component
{
	double eigenvalue;
	double scale;
	double offset; /* the mean face's product with the weights, as basis_products counts it */
} Component;

/*
 * Followed by Component[components], float mean[pixels] and int16 weights[components][pixels].
 * Stored and sent alike, little-endian and without padding. Any change needs a new version.
 */
typedef struct Eigenmodel
{
	int32 vl_len_;
	char magic[4];
	uint32 version;
	uint32 checksum; /* CRC-32C of all that follows */
	int32 width;
	int32 height;
	int32 components;
	int32 flags;
	int64 images;
	double total_variance;
} Eigenmodel;

static inline int
model_pixels(const Eigenmodel *model)
{
	return model->width * model->height;
}

static inline Frame
model_frame(const Eigenmodel *model)
{
	return (Frame){model->width, model->height, model->flags & MODEL_RESIZES};
}

static inline const Component *
model_components(const Eigenmodel *model)
{
	return (const Component *) (model + 1);
}

static inline const float *
model_mean(const Eigenmodel *model)
{
	return (const float *) (model_components(model) + model->components);
}

static inline Basis
model_basis(const Eigenmodel *model)
{
	return (Basis){(const int16 *) (model_mean(model) + model_pixels(model)), model->components,
	               model_pixels(model)};
}

/* `header` has its fields from `width` on set. The axes are unit vectors. */
extern Eigenmodel *model_build(Eigenmodel header, const double *eigenvalues, const float *mean,
                               const float *axes);

/* These read only the header, whose checksum stands for the rest. */
extern Eigenmodel model_header(Datum datum);
extern bool model_has_header(Datum datum, const Eigenmodel *header);

/* Detoasts a model once for many calls. The result is valid until the next call. */
extern const Eigenmodel *model_from_datum(Datum datum);

#endif

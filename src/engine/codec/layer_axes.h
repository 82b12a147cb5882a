/* The axes and steps of a cache's layers. Bounds hold under any; good ones make them tighter. */
#ifndef FACEVEC_ENGINE_CODEC_LAYER_AXES_H
#define FACEVEC_ENGINE_CODEC_LAYER_AXES_H

#include "engine/codec/axes.h"
#include "engine/codec/layout.h"

/* Sixteen rows an axis. Axes that are fitted to fewer leave out more of other rows. */
#define MOST_ROWS_FOR_LAYER_AXES 8192

typedef struct LayerAxes
{
	uint32_t dims;
	uint32_t layers; /* 0 if they would not pay */
	float *axes;     /* [layers * AXES_PER_LAYER][dims], as fit_axes() makes them */
	float *steps;    /* of each axis's code, for a row of scale 1; they follow the axes in memory */
} LayerAxes;

/* How many rows of a cache to fit them to; 0 if a cache of this size is better without. */
extern size_t rows_for_layer_axes(uint32_t dims, size_t rows);

extern LayerAxes layer_axes_fit(CentredRows sample);

/* Whether `fitted` suits the sample that it came from so much better that encoding again pays. */
extern bool layer_axes_are_outdated(const LayerAxes *axes, const LayerAxes *fitted,
                                    CentredRows sample);

extern LayerAxes layer_axes_copy(const LayerAxes *axes);
extern size_t layer_axes_bytes(const LayerAxes *axes);
extern void layer_axes_free(LayerAxes *axes);

#endif

/*
 * Layers are a code that a search reads only as deep as its threshold needs. Each holds the row's
 * coordinates z on 128 more principal axes, as z' = scale * step * (nibble - 8).
 *
 * With h and t for the parts of a vector on and off the axes of the first few layers, and p' for
 * the probe's code on those axes,
 *
 *     p.y - p'.z'  =  (ph - p').yh + p'.(yh - z') + pt.yt
 *
 * Cauchy-Schwarz bounds the first term by |ph - p'| |y|, and for any B > 0 the other two by
 *
 *     sqrt(B |p'|^2 + |pt|^2)  sqrt(|yh - z'|^2 / B + |yt|^2).
 *
 * That is bound.h's form, with the first root as the probe's length and the second as the row's
 * loss, which is stored for each depth. Both are made from vectors that are only near the true
 * ones: a row is decoded from its other planes, and projecting rounds. If the computed coordinates
 * are within e of the true ones, then e is added to the rounding, and taken from the length on the
 * axes before that is taken from the whole.
 */
#ifndef FACEVEC_ENGINE_CODEC_LAYERS_H
#define FACEVEC_ENGINE_CODEC_LAYERS_H

#include "engine/codec/layer_axes.h"
#include "engine/codec/panel.h"
#include "engine/codec/probe.h"

/* Encodes the layers of up to PANEL_ROWS records from their other planes. */
extern void encode_layers(const LayerAxes *axes, const CodeLayout *layout, uint8_t *records,
                          size_t count);

/* After probe_prepare(). */
extern void prepare_layers(ProbeSet *set, uint32_t index, const LayerAxes *axes);

#endif

/* The steps in which a row's codes are read, each with a tighter bound, and where to start. */
#ifndef FACEVEC_CUDA_STAGE_CUH
#define FACEVEC_CUDA_STAGE_CUH

#include "engine/kernel.cuh"

/* A scan reads so many layers of every row, or one of these. */
#define DEPTH_HIGH 0
#define DEPTH_JOINED (MAX_LAYERS + 1)

typedef struct CodeStage
{
	Plane plane;
	uint32_t chunks;
	Plane scales;
	ProbeCodes codes; /* from the chunk that goes with the plane's first */
	const ProbeTerms *terms;
	uint32_t terms_bytes; /* from one probe's to the next */
	int32_t carry;        /* the weight of the dot product of the stage before */
} CodeStage;

DEVICE const ProbeTerms *
terms_for(CodeStage stage, uint32_t probe)
{
	return (const ProbeTerms *) ((const char *) stage.terms + probe * stage.terms_bytes);
}

DEVICE CodeStage
high_stage(const Plan *plan)
{
	return CodeStage{PLANE_HIGH,
	                 plan->codes.chunks,
	                 PLANE_HIGH_SCALE,
	                 plan->codes,
	                 &plan->probes->level[LEVEL_HIGH],
	                 sizeof(PreparedProbe),
	                 0};
}

/* Its scales and terms also serve scans that join the two planes. */
DEVICE CodeStage
low_stage(const Plan *plan)
{
	return CodeStage{PLANE_LOW,
	                 plan->codes.chunks,
	                 PLANE_FULL_SCALE,
	                 plan->codes,
	                 &plan->probes->level[LEVEL_FULL],
	                 sizeof(PreparedProbe),
	                 16};
}

/* The layers from `first` up to `end`. */
DEVICE CodeStage
layer_stage(const Plan *plan, uint32_t first, uint32_t end)
{
	ProbeCodes codes = plan->layer_codes;

	codes.bytes += first * PROBE_GROUP * CHUNK_BYTES;
	return CodeStage{(Plane) (PLANE_LAYER + first),
	                 end - first,
	                 (Plane) (PLANE_LAYER_SCALE + end - 1),
	                 codes,
	                 plan->layer_terms + end - 1,
	                 (uint32_t) (codes.chunks * sizeof(ProbeTerms)),
	                 1};
}

DEVICE CodeStage
first_stage(const Plan *plan, uint32_t depth)
{
	return depth == DEPTH_HIGH ? high_stage(plan) : layer_stage(plan, 0, depth);
}

DEVICE uint32_t
chosen_depth(const Plan *plan)
{
	return plan->trial ? __ldcg(&plan->trial->depth) : DEPTH_HIGH;
}

#endif

/*
 * What backends and the trainer say to each other. Uses no server header.
 *
 * Bodies are given as in link/protocol.h, whose statuses and placements are used here too. The
 * trainer does one job at a time; other backends wait. Closing the connection cancels a job.
 */
#ifndef FACEVEC_COMMON_IMAGING_PROTOCOL_H
#define FACEVEC_COMMON_IMAGING_PROTOCOL_H

#include <stddef.h>

#include "common/engine_protocol.h"

#define MAX_MODEL_PIXELS (1 << 20)
#define MAX_MODEL_WEIGHTS (1 << 27) /* components times pixels */
#define MAX_IMAGES_BYTES (4 << 20)  /* of the images in one request, as sent and as pixels */
#define MAX_IMAGES_PER_REQUEST 4096

typedef enum TrainerOperation
{
	OP_TRAIN = 1, /* TrainRequest -> nothing; OP_IMAGES must follow until all are sent */
	OP_IMAGES,    /* see below -> nothing; after the last: TrainReply and its arrays */
	OP_PROJECT,   /* ProjectRequest and its arrays -> int64_t sums[images][components] */
	OP_RESAMPLE,  /* ResampleRequest and its arrays -> the pixels after the last pass */
} TrainerOperation;

typedef enum Solver
{
	SOLVER_AUTO,
	SOLVER_JACOBI,
	SOLVER_DIVIDE_AND_CONQUER,
	SOLVER_SUBSPACE,
	SOLVER_COUNT,
} Solver;

typedef enum Stage
{
	STAGE_DECODE,
	STAGE_TRANSFER,
	STAGE_CENTRE,
	STAGE_MULTIPLY,
	STAGE_SOLVE,
	STAGE_FINISH,
	STAGE_COUNT,
} Stage;

typedef struct TrainRequest
{
	uint32_t placement; /* a Placement */
	uint32_t solver;    /* a Solver */
	int32_t images;
	int32_t width;
	int32_t height;
	int32_t components; /* at most this many */
	uint32_t resizes;   /* files of another size are resized, not refused */
	uint32_t unused;
	double share; /* above 0: only as many components as explain this share of the variance */
} TrainRequest;

/*
 * OP_IMAGES is int32_t count and file_bytes[count], then each image: a file, or pixels where its
 * file_bytes are 0. STATUS_STALE ends a job whose files the trainer does not take: send pixels.
 */
static inline size_t
max_images_per_request(size_t pixels)
{
	size_t fitting = MAX_IMAGES_BYTES / pixels;

	return fitting < MAX_IMAGES_PER_REQUEST ? fitting : MAX_IMAGES_PER_REQUEST;
}

/*
 * Followed by double eigenvalues[components], float mean[pixels] and the unit vectors
 * float axes[components][pixels]. There are fewer components than asked if the images span fewer.
 */
typedef struct TrainReply
{
	double total_variance;
	double seconds[STAGE_COUNT];
	int32_t components;
	int32_t passes; /* products with the matrix of all images */
	uint32_t solver;
	uint32_t on_gpu;
} TrainReply;

/* Followed by int16_t weights[components][pixels] and uint8_t images[images][pixels]. */
typedef struct ProjectRequest
{
	uint32_t placement;
	int32_t images;
	int32_t pixels;
	int32_t components;
} ProjectRequest;

/* A pass from pixels[outer][inputs][inner] to pixels[outer][outputs][inner]; see Filter. */
typedef struct Resampling
{
	int32_t outer;
	int32_t inputs;
	int32_t outputs;
	int32_t inner;
	int32_t stride;
} Resampling;

/* Followed for each pass by Window[outputs] and int32_t weights[outputs][stride], then pixels. */
typedef struct ResampleRequest
{
	uint32_t placement;
	int32_t count; /* 1 or 2 */
	Resampling passes[2];
} ResampleRequest;

#endif

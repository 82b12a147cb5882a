/*
 * What backends and the imaging service say to each other. Uses no server header.
 *
 * Bodies are given as in engine_protocol.h, whose statuses and placements are used here too. The
 * service does one job at a time; other backends wait. Closing the connection cancels a job.
 *
 * OP_TRAIN and OP_PROJECT open a job. Its images then come by OP_IMAGES, in any order, from any
 * connection that knows the job's number, and its owner ends it with OP_FINISH. A failure is told
 * to whoever asked last; later requests for that job get STATUS_STALE.
 */
#ifndef FACEVEC_COMMON_IMAGING_PROTOCOL_H
#define FACEVEC_COMMON_IMAGING_PROTOCOL_H

#include <assert.h>
#include <stddef.h>
#include <sys/param.h>

#include "common/engine_protocol.h"

#define MAX_MODEL_PIXELS (1 << 20)
#define MAX_MODEL_WEIGHTS (1 << 27) /* components times pixels */
/* Of the images in one request. With a header they fill a 2 MB buffer. */
#define MAX_IMAGES_BYTES ((2 << 20) - 64)
#define MAX_IMAGES_PER_REQUEST 4096

typedef enum ImagingOperation
{
	OP_TRAIN = 1, /* TrainRequest -> nothing */
	OP_PROJECT,   /* ProjectRequest, weights -> nothing */
	OP_IMAGES,    /* ImagesRequest, pixels -> if projecting, int64_t sums[count][components] */
	OP_FINISH,    /* nothing -> if training, TrainReply and its arrays */
	OP_RESAMPLE,  /* ResampleRequest and its arrays -> the pixels after the last pass */
} ImagingOperation;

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
	STAGE_DECODE, /* waiting while the senders read and decode */
	STAGE_TRANSFER,
	STAGE_CENTRE,
	STAGE_MULTIPLY,
	STAGE_SOLVE,
	STAGE_FINISH,
	STAGE_COUNT,
} Stage;

typedef struct TrainRequest
{
	uint64_t job;
	uint32_t placement; /* a Placement */
	uint32_t solver;    /* a Solver */
	int32_t images;
	int32_t pixels;
	int32_t components; /* at most this many */
	int32_t unused;
	double share; /* above 0: only as many components as explain this share of the variance */
} TrainRequest;

/* Followed by uint8_t pixels[count][the job's pixels]. */
typedef struct ImagesRequest
{
	uint64_t job;
	int32_t first; /* the first image's place in the job */
	int32_t count;
} ImagesRequest;

/* `bytes_each` is the larger of an image's pixels and its sums. */
static inline size_t
max_images_per_request(size_t bytes_each)
{
	assert(bytes_each > 0);
	return MIN(MAX_IMAGES_BYTES / bytes_each, MAX_IMAGES_PER_REQUEST);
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

/* Followed by int16_t weights[components][pixels]. */
typedef struct ProjectRequest
{
	uint64_t job;
	uint32_t placement;
	int32_t images;
	int32_t pixels;
	int32_t components;
} ProjectRequest;

/* A pass from pixels[outer][inputs][inner] to pixels[outer][outputs][inner]; see Lanczos. */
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

#include "imaging/requests.h"

#include <math.h>
#include <string.h>

#include "imaging/job.h"
#include "imaging/pca.h"

static void
require(bool condition)
{
	if (!condition)
		job_fail(STATUS_BAD_REQUEST, "the request is malformed");
}

static void
require_model_shape(int components, int pixels)
{
	require(pixels >= 1 && pixels <= MAX_MODEL_PIXELS && components >= 1 &&
	        components <= FACEVEC_MAX_DIMS && components <= MAX_MODEL_WEIGHTS / pixels);
}

/* Copies the fixed part of a request, which a reply may overwrite, and returns what follows it. */
static void *
read_request(const ImagingClient *client, void *request, size_t size)
{
	require(client->request.length >= size);
	memcpy(request, client->channel.buffer, size);
	return client->channel.buffer + size;
}

/* The images of one job, as they arrive. */
typedef struct Arrivals
{
	uint64_t job;
	int images;
	int pixels;
	int most; /* in one request */
	int received;
	ImagesRequest last;
	uint8_t *last_pixels; /* in the back end's memory */
} Arrivals;

static Arrivals
expect_images(uint64_t job, int images, int pixels, size_t sums_bytes_each)
{
	int most = MIN((size_t) images, max_images_per_request(MAX((size_t) pixels, sums_bytes_each)));

	return (Arrivals){.job = job,
	                  .images = images,
	                  .pixels = pixels,
	                  .most = most,
	                  .last_pixels = job_take((size_t) most * pixels)};
}

/* Uploads the next request's images. Returns false at OP_FINISH. */
static bool
receive_images(Arrivals *arrivals)
{
	const ImagingClient *client = job_receive(arrivals->job);
	ImagesRequest *last = &arrivals->last;

	job_charge(STAGE_DECODE);
	if (client->request.code != OP_IMAGES)
	{
		require(client->request.code == OP_FINISH && arrivals->received == arrivals->images);
		return false;
	}

	const uint8_t *pixels = read_request(client, last, sizeof *last);
	size_t bytes = (size_t) last->count * arrivals->pixels;

	require(last->count >= 1 && last->count <= arrivals->most && last->first >= 0 &&
	        last->count <= arrivals->images - MAX(last->first, arrivals->received) &&
	        client->request.length == sizeof *last + bytes);
	algebra->upload(arrivals->last_pixels, pixels, bytes);
	arrivals->received += last->count;
	return true;
}

/* Images travel as bytes, a quarter of their size as floats. */
static void
receive_matrix(uint64_t job, Matrix x)
{
	Arrivals arrivals = expect_images(job, x.rows, x.columns, 0);

	job_reply(0);
	while (receive_images(&arrivals))
	{
		job_reply(0);
		algebra->widen(x.values + (size_t) arrivals.last.first * x.columns, arrivals.last_pixels,
		               (size_t) arrivals.last.count * x.columns);
		job_charge(STAGE_TRANSFER);
	}
	job_give_back(arrivals.last_pixels);
	job_charge(STAGE_TRANSFER);
}

/* Returns the sum of all squares. */
static double
centre_images(Matrix x, float *mean)
{
	size_t bytes = x.columns * sizeof(double);
	double *squares = job_take(bytes);
	double *squares_on_host = job_take_on_host(bytes);
	double total = 0;

	algebra->centre(x, mean, squares);
	algebra->download(squares_on_host, squares, bytes);
	for (int i = 0; i < x.columns; i++)
		total += squares_on_host[i];
	job_give_back(squares);
	job_give_back(squares_on_host);
	job_charge(STAGE_CENTRE);
	return total;
}

static void
train(const ImagingClient *owner)
{
	TrainRequest request;

	read_request(owner, &request, sizeof request);

	int pixels = request.pixels;

	require_model_shape(request.components, pixels);
	require(request.components < request.images && request.components <= pixels &&
	        request.solver < SOLVER_COUNT);
	job_place(request.placement);

	Matrix x = job_take_matrix(request.images, pixels);
	size_t image_bytes = pixels * sizeof(float);
	float *mean = job_take(image_bytes);

	job_charge(STAGE_TRANSFER);
	receive_matrix(request.job, x);

	double squares = centre_images(x, mean);
	Goal goal = {request.components, request.share > 0 ? request.share * squares : INFINITY,
	             request.solver};
	Components found = principal_components(x, goal);
	int count = found.axes.rows;
	size_t length = sizeof(TrainReply) + count * sizeof(double) + (1 + count) * image_bytes;
	TrainReply *reply = job_reply_buffer(length);
	double *eigenvalues = (double *) (reply + 1);
	float *mean_and_axes = (float *) (eigenvalues + count);

	*reply = (TrainReply){.total_variance = squares / (request.images - 1),
	                      .components = count,
	                      .passes = found.passes,
	                      .solver = found.solver,
	                      .on_gpu = algebra->on_gpu};
	for (int i = 0; i < count; i++)
		eigenvalues[i] = found.squares[i] / (request.images - 1);
	algebra->download(mean_and_axes, mean, image_bytes);
	algebra->download(mean_and_axes + pixels, found.axes.values, count * image_bytes);
	job_charge(STAGE_FINISH);
	for (Stage stage = 0; stage < STAGE_COUNT; stage++)
		reply->seconds[stage] = job_seconds(stage);
	job_reply(length);
}

static void
reply_with(const void *result, size_t bytes)
{
	algebra->download(job_reply_buffer(bytes), result, bytes);
	job_reply(bytes);
}

static void
project(const ImagingClient *owner)
{
	ProjectRequest request;
	const int16_t *sent_weights = read_request(owner, &request, sizeof request);
	Basis basis = {NULL, request.components, request.pixels};

	require_model_shape(request.components, request.pixels);
	require(request.images >= 1 && owner->request.length == sizeof request + basis_bytes(basis));
	job_place(request.placement);

	size_t sums_bytes_each = sizeof(int64_t) * request.components;
	Arrivals arrivals = expect_images(request.job, request.images, request.pixels, sums_bytes_each);
	int16_t *weights = job_take(basis_bytes(basis));
	int64_t *sums = job_take(arrivals.most * sums_bytes_each);

	algebra->upload(weights, sent_weights, basis_bytes(basis));
	basis.weights = weights;
	job_reply(0);
	while (receive_images(&arrivals))
	{
		algebra->project(basis, arrivals.last_pixels, arrivals.last.count, sums);
		reply_with(sums, arrivals.last.count * sums_bytes_each);
	}
	job_reply(0);
}

/* Takes room for a job's results, and after it for a copy of its input if the device needs one. */
static void *
take_with_input(size_t result_bytes, void **input, size_t input_bytes)
{
	size_t aligned = roundup(result_bytes, sizeof(int64_t));
	char *memory = job_take(aligned + (algebra->on_gpu ? input_bytes : 0));

	if (algebra->on_gpu)
	{
		algebra->upload(memory + aligned, *input, input_bytes);
		*input = memory + aligned;
	}
	return memory;
}

/* Returns the bytes of the pass's windows and weights, which must be among those `available`. */
static size_t
require_pass(Resampling pass, const Window *windows, size_t available)
{
	require(pass.outer >= 1 && pass.inputs >= 1 && pass.outputs >= 1 && pass.inner >= 1 &&
	        pass.stride >= 1 &&
	        (double) pass.outer * fmax(pass.inputs, pass.outputs) * pass.inner <= INT32_MAX);

	size_t bytes_each = sizeof(Window) + sizeof(int32_t) * pass.stride;

	require((size_t) pass.outputs <= available / bytes_each);
	for (const Window *window = windows; window < windows + pass.outputs; window++)
		require(window->first >= 0 && window->count <= pass.stride &&
		        window->count <= pass.inputs - window->first);
	return pass.outputs * bytes_each;
}

static void
resample(const ImagingClient *owner)
{
	ResampleRequest request;
	void *input = read_request(owner, &request, sizeof request);

	require(request.count == 1 || request.count == 2);

	size_t input_bytes = owner->request.length - sizeof request;
	size_t starts[3] = {0}; /* of each pass's weights, then of the pixels */
	size_t result_bytes = 0;

	for (int i = 0; i < request.count; i++)
	{
		starts[i + 1] =
			starts[i] + require_pass(request.passes[i], (Window *) ((char *) input + starts[i]),
		                             input_bytes - starts[i]);
		result_bytes += resampled_count(request.passes[i]);
	}
	job_place(request.placement);

	uint8_t *to = take_with_input(result_bytes, &input, input_bytes);
	const uint8_t *pixels = (uint8_t *) input + starts[request.count];
	size_t pixel_count = input_bytes - starts[request.count];

	for (int i = 0; i < request.count; i++)
	{
		Resampling pass = request.passes[i];

		require(pixel_count == (size_t) pass.outer * pass.inputs * pass.inner);
		algebra->resample(pass, (Window *) ((char *) input + starts[i]), pixels, to);
		pixels = to;
		pixel_count = resampled_count(pass);
		to += pixel_count;
	}
	reply_with(pixels, pixel_count);
}

void
serve_request(const ImagingClient *owner)
{
	switch (owner->request.code)
	{
		case OP_TRAIN:
			train(owner);
			break;
		case OP_PROJECT:
			project(owner);
			break;
		case OP_RESAMPLE:
			resample(owner);
			break;
		default:
			job_fail(STATUS_STALE, JOB_IS_OVER);
	}
}

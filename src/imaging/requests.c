#include "imaging/requests.h"

#include <math.h>
#include <string.h>

#include "imaging/decode.h"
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

/* Returns how many there are. */
static int
list_pictures(const Channel *channel, Message message, size_t pixels, Picture *pictures)
{
	const int32_t *numbers = (const int32_t *) channel->buffer;
	int count = numbers[0];

	require(message.code == OP_IMAGES && count >= 1 &&
	        (size_t) count <= max_images_per_request(pixels));

	size_t at = (1 + count) * sizeof *numbers;

	for (int i = 0; i < count; i++)
	{
		require(at <= message.length && numbers[1 + i] >= 0);

		size_t file_bytes = numbers[1 + i];

		pictures[i] = (Picture){
			{(uint8_t *) channel->buffer + at, file_bytes ? file_bytes : pixels}, file_bytes > 0};
		at += pictures[i].bytes.size;
	}
	require(at == message.length);
	return count;
}

/* Images travel as bytes, a quarter of their size as floats. */
static void
receive_images(Channel *channel, TrainRequest request, Matrix x)
{
	static Picture pictures[MAX_IMAGES_PER_REQUEST];
	size_t room = fmin(MAX_IMAGES_BYTES, (double) x.rows * x.columns);
	uint8_t *decoded = job_take_on_host(room);
	uint8_t *staging = job_take(room);

	job_reply(0);
	for (int received = 0; received < x.rows;)
	{
		int count = list_pictures(channel, job_receive(), x.columns, pictures);
		size_t bytes = (size_t) count * x.columns;

		require(count <= x.rows - received);
		job_charge(STAGE_TRANSFER);

		const uint8_t *pixels = decode_pictures(pictures, count, request, decoded);

		if (!pixels)
			job_fail(STATUS_STALE, "a file was not decoded");
		job_charge(STAGE_DECODE);
		algebra->upload(staging, pixels, bytes);
		if (received + count < x.rows)
			job_reply(0);
		algebra->widen(x.values + (size_t) received * x.columns, staging, bytes);
		received += count;
	}
	job_give_back(staging);
	job_give_back(decoded);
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
train(Channel *channel, Message message)
{
	TrainRequest request;

	require(message.length == sizeof request);
	memcpy(&request, channel->buffer, sizeof request);
	require(request.width >= 1 && request.height >= 1 &&
	        request.height <= MAX_MODEL_PIXELS / request.width);

	int pixels = request.width * request.height;

	require_model_shape(request.components, pixels);
	require(request.components < request.images && request.components <= pixels &&
	        request.solver < SOLVER_COUNT);
	job_place(request.placement);

	Matrix x = job_take_matrix(request.images, pixels);
	size_t image_bytes = pixels * sizeof(float);
	float *mean = job_take(image_bytes);

	receive_images(channel, request, x);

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

/* Takes room for a job's results, and after it for a copy of its input if the device needs one. */
static void *
take_with_input(size_t result_bytes, void **input, size_t input_bytes)
{
	size_t aligned = (result_bytes + sizeof(int64_t) - 1) / sizeof(int64_t) * sizeof(int64_t);
	char *memory = job_take(aligned + (algebra->on_gpu ? input_bytes : 0));

	if (algebra->on_gpu)
	{
		algebra->upload(memory + aligned, *input, input_bytes);
		*input = memory + aligned;
	}
	return memory;
}

static void
reply_with(const void *result, size_t bytes)
{
	algebra->download(job_reply_buffer(bytes), result, bytes);
	job_reply(bytes);
}

static void
project(Channel *channel, Message message)
{
	ProjectRequest request;

	require(message.length >= sizeof request);
	memcpy(&request, channel->buffer, sizeof request);
	require_model_shape(request.components, request.pixels);

	size_t weights_bytes = sizeof(int16_t) * request.components * request.pixels;
	size_t input_bytes = weights_bytes + (size_t) request.images * request.pixels;
	size_t sums_bytes = sizeof(int64_t) * request.images * request.components;

	require(request.images >= 1 && message.length == sizeof request + input_bytes);
	job_place(request.placement);

	void *input = channel->buffer + sizeof request;
	int64_t *sums = take_with_input(sums_bytes, &input, input_bytes);

	algebra->project((Basis){input, request.components, request.pixels},
	                 (uint8_t *) input + weights_bytes, request.images, sums);
	reply_with(sums, sums_bytes);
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
resample(Channel *channel, Message message)
{
	ResampleRequest request;

	require(message.length >= sizeof request);
	memcpy(&request, channel->buffer, sizeof request);
	require(request.count == 1 || request.count == 2);

	void *input = channel->buffer + sizeof request;
	size_t input_bytes = message.length - sizeof request;
	size_t starts[3] = {0}; /* of each filter, then of the pixels */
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
serve_request(Channel *channel, Message request)
{
	require(request.code == OP_TRAIN || request.code == OP_PROJECT || request.code == OP_RESAMPLE);
	(request.code == OP_TRAIN     ? train
	 : request.code == OP_PROJECT ? project
	                              : resample)(channel, request);
}

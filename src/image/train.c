/*
 * The eigenfaces aggregate. It collects photos in the backend and sends them to the imaging service
 * only at the end, so that a slow query does not hold the service and a job can be repeated.
 */
#include "postgres.h"

#include <math.h>

#include "access/htup_details.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "portability/instr_time.h"
#include "utils/builtins.h"

#include "compat.h"
#include "image/imaging_job.h"
#include "image/model.h"
#include "image/photo_workers.h"
#include "image/training_set.h"
#include "privacy.h"

/* Eigenvalues from float32 add up to the total variance only this closely. */
#define SHARE_TOLERANCE 1e-4

static const char *const solver_names[SOLVER_COUNT] = {
	[SOLVER_AUTO] = "auto",
	[SOLVER_JACOBI] = "jacobi",
	[SOLVER_DIVIDE_AND_CONQUER] = "divide_and_conquer",
	[SOLVER_SUBSPACE] = "subspace",
};

typedef struct TrainingOptions
{
	double components; /* a count, or a share of the variance if below 1 */
	int width;         /* 0 unless images are resized */
	int height;
	Solver solver;
} TrainingOptions;

typedef struct Training
{
	TrainingOptions options;
	TrainingSet set;
	instr_time collecting;
	TrainRequest request;
	Eigenmodel *model;
} Training;

static struct
{
	Oid role;
	TrainReply reply;
	int images;
	double collect_seconds;
} last_training;

static Solver
solver_from_name(const char *name)
{
	for (Solver solver = 0; solver < SOLVER_COUNT; solver++)
		if (pg_strcasecmp(name, solver_names[solver]) == 0)
			return solver;
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("unknown solver"),
	                errhint("Use auto, jacobi, divide_and_conquer or subspace.")));
}

/* The arguments are (state, photo, components [, width, height] [, solver]). */
static TrainingOptions
read_options(FunctionCallInfo fcinfo)
{
	for (int i = 2; i < PG_NARGS(); i++)
		if (PG_ARGISNULL(i))
			ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
			                errmsg("only the photo of eigenfaces() may be NULL")));

	TrainingOptions options = {.components = PG_GETARG_FLOAT8(2)};
	double wanted = options.components;

	if (!(wanted > 0 && wanted <= FACEVEC_MAX_DIMS && (wanted < 1 || wanted == floor(wanted))))
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		     errmsg("invalid number of components: %g", wanted),
		     errhint(
				 "Give a whole number from 1 to %d, or a share of the variance between 0 and 1.",
				 FACEVEC_MAX_DIMS)));
	if (PG_NARGS() >= 5)
	{
		options.width = PG_GETARG_INT32(3);
		options.height = PG_GETARG_INT32(4);
		check_requested_size(options.width, options.height, MAX_MODEL_PIXELS);
	}
	if (PG_NARGS() % 2 == 0)
		options.solver = solver_from_name(TextDatumGetCString(PG_GETARG_DATUM(PG_NARGS() - 1)));
	return options;
}

static bool
same_options(TrainingOptions a, TrainingOptions b)
{
	return a.components == b.components && a.width == b.width && a.height == b.height &&
	       a.solver == b.solver;
}

static Frame
choose_frame(TrainingOptions options, Datum first_photo)
{
	if (options.width > 0)
		return (Frame){options.width, options.height, .resizes = true};

	MemoryContext caller = photo_begin();
	Image first = photo_decode_one(&(Photo){first_photo});

	photo_end(caller);
	return (Frame){upright_width(first), upright_height(first)};
}

static Training *
start_training(TrainingOptions options, Frame frame, MemoryContext aggregate)
{
	int width = frame.width;
	int height = frame.height;

	if ((int64) width * height > MAX_MODEL_PIXELS ||
	    options.components * width * height > MAX_MODEL_WEIGHTS)
		ereport(
			ERROR,
			(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		     errmsg("images of %d x %d pixels are too large for this model", width, height),
		     errdetail("The limits are %d pixels, and %d for pixels times components.",
		               MAX_MODEL_PIXELS, MAX_MODEL_WEIGHTS),
		     errhint(
				 "Give a size to shrink them to: eigenfaces(photo, components, width, height).")));

	Training *training = MemoryContextAlloc(aggregate, sizeof *training);

	*training = (Training){options, training_set_start(aggregate, frame)};
	return training;
}

SQL_FUNCTION(eigenfaces_collect)
{
	MemoryContext aggregate;
	instr_time start, end;

	if (!AggCheckCallContext(fcinfo, &aggregate))
		elog(ERROR, "eigenfaces_collect called outside an aggregate");

	Training *training = PG_ARGISNULL(0) ? NULL : (Training *) PG_GETARG_POINTER(0);
	TrainingOptions options = read_options(fcinfo);

	if (training && !same_options(options, training->options))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		                errmsg("only the photo of eigenfaces() may differ from row to row")));
	if (PG_ARGISNULL(1))
	{
		fcinfo->isnull = !training;
		PG_RETURN_POINTER(training);
	}

	INSTR_TIME_SET_CURRENT(start);
	if (!training)
		training = start_training(options, choose_frame(options, PG_GETARG_DATUM(1)), aggregate);
	training_set_add(&training->set, PG_GETARG_DATUM(1));
	INSTR_TIME_SET_CURRENT(end);
	INSTR_TIME_ACCUM_DIFF(training->collecting, end, start);
	PG_RETURN_POINTER(training);
}

static void
check_enough_components(const TrainRequest *request, const TrainReply *reply)
{
	const double *eigenvalues = (const double *) (reply + 1);
	double explained = 0;

	for (int c = 0; c < reply->components; c++)
		explained += eigenvalues[c] / reply->total_variance;

	if (reply->components == 0)
		ereport(ERROR, (errcode(ERRCODE_DATA_EXCEPTION), errmsg("all training images are equal")));
	if (request->share == 0 && reply->components < request->components)
		ereport(ERROR, (errcode(ERRCODE_DATA_EXCEPTION),
		                errmsg("images vary in only %d directions, not %d", reply->components,
		                       request->components),
		                errhint("Ask for fewer components. Copies of an image add none.")));
	if (reply->components == request->components && explained < request->share - SHARE_TOLERANCE)
		ereport(ERROR,
		        (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		         errmsg("model cannot hold enough components for that share of the variance"),
		         errdetail("The %d that fit explain %.4f.", reply->components, explained),
		         errhint("Ask for a smaller share, or give a smaller width and height.")));
}

/* What runs with another role's rights, as a SECURITY DEFINER function does, leaves no trace. */
static void
remember(const Training *training, const TrainReply *reply)
{
	if (InLocalUserIdChange() || InSecurityRestrictedOperation())
		return;
	last_training.role = GetUserId();
	last_training.reply = *reply;
	last_training.images = training->request.images;
	last_training.collect_seconds = INSTR_TIME_GET_DOUBLE(training->collecting);
}

static Reply
train(Placement placement, void *argument)
{
	Training *training = argument;
	TrainRequest *request = &training->request;
	Frame frame = training->set.frame;
	PhotoTask task = {TASK_SEND, frame, .job = new_job_number()};

	request->job = task.job;
	request->placement = placement;
	memcpy(imaging_buffer(sizeof *request), request, sizeof *request);

	Reply reply = imaging_call(OP_TRAIN, sizeof *request);

	if (reply.status == STATUS_SUCCESS)
		reply = run_photo_task(&task, training->set.photos.items, request->images, NULL);
	if (reply.status == STATUS_NEEDS_DECODER)
		return abandon_imaging_job();
	if (reply.status == STATUS_SUCCESS)
		reply = imaging_call(OP_FINISH, 0);
	if (reply.status != STATUS_SUCCESS)
		return reply;

	const TrainReply *trained = reply.body;
	const double *eigenvalues = (const double *) (trained + 1);
	const float *mean = (const float *) (eigenvalues + trained->components);
	Eigenmodel header = {.width = frame.width,
	                     .height = frame.height,
	                     .components = trained->components,
	                     .flags = frame.resizes ? MODEL_RESIZES : 0,
	                     .images = request->images,
	                     .total_variance = trained->total_variance};

	Assert(trained->components <= request->components);
	check_enough_components(request, trained);
	training->model = model_build(header, eigenvalues, mean, mean + request->pixels);
	remember(training, trained);
	return reply;
}

SQL_FUNCTION(eigenfaces_train)
{
	Training *training = (Training *) PG_GETARG_POINTER(0);
	Frame frame = training->set.frame;
	int images = training->set.photos.count;
	int pixels = (int) frame_pixels(frame);
	int most = Min(images - 1, pixels);
	double wanted = training->options.components;
	instr_time start, end;

	if (ceil(wanted) > most)
		ereport(ERROR,
		        (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		         errmsg("too few images or pixels for the components asked for"),
		         errdetail("With %d images of %d x %d pixels there are at most %d components.",
		                   images, frame.width, frame.height, most)));
	INSTR_TIME_SET_CURRENT(start);
	training_set_shrink_large(&training->set);
	INSTR_TIME_SET_CURRENT(end);
	INSTR_TIME_ACCUM_DIFF(training->collecting, end, start);

	most = Min(most, Min(FACEVEC_MAX_DIMS, MAX_MODEL_WEIGHTS / pixels));
	training->request = (TrainRequest){.solver = training->options.solver,
	                                   .images = images,
	                                   .pixels = pixels,
	                                   .components = wanted < 1 ? most : (int) wanted,
	                                   .share = wanted < 1 ? wanted : 0};
	training->model = NULL;
	run_imaging_job(train, training, REQUIRED);
	if (!training->model)
	{
		training_set_shrink_all(&training->set);
		run_imaging_job(train, training, REQUIRED);
	}
	Assert(training->model);
	PG_RETURN_POINTER(training->model);
}

SQL_FUNCTION(facevec_last_training)
{
	enum
	{
		FIRST_STAGE = 5,
		COLUMNS = FIRST_STAGE + STAGE_COUNT
	};
	const TrainReply *reply = &last_training.reply;
	TupleDesc columns;

	if (last_training.role != GetUserId())
		PG_RETURN_NULL();

	bool nulls[COLUMNS] = {0};
	Datum values[COLUMNS] = {
		CStringGetTextDatum(reply->on_gpu ? "gpu" : "cpu"),
		CStringGetTextDatum(solver_names[reply->solver]),
		Int32GetDatum(last_training.images),
		Int32GetDatum(reply->passes),
		Float8GetDatum(last_training.collect_seconds * 1000),
	};

	for (Stage stage = 0; stage < STAGE_COUNT; stage++)
		values[FIRST_STAGE + stage] = Float8GetDatum(reply->seconds[stage] * 1000);
	get_call_result_type(fcinfo, NULL, &columns);
	return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(columns), values, nulls));
}

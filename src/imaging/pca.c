#include "imaging/pca.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "imaging/job.h"

/* Below this share of the largest, an eigenvalue of a float32 product is rounding error. */
#define RANK_TOLERANCE 1e-6
/* The solvers' workspace is counted in 32 bits. */
#define MAX_ORDER 20000

/* Subspace iteration is the quicker on a matrix this large, and this many times its block. */
#define LEAST_ORDER_FOR_SUBSPACE 1000
#define LEAST_BLOCKS_FOR_SUBSPACE 6
#define LEAST_SPARE_ROWS 32 /* fewer would make a product no quicker */
/* A block of more than this share of the space is replaced by all of it. */
#define NEARLY_SQUARE 0.8
/* The components tried first for a share of the variance; on faces they explain about 80 %. */
#define FIRST_GUESS 64

/*
 * Iteration ends once a round adds less than this share to the variance explained. Where a pass
 * takes fewer than CHEAP_PASS multiplications it goes on to the limit of float32.
 */
#define TOLERANCE 1e-3
#define TOLERANCE_IF_CHEAP 1e-7
#define CHEAP_PASS 2e9
#define MAX_PASSES 101 /* 50 rounds, which only a flat spectrum needs, and there any axes do */

static double
sum(const double *values, int count)
{
	double total = 0;

	for (int i = 0; i < count; i++)
		total += values[i];
	return total;
}

static int
count_wanted(const double *squares, int available, Goal goal)
{
	int count = 0;

	for (double total = 0; count < MIN(available, goal.components) && total < goal.squares;)
		total += squares[count++];
	return count;
}

static Matrix
take_square(int order)
{
	if (order > MAX_ORDER)
		job_fail(STATUS_TOO_LARGE, "it needs an eigenproblem of order %d, and the limit is %d",
		         order, MAX_ORDER);
	return job_take_matrix(order, order);
}

/* Returns the matrix's rank. */
static int
solve(Matrix gram, bool by_jacobi, double *squares)
{
	int rank = 0;

	algebra->eigen(gram, by_jacobi, squares);
	job_charge(STAGE_SOLVE);
	while (rank < gram.rows && squares[rank] > squares[0] * RANK_TOLERANCE)
		rank++;
	return rank;
}

/* X X' has the eigenvalues of X'X, and its eigenvectors u give theirs as u'X. Use the smaller. */
static void
solve_directly(Matrix x, Goal goal, Components *found)
{
	bool of_pixels = x.columns <= x.rows;
	Matrix vectors = take_square(MIN(x.rows, x.columns));

	algebra->gram(vectors, x, of_pixels);
	job_charge(STAGE_MULTIPLY);
	found->passes++;

	int rank = solve(vectors, found->solver == SOLVER_JACOBI, found->squares);

	vectors.rows = count_wanted(found->squares, rank, goal);
	found->axes = vectors;
	if (of_pixels || vectors.rows == 0)
		return;
	found->axes = job_take_matrix(vectors.rows, x.columns);
	algebra->multiply(found->axes, vectors, x, false);
	algebra->normalize_rows(found->axes);
	found->passes++;
}

/*
 * Random rows, or the whole space: a nearly square random block is close to singular. They are made
 * as bytes, in `room`. Their mean does no harm, since the images that they weigh add up to zero.
 */
static void
fill_first_block(Matrix block, void *room)
{
	size_t count = (size_t) block.rows * block.columns;
	uint8_t *bytes = job_take_on_host(roundup(count, sizeof(uint32_t)));
	unsigned short seed[3] = {1, 2, 3};

	if (block.rows == block.columns)
		for (size_t i = 0; i < count; i++)
			bytes[i] = i % (block.rows + 1) == 0;
	else
		for (size_t i = 0; i < count; i += sizeof(uint32_t))
			memcpy(bytes + i, &(uint32_t){(uint32_t) jrand48(seed)}, sizeof(uint32_t));
	algebra->upload(room, bytes, count);
	algebra->widen(block.values, room, count);
	job_give_back(bytes);
}

/* Spare rows widen the gap in the spectrum, which sets the speed of convergence. */
static int
block_rows(int components, int order)
{
	int rows = components + MAX(components / 2, LEAST_SPARE_ROWS);

	return rows > order * NEARLY_SQUARE ? order : rows;
}

/*
 * Subspace iteration. A block of orthonormal rows is multiplied by X and X' in turn, and after
 * each product it is replaced by that product's singular vectors. Their values rise towards the
 * largest of X, and never pass them. Rows that hold only rounding error are dropped.
 */
static void
iterate(Matrix x, int components, Components *found)
{
	int order = MIN(x.rows, x.columns);
	int rows = block_rows(components, order);
	bool cheap = (double) rows * x.rows * x.columns < CHEAP_PASS;
	double tolerance = cheap ? TOLERANCE_IF_CHEAP : TOLERANCE;
	Matrix rotation = take_square(rows);
	Matrix block = job_take_matrix(rows, MAX(x.rows, x.columns));
	Matrix product = job_take_matrix(rows, block.columns);
	bool over_pixels = rows == x.columns;
	double explained = 0;

	block.columns = over_pixels ? x.columns : x.rows;
	fill_first_block(block, product.values);
	for (int pass = 1; block.rows > 0; pass++)
	{
		product = (Matrix){product.values, block.rows, over_pixels ? x.rows : x.columns};
		rotation = (Matrix){rotation.values, block.rows, block.rows};
		/* Rounding moves a pixel by a sixteenth of a grey level at most. */
		(cheap ? algebra->multiply : algebra->multiply_roughly)(product, block, x, over_pixels);
		algebra->gram(rotation, product, false);
		job_charge(STAGE_MULTIPLY);
		found->passes++;
		over_pixels = !over_pixels;

		rotation.rows = solve(rotation, false, found->squares);
		block = (Matrix){block.values, rotation.rows, product.columns};
		if (block.rows == 0)
			break;
		algebra->multiply(block, rotation, product, false);
		algebra->normalize_rows(block);

		/* The first block is not orthonormal, so its values bound nothing. */
		if (over_pixels && pass > 1)
		{
			double before = explained;

			explained = sum(found->squares, MIN(components, block.rows));
			if (explained - before <= tolerance * explained || pass >= MAX_PASSES)
				break;
		}
	}
	job_give_back(product.values);
	job_give_back(rotation.values);
	found->axes = block;
}

static Solver
choose_solver(Solver asked, int components, int order)
{
	if (asked != SOLVER_AUTO)
		return asked;
	return order >= LEAST_ORDER_FOR_SUBSPACE &&
	               order / block_rows(components, order) >= LEAST_BLOCKS_FOR_SUBSPACE
	           ? SOLVER_SUBSPACE
	           : SOLVER_DIVIDE_AND_CONQUER;
}

Components
principal_components(Matrix x, Goal goal)
{
	int order = MIN(x.rows, x.columns);
	Components found = {.squares = job_take_on_host(order * sizeof(double))};
	int guess = isinf(goal.squares) ? goal.components : MIN(FIRST_GUESS, goal.components);

	while ((found.solver = choose_solver(goal.solver, guess, order)) == SOLVER_SUBSPACE)
	{
		iterate(x, guess, &found);

		int count = count_wanted(found.squares, MIN(guess, found.axes.rows), goal);
		double missing = goal.squares - sum(found.squares, count);

		if (missing <= 0 || count < guess || count == goal.components)
		{
			found.axes.rows = count;
			return found;
		}
		assert(count > 0);
		/* No further component explains more than the last one does. */
		guess = fmin(goal.components, 2 * (guess + missing / found.squares[count - 1]));
		job_give_back(found.axes.values);
	}
	solve_directly(x, goal, &found);
	return found;
}

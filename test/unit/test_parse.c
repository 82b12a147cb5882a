/*
 * Fuzzes the text parsers with spliced and damaged spellings, and checks its numbers against
 * strtof. Build it with SANITIZE=-fsanitize=address,undefined; FUZZ_ROUNDS makes the run longer.
 */
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text/batch.h"
#include "common/text/number.h"
#include "common/text/parse.h"

#define TEXT_SIZE 512
#define PICK(array) ((array)[lrand48() % (sizeof(array) / sizeof((array)[0]))])

static const char *const spellings[] = {
	"[1,2.5,-3e-7,4]",
	"\uFEFF1\t2\t\u22123\r\n",
	"\"[\\\"1\\\", '2',\\n]\"",
	"[0:1]={1;2}",
	"{\"1\":2, \"0\":1e3}",
	"[0,5, -1,05]",
	"# a\n1,2\r\n\\N\n[3\n4]\n",
	"array([[1 2]\n [3 4], null, '5'], dtype=f)",
	"Parameter containing:\ntensor([[1., 2.]], device='cuda:0', shape=(1, 2))",
	"<tf.Tensor: numpy=array([1. 2.], dtype=float32)>",
	"Float32Array(2) [np.float32(1.0f), nan]",
	"array('f', [1, ..., 2])",
	"{\"a\": \u201C1\uFF0C2\u201D}",
};

static void
damage(char *text)
{
	const char *donor = PICK(spellings);
	size_t length = strlen(text), at = lrand48() % (length + 1);
	size_t from = lrand48() % strlen(donor), added = lrand48() % (strlen(donor) - from + 1);
	size_t removed = lrand48() % 4 ? 0 : lrand48() % (length - at + 1);

	memmove(text + at + added, text + at + removed, length - at - removed + 1);
	memcpy(text + at, donor + from, added);
	if (added > 0 && lrand48() % 4 == 0)
		text[at] = (char) lrand48();
}

/* Every probe lies within the text and after the one before, so the batch ends. */
static bool
batch_is_sound(const char *text, bool of_hashes)
{
	Batch batch = batch_open(text, of_hashes);
	const char *done = text, *end = text + strlen(text);
	BatchStatus status;

	for (int places = 0; (status = batch_next(&batch)) <= BATCH_NULL; places++)
	{
		if (places > end - text)
			return false;
		if (status == BATCH_NULL)
			continue;
		if (batch.probe < done || batch.length > (size_t) (end - batch.probe))
			return false;
		done = batch.probe + batch.length;
	}
	return true;
}

static bool
fuzz_vector(long *accepted)
{
	static float values[FACEVEC_MAX_DIMS];
	char text[TEXT_SIZE];
	int count;

	snprintf(text, sizeof(text), "%s", PICK(spellings));
	for (long edits = lrand48() % 5; edits > 0; edits--)
		damage(text);

	char *exact = strdup(text); /* so that the sanitizer sees a read past its end */
	ParseStatus status = parse_vector(exact, values, &count);
	bool sound = count >= (status == PARSE_OK) && batch_is_sound(exact, lrand48() % 2);

	free(exact);
	for (int i = 0; i < count; i++)
		sound &= isfinite(values[i]) != 0;
	*accepted += status == PARSE_OK;
	if (!sound)
		printf("unsound result for: %s\n", text);
	return sound;
}

static bool
fuzz_number(void)
{
	char text[TEXT_SIZE];
	int digits = 1 + (int) (lrand48() % (lrand48() % 8 ? 22 : 200));
	int point = (int) (lrand48() % (digits + 1)), length = 0;
	float value;

	for (int i = 0; i < digits; i++)
	{
		if (i == point)
			text[length++] = '.';
		text[length++] = PICK("00012345678999") | '0';
	}
	snprintf(text + length, sizeof(text) - length, "e%ld", lrand48() % 100 - 50 - point);
	if (read_number(text, &value) == text + strlen(text) && value == strtof(text, NULL))
		return true;
	printf("misread: %s\n", text);
	return false;
}

int
main(void)
{
	const char *setting = getenv("FUZZ_ROUNDS");
	long rounds = setting ? strtol(setting, NULL, 10) : 100000, accepted = 0;

	srand48(1);
	for (long round = 0; round < rounds; round++)
		if (!fuzz_vector(&accepted) || !fuzz_number())
			return 1;
	printf("%ld of %ld texts were vectors\n", accepted, rounds);
	return accepted == 0 || accepted == rounds;
}

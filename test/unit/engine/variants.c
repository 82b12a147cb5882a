#include "variants.h"

#include <stdio.h>
#include <stdlib.h>

#include "engine/cpu/kernels.h"
#include "rig.h"

int
run_on_each_device(int argc, char **argv, uint64_t cases, Placement *placement, RunCases run_cases)
{
	cases = argc > 2 ? strtoull(argv[2], NULL, 10) : cases;
	*placement = argc > 1 && strcmp(argv[1], "gpu") == 0 ? PLACE_GPU : PLACE_CPU;
	for (int gpus = 1; *placement == PLACE_GPU && gpus <= 4; gpus *= 2)
	{
		rig_scale_down(gpus != 2);
		run_cases(gpus, 1000 * gpus, cases, gpus == 1);
	}
	for (size_t i = 0, runs = 0; *placement == PLACE_CPU && all_cpu_kernels[i]; i++)
	{
		cpu_kernels = all_cpu_kernels[i];

		bool supported = cpu_kernels->supported();

		if (supported)
			run_cases(0, 1000 * i, cases, runs++ == 0);
		printf(supported ? "passed on the %s kernels\n"
		                 : "skipped the %s kernels, which this processor cannot run\n",
		       cpu_kernels->name);
	}
	return 0;
}

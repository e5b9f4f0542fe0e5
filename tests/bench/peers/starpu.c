/* StarPU's tasks, on one CPU worker, so that no byte has to move. */
#include "tests/bench/peers/tasks.h"
#include "tools/gpubuf/bench/peer.h"

#include <starpu.h>
#include <stdlib.h>

static starpu_data_handle_t *handles;
static unsigned *values;
static size_t buffer_count, finished;

static void count_task(void *buffers[], void *argument)
{
    (void)buffers, (void)argument;
    finished++;
}

static struct starpu_codelet codelet = {
    .cpu_funcs = {count_task},
    .nbuffers = 3,
    .modes = {STARPU_RW, STARPU_R, STARPU_R},
};

const char *gpubuf_peer_name(void)
{
    return "StarPU";
}

bool peer_tasks_begin(size_t buffers)
{
    struct starpu_conf settings;
    starpu_conf_init(&settings);
    settings.ncpus = 1;
    settings.ncuda = settings.nopencl = 0;
    handles = calloc(buffers, sizeof(starpu_data_handle_t));
    values = calloc(buffers, sizeof *values);
    if (!handles || !values || starpu_init(&settings) != 0) {
        return false;
    }
    for (buffer_count = 0; buffer_count < buffers; buffer_count++) {
        starpu_variable_data_register(&handles[buffer_count], STARPU_MAIN_RAM,
                                      (uintptr_t)&values[buffer_count], sizeof *values);
    }
    starpu_pause(); /* the worker would spin through gpubuf's turns */
    return true;
}

bool peer_tasks_run(size_t count)
{
    bool submitted = true;
    finished = 0;
    starpu_resume();
    for (size_t i = 0; i < count && submitted; i++) {
        struct starpu_task *const task = starpu_task_create();
        task->cl = &codelet;
        for (size_t operand = 0; operand < 3; operand++) {
            task->handles[operand] = handles[(i + operand) % buffer_count];
        }
        submitted = starpu_task_submit(task) == 0;
    }
    starpu_task_wait_for_all();
    starpu_pause();
    return finished == count;
}

void peer_tasks_end(void)
{
    starpu_resume();
    for (size_t i = 0; i < buffer_count; i++) {
        starpu_data_unregister(handles[i]);
    }
    starpu_shutdown();
    free(handles);
    free(values);
}

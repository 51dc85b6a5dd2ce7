/* A stand-in for the thread pool. It runs each job alone, in the pool's chunks, and times them. */
#include <stdint.h>
#include <time.h>

typedef int32_t (*Task)(void *context, int64_t begin, int64_t end, int64_t thread);

/* Each row is a chunk's job, the thread whose share it is in, and its start and end in ns. */
int64_t rows[1 << 20][4], row_count, job_count;

int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

int32_t timed_for(Task task, void *context, int64_t count, int64_t grain, int64_t most) {
    static int is_busy;
    if (is_busy || count <= grain) return task(context, 0, count, 0);
    int64_t useful = (count - 1) / grain + 1, threads = useful < most ? useful : most;
    int64_t piece = count / (32 * threads), chunk = piece > grain ? piece : grain;
    int32_t status = 0;
    is_busy = 1;
    for (int64_t owner = 0; owner < threads; owner++) {
        int64_t limit = (owner + 1) * count / threads;
        for (int64_t begin = owner * count / threads; begin < limit; begin += chunk) {
            int64_t *row = rows[row_count++];
            row[0] = job_count, row[1] = owner, row[2] = now();
            status |= task(context, begin, begin + chunk < limit ? begin + chunk : limit, 0);
            row[3] = now();
        }
    }
    is_busy = 0, job_count++;
    return status;
}

# The thread pool. Its helpers never take the GIL, and wait by yielding, since waking one takes as long as a kernel.
#
# Each watches a mailbox, which holds 0, or a job that is offered to it, or that job + 1 while it works on it.

cdef enum:
    LOOKS = 1000  # for a job, which take about a millisecond in all, before a helper sleeps
    THREAD_TIME = 25_000  # nanoseconds of work that repay another thread
    KERNEL_THREAD_TIME = 8_000  # less for a kernel of a plan, which each thread runs on the same part each time
    BRIEF_TIME = 150_000  # of work that repay waking a helper
    LONGEST_GAP = 3  # times its own length, for a brief job to follow the last closely
    MOST_LOST_TIME = 400_000  # by sharing brief kernels, before those run alone for a while
    REST_TIME = 50 * MOST_LOST_TIME

cdef extern from "portable.h":
    int yield_thread "YIELD_THREAD" () nogil
    int64_t load "ATOMIC_LOAD" (int64_t *) nogil
    # These give what was there before.
    int64_t fetch_add "ATOMIC_ADD" (int64_t *, int64_t) nogil
    int64_t fetch_or "ATOMIC_OR" (int64_t *, int64_t) nogil
    int64_t exchange "ATOMIC_EXCHANGE" (int64_t *, int64_t) nogil
    int64_t compare_exchange "ATOMIC_COMPARE_EXCHANGE" (int64_t *, int64_t expected, int64_t new) nogil

cdef extern from "Python.h":
    unsigned long PyThread_start_new_thread(void (*)(void *) noexcept nogil, void *)

ctypedef int64_t (*KernelFunction)(int64_t *, char *, int64_t, int64_t, int64_t) noexcept nogil


cdef struct Job:  # the tasks from `start` to `stop`, in shares of `step`
    KernelFunction kernel
    int64_t *words
    int64_t phase, start, stop, step
    char *workspaces  # of which each thread takes `pitch` bytes
    int64_t pitch
    int64_t reserved, begun, drawn  # how many shares are threads' own, a bit for each of those, and the next other one
    int64_t failure  # what the kernel returned, if a task failed
    char *report  # and the workspace of its thread


cdef struct Helper:
    int64_t mailbox, is_asleep
    PyThread_type_lock bell
    char padding[104]  # so that it is alone in its cache lines


cdef Helper *helpers = <Helper *>PyMem_Malloc(thread_pool.MAX_HELPERS * sizeof(Helper))
cdef int64_t hired = 0, most_helpers = thread_pool.MAX_HELPERS, allowed_threads = 0, helped_jobs = 0
cdef object thread_settings = None, most_threads = settings.most_threads
cdef int64_t last_job_ended = 0, lost_time = 0, rest_ends = 0


cdef void work_on(Job *job, int64_t own) noexcept nogil:
    """Each thread begins with a share of its own, whose data its cache may still hold. Then it takes what is left."""
    cdef char *workspace = job.workspaces + own * job.pitch
    cdef int64_t other
    if own < job.reserved and claim_share(job, own):
        run_share(job, own, workspace)
    while job.reserved * job.step < job.stop - job.start and run_share(job, fetch_add(&job.drawn, 1), workspace):
        pass
    for other in range(job.reserved):
        if claim_share(job, other):
            run_share(job, other, workspace)


cdef inline bint claim_share(Job *job, int64_t number) noexcept nogil:
    """Says whether nobody had begun it."""
    cdef int64_t bit = 1LL << number
    return not (load(&job.begun) & bit or fetch_or(&job.begun, bit) & bit)


cdef bint run_share(Job *job, int64_t number, char *workspace) noexcept nogil:
    """Says whether there was one."""
    cdef int64_t start = job.start + number * job.step
    if start >= job.stop or load(&job.failure):
        return False
    cdef int64_t failure = job.kernel(job.words, workspace, start, min(start + job.step, job.stop), job.phase)
    if failure and not compare_exchange(&job.failure, 0, failure):
        job.report = workspace
    return True


cdef void follow(void *given) noexcept nogil:
    cdef Helper *helper = <Helper *>given
    cdef int64_t offer, looks = 0
    while True:
        offer = load(&helper.mailbox)
        if offer and compare_exchange(&helper.mailbox, offer, offer + 1) == offer:
            work_on(<Job *>offer, 1 + (helper - helpers))
            exchange(&helper.mailbox, 0)
            looks = 0
        elif looks < LOOKS:
            yield_thread()
            looks += 1
        else:
            exchange(&helper.is_asleep, True)
            PyThread_acquire_lock(helper.bell, WAIT_LOCK)
            looks = 0


cdef void lead(Job *job, int64_t count) noexcept nogil:
    """Work on it with so many of those hired. One that is late, or busy with another job, is not waited for."""
    cdef int64_t number, offer = <int64_t>job
    job.reserved = job.drawn = min(count + 1, 63)
    job.begun = job.failure = 0
    for number in range(count):
        compare_exchange(&helpers[number].mailbox, 0, offer)
        if load(&helpers[number].is_asleep) and exchange(&helpers[number].is_asleep, False):
            PyThread_release_lock(helpers[number].bell)
    work_on(job, 0)
    for number in range(count):
        while compare_exchange(&helpers[number].mailbox, offer, 0) == offer + 1:
            yield_thread()


cdef int64_t hire(int64_t wanted, int64_t nanoseconds) except -1:
    """Gives how many helpers a job may count on.

    A brief one gets any only in a run of jobs. Alone, it would not repay their waking, or the trip of its data.
    """
    global hired, helped_jobs
    if wanted <= 0:
        return 0
    if nanoseconds < BRIEF_TIME:
        if not rest_ends <= <int64_t>perf_counter_ns() <= last_job_ended + LONGEST_GAP * nanoseconds:
            return 0
    while hired < min(wanted, most_helpers):
        helpers[hired].mailbox, helpers[hired].is_asleep, helpers[hired].bell = 0, False, PyThread_allocate_lock()
        if not helpers[hired].bell or not PyThread_acquire_lock(helpers[hired].bell, NOWAIT_LOCK):
            break
        if PyThread_start_new_thread(follow, &helpers[hired]) == <unsigned long>-1:
            PyThread_free_lock(helpers[hired].bell)
            break
        hired += 1
    helped_jobs += hired > 0
    return min(wanted, hired)


cdef int note_end_of_job() except -1:
    global last_job_ended
    last_job_ended = perf_counter_ns()
    return 0


cdef void note_loss(int64_t nanoseconds) noexcept:
    """Or a gain, if it is negative. Sharing loses where cores lie far apart, or where others use them too."""
    global lost_time, rest_ends
    lost_time = max(lost_time + nanoseconds, -MOST_LOST_TIME)
    if lost_time > MOST_LOST_TIME:
        lost_time, rest_ends = 0, last_job_ended + REST_TIME


cdef int64_t thread_count() except -1:
    """It runs Python code if the settings have changed."""
    global thread_settings, allowed_threads
    now = setting(THREADS), get_value(most_threads)
    if now != thread_settings:
        allowed_threads, thread_settings = settings.thread_count(), now
    return allowed_threads


cdef int64_t helpers_for(int64_t nanoseconds) except -1:
    if nanoseconds < 2 * THREAD_TIME or above.compiling:  # which has the other core, if there are only two
        return 0
    return hire(min(thread_count(), nanoseconds // THREAD_TIME) - 1, nanoseconds)


cdef Job job_of(KernelFunction kernel, void *words, int64_t tasks, int64_t count) noexcept:
    """With one share for each thread, so that each finds its data in its own cache."""
    return Job(kernel, <int64_t *>words, 0, 0, tasks, (tasks + count) // (count + 1), NULL, 0, 0, 0, 0, 0, NULL)


cdef bint carry_out(Job job, int64_t count, int64_t nanoseconds, bint keeps_gil=False) except -1:
    """With the helpers that `helpers_for` gave. Says whether no task failed.

    A write in place keeps the GIL, so that nobody sees its array half written.
    """
    if keeps_gil:
        lead(&job, count)
    else:
        with nogil:
            lead(&job, count)
    if nanoseconds >= 2 * THREAD_TIME:
        note_end_of_job()
    return not job.failure


cdef bint share(KernelFunction kernel, void *words, int64_t tasks, int64_t nanoseconds) except -1:
    """Among threads, if the work is worth it. Says whether no task failed."""
    cdef int64_t count = helpers_for(nanoseconds)
    return carry_out(job_of(kernel, words, tasks, count), count, nanoseconds)


def _run_job(size_t kernel, bytes words not None, phase, tasks, size_t workspaces, pitch, wanted):
    cdef int64_t count = hire(wanted, BRIEF_TIME)
    cdef Job job = job_of(<KernelFunction>kernel, PyBytes_AS_STRING(words), tasks.stop, count)
    job.phase, job.start, job.step = phase, tasks.start, tasks.step
    job.workspaces, job.pitch = <char *>workspaces, pitch
    with nogil:
        lead(&job, count)
    return job.failure, <size_t>job.report


def jobs_with_helpers():
    return helped_jobs


def _forget_the_parents_helpers():
    global hired
    hired = 0


thread_pool.run = _run_job
locks.at_fork(after_in_child=_forget_the_parents_helpers)

/* Counts the ticks of processor time, and those in which the thread that was running held the GIL. */
#include <signal.h>
#include <sys/time.h>

int PyGILState_Check(void);

_Atomic long ticks, ticks_under_gil;

static void count(int signal) { ticks++, ticks_under_gil += PyGILState_Check(); }

/* An interval of 0 stops the counting. The kernel rounds it up to its own tick. */
void count_every(long microseconds)
{
    sigaction(SIGPROF, &(struct sigaction){.sa_handler = count, .sa_flags = SA_RESTART}, 0);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, microseconds}, {0, microseconds}}, 0);
}

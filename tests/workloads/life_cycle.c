/* Processes whose threads end in an odd order: life_cycle MODE [COMMAND...].
 *
 * exec         works, then becomes COMMAND
 * thread-exec  the same, from a second thread, while the first waits
 * main-exits   the first thread ends, and the second works on
 */
#include <pthread.h>
#include <string.h>

#include "job.h"

static pthread_t main_thread;

FRAME static void *before_exec(void *command) {
    result("before_exec", spin(0.5));
    execv(*(char **)command, command);
    abort();
}

FRAME static void *survivor(void *unused) {
    pthread_join(main_thread, NULL);
    gate();
    result("survivor", spin(1.0));
    exit(7);
}

int main(int argc, char **argv) {
    pthread_t thread;
    main_thread = pthread_self();
    if (strcmp(argv[1], "exec") == 0)
        before_exec(argv + 2);
    if (strcmp(argv[1], "thread-exec") == 0) {
        pthread_create(&thread, NULL, before_exec, argv + 2);
        pthread_join(thread, NULL);
    }
    pthread_create(&thread, NULL, survivor, NULL);
    pthread_exit(NULL);
}

/* A program that embeds Python and runs a script: embed SCRIPT. */
#include <Python.h>

#include "job.h"

FRAME static int run_script(const char *path) {
    return PyRun_SimpleFile(fopen(path, "r"), path);
}

int main(int argc, char **argv) {
    Py_Initialize();
    int failed = run_script(argv[1]);
    return Py_FinalizeEx() || failed;
}

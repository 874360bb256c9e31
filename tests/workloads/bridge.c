/* A Python extension that calls back into Python, and that keeps or gives up the GIL. */
#include <Python.h>

#include "job.h"

FRAME static PyObject *c_inner(PyObject *function) { return PyObject_CallObject(function, NULL); }

FRAME static PyObject *c_outer(PyObject *module, PyObject *function) { return c_inner(function); }

FRAME static PyObject *c_compute_without_gil(PyObject *module, PyObject *argument) {
    double seconds = PyFloat_AsDouble(argument);
    Py_BEGIN_ALLOW_THREADS
    spin(seconds);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

FRAME static PyObject *c_sleep_with_gil(PyObject *module, PyObject *seconds) {
    usleep(PyFloat_AsDouble(seconds) * 1e6);
    Py_RETURN_NONE;
}

/* For ctypes, which gives up the GIL and takes it again for the callback. */
FRAME void c_plain(void (*callback)(void)) { callback(); }

static PyMethodDef methods[] = {
    {"call", c_outer, METH_O},
    {"compute_without_gil", c_compute_without_gil, METH_O},
    {"sleep_with_gil", c_sleep_with_gil, METH_O},
    {NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "bridge", NULL, -1, methods};

PyMODINIT_FUNC PyInit_bridge(void) {
    PyObject *module = PyModule_Create(&definition);
#ifdef Py_GIL_DISABLED
    PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}

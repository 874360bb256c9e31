/* Prints, from an interpreter's own headers, what its layout must be. A field that is not printed
 * must be absent. */
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>

#define MINOR PY_MINOR_VERSION
#include "internal/pycore_pystate.h"
#if MINOR >= 9
#include "internal/pycore_interp.h"
#include "internal/pycore_runtime.h"
#endif
#if MINOR >= 14
#include "internal/pycore_interpframe.h"
#elif MINOR >= 11
#include "internal/pycore_frame.h"
#endif

#define VALUE(name, value) printf(#name " %zu\n", (size_t)(value))
#define FIELD(name, type, field) VALUE(name, offsetof(type, field))
/* The first bit of a bit field within the word `word`. */
#define BIT(type, word, field)                   \
    ({                                           \
        type object;                             \
        unsigned bits;                           \
        memset(&object, 0, sizeof object);       \
        object.word.field = 1;                   \
        memcpy(&bits, &object.word, sizeof bits); \
        __builtin_ctz(bits);                     \
    })

int main(void) {
    FIELD(runtime_interpreters, _PyRuntimeState, interpreters.head);
    FIELD(interpreter_next, PyInterpreterState, next);
    FIELD(state_previous, PyThreadState, prev);
    FIELD(state_next, PyThreadState, next);
    FIELD(state_interpreter, PyThreadState, interp);
    FIELD(state_thread_id, PyThreadState, thread_id);
    FIELD(object_type, PyObject, ob_type);
    FIELD(code_file, PyCodeObject, co_filename);
    FIELD(code_first_line, PyCodeObject, co_firstlineno);
    FIELD(bytes_length, PyVarObject, ob_size);
    FIELD(bytes_data, PyBytesObject, ob_sval);
    FIELD(string_length, PyASCIIObject, length);
    FIELD(string_state, PyASCIIObject, state);
    VALUE(string_ascii_data, sizeof(PyASCIIObject));
    VALUE(string_other_data, sizeof(PyCompactUnicodeObject));
    int kind = BIT(PyASCIIObject, state, kind);
    VALUE(string_kind_bit, kind);
    if (BIT(PyASCIIObject, state, compact) != kind + 3) return 1;
    if (BIT(PyASCIIObject, state, ascii) != kind + 4) return 1;

#if MINOR <= 9
    FIELD(code_lines, PyCodeObject, co_lnotab);
#else
    FIELD(code_lines, PyCodeObject, co_linetable);
#endif

#if MINOR <= 10
    FIELD(interpreter_threads, PyInterpreterState, tstate_head);
    FIELD(state_frame, PyThreadState, frame);
    FIELD(frame_previous, PyFrameObject, f_back);
    FIELD(frame_code, PyFrameObject, f_code);
    FIELD(frame_instruction, PyFrameObject, f_lasti);
    FIELD(code_name, PyCodeObject, co_name);
    VALUE(instruction_unit, MINOR == 10 ? sizeof(_Py_CODEUNIT) : 1);
#else
    FIELD(interpreter_threads, PyInterpreterState, threads.head);
    FIELD(frame_previous, _PyInterpreterFrame, previous);
    FIELD(code_name, PyCodeObject, co_qualname);
    FIELD(code_bytecode, PyCodeObject, co_code_adaptive);
    VALUE(instruction_unit, 0);
#endif

#if MINOR == 11 || MINOR == 12
    FIELD(state_frame, PyThreadState, cframe);
    FIELD(cframe_frame, _PyCFrame, current_frame);
    FIELD(cframe_previous, _PyCFrame, previous);
    FIELD(frame_code, _PyInterpreterFrame, f_code);
    FIELD(frame_instruction, _PyInterpreterFrame, prev_instr);
#elif MINOR >= 13
    FIELD(state_frame, PyThreadState, current_frame);
    FIELD(frame_code, _PyInterpreterFrame, f_executable);
    FIELD(frame_instruction, _PyInterpreterFrame, instr_ptr);
#endif

#if MINOR == 11
    FIELD(frame_is_entry, _PyInterpreterFrame, is_entry);
#endif

#if MINOR <= 11
    FIELD(runtime_current, _PyRuntimeState, gilstate.tstate_current);
#else
    FIELD(state_status, PyThreadState, _status);
    FIELD(frame_owner, _PyInterpreterFrame, owner);
    FIELD(code_version, PyCodeObject, co_version);
    VALUE(STATUS_ACTIVE, 1 << BIT(PyThreadState, _status, active));
    VALUE(FIRST_PLACEHOLDER_OWNER, FRAME_OWNED_BY_FRAME_OBJECT + 1);
#endif

#ifdef Py_GIL_DISABLED
    FIELD(interpreter_gil, PyInterpreterState, ceval.gil);
    FIELD(gil_enabled, struct _gil_runtime_state, enabled);
#if MINOR >= 14
    FIELD(frame_bytecode_copy, _PyInterpreterFrame, tlbc_index);
    FIELD(code_bytecode_copies, PyCodeObject, co_tlbc);
    FIELD(BYTECODE_COPIES_ENTRIES, _PyCodeArray, entries);
#endif
#endif
    return 0;
}

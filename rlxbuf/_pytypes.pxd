# Access to Python's objects and types that Cython has no syntax for.

from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport int64_t


ctypedef object (*FastCall)(PyObject *receiver, PyObject **args, Py_ssize_t positional, PyObject *names)


cdef extern from *:
    """
    static PyObject *rlx_refuse_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
        (void)args, (void)keywords;
        return PyErr_Format(PyExc_TypeError, "%s cannot be created directly. Fix: see its docstring for the calls "
                            "that return one.", type->tp_name);
    }

    static inline void rlx_set_constructor(PyObject *type, void *construct) {
        ((PyTypeObject *)type)->tp_new = construct ? (newfunc)construct : rlx_refuse_new;
        ((PyTypeObject *)type)->tp_vectorcall = NULL;
    }

    static inline int rlx_add_method(PyObject *type, PyMethodDef *method) {
        PyObject *descriptor = PyDescr_NewMethod((PyTypeObject *)type, method);
        if (!descriptor) return -1;
        int result = PyDict_SetItemString(((PyTypeObject *)type)->tp_dict, method->ml_name, descriptor);
        Py_DECREF(descriptor);
        PyType_Modified((PyTypeObject *)type);
        return result;
    }

    static inline int rlx_adopt_methods(PyObject *type) {
        PyTypeObject *cls = (PyTypeObject *)type;
        for (PyMethodDef *method = cls->tp_base->tp_methods; method->ml_name; method++) {
            int is_inherited = method->ml_name[0] != '_' && !PyDict_GetItemString(cls->tp_dict, method->ml_name);
            if (is_inherited && rlx_add_method(type, method) < 0) return -1;
        }
        return 0;
    }

    static inline void *rlx_add_shortcut(PyObject *function, void *shortcut) {
        PyMethodDef *method = PyCFunction_Check(function) ? ((PyCFunctionObject *)function)->m_ml
                                                          : ((PyMethodDescrObject *)function)->d_method;
        void *general = (void *)method->ml_meth;
        if (method->ml_flags == (METH_FASTCALL | METH_KEYWORDS)) method->ml_meth = (PyCFunction)shortcut;
        return general;
    }

    static inline int rlx_read_small_int(PyObject *value, int64_t *result) {
        if (!PyLong_CheckExact(value)) return 0;
    #if PY_VERSION_HEX >= 0x030C0000
        if (!PyUnstable_Long_IsCompact((PyLongObject *)value)) return 0;
        *result = PyUnstable_Long_CompactValue((PyLongObject *)value);
    #else
        if (Py_SIZE(value) < -1 || Py_SIZE(value) > 1) return 0;
        *result = Py_SIZE(value) ? Py_SIZE(value) * (int64_t)((PyLongObject *)value)->ob_digit[0] : 0;
    #endif
        return 1;
    }
    """
    ctypedef struct PyMethodDef:
        const char *ml_name
        void *ml_meth
        int ml_flags
        const char *ml_doc
    enum: METH_FASTCALL, METH_KEYWORDS

    # Borrowed, or NULL. It runs no code, and sets no error.
    PyObject *class_attribute "_PyType_Lookup"(PyTypeObject *cls, object name)

    object new_method "PyDescr_NewMethod"(PyTypeObject *cls, PyMethodDef *method)
    void set_constructor "rlx_set_constructor"(object cls, void *construct)
    int add_method "rlx_add_method"(object cls, PyMethodDef *method) except -1

    # Makes the base's public methods the class's own. CPython takes its fast call only for a method of the exact type.
    int adopt_methods "rlx_adopt_methods"(object cls) except -1

    # Replaces a `def` with `shortcut`, and returns the original for it to call when there are keywords. Cython
    # counts a reference to every argument and default, which is up to a sixth of the time of a short call.
    FastCall add_shortcut "rlx_add_shortcut"(object function, FastCall shortcut)

    # Reads a plain int under 2**30 in magnitude without a call. Returns False for anything else.
    bint read_small_int "rlx_read_small_int"(PyObject *value, int64_t *result)


cdef inline void seal(object cls) noexcept:
    # Stops Python from making an uninitialised instance. `cls.__new__(cls)` still works inside the defining module,
    # where Cython calls the allocator directly.
    set_constructor(cls, NULL)

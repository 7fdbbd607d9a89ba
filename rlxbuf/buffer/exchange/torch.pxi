# PyTorch tensors. Their DLPack table ignores autograd and the lazy flags, and their __dlpack__ ignores negation.

from cpython.object cimport PyObject
from libc.stdint cimport uintptr_t

from rlxbuf._csrc cimport RLX_MAX_RANK, rlx_shape_bytes
from rlxbuf.buffer.exchange cimport _dlpack_abi as dl
from rlxbuf.dtypes._dtype cimport COMPLEX, NUMBER

from rlxbuf.errors import LayoutError


cdef inline bint is_torch_tensor(obj) noexcept:
    return class_attribute((<PyObject *>obj).ob_type, "resolve_neg") != NULL


cdef inline bint overrides_dispatch(obj) noexcept:
    # As a fake tensor does, which exports a made-up address.
    cdef PyObject *dispatch = class_attribute((<PyObject *>obj).ob_type, "__torch_dispatch__")
    return dispatch != NULL and not is_built_in(dispatch)


cdef inline bint is_negated(obj) except -1:
    cdef PyObject *receiver = <PyObject *>obj
    return call_method("is_neg", &receiver, 1, NULL)


cdef bint inspect_tensor(obj, ArgInfo *info) except -1:
    if not is_torch_tensor(obj) or overrides_dispatch(obj) or obj.requires_grad or is_negated(obj):
        return False
    return locate_tensor(obj, info)  # last, since the questions can run code that gives the tensor other memory


cdef bint locate_tensor(obj, ArgInfo *info) except -1:
    # A CPU tensor that is used for the length of one call needs no managed export. False for any other.
    cdef dl.DLPackExchangeAPI *table = exchange_table(obj)
    cdef dl.DLTensor tensor
    if table == NULL or table.tensor_from_object == NULL:
        return False
    try:
        table.tensor_from_object(<PyObject *>obj, &tensor)
    except (BufferError, RuntimeError, TypeError, ValueError):
        return False
    info.dtype = dlpack_type(&tensor)
    if tensor.device_type != dl.kDLCPU or tensor.data == NULL or tensor.lanes != 1 or tensor.ndim > RLX_MAX_RANK:
        return False
    if info.dtype == NULL or (<DType>info.dtype).kind != NUMBER or not (<DType>info.dtype).size:
        return False
    info.data, info.readonly = <char *>tensor.data + tensor.byte_offset, False
    info.dims, info.rank = tensor.shape, tensor.ndim
    info.nbytes = rlx_shape_bytes(tensor.shape, tensor.ndim, tensor.bits)
    cdef Foreign memory = Foreign(info.data, tensor.ndim, tensor.shape, tensor.strides, 1, False)
    return info.nbytes >= 0 and is_contiguous(&memory) and not <uintptr_t>info.data & ((<DType>info.dtype).align - 1)


cdef Buffer from_torch(obj, stream, bint gather, bint lasting):
    cdef ArgInfo info
    if overrides_dispatch(obj):
        raise declined(obj, "its class overrides __torch_dispatch__", True)
    if gather:
        obj = obj.detach().resolve_conj().resolve_neg()
    elif obj.requires_grad:
        raise BufferError("the tensor requires grad. Fix: pass tensor.detach(), or copy with rb.array.")
    elif is_negated(obj):
        raise LayoutError("the tensor's memory lacks its pending negation", fix="copy it with rb.array")
    elif lasting:  # an export holds the tensor, whose storage `tensor.data = ...` would free; an alias keeps that
        obj = obj.detach()
    if not lasting and locate_tensor(obj, &info):
        return from_info(&info, obj)
    cdef Buffer buffer = from_exchange_table(obj, stream, gather, not lasting)
    if buffer is None:
        buffer = from_dlpack_protocol(obj, stream, gather)
    if buffer._dtype.kind == COMPLEX and obj.is_conj():
        raise LayoutError("the tensor's memory lacks its pending conjugation", fix="copy it with rb.array")
    return buffer

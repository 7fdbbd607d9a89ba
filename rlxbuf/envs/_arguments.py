"""Matches the parameters of an environment's programs by name, and makes their buffers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rlxbuf.buffer._buffer import Buffer
from rlxbuf.buffer._create import array, zeros
from rlxbuf.dtypes._dtype import BUILT_IN, DType
from rlxbuf.dtypes._sizes import names_in, substitute
from rlxbuf.errors import DTypeError, ProgramError, ShapeError
from rlxbuf.kernel._params import In, Param, Scalar
from rlxbuf.kernel._program import Program
from rlxbuf.kernel._python import IrProgram

KEPT = {"seed": "u64", "episode": "i64", "age": "i32"}
RESULTS = ("obs", "reward", "terminated")
RESERVED = {*KEPT, *RESULTS, "action", "truncated", "final_obs"}
_SPACES = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


def is_float(dtype: DType) -> bool:
    return str(dtype).startswith(("f", "bf"))


def bounds(space: Any) -> tuple[Any, Any]:
    """The least and the greatest action of a discrete space."""
    if isinstance(space, spaces.MultiBinary):
        return 0, 1
    if isinstance(space, spaces.Discrete):
        return int(space.start), int(space.start) + int(space.n) - 1
    return space.start, space.start + (space.nvec - 1)


def declarations(reset: Program, step: Program) -> dict[str, Param]:
    """Each name's declaration, once the programs are known to play their parts."""
    found: dict[str, Param] = {}
    for role, program, needed in ("step", step, ("action", *RESULTS)), ("reset", reset, ("obs",)):
        if not isinstance(program, IrProgram) or not isinstance(program.over, str) or program.where:
            raise ProgramError(
                f"{role} must be a Python program over one dimension, with no mask",
                fix="decorate it with @rl.program(over=n); the adapter chooses its lanes",
            )
        params = {param.name: param for param in program.params}
        for name in needed:
            if name not in params or type(params[name]) is Scalar or params[name].shape[:1] != (program.over,):
                raise ProgramError(f"{role} has no buffer {name!r} with the lanes first", fix="declare one")
            if name != "action" and type(params[name]) is In:
                raise ProgramError(f"{role} declares {name!r} as In", fix="declare it as Out or InOut, and write it")
        for name, param in params.items():
            if name in RESERVED and name not in (*needed, *KEPT):
                raise ProgramError(
                    f"{role} may not take {name!r}, which the adapter sets", fix="take it out, or rename it"
                )
            if name in KEPT and type(param) is not In:
                raise ProgramError(f"the adapter keeps {name!r}", fix=f"declare it in {role} as In[{KEPT[name]}, n]")
            found.setdefault(name, param)
    return found


def arguments(
    reset: Program, step: Program, lanes: int, of_one: dict[str, Any], inputs: Mapping[str, Any], device: Any
) -> dict[str, Any]:
    """A value for each parameter. ``of_one`` has the spaces of "obs" and "action"."""
    params = declarations(reset, step)
    for name in inputs:
        if name not in params or name in RESERVED:
            raise ValueError(f"inputs has {name!r:.80}. Fix: name only {sorted(params.keys() - RESERVED)}.")
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys((*KEPT, "reward", "terminated"), (lanes,))
    for name, space in of_one.items():
        if not isinstance(space, _SPACES):
            raise TypeError(
                f"the space of {name} is a {type(space).__name__}. "
                "Fix: pass one environment's Box, Discrete, MultiDiscrete or MultiBinary."
            )
        shapes[name] = lanes, *(space.shape or ())
    if not np.can_cast(zeros(0, params["obs"].dtype).to_host().numpy().dtype, of_one["obs"].dtype):
        raise DTypeError(
            f"obs is {params['obs'].dtype}, which a space of {of_one['obs'].dtype} cannot hold",
            fix="give the space that dtype",
        )
    dims: dict[str, Any] = {str(program.over): lanes for program in (reset, step)}
    given = {name: getattr(x, "shape", None) or np.shape(x) for name, x in inputs.items()}
    for name, shape in (given | shapes).items():
        if name in params and len(shape) == len(params[name].shape):
            dims = {size: n for size, n in zip(params[name].shape, shape, strict=True) if isinstance(size, str)} | dims

    values = {name: zeros(lanes, BUILT_IN[kind], device) for name, kind in (KEPT | {"terminated": "bool"}).items()}
    made: dict[str, Any] = dict(values)
    for name, param in params.items():
        if type(param) is Scalar:
            if name not in inputs:
                raise ValueError(f"the scalar {name!r} has no value. Fix: pass inputs={{{name!r}: ...}}.")
            made[name] = inputs[name]
            continue
        for dim in (dim for size in param.shape for dim in names_in(size) if dim not in dims):
            fix = f"use a number, or put an array of rank {len(param.shape)} in inputs"
            raise ShapeError(f"nothing gives the size of {dim!r} in {name!r}", fix=fix)
        shape = tuple(substitute(size, dims) for size in param.shape)
        if shapes.get(name, shape) != shape:
            raise ShapeError(
                f"{name} is declared as {list(shape)}, and must be {list(shapes[name])}",
                fix="make the declaration and the space agree",
            )
        if name not in made:
            made[name] = zeros(shape, param.dtype, device)
        if name in inputs:
            made[name].copy_from(spread(name, inputs[name], made[name]))
    return made


def spread(name: str, value: Any, like: Buffer) -> Buffer:
    """A host buffer like this one, of a value that is a number or has its shape."""
    held = array(value, like.dtype)
    if held.shape not in ((), like.shape):
        raise ShapeError(f"{name} got the shape {held.shape}", fix=f"pass the shape {like.shape}, or one number")
    if held.shape != like.shape:
        number, held = held.item(), zeros(like.shape, like.dtype)
        held.fill(number)
    return held
